"""A workflow's answer to `$status`: its steps so far, and what it waits for."""

from typing import Any

from streamshard.codec import decode_to_json, dump_json
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.machine import Machine
from streamshard.engine.workflows.steps import Step
from streamshard.errors import InvalidData, NeedsNewerCode, TryLater
from streamshard.wire import failures
from streamshard.wire.journal import Cause, Entry, Kind, Run, StepCommand

_SHOWN = 100
_PAGES = 10
_VALUE_BYTES = 2_000
_AWAITED = (Kind.CALL, Kind.SLEEP, Kind.RUN, Kind.WAIT, Kind.LOCK, Kind.COMMIT)


def summary(run: Run) -> dict[str, Any]:
    """What the run's own record says."""
    section = run.section
    return {
        "state": "suspended" if run.suspended else run.state.value,
        "started_ms": run.started_ms or None,
        "changed_ms": run.changed_ms or None,
        "expires_ms": run.expires_ms or None,
        "steps": run.steps,
        "cancel_requested": run.is_cancelled,
        "suspended": run.suspended or None,
        "error": run.failure and failures.to_json(run.failure),
        "events": {name: len(lane) for name, lane in run.events.items()},
        "locks": [
            {"entity": entity.type_name, "key": entity.key, "held": section.is_granted}
            for entity in (section.entities if section else ())
            if section is not None
        ],
    }


def describe(instances: Instances, instance: WorkflowInstance, machine: Machine | None) -> dict[str, Any]:
    run = instance.run
    recent = list(instances.entries(instance, max(run.pages.first, run.pages.next - _PAGES)))
    pending = list(machine.pending.values())[:_SHOWN] if machine is not None else []
    return {
        **summary(run),
        "result": _shown(instances, run.result),
        "history": _history(instances, recent)[-_SHOWN:],
        "waiting_for": [_waiting(step) for step in pending],
    }


def _step(command: StepCommand) -> dict[str, Any]:
    kind, name = command.kind.value, command.name
    if command.kind is Kind.LOCK and name:
        kind, name = name, ""
    elif command.is_child:
        kind = "child"
    return {"step": command.step, "kind": kind, "name": name, "key": command.key[:1_100]}


def _waiting(step: Step) -> dict[str, Any]:
    shown = {**_step(step.command), "due_ms": step.due_ms if step.sequence else None}
    if step.job is not None and (failure := step.job.last_failure) is not None:
        shown |= {"failures": step.job.failures, "error": f"{failure.type_name}: {failure.message[:500]}"}
    return shown


def _history(instances: Instances, entries: list[Entry]) -> list[dict[str, Any]]:
    steps: dict[int, dict[str, Any]] = {}
    for entry in entries:
        if entry.cause in (Cause.RESULT, Cause.ALARM) and (step := steps.get(entry.step)) is not None:
            if entry.failure is not None:
                step |= {
                    "outcome": "failed",
                    "error": f"{entry.failure.type_name}: {entry.failure.message[:500]}",
                }
            elif entry.cause is Cause.RESULT or step["kind"] == "sleep":
                step |= {"outcome": "done", "result": _shown(instances, entry.value)}
            elif step["kind"] != "run":
                step["outcome"] = "timed out"
            if step["outcome"] is not None:
                step.setdefault("ended_ms", entry.time_ms)
        for command in entry.made:
            if command.kind is not Kind.PATCH:
                outcome = "failed" if command.refusal else None if command.kind in _AWAITED else "done"
                at_ms = entry.time_ms or steps.get(command.step - 1, {}).get("at_ms")
                steps[command.step] = {
                    **_step(command),
                    "at_ms": at_ms,
                    "outcome": outcome,
                    "error": command.refusal[:500] or None,
                }
    return list(steps.values())


def _shown(instances: Instances, data: bytes | None) -> Any:
    """A value in its JSON form, or a note if it is large or cannot be read."""
    if data is None:
        return None
    if len(data) > _VALUE_BYTES:
        return f"({len(data):,} bytes)"
    env = instances.site.env
    try:
        value = decode_to_json(data, env.directory).get("value")
    except (InvalidData, NeedsNewerCode, TryLater):
        return "(unreadable)"
    return value if len(dump_json(value)) <= 4 * _VALUE_BYTES else f"({len(data):,} bytes)"
