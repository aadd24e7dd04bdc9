"""A workflow's `ctx`. Each method checks the rules, makes its step, and builds a record unless it replays."""

import copy
import dataclasses
import hashlib
import inspect
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn
from uuid import UUID

from streamshard.codec.json.text import is_model
from streamshard.engine.environment import RECORD_OVERHEAD_BYTES
from streamshard.engine.messaging import sending
from streamshard.engine.workflows import rules
from streamshard.engine.workflows.sections import Block
from streamshard.engine.workflows.steps import Fiber, Gather, Promise, Race, Step
from streamshard.errors import InvalidValue, TryLater
from streamshard.model import step as steps
from streamshard.model.call import Call
from streamshard.model.context import UserHeaders
from streamshard.model.durations import Duration, due_ms, duration_ms, to_datetime
from streamshard.model.event import Event
from streamshard.model.workflow import START
from streamshard.wire.journal import Kind, StepCommand
from streamshard.wire.limits import (
    NAME_BYTES,
    OPERATION_OUTPUT_BYTES,
    RECORD_BYTES,
    encode_key,
    encode_text,
    too_large,
)
from streamshard.wire.messages import Caller, Failure
from streamshard.wire.options import LATEST_MS, Options
from streamshard.wire.records import Outgoing

if TYPE_CHECKING:
    from streamshard.engine.workflows.machine import Machine


class ContinueAsNew(BaseException):
    def __init__(self, start: bytes) -> None:
        self.start = start


@dataclasses.dataclass(slots=True)
class Job:
    """What a step of `ctx.run` calls."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    policy: steps.StepPolicy
    failures: int = 0
    last_failure: Failure | None = None


class WorkflowContext:
    __slots__ = ("_draws", "_machine")

    def __init__(self, machine: "Machine") -> None:
        self._machine = machine
        self._draws = 0

    @property
    def id(self) -> str:
        return self._machine.id

    def now(self) -> datetime:
        return to_datetime(self._machine.time_ms)

    def uuid(self) -> UUID:
        return UUID(bytes=self._draw()[:16], version=4)

    def random(self) -> float:
        return (int.from_bytes(self._draw()[:8]) >> 11) / (1 << 53)

    def call(self, call: Call[Any], *, id: str | None = None) -> Step:
        machine, block = self._machine, self._machine.block
        name, former_names = self._names(call, is_blocking=True)
        if block is not None:
            block.check_call(call.type_name, call.key)
            if id is not None and block.is_transaction:
                raise rules.broken(rules.UNDONE_ID)
        if call.key == machine.id and call.type_name == machine.workflow.name and call.operation == START:
            raise rules.broken(rules.OWN_CHILD)
        command = machine.make(Kind.CALL, name, call.key, former_names)
        if (site := machine.site) is not None:
            section = -1 if block is None else block.step
            caller = Caller(machine.workflow.name, machine.id, machine.run_id, command.step, section)
            try:
                if call.operation == START and call.type_name not in machine.app.entities:
                    is_ours = call.type_name in machine.app.workflows
                    command.is_child = is_ours or site.env.directory.kind_of(call.type_name) == "workflow"
                options = Options(id=id, caller=caller, trace=machine.trace)
                machine.records.append(self._counted(sending.message_for(site.env, call, options)))
            except (Exception, TryLater) as error:
                machine.refuse(command, error)
        step = Step(machine, command, None if call.signature is None else call.signature.result)
        machine.pending[command.step] = step
        if block is not None:
            block.called(call.type_name, call.key, step)
        return step

    def send(
        self,
        call: Call[Any],
        *,
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
    ) -> None:
        machine = self._machine
        name, former_names = self._names(call, is_blocking=False)
        if machine.block is not None:
            machine.block.check_signal(call.type_name, call.key)
        options = Options(id=id, at_ms=due_ms(machine.time_ms, delay, at), trace=machine.trace)
        command = machine.make(Kind.SEND, name, call.key, former_names)
        self._output(command, sending.message_for, call, options)

    def emit(
        self, topic: str, value: Any, *, key: str | bytes | None = None, headers: UserHeaders | None = None
    ) -> None:
        self._machine.check()
        encode_text(topic, "The topic", NAME_BYTES)
        command = self._machine.make(Kind.EMIT, topic, "")
        self._output(command, sending.output_for, topic, value, self.id if key is None else key, headers)

    def sleep(self, duration: Duration) -> Step:
        self._machine.check()
        return Step(self._machine, self._timed(Kind.SLEEP, "", duration_ms(duration, "The duration")))

    def wait_for(self, event: Event[Any], *, timeout: Duration | None = None) -> Step:
        self._machine.check()
        if not isinstance(event, Event):
            raise InvalidValue(f"ctx.wait_for takes an Event, such as Event('paid', Payment), not {event!r}.")
        codec, timeout_ms = event.codec, None if timeout is None else duration_ms(timeout, "timeout")
        return Step(self._machine, self._timed(Kind.WAIT, event.name, timeout_ms), codec)

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Step:
        machine = self._machine
        machine.check(is_blocking=True)
        policy, codec = steps.describe(function)
        job = Job(function, tuple(map(copied, args)), {k: copied(v) for k, v in kwargs.items()}, policy)
        step = Step(machine, machine.make(Kind.RUN, policy.name, ""), codec)
        step.job = job
        machine.open(step)
        return step

    def gather(self, *members: Any) -> Gather:
        return Gather(self._machine, self._promises(members))

    def race(self, /, **members: Any) -> Race:
        if not members:
            raise InvalidValue("ctx.race needs steps by name: ctx.race(paid=..., late=ctx.sleep(60)).")
        return Race(self._machine, dict(zip(members, self._promises(tuple(members.values())), strict=True)))

    def lock(self, *pairs: Any, timeout: Duration | None = None) -> Block:
        return Block(self._machine, pairs, timeout, False)

    def transaction(self, *pairs: Any, timeout: Duration | None = None) -> Block:
        return Block(self._machine, pairs, timeout, True)

    def patched(self, name: str) -> bool:
        machine = self._machine
        machine.check()
        encode_text(name, "The patch's name", NAME_BYTES)
        if name not in machine.patches:
            machine.patches[name] = machine.site is not None
            if machine.site is not None:
                machine.commands.append(StepCommand(machine.count, Kind.PATCH, name, ""))
        return machine.patches[name]

    def continue_as_new(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        machine, signature = self._machine, self._machine.workflow.signature
        machine.check(is_blocking=True)
        if machine.block is not None:
            raise rules.broken(rules.CONTINUE)
        start = signature.arguments.encode(signature.bind(args, kwargs))
        if len(start) > RECORD_BYTES:
            raise too_large("What continue_as_new was given", len(start), RECORD_BYTES)
        raise ContinueAsNew(start)

    def _draw(self) -> bytes:
        machine = self._machine
        machine.check()
        self._draws += 1
        run = f"{machine.app.name}/{machine.workflow.name}/{machine.run_id}/{machine.started_ms}"
        return hashlib.sha256(f"{run}/{self._draws}/{machine.id}".encode()).digest()

    def _names(self, call: Call[Any], is_blocking: bool) -> tuple[str, list[str]]:
        """The step's name, and in a replay those that it may have had before."""
        machine = self._machine
        if not isinstance(call, Call):
            machine.check()
            raise InvalidValue(f"Expected a call such as Account.deposit(key, 5), not {type(call).__name__}.")
        call.discard()
        machine.check(is_blocking=is_blocking)
        encode_key(call.key)
        name = f"{call.type_name}.{call.operation}"
        if call.signature is None:
            encode_text(name, "The operation's name", 2 * NAME_BYTES)
        if machine.site is not None or (entity := machine.app.entities.get(call.type_name)) is None:
            return name, []
        method = entity.operations.get(call.operation)
        return name, [f"{call.type_name}.{was}" for was in (method.policy.was if method else ())]

    def _timed(self, kind: Kind, name: str, wait_ms: int | None) -> StepCommand:
        machine = self._machine
        command = machine.make(kind, name, "")
        if wait_ms is not None and machine.site is not None:
            command.due_ms = min(machine.time_ms + wait_ms, LATEST_MS)
            command.sequence = machine.site.next_sequence()
        return command

    def _output(self, command: StepCommand, build: Callable[..., Outgoing], *arguments: Any) -> None:
        machine, block = self._machine, self._machine.block
        if machine.site is not None:
            try:
                record = self._counted(build(machine.site.env, *arguments))
            except (Exception, TryLater) as error:
                machine.refuse(command, error)
            if block is not None and block.holds_sends:
                command.held = sending.to_send(record)
            else:
                machine.records.append(record)
        if block is not None and command.held is not None:
            block.held.append(command.held)

    def _counted(self, record: Outgoing) -> Outgoing:
        size = self._machine.output_bytes + len(record[1] or b"") + RECORD_OVERHEAD_BYTES
        if size > OPERATION_OUTPUT_BYTES:
            raise too_large("What this workflow sent between two awaits", size, OPERATION_OUTPUT_BYTES)
        self._machine.output_bytes = size
        return record

    def _promises(self, members: tuple[Any, ...]) -> list[Promise]:
        machine = self._machine
        try:
            machine.check()
            for member in members:
                if isinstance(member, Call):
                    member.discard()
                    raise InvalidValue(f"{member!r} is not a step yet. Wrap it in ctx.call.")
                if isinstance(member, list | tuple) or inspect.isgenerator(member):
                    raise InvalidValue("Give each step as an argument of its own: ctx.gather(*steps).")
                if not inspect.iscoroutine(member) and getattr(member, "machine", None) is not machine:
                    raise rules.broken(rules.NOT_DURABLE)
        except BaseException:
            for coroutine in filter(inspect.iscoroutine, members):
                coroutine.close()
            raise
        return [member if isinstance(member, Promise) else Fiber(machine, member) for member in members]


def copied(argument: Any) -> Any:
    """A replay does not run the step, so what the step does to its data must not reach the workflow."""
    kind = type(argument)
    if (
        issubclass(kind, list | dict | set | tuple | bytearray)
        or dataclasses.is_dataclass(kind)
        or is_model(kind)
    ):
        try:
            return copy.deepcopy(argument)
        except (TypeError, copy.Error):
            pass
    return argument
