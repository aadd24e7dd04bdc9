"""What others may do to a run: start, cancel, retry, delete or accept it, or break its lock."""

from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.time.timers import Timers
from streamshard.engine.workflows import arguments, requests, resuming, unawaited
from streamshard.engine.workflows.backlog import Backlog
from streamshard.engine.workflows.endings import Endings
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.runner import Runner
from streamshard.errors import (
    CannotRetry,
    InvalidData,
    InvalidValue,
    NeedsNewerCode,
    NoSuchWorkflow,
    TryLater,
    WorkflowConflict,
)
from streamshard.wire.journal import Cause, Entry, State, Waiter, joined
from streamshard.wire.messages import Failure
from streamshard.wire.options import Options
from streamshard.wire.stored import Envelope

_RUNNING = State.RUNNING
_FORCED = Failure("Cancelled", "The workflow was ended by force, and none of its code was run.")
_FORCED_LATE = Failure("Cancelled", "The workflow was ended by force, after its transaction had committed.")


class Control:
    """Its methods raise an `OperationError` to refuse."""

    def __init__(
        self,
        instances: Instances,
        endings: Endings,
        runner: Runner,
        backlog: Backlog,
        timers: Timers,
        outbox: Outbox,
    ) -> None:
        self._instances = instances
        self._endings = endings
        self._runner = runner
        self._backlog = backlog
        self._env, self._clock, self._store = instances.env, instances.clock, instances.store
        self._timers, self._outbox = timers, outbox
        self._workflow = instances.workflow

    def start(
        self,
        instance: WorkflowInstance,
        start: requests.Start,
        envelope: Envelope,
        options: Options,
        waiter: Waiter | None,
    ) -> bool:
        """Returns whether the run is a new one."""
        run, env = instance.run, self._env
        if run.state is not State.ABSENT:
            self._meet(instance, start, options, waiter)
            return False
        if run.expires_ms:
            self._timers.cancel(run.expires_ms, run.expiry_sequence)
        # No message for an earlier run is taken for this one: no record has this one's place again.
        run.id = f"{env.incarnation}-{self._outbox.shard}-{envelope.offset}".removeprefix("-")
        run.state, run.start, run.expires_ms, run.version = _RUNNING, start.message, 0, env.format
        run.starter, run.trace = waiter, options.trace
        run.started_ms = run.changed_ms = self._clock.now_ms
        if self._workflow.refuses_conflicts and start.arguments is not None:
            run.first_start = arguments.of_message(self._workflow.signature.arguments.encode(start.arguments))
        instance.is_dirty = True
        self._store.counts["$workflows"] += 1
        env.counters["workflows_started"] += 1
        if env.tracer is None or options.trace is None:
            self._runner.start(instance, start.arguments)
            return True
        span = env.tracer.start(self._workflow.signature.where, options.trace, {"workflow.id": instance.id})
        run.trace = span.headers
        self._runner.start(instance, start.arguments)
        span.end(None)
        return True

    def cancel(self, instance: WorkflowInstance, request: requests.Cancel) -> bool:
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
            run.dismissed = unawaited.ALL
            self._endings.finish(instance, State.CANCELLED, None, _FORCED_LATE if is_committing else _FORCED)
        elif not run.is_cancelled:
            run.is_cancelled, run.interrupt, instance.is_dirty = True, run.interrupt or Cause.CANCEL, True
        return True

    def break_lock(self, instance: WorkflowInstance, request: requests.Break) -> str:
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

    def retry(self, instance: WorkflowInstance, from_step: int | None) -> bool:
        """False if it has not failed. A refusal leaves it as it was."""
        run, instances = instance.run, self._instances
        self.require(instance)
        if run.state is not State.FAILED:
            return False
        try:
            if self._env.format < 2:
                raise CannotRetry("A region of an earlier release may still run. Finish the upgrade first.")
            plan = resuming.plan(list(joined(instances.entries(instance, run.pages.first))), run, from_step)
            self._rehearse(instance, plan.journal, None)
            if plan.settled >= 0:
                self._rehearse(instance, plan.recorded, plan.settled)
        except CannotRetry as error:
            raise CannotRetry(f"{self._name(instance)} was not retried. {error}") from None
        self._endings.reopen(instance)
        for entry in plan.journal:
            instances.append(instance, entry)
        run.is_cancelled = any(
            each.cause in (Cause.CANCEL, Cause.BREAK) for each in plan.journal + plan.inputs
        )
        self._backlog.put_first(instance, plan.inputs)
        return True

    def delete(self, instance: WorkflowInstance) -> bool:
        """False if there is no such run."""
        if instance.run.state is _RUNNING:
            raise WorkflowConflict(f"{self._name(instance)} is running. Cancel it first.")
        if instance.run.state is State.ABSENT:
            return False
        self._endings.delete(instance)
        return True

    def accept(self, instance: WorkflowInstance) -> bool:
        """Lets the steps that it has made so far replay with any arguments. False if it is not stuck."""
        run = instance.run
        self.require(instance)
        if run.state is State.FAILED:  # For its retry.
            run.accepted_steps, instance.is_dirty = run.steps, True
            return True
        if run.state is _RUNNING:
            self._runner.machine(instance)
        if not run.suspended:
            return False
        accepted, run.accepted_steps = run.accepted_steps, run.steps
        self._runner.try_again(instance)
        if run.suspended:
            run.accepted_steps = accepted
            raise WorkflowConflict(f"{self._name(instance)} stays suspended. {run.suspended}")
        return True

    def require(self, instance: WorkflowInstance) -> None:
        if instance.run.state is State.ABSENT:
            raise NoSuchWorkflow(
                f"There is no {self._workflow.name} with the id {instance.id[:200]!r}. "
                "It was never started, or its retention has passed."
            )

    def _meet(
        self, instance: WorkflowInstance, start: requests.Start, options: Options, waiter: Waiter | None
    ) -> None:
        if self._workflow.refuses_conflicts and self._conflicts(instance, start):
            raise WorkflowConflict(
                f"{self._name(instance)} was started with other arguments. Use another id, or delete it."
            )
        self._env.counters["duplicates"] += 1
        # A parent that is retried asks again for the child that failed it.
        if (
            options.redrive
            and options.caller is not None
            and instance.run.is_kept
            and self.retry(instance, None)
        ):
            instance.run.starter = waiter
        else:
            self._endings.attach(instance, waiter)

    def _conflicts(self, instance: WorkflowInstance, start: requests.Start) -> bool:
        run, workflow = instance.run, self._workflow
        first = run.first_start or (None if "." in run.id else self._instances.start_of(instance))
        if not first or start.arguments is None:
            return False
        message = workflow.signature.arguments.encode(start.arguments)
        if first.startswith(arguments.DIGEST) or first == message:
            return first not in (message, arguments.of_message(message))
        try:
            return workflow.decoder.decode_stored(first, self._env.directory)[1] != start.arguments
        except (InvalidValue, InvalidData, NeedsNewerCode):
            return False

    def _rehearse(self, instance: WorkflowInstance, entries: list[Entry], through: int | None) -> None:
        machine = self._instances.new_machine(instance)
        machine.replay(entries, may_end=through is not None)
        fault, count = machine.fault, machine.count
        machine.close()
        if isinstance(fault, TryLater):
            raise fault
        if fault is not None and (through is None or count <= through):
            raise CannotRetry(f"{fault} A change of code needs ctx.patched, or an earlier from_step.")

    def _name(self, instance: WorkflowInstance) -> str:
        return f"{self._workflow.name} {instance.id[:200]!r}"
