"""A workflow's `ctx`. Each method checks the rules, makes its step, and builds a record unless it replays."""

import dataclasses
import inspect
import logging
from collections.abc import Callable
from datetime import datetime
from threading import get_ident
from typing import Any, NoReturn
from uuid import UUID

from streamshard.engine.environment import RECORD_OVERHEAD_BYTES
from streamshard.engine.messaging import sending
from streamshard.engine.workflows import arguments, rules
from streamshard.engine.workflows.arguments import copied
from streamshard.engine.workflows.execution import Execution
from streamshard.engine.workflows.groups import Gather, Race
from streamshard.engine.workflows.log import WorkflowLog
from streamshard.engine.workflows.saga import Saga
from streamshard.engine.workflows.sections import Block
from streamshard.engine.workflows.steps import NEVER, Fiber, Promise, Step
from streamshard.errors import InvalidValue, TryLater
from streamshard.model import step as steps
from streamshard.model.call import Call
from streamshard.model.context import UserHeaders
from streamshard.model.durations import Duration, due_ms, duration_ms, to_datetime
from streamshard.model.event import Event
from streamshard.model.workflow import START
from streamshard.wire.journal import Cause, Kind, StepCommand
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
    __slots__ = ("_machine",)

    def __init__(self, machine: Execution[Block]) -> None:
        self._machine = machine

    @property
    def id(self) -> str:
        return self._machine.id

    @property
    def is_replaying(self) -> bool:
        return self._machine.live is None and self._machine.thread == get_ident()

    @property
    def log(self) -> WorkflowLog:
        workflow = self._machine.workflow
        logger = logging.getLogger(workflow.signature.function.__module__)
        return WorkflowLog(logger, workflow.name, self.id, lambda: self.is_replaying)

    def now(self) -> datetime:
        return to_datetime(self._machine.time_ms)

    def uuid(self) -> UUID:
        return UUID(bytes=self._draw("uuid")[:16], version=4)

    def random(self) -> float:
        return (int.from_bytes(self._draw("random")[:8]) >> 11) / (1 << 53)

    def call(self, call: Call[Any], *, id: str | None = None) -> Any:
        machine, block = self._machine, self._machine.block
        if not self._admits(call, is_blocking=True):
            return NEVER
        if block is not None:
            block.check_call(call.type_name, call.key)
            if id is not None and block.is_transaction:
                raise rules.broken(rules.UNDONE_ID)
        if call.key == machine.id and call.type_name == machine.workflow.name and call.operation == START:
            raise rules.broken(rules.OWN_CHILD)
        command, taken = self._command_for(Kind.CALL, call), machine.recorder.taken
        if (live := machine.live) is not None:
            section = -1 if block is None else block.step
            caller = Caller(machine.workflow.name, machine.id, machine.run_id, command.step, section)
            try:
                if call.operation == START and call.type_name not in machine.app.entities:
                    is_ours = call.type_name in machine.app.workflows
                    command.is_child = is_ours or live.env.directory.kind_of(call.type_name) == "workflow"
                if taken is None or taken.cause is Cause.AGAIN:
                    # As a redrive it passes a failure that its id stored, and retries a child that is kept.
                    options = Options(id=id, caller=caller, trace=machine.trace, redrive=taken is not None)
                    machine.records.append(self._counted(sending.message_for(live.env, call, options)))
            except (Exception, TryLater) as error:
                machine.refuse(command, error)
        step = Step(machine, command, None if call.signature is None else call.signature.result)
        machine.pending[command.step] = step
        if block is not None:
            block.called(call.type_name, call.key, step)
        return step if taken is None and not machine.sagas else self._begun(step)

    def send(
        self,
        call: Call[Any],
        *,
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
    ) -> None:
        machine = self._machine
        if not self._admits(call, is_blocking=False):
            return
        if machine.block is not None:
            machine.block.check_signal(call.type_name, call.key)
        options = Options(id=id, at_ms=due_ms(self._now_ms(), delay, at), trace=machine.trace)
        self._output(self._command_for(Kind.SEND, call), sending.message_for, call, options)

    def emit(
        self, topic: str, value: Any, *, key: str | bytes | None = None, headers: UserHeaders | None = None
    ) -> None:
        if self._machine.check():
            encode_text(topic, "The topic", NAME_BYTES)
            given = arguments.of_values({"value": value} if key is None else {"key": key, "value": value})
            command = self._machine.make(Kind.EMIT, topic, "", given)
            self._output(command, sending.output_for, topic, value, self.id if key is None else key, headers)

    def sleep(self, duration: Duration) -> Any:
        machine = self._machine
        if not machine.check():
            return NEVER
        wait_ms = duration_ms(duration, "The duration")
        command = machine.make(Kind.SLEEP, "", "", b'{"ms":%d}' % wait_ms)
        if (fiber := machine.current) is not None and fiber.skips_sleep and fiber.owed is None:
            # It may be the backoff of a retry loop, for which the race must not wait.
            fiber.skips_sleep, wait_ms = False, 0
        return self._begun(Step(machine, self._timed(command, wait_ms)))

    def wait_for(self, event: Event[Any], *, timeout: Duration | None = None) -> Any:
        machine = self._machine
        if not machine.check():
            return NEVER
        if not isinstance(event, Event):
            raise InvalidValue(f"ctx.wait_for takes an Event, such as Event('paid', Payment), not {event!r}.")
        codec, timeout_ms = event.codec, None if timeout is None else duration_ms(timeout, "timeout")
        return self._begun(
            Step(machine, self._timed(machine.make(Kind.WAIT, event.name, ""), timeout_ms), codec)
        )

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        machine = self._machine
        if not machine.check(is_blocking=True):
            return NEVER
        if machine.version >= 2:
            function, args, kwargs = steps.plain_call(function, args, kwargs, "ctx.run")
        policy, codec = steps.describe(function)
        if policy.limit is not None:
            machine.app.check_limit(policy.limit, f"The step {policy.name}")
        job = Job(function, tuple(map(copied, args)), {k: copied(v) for k, v in kwargs.items()}, policy)
        command = machine.make(Kind.RUN, policy.name, "", arguments.of_function(function, args, kwargs))
        step = Step(machine, command, codec)
        step.job = job
        machine.open(step)
        return self._begun(step)

    def gather(self, *members: Any) -> Any:
        promises = self._promises(members)
        return NEVER if promises is None else Gather(self._machine, promises)

    def race(self, /, **members: Any) -> Any:
        if not members:
            raise InvalidValue("ctx.race needs steps by name: ctx.race(paid=..., late=ctx.sleep(60)).")
        promises = self._promises(tuple(members.values()))
        return NEVER if promises is None else Race(self._machine, dict(zip(members, promises, strict=True)))

    def lock(self, *pairs: Any, timeout: Duration | None = None) -> Any:
        return Block(self._machine, pairs, timeout, False) if self._machine.check() else NEVER

    def transaction(self, *pairs: Any, timeout: Duration | None = None) -> Any:
        return Block(self._machine, pairs, timeout, True) if self._machine.check() else NEVER

    def saga(self) -> Any:
        return Saga(self, self._machine) if self._machine.check() else NEVER

    def patched(self, name: str) -> bool:
        machine, patches = self._machine, self._machine.recorder.patches
        machine.check()
        encode_text(name, "The patch's name", NAME_BYTES)
        if name not in patches:
            patches[name] = machine.live is not None
            if machine.live is not None:
                machine.recorder.patch(name, machine.count)
        return patches[name]

    def continue_as_new(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        machine, signature = self._machine, self._machine.workflow.signature
        machine.check(is_blocking=True)
        if (fiber := machine.current) is not None and (owed := fiber.owed) is not None:
            fiber.owed = None
            raise owed.error
        if machine.block is not None:
            raise rules.broken(rules.CONTINUE)
        start = signature.arguments.encode(signature.bind(args, kwargs))
        if len(start) > RECORD_BYTES:
            raise too_large("What continue_as_new was given", len(start), RECORD_BYTES)
        raise rules.ContinueAsNew(start)

    def _draw(self, series: str) -> bytes:
        self._machine.check()
        return self._machine.recorder.draws.next(series, self._machine.count)

    def _now_ms(self) -> int:
        """What a delay counts from: the region's clock, since `now` may be ahead of it, or far behind."""
        machine = self._machine
        return machine.time_ms if machine.live is None else machine.live.clock.wall_ms

    def _admits(self, call: Call[Any], is_blocking: bool) -> bool:
        if not isinstance(call, Call):
            self._machine.check()
            raise InvalidValue(f"Expected a call such as Account.deposit(key, 5), not {type(call).__name__}.")
        call.discard()
        may_go_on = self._machine.check(is_blocking=is_blocking)
        encode_key(call.key)
        return may_go_on

    def _command_for(self, kind: Kind, call: Call[Any]) -> StepCommand:
        machine, name = self._machine, f"{call.type_name}.{call.operation}"
        if call.signature is None:
            encode_text(name, "The operation's name", 2 * NAME_BYTES)
        try:
            given = arguments.of_message(call.encode())
        except Exception:
            given = b""  # Building its record raises that again, and the journal keeps the refusal.
        former_names = []
        is_matching = machine.live is None or machine.recorder.carried is not None
        if is_matching and (entity := machine.app.entities.get(call.type_name)) is not None:
            method = entity.operations.get(call.operation)
            former_names = [f"{call.type_name}.{was}" for was in (method.policy.was if method else ())]
        return machine.make(kind, name, call.key, given, former_names)

    def _begun(self, step: Step) -> Step:
        machine, taken = self._machine, self._machine.recorder.taken
        if machine.sagas and step.command.kind in (Kind.CALL, Kind.RUN):
            any(saga.observe(step, machine.current) for saga in reversed(machine.sagas))
        if taken is not None and taken.cause is Cause.DONE:
            try:
                machine.complete(step, taken)
            except (Exception, TryLater) as error:
                machine.fault = error
                raise rules.Halt from None
        return step

    def _timed(self, command: StepCommand, wait_ms: int | None) -> StepCommand:
        if wait_ms is not None and (live := self._machine.live) is not None:
            command.due_ms = min(live.clock.delays_from_ms + wait_ms, LATEST_MS)
            command.sequence = live.next_sequence()
        return command

    def _output(self, command: StepCommand, build: Callable[..., Outgoing], *given: Any) -> None:
        machine, block, taken = self._machine, self._machine.block, self._machine.recorder.taken
        if machine.live is not None and (taken is None or taken.cause is not Cause.DONE):
            try:
                record = self._counted(build(machine.live.env, *given))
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

    def _promises(self, members: tuple[Any, ...]) -> list[Promise] | None:
        machine, are_taken = self._machine, False
        try:
            if not machine.check():
                return None
            for member in members:
                if isinstance(member, Call):
                    member.discard()
                    raise InvalidValue(f"{member!r} is not a step yet. Wrap it in ctx.call.")
                if isinstance(member, list | tuple) or inspect.isgenerator(member):
                    raise InvalidValue("Give each step as an argument of its own: ctx.gather(*steps).")
                if not inspect.iscoroutine(member) and getattr(member, "machine", None) is not machine:
                    raise rules.broken(rules.NOT_DURABLE)
            are_taken = True
        finally:
            for coroutine in () if are_taken else filter(inspect.iscoroutine, members):
                coroutine.close()
        return [member if isinstance(member, Promise) else Fiber(machine, member) for member in members]
