"""The steps of `ctx.run`, as tasks. A task starts only once its step is journaled and committed."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from streamshard.codec import RecordCodec
from streamshard.engine import crash_watch
from streamshard.engine.effects import Task
from streamshard.engine.environment import TRY_LATER_MS
from streamshard.engine.permits import Permit
from streamshard.engine.work import WorkQueue
from streamshard.engine.workflows.arguments import copied
from streamshard.engine.workflows.context import Job
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.runner import Runner
from streamshard.engine.workflows.steps import Step
from streamshard.errors import InvalidValue, OperationError, TryLater
from streamshard.wire import failures
from streamshard.wire.journal import Cause, Entry
from streamshard.wire.limits import RECORD_BYTES, too_large
from streamshard.wire.messages import Reply
from streamshard.wire.options import LATEST_MS


class Tasks:
    """`deliver` takes a step's outcome as if it were a message, and `proceed` does whatever is next."""

    def __init__(
        self,
        instances: Instances,
        runner: Runner,
        deliver: Callable[[WorkflowInstance, Reply], None],
        proceed: Callable[[WorkflowInstance], None],
        work: WorkQueue,
    ) -> None:
        self._instances = instances
        self._env, self._clock, self._store = instances.env, instances.clock, instances.store
        self._work = work
        self._runner = runner
        self._deliver = deliver
        self._proceed = proceed

    def start_missing(self, instance: WorkflowInstance) -> None:
        run = instance.run
        if (machine := self._runner.machine(instance)) is None:
            return
        missing: list[Step] = []
        for number in reversed(machine.runnable):
            if len(missing) + len(instance.tasks) + len(instance.asked) >= run.tasks:
                break
            if number not in instance.tasks and number not in instance.asked:
                missing.append(machine.runnable[number])
        if run.is_convicted:
            run.is_convicted = False
            for step in missing:
                self._deliver(instance, Reply(run.id, step.command.step, None, crash_watch.KILLED))
            return
        for step in reversed(missing):
            self._start(instance, step)

    def start_one(self, instance: WorkflowInstance, number: int) -> None:
        machine = self._runner.machine(instance)
        if machine is not None and number in machine.runnable and number not in instance.tasks:
            self._start(instance, machine.runnable[number])

    def _start(self, instance: WorkflowInstance, step: Step) -> None:
        number, trace, tracer = step.command.step, instance.run.trace, self._env.tracer
        job: Job = step.job
        permit = None
        if job.policy.limit is not None and (permit := self._instances.take_permit(instance, step)) is None:
            return
        codec: Any = step.codec
        name = f"{self._instances.workflow.name}.{job.policy.name}"
        attributes: dict[str, str | int] = {"workflow.id": instance.id, "workflow.attempt": job.failures + 1}

        async def attempt() -> bytes | InvalidValue:
            span = tracer.start(name, trace, attributes) if tracer and trace else None
            try:
                with span.activate() if span else nullcontext():
                    result = await _call(job, permit)
            except BaseException as error:
                if span:
                    span.end(failures.capture(error))
                raise
            if span:
                span.end(None)
            return _encoded(codec, result)

        def done(result: bytes | InvalidValue, error: BaseException | None) -> None:
            if instance.tasks.get(number) is not task:
                return
            del self._instances.get(instance.key).tasks[number]
            if task.cancelled and isinstance(error, asyncio.CancelledError):
                return
            if error is not None:
                self._failed(instance, number, job, failures.sole(error))
            elif isinstance(result, InvalidValue):
                self._deliver(
                    instance,
                    Reply(instance.run.id, number, None, failures.capture(result, with_traceback=False)),
                )
            else:
                self._env.new_schemas.append(codec.schema)
                self._deliver(instance, Reply(instance.run.id, number, result, None))
            self._proceed(instance)
            # Nothing else tells the region that this shard has something to commit.
            self._instances.write(instance)

        # The run cannot leave memory meanwhile.
        texts = (each for each in (*job.args, *job.kwargs.values()) if isinstance(each, str | bytes))
        size = max(sum(map(len, texts)), 0 if instance.tasks else instance.size)
        self._env.budget.add(size)
        task = instance.tasks[number] = Task(
            name, attempt, done, job.policy.timeout_ms, job.policy.concurrency, size
        )
        if permit is None:
            self._work.start(task)
        else:
            permit.start(task)

    def _failed(self, instance: WorkflowInstance, number: int, job: Job, error: BaseException) -> None:
        wait_ms = (
            TRY_LATER_MS if isinstance(error, TryLater) else job.policy.retry.wait_ms(error, job.failures + 1)
        )
        if wait_ms is None:
            failure = failures.capture(
                error, with_traceback=not isinstance(error, OperationError), of_step=True
            )
            self._deliver(instance, Reply(instance.run.id, number, None, failure))
            return
        self._env.counters["retries"] += 1
        failure, due_ms = (
            failures.capture(error, with_traceback=False),
            min(self._clock.wall_ms + wait_ms, LATEST_MS),
        )
        self._runner.feed(
            instance,
            Entry(
                Cause.RETRY, number, self._clock.now_ms, None, failure, due_ms, self._store.next_sequence()
            ),
        )


async def _call(job: Job, permit: Permit | None) -> Any:
    function = job.function if permit is None else permit.timed(job.function)
    args, kwargs = map(copied, job.args), {name: copied(value) for name, value in job.kwargs.items()}
    if inspect.iscoroutinefunction(job.function):
        return await function(*args, **kwargs)
    result = await asyncio.to_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result


def _encoded(codec: RecordCodec, result: Any) -> bytes | InvalidValue:
    """A result that cannot be stored is no reason to repeat the I/O, so its error is not raised."""
    try:
        data = codec.encode((result,))
    except InvalidValue as error:
        return InvalidValue(f"{error}. The function's return hint says what it may return.")
    return too_large(codec.where, len(data), RECORD_BYTES) if len(data) > RECORD_BYTES else data
