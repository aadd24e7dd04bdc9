"""A workflow's answer to `$status`: its steps so far, and what it waits for."""

from typing import Any

from streamshard.codec import decode_to_json, dump_json
from streamshard.engine.workflows.flows import Flow, Flows
from streamshard.engine.workflows.machine import Machine
from streamshard.engine.workflows.steps import Step
from streamshard.errors import InvalidData, NeedsNewerCode, TryLater
from streamshard.wire import failures
from streamshard.wire.journal import Cause, Entry, Kind, Made, Run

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


def describe(flows: Flows, flow: Flow, machine: Machine | None) -> dict[str, Any]:
    run = flow.run
    recent = list(flows.entries(flow, max(run.pages.first, run.pages.next - _PAGES)))
    pending = list(machine.pending.values())[:_SHOWN] if machine is not None else []
    return {
        **summary(run),
        "result": _shown(flows, run.result),
        "history": _history(flows, recent)[-_SHOWN:],
        "waiting_for": [_waiting(step) for step in pending],
    }


def _step(made: Made) -> dict[str, Any]:
    kind, name = made.kind.value, made.name
    if made.kind is Kind.LOCK and name:
        kind, name = name, ""
    elif made.is_child:
        kind = "child"
    return {"step": made.step, "kind": kind, "name": name, "key": made.key[:1_100]}


def _waiting(step: Step) -> dict[str, Any]:
    shown = {**_step(step.made), "due_ms": step.due_ms if step.sequence else None}
    if step.job is not None and (failure := step.job.last_failure) is not None:
        shown |= {"failures": step.job.failures, "error": f"{failure.type_name}: {failure.message[:500]}"}
    return shown


def _history(flows: Flows, entries: list[Entry]) -> list[dict[str, Any]]:
    steps: dict[int, dict[str, Any]] = {}
    for entry in entries:
        if entry.cause in (Cause.RESULT, Cause.ALARM) and (step := steps.get(entry.step)) is not None:
            if entry.failure is not None:
                step |= {
                    "outcome": "failed",
                    "error": f"{entry.failure.type_name}: {entry.failure.message[:500]}",
                }
            elif entry.cause is Cause.RESULT or step["kind"] == "sleep":
                step |= {"outcome": "done", "result": _shown(flows, entry.value)}
            elif step["kind"] != "run":
                step["outcome"] = "timed out"
            if step["outcome"] is not None:
                step.setdefault("ended_ms", entry.time_ms)
        for made in entry.made:
            if made.kind is not Kind.PATCH:
                outcome = "failed" if made.refusal else None if made.kind in _AWAITED else "done"
                at_ms = entry.time_ms or steps.get(made.step - 1, {}).get("at_ms")
                steps[made.step] = {
                    **_step(made),
                    "at_ms": at_ms,
                    "outcome": outcome,
                    "error": made.refusal[:500] or None,
                }
    return list(steps.values())


def _shown(flows: Flows, data: bytes | None) -> Any:
    """A value in its JSON form, or a note if it is large or cannot be read."""
    if data is None:
        return None
    if len(data) > _VALUE_BYTES:
        return f"({len(data):,} bytes)"
    env = flows.site.env
    try:
        value = decode_to_json(data, env.directory).get("value")
    except (InvalidData, NeedsNewerCode, TryLater):
        return "(unreadable)"
    return value if len(dump_json(value)) <= 4 * _VALUE_BYTES else f"({len(data):,} bytes)"
