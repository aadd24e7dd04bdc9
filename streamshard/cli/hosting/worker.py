"""One process of `streamshard run --workers`. Its supervisor starts it as `python -m` this module."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from streamshard.cli.common.apps import load_app
from streamshard.cli.common.logs import set_up_logging
from streamshard.cli.common.output import note
from streamshard.clock import SystemClock
from streamshard.errors import ConfigurationError, DataLoss, NeedsNewerCode, StreamshardError
from streamshard.http.hosting import Hosting
from streamshard.http.port import SharedPort, inherit_port
from streamshard.kafka.protocol import IdentityTaken
from streamshard.region.process.slots import Slot
from streamshard.region.process.supervisor import STOP_TIMEOUT_S, Outcome
from streamshard.settings import Settings

if TYPE_CHECKING:
    from streamshard.region.process.region import Region

COMMAND = (sys.executable, "-m", "streamshard.cli.hosting.worker")

_CRASHED = 1


class Order(msgspec.Struct, frozen=True):
    """What every worker of one supervisor is to do."""

    app: str
    settings: Settings
    until_idle: bool
    port: SharedPort | None = None

    def for_slot(self, slot: Slot) -> bytes:
        return msgspec.json.encode((self, slot.name, slot.number, os.fsencode(slot.directory), slot.lock_fd))


class _SupervisorWatch:
    """Stops the region when the supervisor hangs up or dies."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe
        self._region: Region | None = None
        self._is_gone = False
        threading.Thread(target=self._watch, name="streamshard-supervisor-watch", daemon=True).start()

    @contextmanager
    def attach(self, region: "Region") -> Iterator[None]:
        self._region = region
        if self._is_gone:
            region.request_stop()
        yield

    def _watch(self) -> None:
        while os.read(self._pipe.fileno(), 1):
            pass
        self._is_gone = True
        if self._region is None:
            os.kill(os.getpid(), signal.SIGTERM)
        else:
            self._region.request_stop()
        SystemClock().sleep(STOP_TIMEOUT_S)
        os._exit(_CRASHED)


def main() -> int:
    pipe = _take_standard_input()
    if not (line := pipe.readline()).endswith(b"\n"):
        return Outcome.DONE
    order, name, number, directory, lock_fd = msgspec.json.decode(
        line, type=tuple[Order, str, int, bytes, int]
    )
    set_up_logging(order.settings)
    supervisor = _SupervisorWatch(pipe)
    try:
        with Slot(name, number, Path(os.fsdecode(directory)), lock_fd) as slot:
            return Outcome.DEAD_LETTERS if _serve(order, slot, supervisor) else Outcome.DONE
    except (StreamshardError, OSError) as error:
        note(f"Error: {error}")
        if isinstance(error, ConfigurationError):
            return Outcome.MISCONFIGURED
        return Outcome.FAILED if isinstance(error, DataLoss | IdentityTaken | NeedsNewerCode) else _CRASHED


def _serve(order: Order, slot: Slot, supervisor: _SupervisorWatch) -> int:
    from streamshard.region.process.serve import serve

    port = None if order.port is None else inherit_port(order.settings, order.port, slot.name)
    app, beside, address = load_app(order.app), [supervisor.attach], None
    if port is not None:
        beside.append(Hosting(app, order.settings, port, is_shared=True).attach)
        address = port.address
    return serve(app, order.settings, slot, until_idle=order.until_idle, beside=beside, http=address)


def _take_standard_input() -> BinaryIO:
    """An app that reads standard input then finds it empty, and does not wait on the supervisor."""
    pipe = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return pipe


if __name__ == "__main__":
    sys.exit(int(main()))
