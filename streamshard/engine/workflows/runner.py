"""Tells a workflow's machine what happened, and carries out what it then asks for.

Whatever the code cannot take suspends the run: the input stays stored, and nothing of that waking counts.
Methods that take an input return whether it is dealt with.
"""

import logging
from typing import Any

from streamshard.engine.environment import TRY_LATER_MS
from streamshard.engine.workflows.context import ContinueAsNew
from streamshard.engine.workflows.endings import Endings, failure_of
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.machine import Machine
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
    def __init__(self, instances: Instances, endings: Endings) -> None:
        self._instances = instances
        self._endings = endings
        self._site = instances.site
        self._workflow = instances.workflow

    def machine(self, instance: WorkflowInstance) -> Machine | None:
        """None if the run is suspended."""
        must_replay = instance.machine is None and not instance.run.suspended
        if must_replay and (fault := self._instances.replay(instance).fault) is not None:
            self.suspend(instance, fault)
        return instance.machine

    def start(self, instance: WorkflowInstance, arguments: tuple[Any, ...] | None = None) -> None:
        run, signature, env = instance.run, self._workflow.signature, self._site.env
        value = run.start or b""
        try:
            if arguments is None:
                arguments = self._workflow.decoder.decode_stored(value, env.directory)[1]
            if not value.startswith(signature.arguments.schema.prefix):
                # The journal keeps defaults as they are now, whatever later code makes them.
                value = signature.arguments.encode(arguments)
        except (InvalidValue, InvalidData, NeedsNewerCode, TryLater) as error:
            self.suspend(instance, error)
            return
        if len(value) > RECORD_BYTES:
            refusal = too_large(f"What {self._workflow.name} was given", len(value), RECORD_BYTES)
            self._endings.finish(
                instance, State.FAILED, None, failures.capture(refusal, with_traceback=False)
            )
            return
        self.feed(instance, Entry(Cause.START, 0, self._site.now_ms, value), arguments)

    def reply(self, instance: WorkflowInstance, reply: Reply) -> bool:
        run, section = instance.run, instance.run.section
        if reply.run != run.id or run.start is not None:
            return True
        is_confirmation = section is not None and section.commit_step == reply.step and reply.failure is None
        if section is not None and is_confirmation and run.confirmations + 1 < len(section.entities):
            run.confirmations += 1
            instance.is_dirty = True
            return True
        if (machine := instance.machine or self.machine(instance)) is None:
            return False
        if (step := machine.pending.get(reply.step)) is None or step.command.kind not in _ANSWERED:
            return True
        return self.feed(
            instance, Entry(Cause.RESULT, reply.step, self._site.now_ms, reply.result, reply.failure)
        )

    def is_awaited(self, instance: WorkflowInstance, granted: LockGranted) -> bool:
        section, holder = instance.run.section, granted.holder
        return section is not None and section.step == holder.step and instance.run.id == holder.run

    def grant(self, instance: WorkflowInstance, granted: LockGranted) -> bool:
        if not self.is_awaited(instance, granted):
            self._endings.undo(granted.holder, granted.entities)
            return True
        if instance.run.section is not None and instance.run.section.is_granted:
            return True
        return self.feed(instance, Entry(Cause.RESULT, granted.holder.step, self._site.now_ms))

    def alarm(self, instance: WorkflowInstance, name: str, due_ms: int) -> bool:
        number, _, run_id = name.partition(":")
        if run_id != instance.run.id:
            return True
        if (machine := self.machine(instance)) is None:
            return False
        if (step := machine.pending.get(int(number))) is None or not step.sequence or step.due_ms != due_ms:
            return True
        return self.feed(instance, Entry(Cause.ALARM, int(number), self._site.now_ms))

    def feed(
        self, instance: WorkflowInstance, entry: Entry, arguments: tuple[Any, ...] | None = None
    ) -> bool:
        run, site = instance.run, self._site
        if (machine := instance.machine or self.machine(instance)) is None:
            return False
        machine.advance(entry, arguments)
        if machine.fault is not None:
            self.suspend(instance, machine.fault)
            return False
        self._instances.append(instance, entry)
        if machine.records:
            site.outbox.records += machine.records
            site.env.budget.add(machine.output_bytes)
            machine.records = []
        if machine.timers:
            self.set_timers(instance, machine)
        if instance.tasks:
            self._cancel_tasks(instance, machine)
        if run.section is not (section := machine.section):
            run.confirmations = run.confirmations if run.confirmations and run.section == section else 0
            run.section = section
        run.start, run.steps, run.changed_ms = None, machine.count, entry.time_ms
        run.tasks, instance.is_dirty = len(machine.runnable), True
        if machine.retrying or run.is_retrying:
            self._endings.set_retrying(run, machine.retrying > 0)
        if machine.main is not None and machine.main.is_done:
            self._end(instance, machine, machine.main.value, machine.main.error)
        elif site.env.replay_always:
            self._instances.unload(instance)
        return True

    def set_timers(self, instance: WorkflowInstance, machine: Machine) -> None:
        site = self._site
        for step, due_ms, sequence in machine.timers:
            if step.sequence != sequence or step.command.step not in machine.pending:
                site.timers.cancel(due_ms, sequence)
            elif site.ledger.get(timer_key(due_ms, sequence)) is None:
                name = f"{step.command.step}:{instance.run.id}"
                site.timers.add(
                    due_ms, sequence, Timer(TimerKind.WAKE, self._workflow.name, instance.key, name)
                )
        machine.timers.clear()

    def suspend(self, instance: WorkflowInstance, fault: BaseException) -> None:
        site, counters = self._site, self._site.env.counters
        why = failures.capture(fault, with_traceback=False).message[:1_000] or type(fault).__name__
        self._instances.unload(instance)
        self._endings.set_suspended(instance.run, why)
        self._endings.set_retrying(instance.run, isinstance(fault, TryLater))
        if isinstance(fault, TryLater):
            site.set_timer(
                site.now_ms + TRY_LATER_MS, Timer(TimerKind.WAKE, self._workflow.name, instance.key)
            )
        instance.is_dirty = True
        count = counters["workflow_suspensions"] = counters["workflow_suspensions"] + 1
        if count <= 10 or count.bit_count() == 1:
            log.warning("%s %r is suspended, and keeps its locks. %s", self._workflow.name, instance.id, why)

    def try_again(self, instance: WorkflowInstance) -> None:
        """Ends a suspension, if the code can now take the journal."""
        self._endings.set_suspended(instance.run, "")
        instance.is_dirty = True
        if (machine := self.machine(instance)) is not None:
            self._endings.set_retrying(instance.run, machine.retrying > 0)

    def _cancel_tasks(self, instance: WorkflowInstance, machine: Machine) -> None:
        for number in machine.abandoned:
            if (task := instance.tasks.pop(number, None)) is not None:
                task.cancel()
        machine.abandoned.clear()

    def _end(
        self, instance: WorkflowInstance, machine: Machine, value: Any, error: BaseException | None
    ) -> None:
        run, endings = instance.run, self._endings
        for step in machine.runnable.values():
            if step.command.step not in instance.tasks and error is None:
                log.warning(
                    "%s %r ended before its step %s started. Await it.",
                    *(self._workflow.name, instance.id, step.command.name),
                )
        if isinstance(error, ContinueAsNew):
            endings.stop(instance)
            endings.drop_journal(instance)
            first, _, generation = run.id.partition(".")
            run.id, run.start, run.steps = f"{first}.{int(generation or 0) + 1}", error.start, 0
            run.is_cancelled = False
            return
        if error is None:
            try:
                result = self._workflow.signature.result.encode((value,))
                if len(result) > RECORD_BYTES:
                    raise too_large(f"The result of {self._workflow.name}", len(result), RECORD_BYTES)
            except InvalidValue as invalid:
                endings.finish(instance, State.FAILED, None, failures.capture(invalid, with_traceback=False))
            else:
                endings.finish(instance, State.COMPLETED, result, None)
        else:
            state = State.CANCELLED if isinstance(error, Cancelled) else State.FAILED
            endings.finish(instance, state, None, failure_of(error))
