"""Plans how a failed run goes on. It reads a journal and changes nothing.

The journal is cut before the waking that made the first step to repeat. What comes before the cut is replayed
as ever. That waking, and later outcomes of earlier steps, are given to the code anew. Every step made since
the cut is carried over, so that the code which makes it again gets its outcome and repeats no effect.
"""

from dataclasses import dataclass, replace

from streamshard.engine.workflows.steps_made import MadeSection, MadeStep, steps_made
from streamshard.errors import CannotRetry
from streamshard.wire.journal import CARRYING, Cause, Entry, Kind, Mark, Note, Resumption, Run

_SILENT = (Cause.RESUME, Cause.REDRAW, *CARRYING)
_LOCKING = (Kind.LOCK, Kind.COMMIT, Kind.RELEASE)


@dataclass(slots=True)
class Plan:
    journal: list[Entry]
    inputs: list[Entry]
    """To give to the code, in order."""
    recorded: list[Entry]
    settled: int
    """The code must still make the steps up to this position as `recorded` has them. -1 if there are none."""


def plan(entries: list[Entry], run: Run, from_step: int | None) -> Plan:
    """Raises `CannotRetry`."""
    made = steps_made(entries)
    steps, resumption = made.steps, run.resumption or _inferred(entries, made.steps, run)
    if from_step is not None and not 0 <= from_step <= len(steps):
        raise CannotRetry(f"It made {len(steps)} steps, so from_step must be from 0 to {len(steps)}.")
    repeated = set() if from_step is not None else _to_repeat(steps, resumption)
    first = min(repeated, default=len(steps) if from_step is None else from_step)
    cut, start = _cut(entries, steps, first)
    kept = steps[:from_step]
    if not (run.is_kept and run.resumption):
        _check_no_call_is_out(kept, start)
    carried = [_carried(step, start + n in repeated, start) for n, step in enumerate(kept[start:])]
    if from_step is None:
        carried += made.carried.values()
    numbers = [step.command.step + 1 for step in steps]
    numbers += [entry.step for entry in entries if entry.cause is Cause.RESUME]
    undone = [Mark(step.command.step, Note.UNDONE) for step in steps[:start] if step.note is Note.UNDONE]

    journal = entries[:cut]
    while journal and journal[-1].cause in _SILENT:
        journal.pop()
    journal += [entry for entry in entries[len(journal) :] if entry.cause is Cause.REDRAW]
    if from_step is not None:
        journal.append(Entry(Cause.REDRAW, from_step, 0, sequence=run.retries + 1))
    journal += [Entry(Cause.RESUME, max(numbers, default=0), 0, marks=undone or None), *filter(None, carried)]

    # A release cannot be taken back, and neither can the undos that came before one that failed.
    settled = [
        n for n in range(start, first) if steps[n].entry == cut and steps[n].command.kind is Kind.RELEASE
    ]
    if resumption.is_undo and from_step is None:
        settled.append(first)
    inputs = _inputs(entries, cut, steps[:start], keeps_cancel=from_step is None)
    return Plan(journal, inputs, entries[: cut + 1], max(settled, default=-1))


def _inferred(entries: list[Entry], steps: list[MadeStep], run: Run) -> Resumption:
    """For a run that failed before failures were described."""
    for position, step in reversed(list(enumerate(steps))):
        failure, own = step.outcome and step.outcome.failure, run.failure
        if failure and own and (failure.type_name, failure.message) == (own.type_name, own.message):
            return Resumption(position, -1)
    return Resumption(-1, next((n for n, step in enumerate(steps) if step.entry == len(entries) - 1), -1))


def _to_repeat(steps: list[MadeStep], resumption: Resumption) -> set[int]:
    failed, after = resumption.failed_step, len(steps)
    repeated = set()
    if failed >= 0:
        failed_at = steps[failed].outcome_entry
        repeated = {failed} | {
            position
            for position, step in enumerate(steps)
            if step.outcome_entry >= failed_at
            and (failure := step.outcome and step.outcome.failure)
            and (step.is_undo if resumption.is_undo else not failure.refusal)
        }
        after = next((n for n in range(failed + 1, len(steps)) if steps[n].entry >= failed_at), after)
    if resumption.is_undo:
        if failed < 0 or steps[failed].section is not None:
            raise _needs_from_step("One of its undos cannot be made again on its own", None)
        return repeated
    if resumption.handled_from >= 0:
        after = min(after, resumption.handled_from)
    for position in range(after, len(steps)):
        command, section = steps[position].command, steps[position].section
        if command.kind is not Kind.RELEASE or section is None:
            raise _needs_from_step(
                f"It made step {position} after its error, and may have compensated", failed
            )
        repeated.add(_left(section, steps))
    if steps and (section := steps[-1].section) is not None and section.last is None:
        repeated.add(_left(section, steps))
    return repeated


def _left(section: MadeSection, steps: list[MadeStep]) -> int:
    """Where to go on, in a run whose error ended this section."""
    granted = steps[section.first].outcome
    if not section.is_transaction and granted is not None and granted.cause is Cause.RESULT:
        raise _needs_from_step("It failed inside ctx.lock, and others may have changed those entities", None)
    return section.first


def _needs_from_step(why: str, failed: int | None) -> CannotRetry:
    which = f"Step {failed} failed. " if failed is not None and failed >= 0 else ""
    return CannotRetry(f"{why}. {which}See its history, and name the first step to repeat with from_step.")


def _cut(entries: list[Entry], steps: list[MadeStep], first: int) -> tuple[int, int]:
    """The waking from which to go on, and the position of its first step. Locks are taken anew."""
    inside = steps[min(first, len(steps) - 1)].section if steps else None
    if inside is not None and (inside.last is None or first <= inside.last):
        first = min(first, inside.first)
    last_waking = max(index for index, entry in enumerate(entries) if entry.cause not in _SILENT)
    cut = steps[first].entry if first < len(steps) else last_waking
    start = next((n for n, step in enumerate(steps) if step.entry >= cut), len(steps))
    for step in steps[start:first]:
        if step.command.kind is Kind.COMMIT and step.section is not None and step.section.first < start:
            return _cut(entries, steps, step.section.first)
    return cut, start


def _check_no_call_is_out(steps: list[MadeStep], start: int) -> None:
    """Only a run that is kept keeps the answers that come after its end."""
    for position, step in enumerate(steps):
        is_out = step.command.kind is Kind.CALL and step.outcome is None and not step.command.refusal
        if is_out and not _is_undone(step, start):
            raise _needs_from_step(
                f"The answer to step {position} came after its end, and was not kept", None
            )


def _is_undone(step: MadeStep, start: int) -> bool:
    is_transactional = step.command.kind is Kind.CALL or step.command.held is not None
    section = step.section
    return is_transactional and section is not None and section.is_undone and section.first >= start


def _carried(step: MadeStep, is_repeated: bool, start: int) -> Entry | None:
    command, outcome, is_undone = step.command, step.outcome, _is_undone(step, start)
    is_out = command.kind is Kind.CALL and outcome is None
    if command.kind in _LOCKING or command.refusal or (is_undone and is_out):
        return None
    entry = Entry(
        Cause.AGAIN, command.step, 0, None, None, step.at_ms, step.attempts, [replace(command, held=None)]
    )
    if is_repeated or is_undone:
        return entry
    if is_out:
        entry.cause = Cause.OUT
    elif command.kind in (Kind.SEND, Kind.EMIT):
        entry.cause = Cause.DONE
    elif outcome is not None and (outcome.cause is not Cause.ALARM or command.kind is Kind.SLEEP):
        entry.cause, entry.time_ms = Cause.DONE, outcome.time_ms
        entry.value, entry.failure = outcome.value, outcome.failure
    return entry


def _inputs(entries: list[Entry], cut: int, earlier: list[MadeStep], *, keeps_cancel: bool) -> list[Entry]:
    outcomes = {step.outcome_entry for step in earlier}
    return [
        replace(
            entry, made=[], code=b"", marks=[m for m in entry.marks or () if m.note is Note.RETURNED] or None
        )
        for index, entry in enumerate(entries[cut:], cut)
        if index == cut or index in outcomes or (keeps_cancel and entry.cause is Cause.CANCEL)
    ]
