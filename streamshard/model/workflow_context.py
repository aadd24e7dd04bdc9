"""What a workflow sees of the world."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import Any, NoReturn, ParamSpec, Protocol, TypeAlias, TypeVar, overload
from uuid import UUID

from streamshard.model.call import Call
from streamshard.model.context import UserHeaders
from streamshard.model.durations import Duration
from streamshard.model.entity import Entity
from streamshard.model.event import Event

P = ParamSpec("P")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")

Pair: TypeAlias = tuple[type[Entity] | str, str]
"""An entity type, or its name, and a key."""


class Saga(Protocol):
    @overload
    def undo(self, call: Call[Any], /) -> None: ...

    @overload
    def undo(self, function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> None: ...

    def undo(self, action: Any, /, *args: Any, **kwargs: Any) -> None:
        """Adds a call, or a step and its arguments, to make if the block raises."""


class Context(Protocol):
    """A workflow's `ctx`. A step starts when it is made, and gives its result when it is awaited."""

    @property
    def id(self) -> str: ...

    @property
    def is_replaying(self) -> bool:
        """True while the code goes over steps that it has made before. No step may depend on it."""

    @property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """The logger of the workflow's module, silent during a replay."""

    def now(self) -> datetime:
        """When the workflow last woke. It is the same on every replay."""

    def uuid(self) -> UUID:
        """A new one each time, and the same series on every replay."""

    def random(self) -> float:
        """From 0 up to 1, and the same series on every replay."""

    def call(self, call: Call[A], *, id: str | None = None) -> Awaitable[A]:
        """Calls an entity, or runs a child workflow."""

    def send(
        self,
        call: Call[Any],
        *,
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
    ) -> None:
        """Signals an entity, or starts a workflow that is no child. In a transaction it awaits the commit."""

    def emit(
        self, topic: str, value: Any, *, key: str | bytes | None = None, headers: UserHeaders | None = None
    ) -> None:
        """Writes to a topic that exists. The key defaults to the workflow's id."""

    def sleep(self, duration: Duration) -> Awaitable[None]: ...

    @overload
    def run(
        self, function: Callable[P, Awaitable[A]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[A]: ...

    @overload
    def run(self, function: Callable[P, A], /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[A]: ...

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        """Does outside I/O, at least once, and journals its result. A plain function runs on a thread."""

    def wait_for(self, event: Event[A], *, timeout: Duration | None = None) -> Awaitable[A]:
        """The next event of that name. Raises `TimeoutError`."""

    @overload
    def gather(self, a: Awaitable[A], b: Awaitable[B], /) -> Awaitable[tuple[A, B]]: ...

    @overload
    def gather(self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], /) -> Awaitable[tuple[A, B, C]]: ...

    @overload
    def gather(
        self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], d: Awaitable[D], /
    ) -> Awaitable[tuple[A, B, C, D]]: ...

    @overload
    def gather(self, *steps: Awaitable[A]) -> Awaitable[tuple[A, ...]]: ...

    def gather(self, *steps: Awaitable[Any]) -> Awaitable[tuple[Any, ...]]:
        """Every result, of steps or of your own coroutines. The first error is raised once no work is out."""

    def race(self, **steps: Awaitable[A]) -> Awaitable[tuple[str, A]]:
        """The name and the result of the first to end. The losers consume no event."""

    def lock(self, *pairs: Pair, timeout: Duration | None = None) -> AbstractAsyncContextManager[None, None]:
        """Gives this workflow sole use of the entities. Raises `TimeoutError` if it cannot get them."""

    def transaction(
        self, *pairs: Pair, timeout: Duration | None = None
    ) -> AbstractAsyncContextManager[None, None]:
        """A lock that also undoes everything done in its block, if the block raises."""

    def saga(self) -> AbstractAsyncContextManager[Saga, None]:
        """On any error or a cancel in its block, makes the undos that it was given, in reverse order."""

    def patched(self, name: str) -> bool:
        """False in a run that passed this point before the code had it, and otherwise True."""

    def continue_as_new(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Starts again with these arguments and an empty journal. Events and callers carry over."""
