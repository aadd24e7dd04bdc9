"""A workflow's answer to `$status` and `$history`: its arguments, its steps so far, and what it waits for."""

from collections.abc import Iterable, Iterator
from typing import Any

from streamshard.codec import Schemas, decode_to_json, dump_json, parse_json
from streamshard.engine.workflows.arguments import DIGEST
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.machine import Machine
from streamshard.engine.workflows.steps import Step
from streamshard.engine.workflows.steps_made import MadeStep, steps_made
from streamshard.errors import InvalidData, InvalidValue, NeedsNewerCode, TryLater
from streamshard.wire import failures
from streamshard.wire.journal import CARRYING, Cause, Entry, Kind, Note, Run, State, StepCommand, joined
from streamshard.wire.messages import AVRO, Failure

_SHOWN = 100
_PAGES = 20
_VALUE_BYTES = 2_000
_ARGUMENTS_BYTES = 100_000
_HISTORY_BYTES = 600_000
_AWAITED = (Kind.CALL, Kind.SLEEP, Kind.RUN, Kind.WAIT, Kind.LOCK, Kind.COMMIT)
_NOTED = {Note.LOST: "lost", Note.RETURNED: "lost", Note.CANCELLED: "cancelled", Note.UNDONE: "undone"}


def state_of(run: Run) -> str:
    return "suspended" if run.suspended else run.state.value


def summary(run: Run) -> dict[str, Any]:
    """What the run's own record says."""
    section = run.section
    error = run.failure and failures.to_json(run.failure)
    return {
        "state": state_of(run),
        "kept": run.is_kept,
        "retries": run.retries,
        "started_ms": run.started_ms or None,
        "changed_ms": run.changed_ms or None,
        "expires_ms": run.expires_ms or None,
        "steps": run.steps,
        "cancel_requested": run.is_cancelled,
        "suspended": run.suspended or None,
        "error": error and {name: part for name, part in error.items() if name != "details"},
        "events": {name: len(lane) for name, lane in run.events.items()},
        "locks": [
            {"entity": entity.type_name, "key": entity.key, "held": section.is_granted}
            for entity in (section.entities if section else ())
            if section is not None
        ],
    }


def describe(instances: Instances, instance: WorkflowInstance, machine: Machine | None) -> dict[str, Any]:
    run, schemas = instance.run, instances.env.directory
    recent = steps_made(
        joined(instances.entries(instance, max(run.pages.first, run.pages.next - _PAGES)))
    ).steps
    latest = reversed(list(enumerate(recent, run.steps - len(recent))))
    pending = list(machine.pending.values())[:_SHOWN] if machine is not None else []
    made = {step.command.step: step.at_ms for step in recent}
    if older := {step.command.step for step in pending} - made.keys():
        made |= _times_made(older, instances.entries(instance, run.pages.first))
    return {
        **summary(run),
        "arguments": _arguments(instances.start_of(instance), schemas, _ARGUMENTS_BYTES),
        "result": _value(run.result, schemas),
        "history": list(_rows(latest, run, schemas))[::-1],
        "waiting_for": [
            _waiting(instance, step, schemas) | {"at_ms": made.get(step.command.step)} for step in pending
        ],
    }


def history(instances: Instances, instance: WorkflowInstance, first: int) -> list[dict[str, Any]]:
    """A page of steps. An empty one is the end."""
    run = instance.run
    steps = steps_made(joined(instances.entries(instance, run.pages.first))).steps
    return list(_rows(enumerate(steps[first:], first), run, instances.env.directory, 10 * _SHOWN))


def _times_made(numbers: set[int], entries: Iterable[Entry]) -> dict[int, int]:
    """It reads no further than it must, since a journal may be long."""
    found: dict[int, int] = {}
    for entry in (each for each in joined(entries) if each.cause not in CARRYING):
        found |= {command.step: entry.time_ms for command in entry.made if command.step in numbers}
        if len(found) == len(numbers):
            break
    return found


def _rows(
    steps: Iterable[tuple[int, MadeStep]], run: Run, schemas: Schemas, room: int = _SHOWN
) -> Iterator[dict[str, Any]]:
    size = 0
    for position, step in steps:
        yield (row := _row(position, step, run, schemas))
        room, size = room - 1, size + len(dump_json(row))
        if not room or size > _HISTORY_BYTES:
            return


def _step(position: int, command: StepCommand, schemas: Schemas) -> dict[str, Any]:
    kind, name = command.kind.value, command.name
    if command.kind is Kind.LOCK and name:
        kind, name = name, ""
    elif command.is_child:
        kind = "child"
    if command.kind in (Kind.CALL, Kind.SEND) or not command.arguments.startswith(b"{"):
        arguments = _arguments(command.arguments, schemas, _VALUE_BYTES)
    else:
        arguments = _limited(lambda: parse_json(command.arguments), len(command.arguments), _VALUE_BYTES)
    return {"step": position, "kind": kind, "name": name, "key": command.key[:1_100], "arguments": arguments}


def _waiting(instance: WorkflowInstance, step: Step, schemas: Schemas) -> dict[str, Any]:
    shown = {**_step(step.position, step.command, schemas), "due_ms": step.due_ms if step.sequence else None}
    if step.job is not None and (limit := step.job.policy.limit) is not None:
        has_asked = step.command.step in step.machine.runnable and step.command.step not in instance.tasks
        shown["limit"] = limit.name if has_asked else None
    if step.job is not None and (failure := step.job.last_failure) is not None:
        shown |= {"failures": step.job.failures, "attempts": step.job.failures, "error": _error(failure)}
    return shown


def _row(position: int, step: MadeStep, run: Run, schemas: Schemas) -> dict[str, Any]:
    command, outcome = step.command, step.outcome
    failure = outcome.failure if outcome is not None else step.last_retry and step.last_retry.failure
    ending = _outcome(step, run.state is not State.RUNNING)
    return {
        **_step(position, command, schemas),
        "at_ms": step.at_ms or None,
        "ended_ms": _ended_ms(step, ending, run) or None,
        "outcome": ending,
        "result": outcome and _value(outcome.value, schemas),
        "error": command.refusal[:500] or (failure and _error(failure)),
        "attempts": step.attempts,
        "is_undo": step.is_undo,
    }


def _outcome(step: MadeStep, has_ended: bool) -> str | None:
    command, outcome, section = step.command, step.outcome, step.section
    if command.refusal or (outcome is not None and outcome.failure and step.note is not Note.CANCELLED):
        return "failed"
    if outcome is not None and outcome.cause is Cause.ALARM and command.kind is not Kind.SLEEP:
        return "timed out"
    if (
        section is not None
        and section.is_undone
        and (has_ended or section.last is not None)
        and (command.kind is Kind.CALL or command.held is not None or (command.kind is Kind.LOCK and outcome))
    ):
        return "undone"
    if step.note is not None:
        return _NOTED[step.note]
    if outcome is not None or command.kind not in _AWAITED:
        return "done"
    return "cancelled" if has_ended and command.kind is not Kind.CALL else None


def _ended_ms(step: MadeStep, ending: str | None, run: Run) -> int:
    """A step with no outcome of its own ends when the run stops waiting for it."""
    if step.outcome is not None:
        return step.outcome.time_ms
    if ending is None or step.command.refusal or step.command.kind not in _AWAITED:
        return 0
    if step.note is not None:
        return step.noted_ms
    return step.section.ended_ms if step.section is not None and step.section.ended_ms else run.changed_ms


def _error(failure: Failure) -> str:
    return f"{failure.type_name}: {failure.message[:500]}"


def _arguments(message: bytes | None, schemas: Schemas, limit: int) -> Any:
    if not message:
        return None
    if message.startswith(DIGEST):
        return f"({int(message[1:].partition(b':')[0]):,} bytes)"
    if message.startswith(AVRO):
        return _limited(lambda: decode_to_json(message, schemas), len(message), limit)
    return _limited(lambda: parse_json(message).get("args", {}), len(message), limit)


def _value(data: bytes | None, schemas: Schemas) -> Any:
    return data and _limited(lambda: decode_to_json(data, schemas).get("value"), len(data), _VALUE_BYTES)


def _limited(read: Any, size: int, limit: int) -> Any:
    """A value in its JSON form, or a note if it is large or cannot be read."""
    try:
        if size <= limit and len(dump_json(value := read())) <= 4 * limit:
            return value
    except (InvalidData, InvalidValue, NeedsNewerCode, TryLater):
        return "(unreadable)"
    return f"({size:,} bytes)"
