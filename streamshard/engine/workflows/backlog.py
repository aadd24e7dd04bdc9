"""A run's stored inputs: what has to wait, and how it is worked off, a bounded amount at a time."""

from collections.abc import Mapping
from typing import Any

from streamshard.engine.entities.copies import CopyRunner
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.work import Host, WorkQueue
from streamshard.engine.workflows.acquisition import Acquirer
from streamshard.engine.workflows.endings import Endings
from streamshard.engine.workflows.events import Events
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.runner import Runner
from streamshard.engine.workflows.tasks import Tasks
from streamshard.errors import InvalidData, InvalidValue, NeedsNewerCode, TryLater
from streamshard.wire import failures, journal, messages, stored
from streamshard.wire.journal import Cause, Entry, State
from streamshard.wire.messages import LockGranted, Reply
from streamshard.wire.stored import Envelope

_BURST = 50
_AGAIN = "again"
_GRANTED = messages.LOCK_GRANTED.prefixes
_RUNNING = State.RUNNING


class Backlog:
    def __init__(
        self,
        host: Host,
        instances: Instances,
        events: Events,
        endings: Endings,
        runner: Runner,
        work: WorkQueue,
        outbox: Outbox,
        copy_runners: Mapping[str, CopyRunner],
    ) -> None:
        self._host = host
        self._env, self._clock, self._store = instances.env, instances.clock, instances.store
        self._work = work
        self._instances = instances
        self._events = events
        self._endings = endings
        self._runner = runner
        self._acquirer = Acquirer(
            instances, endings, self._take_locks, self.take_reply, outbox, work, copy_runners
        )
        self._tasks = Tasks(instances, runner, self.take_reply, self.proceed, work)

    def take_grant(self, instance: WorkflowInstance, granted: LockGranted) -> None:
        if granted.place < 0:
            self._take_locks(instance, granted)
        else:
            self._acquirer.take(instance, granted)

    def _take_locks(self, instance: WorkflowInstance, granted: LockGranted) -> None:
        """All of a section's."""
        runner = self._runner
        if (_is_behind(instance) and runner.is_awaited(instance, granted)) or not runner.grant(
            instance, granted
        ):
            self._park(instance, messages.LOCK_GRANTED.encode(granted, self._env.format))

    def take_alarm(self, instance: WorkflowInstance, name: str, due_ms: int) -> None:
        if _is_behind(instance) or not self._runner.alarm(instance, name, due_ms):
            self._park(instance, None, name, due_ms)

    def take_reply(self, instance: WorkflowInstance, reply: Reply) -> None:
        run = instance.run
        if reply.run != run.id or (run.state is not _RUNNING and not run.is_kept):
            self._endings.unawaited.report_late(instance, reply)
        elif run.state is not _RUNNING or _is_behind(instance) or not self._runner.reply(instance, reply):
            self._park(instance, messages.REPLY.encode(reply, self._env.format))

    def take_permit(self, instance: WorkflowInstance, number: int) -> None:
        """A step that cannot start now asks again once it can."""
        instance.asked.pop(number, None)
        if not _is_behind(instance) and not instance.run.is_convicted:
            self._tasks.start_one(instance, number)
        self.proceed(instance)

    def put_first(self, instance: WorkflowInstance, entries: list[Entry]) -> None:
        """Stores what a retry gives to the code again, ahead of the answers that came since the failure."""
        format = self._env.format
        for entry in reversed(entries):
            envelope = Envelope(_AGAIN, "", 0, -1, 0, journal.ENTRY.encode(entry, format), [])
            data = stored.ENVELOPE.encode(envelope, format)
            self._instances.push_first(instance, journal.MAIL, instance.run.mail, data)

    def _park(
        self, instance: WorkflowInstance, value: bytes | None, alarm: str | None = None, due_ms: int = 0
    ) -> None:
        data = stored.ENVELOPE.encode(Envelope("", "", 0, -1, due_ms, value, [], alarm), self._env.format)
        self._instances.push(instance, journal.MAIL, instance.run.mail, data)

    def proceed(self, instance: WorkflowInstance) -> None:
        for _ in range(_BURST):
            if not self._do_next(instance):
                if instance.has_more:
                    instance.has_more, instance.is_dirty = False, True
                return
            if self._env.budget.halt:
                break
        self.come_back(instance)

    def come_back(self, instance: WorkflowInstance) -> None:
        instance.has_more = instance.is_dirty = True
        self._work.make_ready(self._host, instance.key)

    def _do_next(self, instance: WorkflowInstance) -> bool:
        """Returns whether there may be more to do."""
        run, runner = instance.run, self._runner
        if run.state is not _RUNNING:
            return self._endings.tidy(instance)
        if run.suspended:
            return False
        if run.first_stored_page != run.pages.first:
            self._endings.delete_page(instance)
        elif run.start is not None:
            runner.start(instance)
        elif run.mail.first != run.mail.next and (run.interrupt is None or self._is_resuming(instance)):
            self._take_mail(instance)
        elif (cause := run.interrupt) is not None:
            if runner.feed(instance, Entry(cause, 0, self._clock.now_ms)):
                run.interrupt = None
        elif run.events and self._take_event(instance):
            pass
        elif (
            run.tasks and run.tasks > len(instance.tasks) + len(instance.asked) and not self._work.is_stopping
        ):
            # To come back only to find nothing left would never end: a run that leaves memory asks again.
            has_failures = run.is_convicted
            self._tasks.start_missing(instance)
            return has_failures
        else:
            return False
        return True

    def _is_resuming(self, instance: WorkflowInstance) -> bool:
        return self._instances.peek(instance, journal.MAIL, instance.run.mail, stored.ENVELOPE).id == _AGAIN

    def _take_mail(self, instance: WorkflowInstance) -> None:
        envelope = self._instances.peek(instance, journal.MAIL, instance.run.mail, stored.ENVELOPE)
        value = envelope.value or b""
        if envelope.timer_name is not None:
            is_taken = self._runner.alarm(instance, envelope.timer_name, envelope.timestamp_ms)
        elif envelope.id == _AGAIN:
            is_taken = self._runner.again(instance, self._store.decode(instance.owner, value, journal.ENTRY))
        elif value.startswith(_GRANTED):
            is_taken = self._runner.grant(instance, messages.LOCK_GRANTED.decode(value))
        else:
            is_taken = self._runner.reply(instance, self._store.decode(instance.owner, value, messages.REPLY))
        if is_taken:
            self._instances.pop(instance, journal.MAIL, instance.run.mail)

    def _take_event(self, instance: WorkflowInstance) -> bool:
        if (machine := self._runner.machine(instance)) is None:
            return True
        if (found := self._events.first_awaited(instance, machine.waits)) is None:
            return False
        step, envelope = found
        codec: Any = step.codec
        try:
            value = self._events.read(codec, envelope)
        except (NeedsNewerCode, TryLater) as error:
            self._runner.suspend(instance, error)
        except (InvalidValue, InvalidData) as error:
            self._events.reject(
                instance, step.command.name, envelope, failures.capture(error, with_traceback=False)
            )
        else:
            entry = Entry(Cause.RESULT, step.command.step, self._clock.now_ms, value)
            self._runner.feed(instance, entry, event=step.command.name)
        return True


def _is_behind(instance: WorkflowInstance) -> bool:
    """Whether an input has to wait behind stored ones."""
    run = instance.run
    return bool(run.suspended) or run.interrupt is not None or run.mail.first != run.mail.next
