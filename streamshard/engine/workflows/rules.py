"""Errors for the rules that keep a workflow replayable and free of deadlock."""

import asyncio
import sys
from types import CoroutineType, FrameType
from typing import Any, NoReturn

from streamshard.errors import BrokenRule
from streamshard.wire.journal import StepCommand

NOT_DURABLE = (
    "A workflow may await only the steps of its ctx, since nothing else survives a crash. "
    "Use ctx.sleep or ctx.gather, and do I/O in ctx.run."
)
OUTSIDE = (
    "A workflow's ctx and its steps work only in that workflow's own code, not in a function of ctx.run."
)
NESTED = "A workflow may not open a lock or a transaction inside another. Name all the entities in one."
CHILD = "A workflow may not await a child workflow while it holds locks. Await it before or after the block."
ACQUIRING = "A workflow may not call while it is still acquiring its locks. Call inside the block."
COMMITTING = "A workflow may not call while its transaction commits. Await every call inside the block."
NOT_LOCKED = "A workflow that holds locks may not call an entity that it has not locked: {}. Lock it too."
TWO_CALLS = "A workflow that holds locks may not have two calls out to one entity: {}. Await the first."
SIGNAL = "A workflow may not signal an entity that it has locked: {}. Use ctx.call."
UNDONE_ID = (
    "A call in a transaction may not have an id, since the id would outlast an undoing and hide the next try."
)
OWN_CHILD = "A workflow may not await itself. Give the child another id, or use ctx.continue_as_new."
CONTINUE = "A workflow may not continue as new while it holds locks. Leave the block first."
OUTSIDE_SAGA = "An undo must be declared inside its block: async with ctx.saga() as saga."

_LIBRARIES = (__file__.rpartition("rules")[0], asyncio.__file__.rpartition("__init__")[0])


class Halt(BaseException):
    """Unwinds code whose steps no longer count: it is being evicted or suspended."""


class Mismatch(Exception):
    """The code does not do what its journal says that it did."""


class ContinueAsNew(BaseException):
    def __init__(self, start: bytes) -> None:
        self.start = start


class Unwinding:
    """Around the closing of a machine's coroutines. Python would report each that catches `GeneratorExit`."""

    def __enter__(self) -> None:
        self._hook, sys.unraisablehook = sys.unraisablehook, self._report

    def __exit__(self, *_: object) -> None:
        sys.unraisablehook = self._hook

    def _report(self, unraisable: Any) -> None:
        if not isinstance(unraisable.object, CoroutineType):
            self._hook(unraisable)


def mismatch(position: int, how: str) -> Mismatch:
    return Mismatch(f"The code does not match the journal at step {position}: {how}.")


def other_arguments(position: int, command: StepCommand) -> Mismatch:
    return Mismatch(
        f"The same code gave step {position}, {describe(command)}, other arguments in a replay "
        f"({calling_line()}). They depend on something outside ctx: a clock, a random id, a setting or the "
        "order of a set. Deploy code that does not, or let it go on with `streamshard workflow accept`."
    )


def describe(command: StepCommand) -> str:
    return " ".join(filter(None, (command.kind.value, command.name, command.key and repr(command.key[:200]))))


def broken(rule: str, where: str | None = None) -> BrokenRule:
    return BrokenRule(f"{rule} ({where or calling_line()})")


def calling_line() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return _line(frame)


def awaiting_line(coroutine: Any) -> str:
    """Where users' code is paused."""
    found = None
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            found = frame
        coroutine = coroutine.cr_await
    return _line(found)


def _line(frame: FrameType | None) -> str:
    return "an unknown line" if frame is None else f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def _refuse(*_: object, **__: object) -> NoReturn:
    raise broken(NOT_DURABLE)


class _NoLoop:
    """Stands in for the event loop while a workflow runs, so that any use of asyncio fails where it is."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _refuse


NO_LOOP: Any = _NoLoop()
