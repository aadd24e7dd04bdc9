"""The listening socket, bound before anything starts so that a mistake is reported at once.

With several workers the supervisor binds it, and each worker inherits it with the board.
"""

import errno
import importlib.util
import ipaddress
import os
import re
import socket
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from streamshard.errors import ConfigurationError
from streamshard.http.guards import name_in
from streamshard.settings import Settings

_ADDRESS = re.compile(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9._-]*)):)?(\d{1,5})", re.ASCII)
_TOKEN = re.compile(r"[!-~]+")
BACKLOG = 4_096

_listeners: weakref.WeakSet[socket.socket] = weakref.WeakSet()


@dataclass(frozen=True)
class SharedPort:
    """A port as a worker inherits it: file descriptors, and the names of all the workers' slots."""

    listener: int
    board: int
    slots: tuple[str, ...]

    @property
    def descriptors(self) -> list[int]:
        return [self.listener, self.board]


@dataclass(frozen=True)
class Port:
    listener: socket.socket
    host: str
    board: int
    """A file descriptor."""
    workers: int = 1
    worker: int = 0

    @property
    def address(self) -> str:
        """HOST:PORT, under which others may reach it."""
        bound, number = self.listener.getsockname()[:2]
        host = socket.gethostname() if ipaddress.ip_address(bound).is_unspecified else self.host
        return f"[{host}]:{number}" if ":" in host else f"{host}:{number}"

    def listener_for_server(self) -> socket.socket:
        """A copy, which the server may close."""
        copy = self.listener.dup()
        _listeners.update([self.listener, copy])
        return copy

    def share(self, slots: Iterable[str]) -> SharedPort:
        return SharedPort(self.listener.fileno(), self.board, tuple(slots))


@contextmanager
def open_port(settings: Settings) -> Iterator[Port]:
    _require_extra()
    host, number = parse_address(settings.http or "")
    with _listen(settings, host, number) as listener, tempfile.TemporaryFile() as board:
        yield Port(listener, host, board.fileno())


def inherit_port(settings: Settings, shared: SharedPort, slot: str) -> Port:
    for descriptor in shared.descriptors:
        os.set_inheritable(descriptor, False)
    listener, (host, _) = socket.socket(fileno=shared.listener), parse_address(settings.http or "")
    return Port(listener, host, shared.board, len(shared.slots), shared.slots.index(slot))


def parse_address(text: str) -> tuple[str, int]:
    """A port alone means loopback."""
    match = _ADDRESS.fullmatch(text)
    if match is None or int(match[3]) > 65_535:
        raise ConfigurationError(
            f"--http takes HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080, not {text[:100]!r}."
        )
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def _listen(settings: Settings, host: str, number: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, number, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        check_access(settings, str(address[0]))
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        is_taken = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        cause = "Another program is using that port" if is_taken else str(error).partition(" (while")[0]
        raise ConfigurationError(
            f"Cannot listen on {settings.http}. {cause}. Give --http another address."
        ) from None


def check_access(settings: Settings, ip_address: str) -> None:
    token = settings.http_token
    if token is not None and not _TOKEN.fullmatch(token):
        raise ConfigurationError("http_token must be printable ASCII, with no spaces or line breaks.")
    if token is None and settings.http_auth and not ipaddress.ip_address(ip_address).is_loopback:
        raise ConfigurationError(
            f"{settings.http} is not a loopback address, so anyone who reaches it could call any operation. "
            "Set STREAMSHARD_HTTP_TOKEN, or pass --no-http-auth if something else guards the port."
        )
    for host in settings.http_hosts:
        if name_in(host.encode(errors="replace")) is None:
            raise ConfigurationError(f"http_hosts takes host names such as bank.example.com, not {host!r}.")


def _require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("uvicorn", "httptools"))):
        raise ConfigurationError("Serving HTTP needs the extra streamshard[http]. Install it.")


def _close_listeners() -> None:
    for listener in list(_listeners):
        if (descriptor := listener.detach()) >= 0:
            os.close(descriptor)


if hasattr(os, "register_at_fork"):
    # A process that the app forks could outlive its region, and would keep the port from its successor.
    os.register_at_fork(after_in_child=_close_listeners)
