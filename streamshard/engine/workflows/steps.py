"""What a workflow can await: a step, one of its own coroutines, or a group of those.

A sleep or a wait for an event counts only while something watches it, so the loser of a race consumes
nothing and can be awaited again. A group ends only after its coroutines have, so none outlives its block.
"""

from collections.abc import Coroutine, Generator
from typing import TYPE_CHECKING, Any, Protocol

from streamshard.codec import RecordCodec
from streamshard.errors import Cancelled
from streamshard.wire.journal import Kind, StepCommand

if TYPE_CHECKING:
    from streamshard.engine.workflows.machine import Machine

PASSIVE = (Kind.SLEEP, Kind.WAIT)


class Watcher(Protocol):
    def notice(self, promise: "Promise") -> None: ...


class Promise:
    __slots__ = ("error", "is_awaited", "is_done", "machine", "value", "watchers")

    def __init__(self, machine: "Machine") -> None:
        self.machine = machine
        self.is_done = self.is_awaited = False
        self.value: Any = None
        self.error: BaseException | None = None
        self.watchers: list[Watcher] = []

    def __await__(self) -> Generator["Promise", None, Any]:
        self.is_awaited = True
        if not self.is_done:
            yield self
        if self.error is not None:
            raise self.error
        return self.value

    def settle(self, value: Any, error: BaseException | None) -> None:
        self.is_done, self.value, self.error = True, value, error
        watchers, self.watchers = self.watchers, []
        for watcher in watchers:
            watcher.notice(self)

    def watch(self, watcher: Watcher) -> None:
        self.watchers.append(watcher)

    def unwatch(self, watcher: Watcher) -> None:
        if watcher in self.watchers:
            self.watchers.remove(watcher)


class Step(Promise):
    __slots__ = ("codec", "command", "due_ms", "job", "section", "sequence")

    def __init__(self, machine: "Machine", command: StepCommand, codec: RecordCodec | None = None) -> None:
        self.machine, self.command, self.codec = machine, command, codec
        self.is_done = self.is_awaited = False
        self.value, self.error, self.watchers = None, None, []
        self.due_ms, self.sequence = command.due_ms, command.sequence
        self.section = -1
        self.job: Any = None

    def watch(self, watcher: Watcher) -> None:
        if not self.watchers and self.command.kind in PASSIVE:
            self.machine.open(self)
        self.watchers.append(watcher)

    def unwatch(self, watcher: Watcher) -> None:
        super().unwatch(watcher)
        if not self.watchers and not self.is_done and self.command.kind in PASSIVE:
            self.machine.shut(self)


class Fiber(Promise):
    """One of the workflow's coroutines."""

    __slots__ = ("awaited", "coroutine", "owes_cancel", "was_cancelled")

    def __init__(self, machine: "Machine", coroutine: Coroutine[Any, Any, Any]) -> None:
        super().__init__(machine)
        self.coroutine = coroutine
        self.awaited: Promise | None = None
        self.owes_cancel = False
        """`Cancelled` is due at its next step."""
        self.was_cancelled = False
        machine.fibers[self] = None
        machine.ready.append((self, None))

    def notice(self, promise: Promise) -> None:
        self.awaited = None
        self.machine.ready.append((self, None))

    def cancel(self, error: Cancelled, *, again: bool = False) -> None:
        if self.is_done or (self.was_cancelled and not again):
            return
        self.was_cancelled, awaited = True, self.awaited
        if isinstance(awaited, Group):
            awaited.wind_down(None, error, stop_work=True, again=again)
        elif isinstance(awaited, Step) and awaited.command.kind is not Kind.COMMIT:
            self.awaited = None
            awaited.unwatch(self)
            self.machine.abandon(awaited)
            self.machine.ready.append((self, error))
        else:
            # A commit is decided. An error from it would say that the transaction was undone.
            self.owes_cancel = True


class Group(Promise):
    __slots__ = ("_members", "_open", "_outcome")

    def __init__(self, machine: "Machine", members: list[Promise]) -> None:
        super().__init__(machine)
        self._members = members
        self._open = {member: None for member in members if not member.is_done}
        self._outcome: tuple[Any, BaseException | None] | None = None
        for member in self._open:
            member.watch(self)
        for member in members:
            member.is_awaited = True
            if member.is_done and self._outcome is None:
                self._consider(member)
        self._end_if_empty()

    def notice(self, promise: Promise) -> None:
        self._open.pop(promise, None)
        if self._outcome is None:
            self._consider(promise)
        self._end_if_empty()

    def wind_down(
        self, value: Any, error: BaseException | None, *, stop_work: bool, again: bool = False
    ) -> None:
        """Fixes the outcome, which is given once the coroutines have unwound."""
        if self.is_done:
            return
        self._outcome = value, error
        cancelled = error if isinstance(error, Cancelled) else Cancelled("It lost a race.")
        for member in list(self._open):
            if isinstance(member, Fiber):
                member.cancel(cancelled, again=again)
            elif isinstance(member, Group):
                member.wind_down(None, cancelled, stop_work=stop_work, again=again)
            elif isinstance(member, Step):
                self._drop(member)
                if stop_work:
                    self.machine.abandon(member)
        self._end_if_empty()

    def _drop(self, member: Step) -> None:
        self._open.pop(member, None)
        member.unwatch(self)

    def _consider(self, member: Promise) -> None:
        raise NotImplementedError

    def _end_if_empty(self) -> None:
        if not self._open and not self.is_done:
            self.settle(*(self._outcome or (tuple(member.value for member in self._members), None)))


class Gather(Group):
    """After a failure it still waits for work that is out, so that compensation cannot overtake it."""

    __slots__ = ()

    def _consider(self, member: Promise) -> None:
        if member.error is not None:
            self._outcome = None, member.error
            for other in list(self._open):
                if isinstance(other, Step) and other.command.kind in PASSIVE:
                    self._drop(other)


class Race(Group):
    __slots__ = ("_names",)

    def __init__(self, machine: "Machine", members: dict[str, Promise]) -> None:
        self._names = list(members)
        super().__init__(machine, list(members.values()))

    def _consider(self, member: Promise) -> None:
        name = self._names[self._members.index(member)]
        self.wind_down((name, member.value), member.error, stop_work=False)


def cancelled() -> Cancelled:
    return Cancelled("The workflow was cancelled.")


def timed_out(command: StepCommand) -> TimeoutError:
    if command.kind is Kind.WAIT:
        return TimeoutError(f"The event {command.name} did not come in time.")
    return TimeoutError(f"The locks of {command.key[:200]} were not free in time.")
