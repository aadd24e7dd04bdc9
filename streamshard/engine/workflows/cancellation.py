"""What a coroutine may still do once it has been cancelled, or has lost a race.

`Cancelled` is an `Exception`, so that `except Exception: compensate; raise` works. A retry loop catches it
too. Such a loop is known by the step that it goes on to, and is ended there with `Abort`:

- a call or a `run` that is the very request that was cancelled;
- once the `except` block is left, a sleep, a wait or a lock that is the one that was cancelled;
- in the loser of a race, once the `except` block is left, a sleep or any step of a name that it made before.
"""

import sys
from collections.abc import Iterator
from typing import NoReturn, TypeAlias

from streamshard.errors import Cancelled
from streamshard.wire.journal import Kind

Request: TypeAlias = tuple[Kind, str, str, bytes]
"""A step's kind, name, key and arguments."""

_MOST_ABORTS = 3


class Abort(BaseException):
    """Ends a coroutine that caught `Cancelled` and tried again. It counts as that `Cancelled`."""

    def __init__(self, cancelled: Cancelled) -> None:
        self.cancelled = cancelled


class Cancellation:
    """One cancel, shared by all the coroutines that it reaches and those that they start."""

    __slots__ = ("aborts", "error", "is_break", "is_loss", "names", "requests")

    def __init__(self, error: Cancelled, *, is_loss: bool = False, is_break: bool = False) -> None:
        self.error, self.is_loss, self.is_break = error, is_loss, is_break
        self.requests: set[Request] = set()
        self.names: set[tuple[Kind, str]] = set()
        self.aborts = 0

    @property
    def is_ignored(self) -> bool:
        """The code catches `Abort` too, so it is given no more turns."""
        return self.aborts >= _MOST_ABORTS

    def admit(self, request: Request, is_cleanup: bool) -> None:
        kind, name = request[:2]
        if request in self.requests and kind in (Kind.CALL, Kind.RUN):
            is_retry = True
        else:
            is_repeat = self.is_loss and (kind is Kind.SLEEP or (kind, name) in self.names)
            is_retry = (is_repeat or request in self.requests) and not is_cleanup and not is_handling_cancel()
        if is_retry:
            self.abort()

    def abort(self) -> NoReturn:
        self.aborts += 1
        raise Abort(self.error)


def being_handled() -> Iterator[BaseException]:
    """The errors whose `except` or `finally` blocks the running code is in, from the innermost."""
    error, seen = sys.exception(), set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__context__


def is_handling_cancel() -> bool:
    return any(isinstance(error, Cancelled | Abort) for error in being_handled())
