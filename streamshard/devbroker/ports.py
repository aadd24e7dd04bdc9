"""Ports on loopback."""

import os
import random
import socket
from collections import deque

from streamshard.errors import ConfigurationError

HOST = "127.0.0.1"

# Below the range that systems give to outgoing connections, one of which could otherwise take
# the port while its broker restarts.
_RANGE = (12_000, 32_000)
_recent: deque[int] = deque(maxlen=1000)


def free_port() -> int:
    """A port that nothing listens on, and that this process has not been given lately."""
    for _ in range(200):
        port = random.SystemRandom().randrange(*_RANGE)
        if port not in _recent and _bind_error(port) is None:
            _recent.append(port)
            return port
    raise ConfigurationError(f"Found no free port on {HOST} between {_RANGE[0]} and {_RANGE[1]}.")


def check_free(port: int) -> None:
    if error := _bind_error(port):
        raise ConfigurationError(
            f"The broker cannot listen on port {port}: {error.strerror}. "
            "Stop the program that has it, or choose another port."
        )


def _bind_error(port: int) -> OSError | None:
    with socket.socket() as probe:
        if os.name == "posix":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            return error
    return None
