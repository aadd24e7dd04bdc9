"""All the runs of one workflow in one shard.

Every input is either taken by the code at once or stored with the run, for the `Backlog` to work off.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from streamshard.engine.environment import TRY_LATER_MS
from streamshard.engine.messaging.intake import Intake
from streamshard.engine.workflows import requests, status
from streamshard.engine.workflows.backlog import Backlog
from streamshard.engine.workflows.endings import Endings, waiter_for
from streamshard.engine.workflows.events import Events
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.runner import Runner
from streamshard.engine.workflows.site import Site
from streamshard.errors import InvalidData, InvalidValue, NoSuchWorkflow, TryLater
from streamshard.model.workflow import Workflow
from streamshard.wire import failures, keys, messages
from streamshard.wire.journal import Cause, State
from streamshard.wire.limits import RECORD_BYTES
from streamshard.wire.messages import AVRO, Failure, LockGranted, Reply
from streamshard.wire.options import Options, parse_options
from streamshard.wire.records import Incoming, headers_of
from streamshard.wire.stored import Envelope, Timer, TimerKind

_REPLY = messages.REPLY.prefixes
_GRANTED = messages.LOCK_GRANTED.prefixes
_RUNNING = State.RUNNING
_FORCED = Failure("Cancelled", "The workflow was ended by force, and none of its code was run.")
_FORCED_LATE = Failure("Cancelled", "The workflow was ended by force, after its transaction had committed.")


class WorkflowHost:
    def __init__(self, site: Site, workflow: Workflow[..., Any]) -> None:
        self._site = site
        self._workflow = workflow
        self._intake = Intake(
            site.env, site.clock, site.outbox, site.env.topics.inbox(workflow.name), site.number
        )
        self._instances = instances = Instances(site, workflow)
        self._events = Events(instances)
        self._endings = Endings(instances, self._events)
        self._runner = Runner(instances, self._endings)
        self._backlog = Backlog(self, instances, self._events, self._endings, self._runner)
        # Their order of publication is what tells an event of newer code from a wrong one.
        site.env.new_schemas += [event.codec.schema for event in workflow.events.values()]

    def receive(self, topic: str, partition: int, records: Sequence[Incoming]) -> int:
        budget, count = self._site.env.budget, 0
        for record in records:
            if not self._take(record, None):
                break
            count += 1
            if budget.halt:
                break
        return count

    def convict(self, topic: str, partition: int, record: Incoming, verdict: Failure) -> bool:
        return self._take(record, verdict)

    def _take(self, record: Incoming, verdict: Failure | None) -> bool:
        try:
            if verdict is not None or not self._receive_answer(record):
                self._receive(record, verdict)
        except TryLater:
            self._site.inbox.stalled[self._intake.topic] = self._site.wall_ms + TRY_LATER_MS
            return False
        return True

    def fire(self, timer: Timer, due_ms: int, timer_id: str, verdict: Failure | None = None) -> None:
        if timer.kind is TimerKind.FORGET and timer.name:
            self._events.forget(timer.key, timer.name, due_ms)
            return
        instance = self._instances.get(timer.key)
        if timer.envelope is not None:
            self._deliver_scheduled(instance, timer, timer.envelope, verdict)
        elif timer.kind is TimerKind.FORGET:
            self._endings.expire(instance, due_ms)
        elif instance.run.state is not _RUNNING:
            return
        elif verdict is not None:
            self._endings.finish(instance, State.FAILED, None, verdict)
        elif not timer.name:
            self._runner.try_again(instance)
        else:
            self._backlog.take_alarm(instance, timer.name, due_ms)
        self._backlog.proceed(instance)

    def resume(self, key: bytes, verdict: Failure | None = None) -> None:
        instance = self._instances.get(key)
        run = instance.run
        if verdict is not None and run.state is _RUNNING:
            # The culprit is a step of `ctx.run`, which can fail alone, or else the workflow's own code.
            if run.tasks and not run.is_convicted:
                run.is_convicted = True
                self._backlog.come_back(instance)
                return
            self._endings.finish(instance, State.FAILED, None, verdict)
        elif run.suspended:
            self._runner.try_again(instance)
        self._backlog.proceed(instance)

    def next_id(self, key: bytes) -> str:
        instance = self._instances.get(key)
        run = instance.run
        place = f"{run.id}:{run.pages.next}:{len(run.tail)}:{run.mail.first}:{run.is_convicted:d}"
        return f"{self._workflow.name}:{instance.id}:{place}"

    def recover(self) -> Iterator[bool]:
        for key, _ in self._site.ledger.each(self._instances.markers):
            self._site.make_ready(self, keys.split_owner(key)[1])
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

    def _receive(self, record: Incoming, verdict: Failure | None) -> None:
        if (admitted := self._intake.admit(record)) is None:
            return
        key, envelope, options = admitted
        # A workflow would wait for ever for an answer that became a dead letter, so it takes the verdict.
        if verdict is not None and not (envelope.value or b"").startswith(_REPLY + _GRANTED):
            self._site.outbox.dead_letter(key, envelope, verdict)
            self._site.outbox.refuse(options, verdict)
            return
        instance = self._instances.get(key)
        if verdict is not None and instance.run.state is _RUNNING:
            self._endings.finish(instance, State.FAILED, None, verdict)
        self._accept(instance, envelope, options, is_due=False)
        self._backlog.proceed(instance)

    def _deliver_scheduled(
        self, instance: WorkflowInstance, timer: Timer, envelope: Envelope, verdict: Failure | None
    ) -> None:
        site, options = self._site, parse_options(envelope.headers)
        if verdict is not None:
            site.outbox.dead_letter(instance.key, envelope, verdict)
            site.outbox.refuse(options, verdict)
            return
        try:
            self._accept(instance, envelope, options, is_due=True)
        except TryLater:
            site.set_timer(site.now_ms + TRY_LATER_MS, timer)

    def _accept(
        self, instance: WorkflowInstance, envelope: Envelope, options: Options, *, is_due: bool
    ) -> None:
        site, outbox = self._site, self._site.outbox
        try:
            request = requests.parse(site, self._workflow, instance.id, envelope.value or b"")
            if isinstance(request, requests.Status) and options.reply is None:
                raise InvalidValue(f"{messages.STATUS} needs the header streamshard.reply.")
        except (InvalidValue, InvalidData) as error:
            site.env.counters["failures"] += 1
            outbox.fail(instance.key, envelope, options, failures.capture(error, with_traceback=False))
            return
        if options.at_ms is not None and options.at_ms > site.wall_ms and not is_due:
            site.set_timer(
                options.at_ms, Timer(TimerKind.DELIVER, self._workflow.name, instance.key, "", envelope)
            )
            return
        match request:
            case requests.Start():
                self._start(instance, request, envelope, options)
            case LockGranted():
                self._backlog.take_grant(instance, request)
            case Reply():
                self._backlog.take_reply(instance, request)
            case requests.Notify():
                self._events.accept(instance, request.name, envelope, options)
                if instance.run.state is State.ABSENT and instance.run.events and not instance.run.expires_ms:
                    self._endings.expire_in(instance, self._workflow.retention_ms)
            case requests.Result() if instance.run.state is State.ABSENT:
                missing = NoSuchWorkflow(
                    f"There is no {self._workflow.name} with the id {instance.id[:200]!r}. "
                    "It was never started, or its retention has passed."
                )
                outbox.refuse(options, failures.capture(missing, with_traceback=False))
            case requests.Result():
                self._endings.attach(instance, waiter_for(options, request.wants_avro))
            case requests.Status():
                machine = self._runner.machine(instance) if instance.run.state is _RUNNING else None
                self._tell(options, status.describe(self._instances, instance, machine))
            case requests.Cancel():
                self._tell(options, self._cancel(instance, request))
            case requests.Break():
                self._tell(options, self._break(instance, request))

    def _tell(self, options: Options, answer: object) -> None:
        outbox = self._site.outbox
        if options.caller is not None:
            outbox.answer_step(options.caller, options.caller.step, None, None)
        outbox.answer_client(options, outbox.json_reply(answer))

    def _start(
        self, instance: WorkflowInstance, start: requests.Start, envelope: Envelope, options: Options
    ) -> None:
        site, run, tracer = self._site, instance.run, self._site.env.tracer
        waiter = waiter_for(options, (envelope.value or b"").startswith(AVRO))
        if run.state is not State.ABSENT:
            site.env.counters["duplicates"] += 1
            self._endings.attach(instance, waiter)
            return
        if run.expires_ms:
            site.timers.cancel(run.expires_ms, run.expiry_sequence)
        # A record's offset is never used again, so no message for an earlier run is taken for this one.
        run.state, run.id, run.start, run.expires_ms = _RUNNING, str(envelope.offset), envelope.value, 0
        run.starter, run.trace = waiter, options.trace
        run.started_ms = run.changed_ms = site.now_ms
        instance.is_dirty = True
        site.counts["$workflows"] += 1
        site.env.counters["workflows_started"] += 1
        if tracer is None or options.trace is None:
            self._runner.start(instance, start.arguments)
            return
        span = tracer.start(self._workflow.signature.where, options.trace, {"workflow.id": instance.id})
        run.trace = span.headers
        with span.activate():
            self._runner.start(instance, start.arguments)
        span.end(None)

    def _cancel(self, instance: WorkflowInstance, request: requests.Cancel) -> bool:
        run = instance.run
        parent = run.starter and run.starter.caller
        if request.parent is not None and (
            not parent or request.parent != [parent.workflow, parent.id, parent.run]
        ):
            return False
        if run.state is not _RUNNING:
            return False
        # A commit is decided. To end as cancelled now would suggest that the transaction was undone.
        is_committing = run.section is not None and run.section.commit_step >= 0
        if request.force and (run.suspended or not is_committing):
            self._endings.finish(instance, State.CANCELLED, None, _FORCED_LATE if is_committing else _FORCED)
        elif not run.is_cancelled:
            run.is_cancelled, run.interrupt, instance.is_dirty = True, run.interrupt or Cause.CANCEL, True
        return True

    def _break(self, instance: WorkflowInstance, request: requests.Break) -> str:
        run, section, holder = instance.run, instance.run.section, request.holder
        if section is None or section.step != holder.step or run.id != holder.run:
            # If that section committed, its own release is ahead of this one.
            self._endings.undo(holder, [request.entity])
            return "released"
        if section.commit_step >= 0:
            return "committing"
        self._endings.release(instance, section)
        run.section, run.is_cancelled, run.interrupt, instance.is_dirty = None, True, Cause.BREAK, True
        return "broken"
