"""All the runs of one workflow in one shard.

Every input is either taken by the code at once or stored with the run, for the `Backlog` to work off.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streamshard.engine.entities.copies import CopyRunner
from streamshard.engine.environment import TRY_LATER_MS, Environment
from streamshard.engine.messaging.inbox import Inbox
from streamshard.engine.messaging.intake import Intake
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.permits import Permits
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.timers import Timers
from streamshard.engine.work import WorkQueue
from streamshard.engine.workflows import listing, requests, status
from streamshard.engine.workflows.backlog import Backlog
from streamshard.engine.workflows.control import Control
from streamshard.engine.workflows.endings import Endings, waiter_for
from streamshard.engine.workflows.events import Events
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.runner import Runner
from streamshard.errors import InvalidData, InvalidValue, OperationError, TryLater
from streamshard.model.workflow import Workflow
from streamshard.wire import failures, keys, messages
from streamshard.wire.journal import State
from streamshard.wire.limits import RECORD_BYTES
from streamshard.wire.messages import AVRO, Failure, LockGranted, Reply
from streamshard.wire.options import Options, parse_options
from streamshard.wire.records import Incoming, headers_of
from streamshard.wire.stored import Envelope, Timer, TimerKind

_REPLY = messages.REPLY.prefixes
_GRANTED = messages.LOCK_GRANTED.prefixes
_RUNNING = State.RUNNING


class WorkflowHost:
    def __init__(
        self,
        env: Environment,
        workflow: Workflow[..., Any],
        clock: ShardClock,
        store: SystemStore,
        timers: Timers,
        inbox: Inbox,
        outbox: Outbox,
        work: WorkQueue,
        permits: Permits,
        copy_runners: Mapping[str, CopyRunner],
    ) -> None:
        """`copy_runners` are by the topic of each entity type that this region hosts."""
        self._env, self._workflow, self._clock, self._store = env, workflow, clock, store
        self._timers, self._inbox, self._outbox, self._work = timers, inbox, outbox, work
        self._intake = Intake(env, clock, outbox, env.topics.inbox(workflow.name), outbox.shard)
        self._instances = instances = Instances(env, workflow, clock, store, outbox, permits)
        self._events = events = Events(instances, timers, outbox)
        self._endings = endings = Endings(instances, events, timers, outbox)
        self._runner = runner = Runner(instances, events, endings, timers, outbox)
        self._backlog = Backlog(self, instances, events, endings, runner, work, outbox, copy_runners)
        self._control = Control(instances, endings, runner, self._backlog, timers, outbox)
        # Their order of publication is what tells an event of newer code from a wrong one.
        self._env.new_schemas += [event.codec.schema for event in workflow.events.values()]

    def receive(self, topic: str, partition: int, records: Sequence[Incoming]) -> int:
        budget, count = self._env.budget, 0
        for record in records:
            if not self._take(record, None):
                break
            count += 1
            if budget.halt:
                break
        return count

    def fail_unrun(self, topic: str, partition: int, record: Incoming, fail_with: Failure) -> bool:
        return self._take(record, fail_with)

    def _take(self, record: Incoming, fail_with: Failure | None) -> bool:
        try:
            if fail_with is not None or not self._receive_answer(record):
                self._receive(record, fail_with)
        except TryLater:
            self._inbox.stalled[self._intake.topic] = self._clock.wall_ms + TRY_LATER_MS
            return False
        return True

    def fire(self, timer: Timer, due_ms: int, timer_id: str, fail_with: Failure | None = None) -> None:
        if timer.kind is TimerKind.FORGET and timer.name:
            self._events.forget(timer.key, timer.name, due_ms)
            return
        instance = self._instances.get(timer.key)
        if timer.envelope is not None:
            self._deliver_scheduled(instance, timer, timer.envelope, fail_with)
        elif timer.kind is TimerKind.FORGET:
            self._endings.expire(instance, due_ms)
        elif instance.run.state is not _RUNNING:
            return
        elif fail_with is not None:
            self._endings.fail(instance, fail_with)
        elif not timer.name:
            self._runner.try_again(instance)
        else:
            self._backlog.take_alarm(instance, timer.name, due_ms)
        self._backlog.proceed(instance)

    def resume(self, key: bytes, fail_with: Failure | None = None) -> None:
        instance = self._instances.get(key)
        run = instance.run
        if fail_with is not None and run.state is _RUNNING:
            # At fault is a step of `ctx.run`, which can fail alone, or else the workflow's own code.
            if run.tasks and not run.is_convicted:
                run.is_convicted = True
                self._backlog.come_back(instance)
                return
            self._endings.fail(instance, fail_with)
        elif run.suspended:
            self._runner.try_again(instance)
        self._backlog.proceed(instance)

    def use_permit(self, key: bytes, step: str) -> None:
        instance, (run_id, _, number) = self._instances.get(key), step.rpartition(":")
        if instance.run.state is _RUNNING and instance.run.id == run_id and number.isdecimal():
            self._backlog.take_permit(instance, int(number[:20]))

    def next_id(self, key: bytes) -> str:
        instance = self._instances.get(key)
        run = instance.run
        place = f"{run.id}:{run.pages.next}:{len(run.tail)}:{run.mail.first}:{run.is_convicted:d}"
        return f"{self._workflow.name}:{instance.id}:{place}"

    def recover(self) -> Iterator[bool]:
        for key, _ in self._store.each(self._instances.markers):
            self._work.make_ready(self, keys.split_owner(key)[1])
            yield False

    def sweep(self) -> None:
        """A workflow leaves only to make room, since coming back costs a replay."""

    def flush(self) -> None:
        self._instances.flush()

    def stop(self) -> None:
        """A workflow has no hooks, and its tasks end by themselves or are cancelled."""

    def close(self) -> None:
        self._instances.close()

    def active_keys(self) -> list[str]:
        return [instance.id for instance in self._instances.residents if instance.run.state is _RUNNING]

    def put(self, key: str, state: bytes) -> None:
        raise InvalidValue(f"{self._workflow.name} is a workflow, so it has no state to put.")

    def _receive_answer(self, record: Incoming) -> bool:
        """The hot path: an answer that this region made, or a reply whose key is known from memory."""
        value, key, instances, backlog = record.value(), record.key(), self._instances, self._backlog
        if not value or not key:
            return False
        is_reply, is_direct = value.startswith(_REPLY), record.offset() < 0
        if not is_direct and (
            not is_reply
            or len(value) > RECORD_BYTES
            or instances.residents.peek(key) is None
            or headers_of(record) != []
        ):
            return False
        try:
            answer = messages.REPLY.decode(value) if is_reply else messages.LOCK_GRANTED.decode(value)
        except InvalidData:
            return False
        instance = instances.get(key)
        if isinstance(answer, Reply):
            backlog.take_reply(instance, answer)
        else:
            backlog.take_grant(instance, answer)
        backlog.proceed(instance)
        return True

    def _receive(self, record: Incoming, fail_with: Failure | None) -> None:
        if (admitted := self._intake.admit(record)) is None:
            return
        key, envelope, options = admitted
        # A workflow would wait for ever for an answer that became a dead letter, so the run fails.
        if fail_with is not None and not (envelope.value or b"").startswith(_REPLY + _GRANTED):
            self._outbox.dead_letter(key, envelope, fail_with)
            self._outbox.refuse(options, fail_with)
            return
        instance = self._instances.get(key)
        if fail_with is not None and instance.run.state is _RUNNING:
            self._endings.fail(instance, fail_with)
        self._accept(instance, envelope, options, is_due=False)
        if self._intake.topic not in self._inbox.paused:  # Otherwise it was a question, which starts nothing.
            self._backlog.proceed(instance)

    def _deliver_scheduled(
        self, instance: WorkflowInstance, timer: Timer, envelope: Envelope, fail_with: Failure | None
    ) -> None:
        options = parse_options(envelope.headers)
        if fail_with is not None:
            self._outbox.dead_letter(instance.key, envelope, fail_with)
            self._outbox.refuse(options, fail_with)
            return
        try:
            self._accept(instance, envelope, options, is_due=True)
        except TryLater:
            self._timers.set(self._clock.wall_ms + TRY_LATER_MS, timer)

    def _accept(
        self, instance: WorkflowInstance, envelope: Envelope, options: Options, *, is_due: bool
    ) -> None:
        outbox = self._outbox
        try:
            request = requests.parse(
                self._env.directory, outbox, self._workflow, instance.id, envelope.value or b""
            )
            if isinstance(request, requests.Question) and options.reply is None:
                raise InvalidValue("A question needs the header streamshard.reply.")
        except (InvalidValue, InvalidData) as error:
            self._env.counters["failures"] += 1
            outbox.fail(instance.key, envelope, options, failures.capture(error, with_traceback=False))
            return
        if options.at_ms is not None and options.at_ms > self._clock.wall_ms and not is_due:
            self._timers.set(
                options.at_ms, Timer(TimerKind.DELIVER, self._workflow.name, instance.key, "", envelope)
            )
            return
        try:
            self._carry_out(instance, request, envelope, options)
        except OperationError as refusal:
            outbox.fail(instance.key, envelope, options, failures.capture(refusal, with_traceback=False))

    def _carry_out(
        self, instance: WorkflowInstance, request: requests.Request, envelope: Envelope, options: Options
    ) -> None:
        run, control = instance.run, self._control
        match request:
            case requests.Start(is_reported=False):
                waiter = waiter_for(options, request.message.startswith(AVRO))
                control.start(instance, request, envelope, options, waiter)
            case LockGranted():
                self._backlog.take_grant(instance, request)
            case Reply():
                self._backlog.take_reply(instance, request)
            case requests.Start():
                is_new = control.start(instance, request, envelope, options, None)
                self._tell(options, {"is_new": is_new, "state": status.state_of(run)})
            case requests.Notify():
                self._events.accept(instance, request.name, envelope, options)
                if run.state is State.ABSENT and run.events and not run.expires_ms:
                    self._endings.expire_in(instance, self._workflow.retention_ms)
            case requests.Result():
                control.require(instance)
                self._endings.attach(instance, waiter_for(options, request.wants_avro))
            case requests.Status():
                machine = self._runner.machine(instance) if run.state is _RUNNING else None
                self._tell(options, status.describe(self._instances, instance, machine))
            case requests.History():
                control.require(instance)
                self._tell(options, status.history(self._instances, instance, request.first))
            case requests.List():
                self._tell(
                    options, listing.page(self._instances, request.selection, request.after, request.limit)
                )
            case requests.Cancel():
                self._tell(options, control.cancel(instance, request))
            case requests.Break():
                self._tell(options, control.break_lock(instance, request))
            case requests.Retry():
                self._tell(options, control.retry(instance, request.from_step))
            case requests.Delete():
                self._tell(options, control.delete(instance))
            case requests.Accept():
                self._tell(options, control.accept(instance))

    def _tell(self, options: Options, answer: object) -> None:
        outbox = self._outbox
        if options.caller is not None:
            outbox.answer_step(options.caller, options.caller.step, None, None)
        outbox.answer_client(options, outbox.json_reply(answer))
