"""The end of a run: its locks, its result and those who wait for it, and after its retention, its records."""

import logging

from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.time.timers import Timers
from streamshard.engine.workflows import errors
from streamshard.engine.workflows.events import Events
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.unawaited import Unawaited
from streamshard.wire import journal, messages, stored
from streamshard.wire.journal import Cause, Entry, Resumption, Run, Section, State, Waiter
from streamshard.wire.messages import AVRO, Caller, EntityId, Failure, Release
from streamshard.wire.options import LATEST_MS, Options
from streamshard.wire.stored import Envelope, Lane, Timer, TimerKind

log = logging.getLogger("streamshard.engine")

_MAX_CLIENTS = 1_000
_TOO_MANY = Failure("TooManyCalls", f"{_MAX_CLIENTS:,} later calls wait for this workflow. Ask again.")


def waiter_for(options: Options, wants_avro: bool) -> Waiter | None:
    if not options.is_call:
        return None
    partition, token = options.reply or (0, None)
    return Waiter(partition, token, options.caller, wants_avro)


class Endings:
    def __init__(self, instances: Instances, events: Events, timers: Timers, outbox: Outbox) -> None:
        self._instances = instances
        self._events = events
        self.unawaited = Unawaited(instances, outbox)
        self._env, self._clock, self._store = instances.env, instances.clock, instances.store
        self._timers, self._outbox = timers, outbox

    def attach(self, instance: WorkflowInstance, waiter: Waiter | None) -> None:
        run, instances = instance.run, self._instances
        if waiter is None:
            return
        if run.state is not State.RUNNING:
            self._answer(waiter, run.result, run.failure)
        elif waiter.caller is not None:
            instances.push(
                instance, journal.CALLERS, run.callers, journal.WAITER.encode(waiter, self._env.format)
            )
        else:
            # A client that gave up never says so. The oldest is the likeliest to have.
            if len(run.clients) >= _MAX_CLIENTS:
                self._answer_next(instance, journal.CLIENTS, run.clients, _TOO_MANY)
            instances.push(
                instance, journal.CLIENTS, run.clients, journal.WAITER.encode(waiter, self._env.format)
            )

    def stop(self, instance: WorkflowInstance) -> None:
        """Lets go of all that a run holds, and unloads its code."""
        run, machine = instance.run, instance.machine
        if run.section is not None and run.section.commit_step < 0:
            self.release(instance, run.section)
        run.section, run.confirmations, run.tasks, run.interrupt, run.start = None, 0, 0, None, None
        run.is_convicted = False
        self.set_retrying(run, False)
        self.set_suspended(run, "")
        for task in list(instance.tasks.values()):
            task.cancel()
        if machine is not None and machine.runnable:
            for number, step in machine.runnable.items():
                if number not in instance.tasks:
                    self._instances.withdraw(instance, step)
        instance.tasks.clear()
        instance.asked.clear()
        for step in machine.pending.values() if machine is not None else ():
            if step.sequence:
                self._timers.cancel(step.due_ms, step.sequence)
        self._instances.unload(instance)
        instance.is_dirty = True

    def fail(self, instance: WorkflowInstance, failure: Failure) -> None:
        """For a cause that its code never saw."""
        run = instance.run
        if run.start is not None:
            self._instances.append(instance, Entry(Cause.START, 0, self._clock.now_ms, run.start))
        run.resumption = Resumption(-1, -1)
        self.finish(instance, State.FAILED, None, failure, is_kept=True)

    def continue_as_new(self, instance: WorkflowInstance, start: bytes) -> None:
        run = instance.run
        self.stop(instance)
        self.drop_journal(instance)
        first, _, generation = run.id.partition(".")
        run.id, run.start, run.steps = f"{first}.{int(generation or 0) + 1}", start, 0
        run.is_cancelled, run.accepted_steps = False, 0

    def finish(
        self,
        instance: WorkflowInstance,
        state: State,
        result: bytes | None,
        failure: Failure | None,
        *,
        is_kept: bool = False,
    ) -> None:
        run, workflow = instance.run, self._instances.workflow
        self.stop(instance)
        run.state, run.result, run.failure, run.changed_ms = state, result, failure, self._clock.now_ms
        self._store.counts["$workflows"] -= 1
        self._env.counters[f"workflows_{state.value}"] += 1
        if run.starter is not None:
            self._answer(run.starter, result, failure)
            run.starter = None
        if run.trace is not None and self._env.tracer is not None:
            self._env.tracer.start(f"{workflow.name}.end", run.trace, {"workflow.id": instance.id}).end(
                failure
            )
        if is_kept:
            self._keep(instance)
            return
        history_ms = workflow.history_ms if state is State.COMPLETED else workflow.retention_ms
        if not history_ms:
            self.drop_journal(instance)
        elif history_ms < workflow.retention_ms:
            self._timers.set(
                self._clock.now_ms + history_ms, Timer(TimerKind.FORGET, workflow.name, instance.key)
            )
        self.expire_in(instance, max(workflow.retention_ms, history_ms))

    def reopen(self, instance: WorkflowInstance) -> None:
        """Makes a failed run a running one, with an empty journal."""
        run = instance.run
        self._stop_keeping(run)
        self.drop_journal(instance)
        run.state, run.failure, run.resumption, run.dismissed = State.RUNNING, None, None, None
        run.retries, run.changed_ms, instance.calls, instance.is_dirty = (
            run.retries + 1,
            self._clock.now_ms,
            None,
            True,
        )
        self._store.counts["$workflows"] += 1
        self._env.counters["workflows_retried"] += 1

    def delete(self, instance: WorkflowInstance) -> None:
        """Frees the id of an ended run at once. Nothing that waited for that run may reach the next."""
        run = instance.run
        self._stop_keeping(run)
        run.expires_ms = self._clock.now_ms
        while run.clients or run.callers or run.mail or run.events:
            self.tidy(instance)
        self._forget(instance)

    def _keep(self, instance: WorkflowInstance) -> None:
        run, counters = instance.run, self._env.counters
        run.expires_ms, instance.is_dirty = 0, True
        self._store.counts["$kept"] += 1
        count = counters["workflows_kept"] = counters["workflows_kept"] + 1
        if run.failure is not None and (count <= 10 or count.bit_count() == 1):
            log.warning(
                "%s %r failed, and is kept until it is retried or deleted. %s: %s",
                *(
                    self._instances.workflow.name,
                    instance.id,
                    run.failure.type_name,
                    run.failure.message[:300],
                ),
            )

    def _stop_keeping(self, run: Run) -> None:
        if run.is_kept:
            self._store.counts["$kept"] -= 1
        else:
            self._timers.cancel(run.expires_ms, run.expiry_sequence)
        run.expires_ms = 0

    def drop_journal(self, instance: WorkflowInstance) -> None:
        run = instance.run
        run.tail, run.pages.first, instance.fresh = [], run.pages.next, []

    def release(self, instance: WorkflowInstance, section: Section) -> None:
        holder = Caller(
            self._instances.workflow.name, instance.id, instance.run.id, section.step, section.step
        )
        self.undo(holder, section.entities)

    def undo(self, holder: Caller, entities: list[EntityId]) -> None:
        """Entities that the holder does not hold ignore it."""
        release = messages.RELEASE.encode(Release(holder, False), self._env.format)
        for entity in entities:
            self._outbox.tell(entity.type_name, entity.key, release)

    def set_retrying(self, run: Run, is_retrying: bool) -> None:
        if is_retrying != run.is_retrying:
            self._store.counts["$waiting"] += 1 if is_retrying else -1
            run.is_retrying = is_retrying

    def set_suspended(self, run: Run, why: str) -> None:
        if why or run.suspended:
            self._store.counts["$suspended"] += bool(why) - bool(run.suspended)
            run.suspended = why

    def expire_in(self, instance: WorkflowInstance, wait_ms: int) -> None:
        run = instance.run
        run.expires_ms = min(self._clock.now_ms + wait_ms, LATEST_MS)
        timer = Timer(TimerKind.FORGET, self._instances.workflow.name, instance.key)
        run.expiry_sequence = self._timers.set(run.expires_ms, timer)
        instance.is_dirty = True

    def expire(self, instance: WorkflowInstance, due_ms: int) -> None:
        run = instance.run
        if run.state is State.RUNNING:
            return
        if run.expires_ms != due_ms:
            if (
                run.state is State.COMPLETED
                and due_ms >= run.changed_ms + self._instances.workflow.history_ms
            ):
                self.drop_journal(instance)
                instance.is_dirty = True
        elif run.state is State.FAILED and run.failure is not None and not errors.is_expected(run.failure):
            self._keep(instance)  # An earlier release ended it.
        elif run.clients or run.callers or run.mail or (run.events and run.state is not State.ABSENT):
            self.expire_in(instance, 1_000)
        else:
            self._forget(instance)

    def _forget(self, instance: WorkflowInstance) -> None:
        run = instance.run
        instance.run = Run(
            pages=Lane(run.pages.next, run.pages.next),
            first_stored_page=run.first_stored_page,
            events=run.events,
            is_unfinished=run.is_unfinished,
        )
        instance.fresh, instance.calls, instance.is_dirty = [], None, True

    def tidy(self, instance: WorkflowInstance) -> bool:
        """Does one piece of what is left after a run. Returns whether there was any."""
        run, instances = instance.run, self._instances
        if run.callers:
            self._answer_next(instance, journal.CALLERS, run.callers, run.failure)
        elif run.clients:
            self._answer_next(instance, journal.CLIENTS, run.clients, run.failure)
        elif run.is_kept:  # Its mail and its events wait for a retry.
            return self.delete_page(instance)
        elif run.mail:
            self._drop_mail(instance, instances.peek(instance, journal.MAIL, run.mail, stored.ENVELOPE))
        elif run.events and (run.state is not State.ABSENT or not run.expires_ms):
            self._events.drop_one(instance)
        else:
            return self.delete_page(instance)
        return True

    def delete_page(self, instance: WorkflowInstance) -> bool:
        run = instance.run
        if run.first_stored_page == run.pages.first:
            return False
        self._store.delete(journal.part_key(instance.owner, journal.PAGES, run.first_stored_page))
        run.first_stored_page += 1
        instance.is_dirty = True
        return True

    def _drop_mail(self, instance: WorkflowInstance, envelope: Envelope) -> None:
        if (value := envelope.value or b"").startswith(messages.LOCK_GRANTED.prefixes):
            granted = messages.LOCK_GRANTED.decode(value)
            self.undo(granted.holder, granted.entities)
        elif value.startswith(messages.REPLY.prefixes):
            self.unawaited.report_late(instance, messages.REPLY.decode(value))
        self._instances.pop(instance, journal.MAIL, instance.run.mail)

    def _answer_next(
        self, instance: WorkflowInstance, queue: bytes, lane: Lane, failure: Failure | None
    ) -> None:
        self._answer(
            self._instances.peek(instance, queue, lane, journal.WAITER), instance.run.result, failure
        )
        self._instances.pop(instance, queue, lane)

    def _answer(self, waiter: Waiter, result: bytes | None, failure: Failure | None) -> None:
        reply = None if waiter.token is None else (waiter.partition, waiter.token)
        options = Options(reply=reply, caller=waiter.caller)
        if failure is None:
            self._outbox.succeed(AVRO if waiter.wants_avro else None, options, result)
        else:
            self._outbox.refuse(options, failure)
