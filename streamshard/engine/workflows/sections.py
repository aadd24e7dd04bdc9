"""A workflow's side of a lock, and of a transaction."""

from types import TracebackType
from typing import Any

from streamshard.engine.messaging import sending
from streamshard.engine.workflows import lock_requests, rules
from streamshard.engine.workflows.execution import Execution
from streamshard.engine.workflows.steps import Fiber, Promise, Step
from streamshard.errors import Cancelled, InvalidValue, TryLater
from streamshard.model.durations import Duration, duration_ms
from streamshard.model.entity_type import type_of
from streamshard.wire import messages
from streamshard.wire.journal import Kind, Section, StepCommand
from streamshard.wire.limits import NAME_BYTES, encode_key, encode_text, too_large
from streamshard.wire.messages import Caller, EntityId, Release
from streamshard.wire.options import LATEST_MS
from streamshard.wire.stored import Send

_REQUEST_BYTES = 200_000
_MOST_REFUSALS = 100


class Block:
    """What `ctx.lock` and `ctx.transaction` give to `async with`."""

    def __init__(
        self,
        machine: Execution["Block"],
        pairs: tuple[Any, ...],
        timeout: Duration | None,
        is_transaction: bool,
    ) -> None:
        if not pairs:
            raise InvalidValue("Name at least one entity to lock, such as (Account, 'alice').")
        self.is_transaction = is_transaction
        self.step = -1
        self.held: list[Send] = []
        self._machine = machine
        self._timeout_ms = None if timeout is None else duration_ms(timeout, "timeout")
        self._calls: dict[tuple[str, str], Step | None] = dict.fromkeys(sorted(map(_named, pairs)))
        self._entities = [EntityId(*name) for name in self._calls]
        self._unawaited: list[Step] = []
        self._owner: Fiber | None = None
        self._lost: Cancelled | None = None
        self._refusals = 0

    async def __aenter__(self) -> None:
        machine = self._machine
        machine.check(is_blocking=True)
        if machine.block is not None:
            raise rules.broken(rules.NESTED)
        names = ", ".join([f"{type_name}/{key}" for type_name, key in self._calls])
        if len(names) > _REQUEST_BYTES // 8 and (size := len(names.encode())) > _REQUEST_BYTES:
            raise too_large("The list of entities to lock", size, _REQUEST_BYTES)
        command = machine.make(Kind.LOCK, "transaction" if self.is_transaction else "", names)
        self.step, self.held, self._owner, self._lost = command.step, [], machine.current, None
        self._calls, self._unawaited = dict.fromkeys(self._calls), []
        self._request(command)
        machine.block, machine.section = self, Section(command.step, self._entities, self.is_transaction)
        machine.open(granted := Step(machine, command))
        try:
            await granted
        except BaseException:
            if machine.fault is None:
                machine.shut(granted)
                self._release()
            raise
        machine.section = Section(command.step, self._entities, self.is_transaction, True)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        machine = self._machine
        if machine.fault is not None:
            return
        machine.check()
        if error is not None or self._lost is not None or not self.is_transaction:
            self._release()
            if error is None and self._lost is not None:
                raise self._lost
            return
        try:
            # A commit must not pass a call that is still out, or one whose failure the block never saw.
            for step in (*self._unawaited, *self._calls.values()):
                if step is not None and not (step.is_done and step.is_awaited):
                    await step
        except BaseException:
            if machine.fault is None:
                self._release()
            raise
        if self._lost is not None:
            self._release()
            raise self._lost
        command = machine.make(Kind.COMMIT, "", "")
        machine.section = Section(self.step, self._entities, True, True, command.step)
        self._tell_all(True, command.step)
        if machine.live is not None:
            machine.records += map(sending.from_send, self.held)
        machine.open(published := Step(machine, command))
        try:
            await published
        finally:
            machine.block = machine.section = None

    @property
    def holds_sends(self) -> bool:
        section = self._machine.section
        is_open = section is not None and section.is_granted and section.commit_step < 0
        return self.is_transaction and (is_open or self._lost is not None)

    def check_call(self, type_name: str, key: str) -> None:
        machine = self._machine
        if self._lost is not None:
            self._refusals += 1
            if self._refusals > _MOST_REFUSALS and (fiber := machine.current) and fiber.cancellations:
                fiber.cancellations[-1].abort()  # A loop that retries the call would never await.
            raise self._lost
        if machine.section is None or not machine.section.is_granted:
            raise rules.broken(rules.ACQUIRING)
        if machine.section.commit_step >= 0:
            raise rules.broken(rules.COMMITTING)
        if type_name in machine.app.workflows:
            raise rules.broken(rules.CHILD)
        if (type_name, key) not in self._calls:
            raise rules.broken(rules.NOT_LOCKED.format(f"{type_name} {key!r}"))
        if (last := self._calls[type_name, key]) is not None and not last.is_done:
            raise rules.broken(rules.TWO_CALLS.format(f"{type_name} {key!r}"))

    def called(self, type_name: str, key: str, step: Step) -> None:
        if (
            (last := self._calls[type_name, key]) is not None
            and not last.is_awaited
            and last.error is not None
        ):
            self._unawaited.append(last)
        self._calls[type_name, key], step.section = step, self.step

    def check_signal(self, type_name: str, key: str) -> None:
        if (type_name, key) in self._calls:
            raise rules.broken(rules.SIGNAL.format(f"{type_name} {key!r}"))

    def forbids(self, fiber: Fiber, awaited: Promise) -> str | None:
        """The rule against awaiting, under the locks, a call that was made before them."""
        if fiber is not self._owner or not isinstance(awaited, Step) or awaited.section == self.step:
            return None
        command = awaited.command
        if command.kind is not Kind.CALL or (command.name.partition(".")[0], command.key) in self._calls:
            return None
        return rules.CHILD if command.is_child else rules.NOT_LOCKED.format(f"{command.name} {command.key!r}")

    def lose(self, error: Cancelled) -> None:
        """The locks are already released. Whatever the block catches, it can do nothing more."""
        machine = self._machine
        self._lost, machine.section = error, None
        if (granted := machine.pending.get(self.step)) is not None:
            machine.shut(granted)
            granted.settle(None, error)

    def _holder(self) -> Caller:
        machine = self._machine
        return Caller(machine.workflow.name, machine.id, machine.run_id, self.step, self.step)

    def _request(self, command: StepCommand) -> None:
        machine = self._machine
        if (live := machine.live) is None:
            return
        try:
            for entity in self._entities:
                live.check_type(entity.type_name, "entity")
        except (InvalidValue, TryLater) as error:
            machine.refuse(command, error)
        if self._timeout_ms is not None:
            command.due_ms = min(live.clock.wall_ms + self._timeout_ms, LATEST_MS)
            command.sequence = live.next_sequence()
        section = Section(command.step, self._entities, self.is_transaction)
        lock_requests.ask(machine.tell, self._holder(), section, range(len(self._entities)), live.env.format)

    def _release(self) -> None:
        machine = self._machine
        machine.make(Kind.RELEASE, "", "")
        if self._lost is None:
            self._tell_all(False, -1)
        machine.block = machine.section = None

    def _tell_all(self, commit: bool, confirm_step: int) -> None:
        if (live := self._machine.live) is not None:
            release = messages.RELEASE.encode(Release(self._holder(), commit, confirm_step), live.env.format)
            for type_name, key in self._calls:
                self._machine.tell(type_name, key, release)


def _named(pair: Any) -> tuple[str, str]:
    if not isinstance(pair, (tuple, list)) or len(pair) != 2:
        raise InvalidValue(f"Expected an entity type and a key, such as (Account, 'alice'), not {pair!r}.")
    entity, key = pair
    encode_key(key)
    if isinstance(entity, str):
        encode_text(entity, "The entity type's name", NAME_BYTES)
        return entity, key
    if type_of(entity).window is not None:
        raise InvalidValue(f"{entity.__name__} has windows, which cannot be locked.")
    return type_of(entity).name, key
