"""`ctx.gather` and `ctx.race`. A group ends only after its coroutines have, so none outlives its block."""

from typing import Any

from streamshard.engine.workflows.cancellation import Cancellation
from streamshard.engine.workflows.steps import PASSIVE, Owner, Promise, Step
from streamshard.errors import Cancelled


class Group(Promise):
    __slots__ = ("_members", "_open", "_outcome")

    def __init__(self, machine: Owner, members: list[Promise]) -> None:
        super().__init__(machine)
        self._members = members
        """Those whose values it may yet give to the code."""
        self._open = {member: None for member in members if not member.is_done}
        self._outcome: tuple[Any, BaseException | None] | None = None
        for member in self._open:
            member.watch(self)
        for member in members:
            member.is_awaited = True
            if isinstance(member, Step):
                member.groups += 1
        for member in [member for member in members if member.is_done]:
            self._consider(member)
        self._end_if_empty()

    @property
    def is_entity_call(self) -> bool:
        return all(member.is_entity_call for member in self._open)

    @property
    def holds_event(self) -> bool:
        return self.is_done and not self.is_received and any(member.holds_event for member in self._members)

    def notice(self, promise: Promise) -> None:
        self._open.pop(promise, None)
        self._consider(promise)
        self._end_if_empty()

    def receive(self) -> None:
        if not self.is_received:
            self.is_received = True
            for member in self._members:
                member.receive()

    def discard(self) -> None:
        if self.holds_event and self.machine.version >= 2:
            self.value, self.error = None, lost()
            self._keep_only(None)

    def cancel(self, cancellation: Cancellation, *, stop_work: bool, again: bool) -> None:
        if self.is_done:
            return
        if cancellation.is_loss and self._outcome is not None and self._outcome[1] is not None:
            self.machine.errors.note_unawaited(self._outcome[1])
        self._outcome = None, cancellation.error
        self._wind_down(cancellation, stop_work=stop_work, again=again)

    def _wind_down(self, cancellation: Cancellation, *, stop_work: bool, again: bool) -> None:
        for member in list(self._open):
            if isinstance(member, Step):
                self._open.pop(member, None)
                member.leave(self, cancellation, stop_work=stop_work)
            else:
                member.cancel(cancellation, stop_work=stop_work, again=again)
        self._end_if_empty()

    def _consider(self, member: Promise) -> None:
        raise NotImplementedError

    def _winner(self) -> Promise | None:
        return None

    def _end_if_empty(self) -> None:
        if not self._open and not self.is_done:
            if self._outcome is not None:
                self._keep_only(self._winner() if self._outcome[1] is None else None)
            self.settle(*(self._outcome or (tuple(member.value for member in self._members), None)))

    def _keep_only(self, kept: Promise | None) -> None:
        members, self._members = self._members, [] if kept is None else [kept]
        for member in members:
            if member is not kept:
                if isinstance(member, Step):
                    member.groups -= 1
                member.discard()


class Gather(Group):
    """After a failure it still waits for work that is out, so that compensation cannot overtake it."""

    __slots__ = ()

    def _consider(self, member: Promise) -> None:
        if member.error is None:
            return
        self.machine.errors.note_awaited(member.error)
        if self._outcome is None:
            self._outcome = None, member.error
            for other in list(self._open):
                if isinstance(other, Step) and other.command.kind in PASSIVE:
                    del self._open[other]
                    other.unwatch(self)


class Race(Group):
    __slots__ = ("_first", "_names")

    def __init__(self, machine: Owner, members: dict[str, Promise]) -> None:
        self._names = list(members)
        self._first: Promise | None = None
        super().__init__(machine, list(members.values()))

    def notice(self, promise: Promise) -> None:
        if self._outcome is not None and promise.error is not None:
            self.machine.errors.note_unawaited(promise.error)
        super().notice(promise)

    def _consider(self, member: Promise) -> None:
        if self._outcome is not None:
            return
        if member.error is not None:
            self.machine.errors.note_awaited(member.error)
        self._first = member
        self._outcome = (self._names[self._members.index(member)], member.value), member.error
        self._wind_down(Cancellation(lost(), is_loss=True), stop_work=False, again=False)

    def _winner(self) -> Promise | None:
        return self._first


def lost() -> Cancelled:
    return Cancelled("It lost a race.")
