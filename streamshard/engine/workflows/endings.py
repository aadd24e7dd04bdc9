"""The end of a run: its locks, its result and those who wait for it, and after its retention, its records."""

import logging
import traceback

from streamshard.engine.workflows.events import Events
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.errors import Cancelled, OperationError
from streamshard.wire import failures, journal, messages, stored
from streamshard.wire.journal import Run, Section, State, Waiter
from streamshard.wire.messages import AVRO, Caller, EntityId, Failure, Release
from streamshard.wire.options import LATEST_MS, Options
from streamshard.wire.stored import Envelope, Lane, Timer, TimerKind

log = logging.getLogger("streamshard.engine")

_MAX_CLIENTS = 1_000
_TOO_MANY = Failure("TooManyCalls", f"{_MAX_CLIENTS:,} later calls wait for this workflow. Ask again.")
_FRAMES = 30
_ENGINE = __file__.rpartition("endings")[0]


def waiter_for(options: Options, wants_avro: bool) -> Waiter | None:
    if not options.is_call:
        return None
    partition, token = options.reply or (0, None)
    return Waiter(partition, token, options.caller, wants_avro)


def failure_of(error: BaseException) -> Failure:
    if type(error) is not Cancelled and not isinstance(error, OperationError):
        return failures.capture(error)
    # These are routine, so they are spared the reading of source lines.
    failure = failures.capture(error, with_traceback=False)
    frames = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(_ENGINE)
    ]
    cause = getattr(error, "traceback", "")
    text = f"{cause}\nIt reached the workflow:\n\n" if cause else ""
    text += f"Traceback (most recent call last):\n{''.join(frames[-_FRAMES:])}"
    text += f"{failure.type_name}: {failure.message}\n"
    failure.traceback = text[-16_000:].encode(errors="backslashreplace").decode()
    return failure


class Endings:
    def __init__(self, instances: Instances, events: Events) -> None:
        self._instances = instances
        self._events = events
        self._site = instances.site
        self._outbox = instances.site.outbox

    def attach(self, instance: WorkflowInstance, waiter: Waiter | None) -> None:
        run, instances = instance.run, self._instances
        if waiter is None:
            return
        if run.state is not State.RUNNING:
            self._answer(waiter, run.result, run.failure)
        elif waiter.caller is not None:
            instances.push(
                instance, journal.CALLERS, run.callers, journal.WAITER.encode(waiter, self._site.env.format)
            )
        else:
            # A client that gave up never says so. The oldest is the likeliest to have.
            if len(run.clients) >= _MAX_CLIENTS:
                self._answer_next(instance, journal.CLIENTS, run.clients, _TOO_MANY)
            instances.push(
                instance, journal.CLIENTS, run.clients, journal.WAITER.encode(waiter, self._site.env.format)
            )

    def stop(self, instance: WorkflowInstance) -> None:
        """Lets go of all that a run holds, and unloads its code."""
        site, run, machine = self._site, instance.run, instance.machine
        if run.section is not None and run.section.commit_step < 0:
            self.release(instance, run.section)
        run.section, run.confirmations, run.tasks, run.interrupt, run.start = None, 0, 0, None, None
        run.is_convicted = False
        self.set_retrying(run, False)
        self.set_suspended(run, "")
        for task in list(instance.tasks.values()):
            task.cancel()
        instance.tasks.clear()
        for step in machine.pending.values() if machine is not None else ():
            if step.sequence:
                site.timers.cancel(step.due_ms, step.sequence)
        self._instances.unload(instance)
        instance.is_dirty = True

    def finish(
        self, instance: WorkflowInstance, state: State, result: bytes | None, failure: Failure | None
    ) -> None:
        site, run, workflow = self._site, instance.run, self._instances.workflow
        self.stop(instance)
        run.state, run.result, run.failure, run.changed_ms = state, result, failure, site.now_ms
        if state is State.COMPLETED:
            self.drop_journal(instance)
        else:
            self._instances.encode_fresh(instance)
        site.counts["$workflows"] -= 1
        counters, name = site.env.counters, f"workflows_{state.value}"
        count = counters[name] = counters[name] + 1
        if (
            failure
            and state is State.FAILED
            and not failure.refusal
            and (count <= 10 or count.bit_count() == 1)
        ):
            log.warning(
                "%s %r failed: %s: %s", workflow.name, instance.id, failure.type_name, failure.message[:300]
            )
        if run.starter is not None:
            self._answer(run.starter, result, failure)
            run.starter = None
        if run.trace is not None and site.env.tracer is not None:
            site.env.tracer.start(f"{workflow.name}.end", run.trace, {"workflow.id": instance.id}).end(
                failure
            )
        self.expire_in(instance, workflow.retention_ms)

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
        release = messages.RELEASE.encode(Release(holder, False), self._site.env.format)
        for entity in entities:
            self._outbox.tell(entity.type_name, entity.key, release)

    def set_retrying(self, run: Run, is_retrying: bool) -> None:
        if is_retrying != run.is_retrying:
            self._site.counts["$waiting"] += 1 if is_retrying else -1
            run.is_retrying = is_retrying

    def set_suspended(self, run: Run, why: str) -> None:
        if why or run.suspended:
            self._site.counts["$suspended"] += bool(why) - bool(run.suspended)
            run.suspended = why

    def expire_in(self, instance: WorkflowInstance, wait_ms: int) -> None:
        run = instance.run
        run.expires_ms = min(self._site.now_ms + wait_ms, LATEST_MS)
        timer = Timer(TimerKind.FORGET, self._instances.workflow.name, instance.key)
        run.expiry_sequence = self._site.set_timer(run.expires_ms, timer)
        instance.is_dirty = True

    def expire(self, instance: WorkflowInstance, due_ms: int) -> None:
        run = instance.run
        if run.expires_ms != due_ms or run.state is State.RUNNING:
            return
        if run.clients or run.callers or run.mail or (run.events and run.state is not State.ABSENT):
            self.expire_in(instance, 1_000)
            return
        instance.run = Run(events=run.events, is_unfinished=run.is_unfinished)
        instance.run.pages, instance.run.first_stored_page = (
            Lane(run.pages.next, run.pages.next),
            run.first_stored_page,
        )
        instance.is_dirty = True

    def tidy(self, instance: WorkflowInstance) -> bool:
        """Does one piece of what is left after a run. Returns whether there was any."""
        run, instances = instance.run, self._instances
        if run.callers:
            self._answer_next(instance, journal.CALLERS, run.callers, run.failure)
        elif run.clients:
            self._answer_next(instance, journal.CLIENTS, run.clients, run.failure)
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
        self._site.ledger.delete(journal.part_key(instance.owner, journal.PAGES, run.first_stored_page))
        run.first_stored_page += 1
        instance.is_dirty = True
        return True

    def _drop_mail(self, instance: WorkflowInstance, envelope: Envelope) -> None:
        if (value := envelope.value or b"").startswith(messages.LOCK_GRANTED.prefixes):
            granted = messages.LOCK_GRANTED.decode(value)
            self.undo(granted.holder, granted.entities)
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
