"""Tells a workflow's machine what happened, and carries out what it then asks for.

Whatever the code cannot take suspends the run: the input stays stored, and nothing of that waking counts.
Methods that take an input return whether it is dealt with.
"""

import logging
from typing import Any

from streamshard.engine.environment import TRY_LATER_MS
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.time.timers import Timers
from streamshard.engine.workflows import errors
from streamshard.engine.workflows.cancellation import Abort
from streamshard.engine.workflows.endings import Endings
from streamshard.engine.workflows.events import Events
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.machine import Machine
from streamshard.engine.workflows.rules import ContinueAsNew
from streamshard.errors import Cancelled, InvalidData, InvalidValue, NeedsNewerCode, TryLater
from streamshard.wire import failures
from streamshard.wire.journal import Cause, Entry, Kind, State
from streamshard.wire.keys import timer as timer_key
from streamshard.wire.limits import RECORD_BYTES, too_large
from streamshard.wire.messages import LockGranted, Reply
from streamshard.wire.stored import Timer, TimerKind

log = logging.getLogger("streamshard.engine")

_ANSWERED = (Kind.CALL, Kind.RUN, Kind.COMMIT)


class Runner:
    def __init__(
        self, instances: Instances, events: Events, endings: Endings, timers: Timers, outbox: Outbox
    ) -> None:
        self._events = events
        self._instances = instances
        self._endings = endings
        self._env, self._clock, self._store = instances.env, instances.clock, instances.store
        self._timers, self._outbox = timers, outbox
        self._workflow = instances.workflow

    def machine(self, instance: WorkflowInstance) -> Machine | None:
        """None if the run is suspended."""
        must_replay = instance.machine is None and not instance.run.suspended
        if must_replay and (fault := self._instances.replay(instance).fault) is not None:
            self.suspend(instance, fault)
        return instance.machine

    def start(self, instance: WorkflowInstance, arguments: tuple[Any, ...] | None = None) -> None:
        run, signature, env = instance.run, self._workflow.signature, self._env
        value = run.start or b""
        try:
            if arguments is None:
                arguments = self._workflow.decoder.decode_stored(value, env.directory)[1]
            if not value.startswith(signature.arguments.schema.prefix):
                # The journal keeps defaults as they are now, whatever later code makes them.
                value = signature.arguments.encode_stored(arguments)
        except (InvalidValue, InvalidData, NeedsNewerCode, TryLater) as error:
            self.suspend(instance, error)
            return
        if len(value) > RECORD_BYTES:
            refusal = too_large(f"What {self._workflow.name} was given", len(value), RECORD_BYTES)
            self._endings.fail(instance, failures.capture(refusal, with_traceback=False))
            return
        self.feed(instance, Entry(Cause.START, 0, self._clock.now_ms, value), arguments)

    def reply(self, instance: WorkflowInstance, reply: Reply) -> bool:
        run, section = instance.run, instance.run.section
        if reply.run != run.id or run.start is not None:
            self._endings.unawaited.report_late(instance, reply)
            return True
        is_confirmation = section is not None and section.commit_step == reply.step and reply.failure is None
        if section is not None and is_confirmation and run.confirmations + 1 < len(section.entities):
            run.confirmations += 1
            instance.is_dirty = True
            return True
        if (machine := instance.machine or self.machine(instance)) is None:
            return False
        entry = Entry(Cause.RESULT, reply.step, self._clock.now_ms, reply.result, reply.failure)
        if (step := machine.pending.get(reply.step)) is not None:
            return step.command.kind not in _ANSWERED or self.feed(instance, entry)
        if (
            (carried := machine.recorder.carried)
            and (out := carried.entries.get(reply.step))
            and out.cause is Cause.OUT
        ):
            # The retried code has yet to make this call again.
            entry.cause, entry.made, entry.due_ms, entry.sequence = Cause.DONE, out.made, out.due_ms, 1
            carried.add(entry)
            self._instances.append(instance, entry)
            instance.is_dirty = True
        return True

    def again(self, instance: WorkflowInstance, entry: Entry) -> bool:
        """For a waking from before a retry."""
        if (machine := self.machine(instance)) is None:
            return False
        is_stale = entry.cause in (Cause.RESULT, Cause.ALARM) and entry.step not in machine.pending
        return is_stale or self.feed(instance, entry)

    def is_awaited(self, instance: WorkflowInstance, granted: LockGranted) -> bool:
        section, holder = instance.run.section, granted.holder
        return section is not None and section.step == holder.step and instance.run.id == holder.run

    def grant(self, instance: WorkflowInstance, granted: LockGranted) -> bool:
        if not self.is_awaited(instance, granted):
            self._endings.undo(granted.holder, granted.entities)
            return True
        if instance.run.section is not None and instance.run.section.is_granted:
            return True
        return self.feed(instance, Entry(Cause.RESULT, granted.holder.step, self._clock.now_ms))

    def alarm(self, instance: WorkflowInstance, name: str, due_ms: int) -> bool:
        number, _, run_id = name.partition(":")
        if run_id != instance.run.id:
            return True
        if (machine := self.machine(instance)) is None:
            return False
        if (step := machine.pending.get(int(number))) is None or not step.sequence or step.due_ms != due_ms:
            return True
        return self.feed(instance, Entry(Cause.ALARM, int(number), self._clock.now_ms))

    def feed(
        self,
        instance: WorkflowInstance,
        entry: Entry,
        arguments: tuple[Any, ...] | None = None,
        event: str | None = None,
    ) -> bool:
        """`event` names the queue whose first event the entry holds."""
        run = instance.run
        if (machine := instance.machine or self.machine(instance)) is None:
            return False
        if entry.failure is not None and self._env.format < 2:
            entry.failure.details = ""  # The journal cannot keep it, and a replay must see the same.
        machine.advance(entry, arguments)
        if machine.fault is not None:
            self.suspend(instance, machine.fault)
            return False
        self._instances.append(instance, entry)
        if event is not None:
            self._events.pop(instance, event)
        if machine.returned:
            for _, name, value in sorted(machine.returned, reverse=True):
                self._events.put_back(instance, name, value)
            machine.returned.clear()
        if machine.records:
            self._outbox.records += machine.records
            self._env.budget.add(machine.output_bytes)
            machine.records, self._env.budget.is_awaited = [], True
        if machine.timers:
            self.set_timers(instance, machine)
        if instance.asked and entry.cause is Cause.RESULT:
            instance.asked.pop(entry.step, None)
        if machine.abandoned:
            self._cancel_tasks(instance, machine)
        if run.section is not (section := machine.section):
            run.confirmations = run.confirmations if run.confirmations and run.section == section else 0
            run.section = section
        run.start, run.steps, run.changed_ms = None, machine.count, self._clock.now_ms
        run.tasks, instance.is_dirty = len(machine.runnable), True
        if machine.retrying or run.is_retrying:
            self._endings.set_retrying(run, machine.retrying > 0)
        if machine.main is not None and machine.main.is_done:
            self._end(instance, machine, machine.main.value, machine.main.error)
        elif self._env.replay_always:
            self._instances.unload(instance)
        return True

    def set_timers(self, instance: WorkflowInstance, machine: Machine) -> None:
        for step, due_ms, sequence in machine.timers:
            if step.sequence != sequence or step.command.step not in machine.pending:
                self._timers.cancel(due_ms, sequence)
            elif self._store.get(timer_key(due_ms, sequence)) is None:
                name = f"{step.command.step}:{instance.run.id}"
                self._timers.add(
                    due_ms, sequence, Timer(TimerKind.WAKE, self._workflow.name, instance.key, name)
                )
        machine.timers.clear()

    def suspend(self, instance: WorkflowInstance, fault: BaseException) -> None:
        counters = self._env.counters
        why = failures.capture(fault, with_traceback=False).message[:1_000] or type(fault).__name__
        self._instances.unload(instance)
        self._endings.set_suspended(instance.run, why)
        self._endings.set_retrying(instance.run, isinstance(fault, TryLater))
        if isinstance(fault, TryLater):
            self._timers.set(
                self._clock.wall_ms + TRY_LATER_MS, Timer(TimerKind.WAKE, self._workflow.name, instance.key)
            )
        instance.is_dirty = True
        name = "workflow_postponements" if isinstance(fault, TryLater) else "workflow_suspensions"
        count = counters[name] = counters[name] + 1
        if count <= 10 or count.bit_count() == 1:
            log.warning("%s %r is suspended, and keeps its locks. %s", self._workflow.name, instance.id, why)

    def try_again(self, instance: WorkflowInstance) -> None:
        """Ends a suspension, if the code can now take the journal."""
        self._endings.set_suspended(instance.run, "")
        instance.is_dirty = True
        if (machine := self.machine(instance)) is not None:
            self._endings.set_retrying(instance.run, machine.retrying > 0)

    def _cancel_tasks(self, instance: WorkflowInstance, machine: Machine) -> None:
        for step in machine.abandoned:
            if (task := instance.tasks.pop(step.command.step, None)) is not None:
                task.cancel()
            else:
                self._instances.withdraw(instance, step)
        machine.abandoned.clear()

    def _end(
        self, instance: WorkflowInstance, machine: Machine, value: Any, error: BaseException | None
    ) -> None:
        run, endings = instance.run, self._endings
        if error is not None:
            machine.errors.note_awaited(error)
        result = None
        if machine.errors.first_error is not None:
            error = machine.errors.first_error
        elif error is None:
            try:
                result = self._encode_result(value)
            except InvalidValue as invalid:
                error = invalid.with_traceback(None)
        if error is None or isinstance(error, ContinueAsNew):
            self._endings.unawaited.report_at_end(instance, machine)
            self._endings.unawaited.report_unfinished(instance, machine)
            if error is None:
                endings.finish(instance, State.COMPLETED, result, None)
            else:
                endings.continue_as_new(instance, error.start)
            return
        error = error.cancelled if isinstance(error, Abort) else error
        failure = errors.failure_of(error, machine.errors.failed_undos)
        is_kept = bool(machine.errors.failed_undos) or not (
            isinstance(error, Cancelled) or errors.is_expected(failure)
        )
        state = State.CANCELLED if isinstance(error, Cancelled) and not is_kept else State.FAILED
        if state is State.FAILED:
            run.resumption = machine.errors.resumption(error)
        if not is_kept:  # A retry of a kept run comes to those failures again.
            self._endings.unawaited.report_at_end(instance, machine)
        endings.finish(instance, state, None, failure, is_kept=is_kept)

    def _encode_result(self, value: Any) -> bytes:
        result = self._workflow.signature.result.encode((value,))
        if len(result) > RECORD_BYTES:
            raise too_large(f"The result of {self._workflow.name}", len(result), RECORD_BYTES)
        return result
