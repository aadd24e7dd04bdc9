"""A journal read by step, and not by waking: for the history, and to plan a retry."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from streamshard.wire.journal import CARRYING, Cause, Entry, Kind, Note, StepCommand


@dataclass(slots=True)
class MadeStep:
    command: StepCommand
    entry: int
    """The index of the entry that made it."""
    at_ms: int
    attempts: int = 0
    """Those that have ended."""
    outcome: Entry | None = None
    outcome_entry: int = -1
    last_retry: Entry | None = None
    note: Note | None = None
    noted_ms: int = 0
    is_undo: bool = False
    section: "MadeSection | None" = None


@dataclass(slots=True)
class MadeSection:
    """A lock or a transaction, by the positions of its steps."""

    first: int
    is_transaction: bool
    last: int | None = None
    """Its commit or its release."""
    is_committed: bool = False
    ended_ms: int = 0

    @property
    def is_undone(self) -> bool:
        """For a section or a run that has ended."""
        return self.is_transaction and not self.is_committed


@dataclass(slots=True)
class StepsMade:
    steps: list[MadeStep] = field(default_factory=list)
    carried: dict[int, Entry] = field(default_factory=dict)
    """What the last retry carried over, and the code has not made again."""


def steps_made(entries: Iterable[Entry]) -> StepsMade:
    """`entries` must be joined. They may begin in the middle of a journal."""
    found, by_number, section = StepsMade(), dict[int, MadeStep](), None
    for index, entry in enumerate(entries):
        if entry.cause in CARRYING:
            found.carried[entry.step] = entry
            continue
        if entry.cause is Cause.RESUME:
            found.carried = {}
        elif entry.cause in (Cause.RESULT, Cause.ALARM, Cause.RETRY) and entry.step in by_number:
            _take_outcome(by_number[entry.step], entry, index)
        for command in entry.made:
            if command.kind is Kind.PATCH:
                continue
            if command.kind is Kind.LOCK:
                section = MadeSection(len(found.steps), bool(command.name))
            step = by_number[command.step] = MadeStep(command, index, entry.time_ms, section=section)
            if (old := found.carried.pop(command.step, None)) is not None:
                step.attempts = old.sequence
                if old.cause is Cause.DONE:
                    step.at_ms, step.outcome, step.outcome_entry = old.due_ms, old, index
            if section is not None and command.kind in (Kind.COMMIT, Kind.RELEASE):
                section.last, section.is_committed = len(found.steps), command.kind is Kind.COMMIT
                section.ended_ms, section = entry.time_ms, None
            found.steps.append(step)
        for mark in entry.marks or ():
            if mark.step in by_number:
                _take_note(by_number[mark.step], mark.note, entry.time_ms)
    return found


def _take_outcome(step: MadeStep, entry: Entry, index: int) -> None:
    if entry.cause is Cause.RETRY:
        step.attempts, step.last_retry = step.attempts + 1, entry
    elif entry.cause is Cause.RESULT or step.command.kind is not Kind.RUN:
        step.attempts, step.outcome, step.outcome_entry = step.attempts + 1, entry, index


def _take_note(step: MadeStep, note: Note, time_ms: int) -> None:
    if note is Note.UNDO:
        step.is_undo = True
        return
    step.note, step.noted_ms = None if note is Note.AWAITED else note, time_ms
    if note is Note.RETURNED:
        step.outcome, step.attempts = None, 0
