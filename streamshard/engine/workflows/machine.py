"""One run of a workflow in memory. It takes journal entries, new or replayed, and runs the code.

It changes nothing outside itself. What a waking asks for is collected, and counts only if the waking ends
with no `fault`. A machine with a fault is of no more use.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from threading import get_ident
from typing import Any

from streamshard.engine.environment import USER_ERRORS
from streamshard.engine.workflows import rules
from streamshard.engine.workflows.cancellation import Abort, Cancellation
from streamshard.engine.workflows.context import WorkflowContext
from streamshard.engine.workflows.errors import Errors, cancelled, timed_out
from streamshard.engine.workflows.execution import Execution
from streamshard.engine.workflows.rules import ContinueAsNew, Halt
from streamshard.engine.workflows.sections import Block
from streamshard.engine.workflows.steps import NEVER, Fiber, Promise, Step
from streamshard.errors import Cancelled, InvalidData, InvalidValue, NeedsNewerCode, TryLater
from streamshard.wire.journal import Cause, Entry, Kind, joined

_ENDINGS = (*USER_ERRORS, ContinueAsNew, Halt, Abort, TryLater)
_get_loop, _set_loop = asyncio._get_running_loop, asyncio._set_running_loop


class Machine(Execution[Block]):
    __slots__ = ()

    def replay(self, entries: Iterable[Entry], *, may_end: bool = False) -> None:
        recorder = self.recorder
        for entry in joined(entries):
            if not recorder.read(entry):
                continue
            self._wake(entry, None)
            if self.fault is None and (missing := recorder.unmade()) is not None:
                self._differ(f"the journal has {rules.describe(missing)}, and the code does not")
            elif self.fault is None and self.main is not None and self.main.is_done and not may_end:
                error = self.main.error
                self._differ(
                    f"the journal goes on, and the code {f'raises {error!r}' if error else 'returns'}"
                )
            if self.fault is not None:
                return
            self.timers.clear()
        self.abandoned.clear()
        self.timers = [(step, step.due_ms, step.sequence) for step in self.pending.values() if step.sequence]

    def advance(self, entry: Entry, arguments: tuple[Any, ...] | None = None) -> None:
        """Fills in the entry's steps. `arguments` are those of a start, if they are already decoded."""
        self.live, self.output_bytes = self._home, 0
        self.recorder.write(entry, self._home is not None and self._home.env.format >= 2)
        self._wake(entry, arguments)
        self.live = None

    def close(self) -> None:
        """Python runs the code's `finally` blocks, and every step that they try raises `Halt`."""
        self.fault, self.live = self.fault or Halt(), None
        if self.fibers:
            self.thread = get_ident()
            with rules.Unwinding():
                for fiber in self.fibers:
                    fiber.awaited = None
                    with suppress(*_ENDINGS):
                        fiber.context.run(fiber.coroutine.close)
                    del fiber.coroutine
            self.thread = 0
        for collection in (self.fibers, self.ready, self.pending, self.waits, self.runnable, self.timers):
            collection.clear()
        self.main = self.current = self.block = None
        self.sagas.clear()
        self.errors = Errors()

    def _differ(self, how: str) -> None:
        self.fault = rules.mismatch(self.count, how)

    def _wake(self, entry: Entry, arguments: tuple[Any, ...] | None) -> None:
        self.time_ms, self.thread, loop = entry.time_ms, get_ident(), _get_loop()
        self._wakings += 1
        _set_loop(rules.NO_LOOP)
        try:
            self._apply(entry, arguments)
            while self.ready and self.fault is None and self.main is not None and not self.main.is_done:
                fiber, error = self.ready.popleft()
                fiber.context.run(self._run, fiber, error)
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
            self.main = Fiber(self, self.workflow.begin(WorkflowContext(self), arguments))
        elif cause is Cause.CANCEL or cause is Cause.BREAK:
            self._interrupt(cause)
        elif (step := self.pending.get(entry.step)) is None:
            self._differ(f"the journal has an outcome of step {entry.step}, which the code does not await")
        elif cause is Cause.RESULT:
            self.complete(step, entry)
        elif step.command.kind is Kind.RUN:
            self._retry(step, entry)
        else:
            self.shut(step)
            is_sleep = step.command.kind is Kind.SLEEP
            step.settle(None, None if is_sleep else step.raised(timed_out(step.command)))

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
            self.main.cancel(Cancellation(error, is_break=is_break), again=True)
        if is_break and block is not None:
            block.lose(error)

    def _run(self, fiber: Fiber, error: BaseException | None) -> None:
        self.current, coroutine = fiber, fiber.coroutine
        try:
            while True:
                awaited = coroutine.send(None) if error is None else coroutine.throw(error)
                if awaited is NEVER:
                    break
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
            if awaited is NEVER:
                if self.fault is None:
                    fiber.settle(None, Abort(fiber.cancellations[-1].error))
                return
            fiber.awaited = awaited
            awaited.watch(fiber)
            if (owed := fiber.owed) is not None:
                fiber.owed = None
                fiber.cancel(owed, again=True)
