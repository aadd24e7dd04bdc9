"""A failure that no code awaited becomes a dead letter, as that of a signal does."""

from dataclasses import replace

from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.workflows import errors, rules
from streamshard.engine.workflows.arguments import DIGEST
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.machine import Machine
from streamshard.wire import failures
from streamshard.wire.journal import Kind, State, StepCommand
from streamshard.wire.messages import Failure, Reply
from streamshard.wire.stored import Envelope

_MOST_DISMISSED = 1_000
_UNFINISHED = Failure("UnfinishedStep", "The run ended before the step did, which stopped it.")
ALL = [-1]
"""As `Run.dismissed`: every call."""


class Unawaited:
    def __init__(self, instances: Instances, outbox: Outbox) -> None:
        self._instances, self._outbox = instances, outbox

    def report_at_end(self, instance: WorkflowInstance, machine: Machine) -> None:
        """Until its end, the code could still have awaited them."""
        if machine.version < 2:
            return
        for error in machine.errors.unawaited.values():
            origin = errors.origin_of(error)
            if origin is None or origin.command.kind is not Kind.CALL or origin.section not in machine.undone:
                failure = failures.capture(error, with_traceback=not errors.is_routine(error))
                failure.traceback = failure.traceback or getattr(error, "traceback", "")
                self._report(instance, origin.command if origin else None, failure)
        instance.run.dismissed = None
        if machine.pending:
            instance.run.dismissed = [
                number
                for number, step in machine.pending.items()
                if step.command.kind is Kind.CALL and (step.is_dismissed or step.section in machine.undone)
            ][:_MOST_DISMISSED] or None

    def report_unfinished(self, instance: WorkflowInstance, machine: Machine) -> None:
        """A step of `ctx.run` stops with its run, so one that nothing awaited may never have been done."""
        for step in machine.pending.values() if machine.version >= 2 else ():
            if step.command.kind is Kind.RUN and not step.is_awaited:
                self._report(instance, step.command, _UNFINISHED)

    def report_late(self, instance: WorkflowInstance, reply: Reply) -> None:
        """For an answer that comes after the end of its run."""
        run, failure = instance.run, reply.failure
        version = self._instances.env.format if run.state is State.ABSENT else run.version
        if failure is None or failure.type_name == "LockLost" or version < 2:
            return
        if run.dismissed is None or (run.dismissed != ALL and reply.step not in run.dismissed):
            if reply.run == run.id and instance.calls is None:
                entries = self._instances.entries(instance, run.pages.first)
                instance.calls = {c.step: c for entry in entries for c in entry.made if c.kind is Kind.CALL}
            command = (instance.calls or {}).get(reply.step) if reply.run == run.id else None
            self._report(instance, command, failure)

    def _report(self, instance: WorkflowInstance, command: StepCommand | None, failure: Failure) -> None:
        """The letter of a call is that call, if the journal has it whole, so that it can be redriven."""
        if errors.is_interruption(failure):
            return
        name, key, value = self._instances.workflow.name, instance.key, None
        what = rules.describe(command) if command else "one of its steps or coroutines"
        failure = replace(
            failure, message=f"{failure.message} ({name} {instance.id[:200]!r} never awaited {what})"
        )
        if command is not None and command.kind is Kind.CALL and command.arguments[:1] not in (b"", DIGEST):
            name, key, value = command.name.partition(".")[0], command.key.encode(), command.arguments
        topic = self._instances.env.topics.inbox(name)
        partition = self._instances.env.partition_for(key.decode(), self._instances.env.app.shards)
        self._outbox.dead_letter(
            key, Envelope("", topic, partition, -1, self._instances.clock.now_ms, value, []), failure
        )
