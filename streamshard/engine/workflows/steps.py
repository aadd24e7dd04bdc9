"""What a workflow can await: a step, or one of its own coroutines. `groups` has the rest.

A sleep or a wait for an event counts only while something watches it, so the loser of a race consumes
nothing and can be awaited again. An event whose value never reaches the code goes back to its queue.
"""

import contextvars
import decimal
from collections import deque
from collections.abc import Coroutine, Generator
from typing import Any, Protocol

from streamshard.codec import RecordCodec
from streamshard.engine.workflows.cancellation import Cancellation, Request, is_handling_cancel
from streamshard.engine.workflows.errors import Errors, Origin, with_origin
from streamshard.wire.journal import Kind, Note, StepCommand

PASSIVE = (Kind.SLEEP, Kind.WAIT)


class Watcher(Protocol):
    def notice(self, promise: "Promise") -> None: ...


class OpenBlock(Protocol):
    step: int
    is_transaction: bool


class Owner(Protocol):
    """What steps and coroutines need of their run."""

    version: int
    context: contextvars.Context
    errors: Errors
    count: int
    request: Request
    current: "Fiber | None"
    fibers: dict["Fiber", None]
    runnable: dict[int, "Step"]
    ready: deque[tuple["Fiber", BaseException | None]]

    @property
    def block(self) -> OpenBlock | None: ...

    def open(self, step: "Step") -> None: ...

    def shut(self, step: "Step") -> None: ...

    def mark(self, step: "Step", note: Note) -> None: ...

    def give_back(self, step: "Step") -> None: ...

    def abandon(self, step: "Step") -> None: ...


class Promise:
    __slots__ = ("error", "is_awaited", "is_done", "is_received", "machine", "value", "watchers")

    def __init__(self, machine: Owner) -> None:
        self.machine = machine
        self.is_done = self.is_awaited = self.is_received = False
        self.value: Any = None
        self.error: BaseException | None = None
        self.watchers: list[Watcher] = []

    def __await__(self) -> Generator["Promise", None, Any]:
        self.is_awaited = True
        if not self.is_done:
            yield self
        if self.error is not None:
            self.machine.errors.note_awaited(self.error)
            raise self.error
        self.receive()
        return self.value

    def settle(self, value: Any, error: BaseException | None) -> None:
        self.is_done, self.value, self.error = True, value, error
        watchers, self.watchers = self.watchers, []
        if error is not None and not watchers:
            self.machine.errors.note_unawaited(error)
        for watcher in watchers:
            watcher.notice(self)

    def watch(self, watcher: Watcher) -> None:
        self.watchers.append(watcher)

    def unwatch(self, watcher: Watcher) -> None:
        if watcher in self.watchers:
            self.watchers.remove(watcher)

    def receive(self) -> None:
        """Its value has reached the code."""
        self.is_received = True

    def discard(self) -> None:
        """A group that held it will never give its value to the code."""

    def cancel(self, cancellation: Cancellation, *, stop_work: bool, again: bool) -> None:
        """For what unwinds by itself, and then settles: a coroutine or a group."""
        raise NotImplementedError

    @property
    def is_entity_call(self) -> bool:
        """Whether all that it waits for takes effect even if it is cancelled."""
        return False

    @property
    def holds_event(self) -> bool:
        """Whether its value has an event that has yet to reach the code."""
        return False


class Step(Promise):
    __slots__ = (
        *("codec", "command", "due_ms", "event", "groups", "is_dismissed", "is_undo", "job", "note"),
        *("position", "request", "section", "sequence"),
    )

    def __init__(self, machine: Owner, command: StepCommand, codec: RecordCodec | None = None) -> None:
        """For the command that the machine has just made."""
        self.machine, self.command, self.codec = machine, command, codec
        self.is_done = self.is_awaited = self.is_received = self.is_dismissed = self.is_undo = False
        self.value, self.error, self.watchers = None, None, []
        self.due_ms, self.sequence = command.due_ms, command.sequence
        self.position = machine.count - 1
        self.request: Request = machine.request
        self.section, self.groups = -1, 0
        self.job: Any = None
        self.note: Note | None = None
        self.event: tuple[int, bytes] | None = None
        """Of a wait: when its event came, among the journal's entries, and that event."""

    @property
    def is_entity_call(self) -> bool:
        return self.command.kind is Kind.CALL and not self.command.is_child

    @property
    def holds_event(self) -> bool:
        return self.event is not None and not self.is_received

    def watch(self, watcher: Watcher) -> None:
        if not self.watchers and self.command.kind in PASSIVE:
            self.machine.open(self)
        self.watchers.append(watcher)

    def unwatch(self, watcher: Watcher) -> None:
        super().unwatch(watcher)
        if not self.watchers and not self.is_done and self.command.kind in PASSIVE:
            self.machine.shut(self)

    def receive(self) -> None:
        self.is_received = True
        if self.note is not None:
            self.machine.mark(self, Note.AWAITED)
        if self.event is not None and (fiber := self.machine.current) and fiber.waits is not None:
            fiber.waits.append(self)

    def discard(self) -> None:
        if self.holds_event and not self.groups:
            self.machine.give_back(self)

    def raised(self, error: BaseException) -> BaseException:
        return with_origin(error, Origin(self.position, self.command, self.section))

    def leave(self, watcher: Watcher, cancellation: Cancellation, *, stop_work: bool) -> None:
        """One of its watchers was cancelled."""
        self.unwatch(watcher)
        cancellation.requests.add(self.request)
        if not self.watchers:
            self.machine.mark(self, Note.LOST if cancellation.is_loss else Note.CANCELLED)
            self.is_dismissed = not cancellation.is_loss
        if stop_work:
            self.machine.abandon(self)


class Fiber(Promise):
    """One of the workflow's coroutines. Like a task of asyncio, it has context variables of its own."""

    __slots__ = (
        *("awaited", "cancellations", "context", "coroutine", "is_cleanup", "is_undoing", "names", "owed"),
        *("parent", "sagas", "skips_sleep", "waits", "was_cancelled"),
    )

    def __init__(self, machine: Owner, coroutine: Coroutine[Any, Any, Any]) -> None:
        super().__init__(machine)
        self.coroutine = coroutine
        self.parent = parent = machine.current
        self.awaited: Promise | None = None
        self.owed: Cancellation | None = None
        """`Cancelled` is due at its next step."""
        self.was_cancelled = self.skips_sleep = self.is_undoing = False
        self.cancellations: tuple[Cancellation, ...] = parent.cancellations if parent else ()
        self.is_cleanup: bool = parent is not None and (parent.is_cleanup or is_handling_cancel())
        self.sagas: int = parent.sagas if parent else 0
        self.names: set[tuple[Kind, str]] = set()
        """Of the steps that it and its own coroutines have made. The main one never loses, and keeps none."""
        self.waits: list[Step] | None = [] if parent else None
        """Those whose events it has had, for as long as it has done nothing but wait."""
        self.context = _branch() if parent and machine.version >= 2 else machine.context
        machine.fibers[self] = None
        machine.ready.append((self, None))

    def notice(self, promise: Promise) -> None:
        self.awaited = None
        self.machine.ready.append((self, None))

    def admit(self, request: Request) -> None:
        """Comes before each of its steps, and raises if it may not make that one."""
        kind, owed = request[0], self.owed
        if not self.is_undoing and kind not in (Kind.SEND, Kind.EMIT, Kind.COMMIT, Kind.RELEASE):
            if owed is not None and kind not in PASSIVE:
                self.owed = None
                owed.requests.add(request)
                raise owed.error
            for cancellation in self.cancellations if owed is None else ():
                cancellation.admit(request, self.is_cleanup)
        fiber = self
        while fiber.parent is not None:
            fiber.names.add(request[:2])
            fiber.waits = fiber.waits if kind in PASSIVE else None
            fiber = fiber.parent

    def receive(self) -> None:
        self.is_received = True
        if self.waits and (fiber := self.machine.current) and fiber.waits is not None:
            fiber.waits += self.waits

    @property
    def holds_event(self) -> bool:
        # One that only waited, and returned what came, is a wait by another name.
        return bool(self.waits) and self.value is not None and not self.is_received

    def discard(self) -> None:
        for step in (self.holds_event and self.waits) or ():
            self.machine.give_back(step)

    def cancel(self, cancellation: Cancellation, *, stop_work: bool = True, again: bool) -> None:
        if self.is_done or (self.was_cancelled and not again):
            return
        machine, awaited = self.machine, self.awaited
        self.was_cancelled = True
        if machine.version >= 2 and cancellation not in self.cancellations:
            self.cancellations += (cancellation,)
            self.skips_sleep |= cancellation.is_loss
            cancellation.names |= self.names
        if awaited is None or self._must_finish(awaited, cancellation):
            self.owed = cancellation
        elif isinstance(awaited, Step):
            self.awaited = None
            awaited.leave(self, cancellation, stop_work=True)
            machine.ready.append((self, cancellation.error))
        else:
            awaited.cancel(cancellation, stop_work=True, again=again)

    def _must_finish(self, awaited: Promise, cancellation: Cancellation) -> bool:
        # A commit is decided. An error from it would say that the transaction was undone.
        if self.is_undoing or (isinstance(awaited, Step) and awaited.command.kind is Kind.COMMIT):
            return True
        # A call that is out takes effect, so a saga must get as far as its undo.
        block = self.machine.block
        is_undone_anyway = cancellation.is_break or (block is not None and block.is_transaction)
        return self.sagas > 0 and awaited.is_entity_call and not is_undone_anyway


class Never:
    """What `ctx` gives to code that catches every error by which it is unwound. Awaiting it ends the turn."""

    def __await__(self) -> Generator["Never", None, None]:
        while True:
            yield self

    async def __aenter__(self) -> None:
        await self

    async def __aexit__(self, *_: object) -> None: ...


NEVER: Any = Never()


def _branch() -> contextvars.Context:
    context = contextvars.copy_context()
    context.run(decimal.setcontext, decimal.getcontext().copy())
    return context
