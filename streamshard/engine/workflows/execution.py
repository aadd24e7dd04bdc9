"""What one run's code has done so far: its steps, its coroutines, and what it has asked to be sent.

`ctx` works on this, and `machine.py` drives it.
"""

import contextvars
import sys
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from threading import get_ident
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from streamshard.codec import Schemas, decode_to_json
from streamshard.engine.environment import RECORD_OVERHEAD_BYTES, Environment
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.workflows import rules
from streamshard.engine.workflows.cancellation import Request
from streamshard.engine.workflows.errors import Errors, cancelled
from streamshard.engine.workflows.recorder import Recorder
from streamshard.engine.workflows.rules import Halt
from streamshard.engine.workflows.steps import Fiber, OpenBlock, Step
from streamshard.errors import InvalidValue, TryLater
from streamshard.model.app import App
from streamshard.model.table import IN_WORKFLOW
from streamshard.model.workflow import Workflow
from streamshard.wire import failures, messages
from streamshard.wire.journal import Entry, Kind, Note, Run, Section, StepCommand
from streamshard.wire.records import Outgoing

B = TypeVar("B", bound=OpenBlock)

_MOST_HALTS = 20


@dataclass(frozen=True, slots=True)
class Live:
    """What it takes to make new steps."""

    env: Environment
    clock: ShardClock
    next_sequence: Callable[[], int]
    check_type: Callable[[str, str], None]


class OpenSaga(Protocol):
    def observe(self, step: Step, fiber: Fiber | None) -> bool: ...


class Execution(Generic[B]):
    """Without `live` it can only replay. `context` has the context variables that its code starts with."""

    __slots__ = (
        *("_halts", "_home", "_wakings", "abandoned", "app", "block", "context", "count", "current"),
        *("errors", "fault", "fibers", "id", "live", "main", "output_bytes", "pending", "ready"),
        *("recorder", "records", "request", "retrying", "returned", "run_id", "runnable", "sagas"),
        *("schemas", "section", "thread", "time_ms", "timers", "trace", "undone", "version", "waits"),
        *("workflow",),
    )

    def __init__(
        self,
        app: App,
        workflow: Workflow[..., Any],
        schemas: Schemas,
        id: str,
        run: Run,
        live: Live | None,
        context: contextvars.Context,
    ) -> None:
        self.app, self.workflow, self.schemas, self.context = app, workflow, schemas, context
        if app.tables:
            context.run(IN_WORKFLOW.set, True)
        self.id, self.run_id, self.trace, self.version = id, run.id, run.trace, run.version
        self.recorder = Recorder(app, workflow, id, run)
        self.errors = Errors()
        self.time_ms = 0
        self.count = 0
        """The steps that the code has made."""
        self.request: Request = (Kind.SLEEP, "", "", b"")
        """The last of them."""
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
        self.block: B | None = None
        self.section: Section | None = None
        self.undone: set[int] = set()
        """The transactions that were undone."""
        self.sagas: list[OpenSaga] = []

        self.live: Live | None = None
        """Set while a new entry is made, and None in a replay."""
        self.records: list[Outgoing] = []
        self.output_bytes = 0
        self.timers: list[tuple[Step, int, int]] = []
        """Timers that may have to be set or cancelled, with their due time and sequence."""
        self.abandoned: list[Step] = []
        """Steps of `ctx.run` whose tasks are no longer wanted."""
        self.returned: list[tuple[int, str, bytes]] = []
        """Events that go back to their queues: when each came, its name and its value."""
        self._home = live
        self._wakings = self._halts = 0

    def check(self, *, is_blocking: bool = False) -> bool:
        """Comes first in every method of `ctx`. False for code that catches whatever is raised to end it."""
        if self.fault is not None:
            self._halts += 1
            if self._halts > _MOST_HALTS:
                return False
            raise Halt
        if self.thread != get_ident():
            raise rules.broken(rules.OUTSIDE)
        if (fiber := self.current) is None:
            return True
        if is_blocking and self.version < 2 and fiber.owed is not None and not fiber.is_undoing:
            fiber.owed = None
            raise cancelled()
        return not fiber.cancellations or not any(each.is_ignored for each in fiber.cancellations)

    def make(
        self, kind: Kind, name: str, key: str, arguments: bytes = b"", former_names: Collection[str] = ()
    ) -> StepCommand:
        """Journals a step, or in a replay checks it against the journal."""
        self.request = request = kind, name, key, arguments
        if (fiber := self.current) is not None and (fiber.was_cancelled or fiber.parent is not None):
            fiber.admit(request)
        if sys.exception() is not None:
            self.errors.note_handling(self.count)
        if self.live is not None:
            command = self.recorder.record(request, former_names)
        else:
            try:
                command = self.recorder.verify(request, former_names, self.count)
            except rules.Mismatch as mismatch:
                self.fault = mismatch.with_traceback(None)
                raise Halt from None
        self.count += 1
        if kind is Kind.RELEASE and self.block is not None and self.block.is_transaction:
            self.undone.add(self.block.step)
        if command.refusal:
            raise InvalidValue(command.refusal)
        return command

    def refuse(self, command: StepCommand, error: BaseException) -> NoReturn:
        """For a step that could not be made. That may depend on the world, so the journal must say it."""
        if isinstance(error, TryLater):
            self.fault = error
            raise Halt
        command.refusal = failures.capture(error, with_traceback=False).message or type(error).__name__
        raise InvalidValue(command.refusal) from None

    def tell(self, type_name: str, key: str, value: bytes) -> None:
        if self.live is not None:
            env = self.live.env
            partition = env.partition_for(key, env.app.shards)
            self.records.append((env.topics.inbox(type_name), value, key.encode(), partition, None))
            self.output_bytes += len(value) + RECORD_OVERHEAD_BYTES

    def mark(self, step: Step, note: Note) -> None:
        """Says for the history what became of a step."""
        step.note = note if note in (Note.LOST, Note.CANCELLED, Note.RETURNED) else None
        if self.live is not None:
            self.recorder.mark(step.command.step, note)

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

    def complete(self, step: Step, entry: Entry) -> None:
        """Settles a step with the outcome that an entry holds."""
        data, value, error = entry.value, None, None
        if entry.failure is not None:
            error = step.raised(failures.rebuild(entry.failure))
        elif data is not None and step.codec is None:
            value = decode_to_json(data, self.schemas).get("value")
        elif data is not None and step.codec is not None:
            value = step.codec.decode(data, self.schemas)[0]
            if step.command.kind is Kind.WAIT:
                step.event = self._wakings, data
        self.shut(step)
        if error is not None and step.is_dismissed and not step.watchers:
            step.is_done, step.error = True, error
        else:
            step.settle(value, error)

    def give_back(self, step: Step) -> None:
        """The code will never see this wait's event, so the wait is as if none had come."""
        if step.event is not None and self.version >= 2:
            if self.live is not None and not self.recorder.has_mark(step.command.step, Note.RETURNED):
                self.returned.append((step.event[0], step.command.name, step.event[1]))
            self.mark(step, Note.RETURNED)
            step.is_done, step.is_received, step.value, step.event = False, False, None, None

    def abandon(self, step: Step) -> None:
        """Stops the work of a step whose last watcher was cancelled."""
        if step.watchers or step.is_done:
            return
        if step.command.kind is Kind.RUN:
            self.shut(step)
            self.abandoned.append(step)
            step.settle(None, cancelled())
        else:
            self.cancel_child(step)

    def cancel_child(self, step: Step) -> None:
        command = step.command
        if command.is_child and self.live is not None and not step.is_undo:
            parent = {"parent": [self.workflow.name, self.id, self.run_id]}
            self.tell(command.name.partition(".")[0], command.key, messages.named(messages.CANCEL, parent))
