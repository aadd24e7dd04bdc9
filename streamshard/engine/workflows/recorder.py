"""A machine's side of its journal: it writes the steps of a new entry, and checks those of a replayed one.

Kinds, names and keys must always match. Arguments must match if the same source code made the step, since
then only a clock, a random number or an order that differs between processes can have changed them.
"""

from collections.abc import Collection, Iterator
from typing import Any

from streamshard.engine.workflows import rules
from streamshard.engine.workflows.cancellation import Request
from streamshard.engine.workflows.carried import Carried
from streamshard.engine.workflows.draws import Draws
from streamshard.model.app import App
from streamshard.model.workflow import Workflow
from streamshard.wire.journal import CARRYING, Cause, Entry, Kind, Mark, Note, Run, StepCommand

_NO_ENTRY = Entry(Cause.START, 0, 0)


class Recorder:
    def __init__(self, app: App, workflow: Workflow[..., Any], id: str, run: Run) -> None:
        self.draws = Draws(f"{app.name}/{workflow.name}/{run.id}/{run.started_ms}", id, run.version)
        self.patches: dict[str, bool] = {}
        self.next_number = 0
        """Messages name a step by its number. After a retry that is no longer its position."""
        self.carried: Carried | None = None
        self.taken: Entry | None = None
        """What the last step took over from before a retry."""
        self._own_code, self._code = workflow.code_version, b""
        self._accepted = run.accepted_steps
        self._entry = _NO_ENTRY
        self._script: Iterator[StepCommand] = iter(())

    def read(self, entry: Entry) -> bool:
        """Begins to replay an entry. False if it is one that wakes no code."""
        if entry.cause is Cause.RESUME:
            self.next_number, self.carried = entry.step, None
        elif entry.cause is Cause.REDRAW:
            self.draws.renewals.append((entry.step, entry.sequence))
        elif entry.cause in CARRYING:
            self.carried = self.carried or Carried()
            self.carried.add(entry)
        else:
            self._code = entry.code or self._code
            self.patches |= {command.name: True for command in entry.made if command.kind is Kind.PATCH}
            self._script = (command for command in entry.made if command.kind is not Kind.PATCH)
            return True
        return False

    def write(self, entry: Entry, can_name_code: bool) -> None:
        """Begins a new entry."""
        self._entry = entry
        if can_name_code and self._code != self._own_code:
            entry.code = self._code = self._own_code

    def record(self, request: Request, former_names: Collection[str]) -> StepCommand:
        kind, name, key, arguments = request
        self.taken = taken = (
            self.carried.match(kind, (name, *former_names), key, arguments) if self.carried else None
        )
        command = StepCommand(self.next_number if taken is None else taken.step, kind, name, key)
        command.arguments = arguments
        self.next_number += taken is None
        self._entry.made.append(command)
        return command

    def verify(self, request: Request, former_names: Collection[str], position: int) -> StepCommand:
        kind, name, key, arguments = request
        old = next(self._script, None)
        if (
            old is None
            or old.kind is not kind
            or old.key != key
            or (old.name != name and old.name not in former_names)
        ):
            recorded = "no step" if old is None else rules.describe(old)
            wanted = f"{rules.describe(StepCommand(0, kind, name, key))} ({rules.calling_line()})"
            raise rules.mismatch(position, f"the journal has {recorded}, and the code has {wanted}")
        is_same_code = self._code == self._own_code and position >= self._accepted
        if is_same_code and old.arguments != arguments and kind is not Kind.SLEEP and not old.refusal:
            raise rules.other_arguments(position, old)
        self.next_number = max(self.next_number, old.step + 1)
        self.taken = self.carried.take(old.step) if self.carried else None
        return old

    def unmade(self) -> StepCommand | None:
        """A step of the replayed entry that the code has not made."""
        return next(self._script, None)

    def patch(self, name: str, position: int) -> None:
        self._entry.made.append(StepCommand(position, Kind.PATCH, name, ""))

    def mark(self, step: int, note: Note) -> None:
        if self._entry.marks is None:
            self._entry.marks = []
        self._entry.marks.append(Mark(step, note))

    def has_mark(self, step: int, note: Note) -> bool:
        """It can, only in an entry that a retry feeds to the code again."""
        return Mark(step, note) in (self._entry.marks or ())
