"""One run of a workflow in memory. It takes journal entries, new or replayed, and runs the code.

It changes nothing outside itself. What a waking asks for is collected, and counts only if the waking ends
with no `fault`. A machine with a fault is of no more use.
"""

import asyncio
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from threading import get_ident
from typing import Any, NoReturn

from streamshard.codec import Schemas, decode_to_json
from streamshard.engine.environment import RECORD_OVERHEAD_BYTES, USER_ERRORS
from streamshard.engine.workflows import rules
from streamshard.engine.workflows.context import ContinueAsNew, WorkflowContext
from streamshard.engine.workflows.rules import Halt, Mismatch, describe
from streamshard.engine.workflows.sections import Block
from streamshard.engine.workflows.site import Site
from streamshard.engine.workflows.steps import Fiber, Promise, Step, cancelled, timed_out
from streamshard.errors import Cancelled, InvalidData, InvalidValue, NeedsNewerCode, TryLater
from streamshard.model.app import App
from streamshard.model.workflow import Workflow
from streamshard.wire import failures, messages
from streamshard.wire.journal import Cause, Entry, Kind, Run, Section, StepCommand, joined
from streamshard.wire.records import Outgoing

_ENDINGS = (*USER_ERRORS, ContinueAsNew, Halt, TryLater)
_get_loop, _set_loop = asyncio._get_running_loop, asyncio._set_running_loop


class Machine:
    """Without a `site` it can only replay."""

    def __init__(
        self, app: App, workflow: Workflow[..., Any], schemas: Schemas, id: str, run: Run, site: Site | None
    ) -> None:
        self.app, self.workflow, self.schemas = app, workflow, schemas
        self.id, self.run_id, self.started_ms, self.trace = id, run.id, run.started_ms, run.trace
        self.time_ms = 0
        self.count = 0
        self.fault: BaseException | None = None
        self.thread = 0
        """The thread that runs its code right now."""
        self.main: Fiber | None = None
        self.current: Fiber | None = None
        self.fibers: dict[Fiber, None] = {}
        self.ready: deque[tuple[Fiber, BaseException | None]] = deque()
        self.pending: dict[int, Step] = {}
        self.waits: dict[int, Step] = {}
        self.runnable: dict[int, Step] = {}
        self.retrying = 0
        self.block: Block | None = None
        self.section: Section | None = None
        self.patches: dict[str, bool] = {}

        self.site: Site | None = None
        """Set while a new entry is made, and None in a replay."""
        self.commands: list[StepCommand] = []
        self.records: list[Outgoing] = []
        self.output_bytes = 0
        self.timers: list[tuple[Step, int, int]] = []
        """Timers that may have to be set or cancelled, with their due time and sequence."""
        self.abandoned: list[int] = []
        """Steps of `ctx.run` whose tasks are no longer wanted."""
        self._home = site
        self._script: Iterator[StepCommand] = iter(())

    def replay(self, entries: Iterable[Entry]) -> None:
        for entry in joined(entries):
            for command in entry.made:
                if command.kind is Kind.PATCH:
                    self.patches[command.name] = True
            self._script = (command for command in entry.made if command.kind is not Kind.PATCH)
            self._wake(entry, None)
            if self.fault is None and (missing := next(self._script, None)) is not None:
                self._differ(f"the journal has {describe(missing)}, and the code does not")
            elif self.fault is None and self.main is not None and self.main.is_done:
                error = self.main.error
                self._differ(
                    f"the journal goes on, and the code {f'raises {error!r}' if error else 'returns'}"
                )
            if self.fault is not None:
                return
            self.timers.clear()
        self.timers = [(step, step.due_ms, step.sequence) for step in self.pending.values() if step.sequence]

    def advance(self, entry: Entry, arguments: tuple[Any, ...] | None = None) -> None:
        """Fills in the entry's steps. `arguments` are those of a start, if they are already decoded."""
        self.site, self.commands, self.output_bytes = self._home, entry.made, 0
        self._wake(entry, arguments)
        self.site = None

    def close(self) -> None:
        """Python runs the code's `finally` blocks, and every step that they try raises `Halt`."""
        self.fault = self.fault or Halt()
        for fiber in self.fibers:
            fiber.awaited = None
            with suppress(*_ENDINGS):
                fiber.coroutine.close()
        for collection in (self.fibers, self.ready, self.pending, self.waits, self.runnable, self.timers):
            collection.clear()
        self.main = self.current = self.block = None

    def check(self, *, is_blocking: bool = False) -> None:
        """Comes first in every method of `ctx`."""
        if self.fault is not None:
            raise Halt
        if self.thread != get_ident():
            raise rules.broken(rules.OUTSIDE)
        if is_blocking and (fiber := self.current) is not None and fiber.owes_cancel:
            fiber.owes_cancel = False
            raise cancelled()

    def make(self, kind: Kind, name: str, key: str, former_names: Collection[str] = ()) -> StepCommand:
        """Journals a step, or in a replay checks it against the journal."""
        if self.site is not None:
            command = StepCommand(self.count, kind, name, key)
            self.commands.append(command)
            self.count += 1
            return command
        old = next(self._script, None)
        if (
            old is None
            or old.kind is not kind
            or old.key != key
            or (old.name != name and old.name not in former_names)
        ):
            recorded = "no step" if old is None else describe(old)
            wanted = describe(StepCommand(self.count, kind, name, key))
            self._differ(f"the journal has {recorded}, and the code has {wanted} ({rules.calling_line()})")
            raise Halt
        self.count += 1
        if old.refusal:
            raise InvalidValue(old.refusal)
        return old

    def refuse(self, command: StepCommand, error: BaseException) -> NoReturn:
        """For a step that could not be made. That may depend on the world, so the journal must say it."""
        if isinstance(error, TryLater):
            self.fault = error
            raise Halt
        command.refusal = failures.capture(error, with_traceback=False).message or type(error).__name__
        raise InvalidValue(command.refusal) from None

    def tell(self, type_name: str, key: str, value: bytes) -> None:
        if self.site is not None:
            env = self.site.env
            partition = env.partition_for(key, env.app.shards)
            self.records.append((env.topics.inbox(type_name), value, key.encode(), partition, None))
            self.output_bytes += len(value) + RECORD_OVERHEAD_BYTES

    def open(self, step: Step) -> None:
        number = step.command.step
        self.pending[number] = step
        if step.sequence:
            self.timers.append((step, step.due_ms, step.sequence))
        if step.command.kind is Kind.WAIT:
            self.waits[number] = step
        elif step.command.kind is Kind.RUN:
            self.runnable[number] = step

    def shut(self, step: Step) -> None:
        number, kind = step.command.step, step.command.kind
        if self.pending.pop(number, None) is None:
            return
        if step.sequence:
            self.timers.append((step, step.due_ms, step.sequence))
        if kind is Kind.WAIT:
            del self.waits[number]
        elif kind is Kind.RUN and self.runnable.pop(number, None) is None:
            self.retrying -= 1

    def abandon(self, step: Step) -> None:
        """Stops the work of a step whose last watcher was cancelled."""
        if step.watchers or step.is_done:
            return
        if step.command.kind is Kind.RUN:
            self.shut(step)
            self.abandoned.append(step.command.step)
            step.settle(None, cancelled())
        else:
            self.cancel_child(step)

    def cancel_child(self, step: Step) -> None:
        command = step.command
        if command.is_child and self.site is not None:
            parent = {"parent": [self.workflow.name, self.id, self.run_id]}
            self.tell(command.name.partition(".")[0], command.key, messages.named(messages.CANCEL, parent))

    def _differ(self, how: str) -> None:
        self.fault = Mismatch(f"The code does not match the journal at step {self.count}: {how}.")

    def _wake(self, entry: Entry, arguments: tuple[Any, ...] | None) -> None:
        self.time_ms, self.thread, loop = entry.time_ms, get_ident(), _get_loop()
        _set_loop(rules.NO_LOOP)
        try:
            self._apply(entry, arguments)
            while self.ready and self.fault is None and self.main is not None and not self.main.is_done:
                self._run(*self.ready.popleft())
        except (InvalidData, InvalidValue, NeedsNewerCode, TryLater) as error:
            self.fault = error
        finally:
            _set_loop(loop)
            self.thread, self.current = 0, None

    def _apply(self, entry: Entry, arguments: tuple[Any, ...] | None) -> None:
        cause = entry.cause
        if cause is Cause.START:
            if arguments is None:
                arguments = self.workflow.decoder.decode_stored(entry.value or b"", self.schemas)[1]
            self.main = Fiber(self, self.workflow.signature.positional(WorkflowContext(self), *arguments))
        elif cause is Cause.CANCEL or cause is Cause.BREAK:
            self._interrupt(cause)
        elif (step := self.pending.get(entry.step)) is None:
            self._differ(f"the journal has an outcome of step {entry.step}, which the code does not await")
        elif cause is Cause.RESULT:
            value = self._result(step, entry.value) if entry.failure is None else None
            self.shut(step)
            step.settle(value, None if entry.failure is None else failures.rebuild(entry.failure))
        elif step.command.kind is Kind.RUN:
            self._retry(step, entry)
        else:
            self.shut(step)
            step.settle(None, None if step.command.kind is Kind.SLEEP else timed_out(step.command))

    def _result(self, step: Step, data: bytes | None) -> Any:
        if data is None:
            return None
        if step.codec is None:
            return decode_to_json(data, self.schemas).get("value")
        return step.codec.decode(data, self.schemas)[0]

    def _retry(self, step: Step, entry: Entry) -> None:
        if entry.cause is Cause.RETRY:
            step.job.failures += 1
            step.job.last_failure = entry.failure
            del self.runnable[entry.step]
            self.retrying += 1
        else:
            self.runnable[entry.step] = step
            self.retrying -= 1
        step.due_ms, step.sequence = entry.due_ms, entry.sequence
        if step.sequence:
            self.timers.append((step, step.due_ms, step.sequence))

    def _interrupt(self, cause: Cause) -> None:
        block, is_break = self.block, cause is Cause.BREAK
        error = Cancelled("An operator broke the workflow's lock.") if is_break else cancelled()
        for step in self.pending.values():
            self.cancel_child(step)
        if self.main is not None:
            self.main.cancel(error, again=True)
        if is_break and block is not None:
            block.lose(error)

    def _run(self, fiber: Fiber, error: BaseException | None) -> None:
        self.current, coroutine = fiber, fiber.coroutine
        try:
            while True:
                awaited = coroutine.send(None) if error is None else coroutine.throw(error)
                if not isinstance(awaited, Promise) or awaited.machine is not self:
                    error = rules.broken(rules.NOT_DURABLE, rules.awaiting_line(coroutine))
                elif self.block is not None and (rule := self.block.forbids(fiber, awaited)):
                    error = rules.broken(rule, rules.awaiting_line(coroutine))
                else:
                    break
        except StopIteration as stop:
            del self.fibers[fiber]
            fiber.settle(stop.value, None)
        except _ENDINGS as raised:
            del self.fibers[fiber]
            if isinstance(raised, TryLater):
                self.fault = self.fault or raised
            fiber.settle(None, raised)
        else:
            fiber.awaited = awaited
            awaited.watch(fiber)
            if fiber.owes_cancel:
                fiber.owes_cancel = False
                fiber.cancel(cancelled(), again=True)
