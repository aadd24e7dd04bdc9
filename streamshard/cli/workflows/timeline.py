"""A workflow's status in words: its steps so far, what it waits for, and who holds that."""

import sys
from dataclasses import dataclass

from streamshard.cli.common.output import counted, json_text, print_table, printable
from streamshard.client import Client, WorkflowStatus
from streamshard.client.status import StepStatus
from streamshard.model.durations import to_datetime

_MOST_ASKED = 20


@dataclass(frozen=True)
class Obstacle:
    """An entity that a workflow waits for, and why that takes time."""

    entity: str
    key: str
    why: str


def moment(time_ms: int | None) -> str | None:
    return None if time_ms is None else f"{to_datetime(time_ms):%Y-%m-%d %H:%M:%S}Z"


def find_obstacles(client: Client, status: WorkflowStatus, timeout_s: float) -> list[Obstacle]:
    wanted = [(each.name.partition(".")[0], each.key) for each in status.waiting_for if each.kind == "call"]
    is_committing = any(each.kind == "commit" for each in status.waiting_for)
    wanted += [(lock.entity, lock.key) for lock in status.locks if is_committing or not lock.held]
    found = []
    for entity, key in list(dict.fromkeys(wanted))[:_MOST_ASKED]:
        try:
            other = client.status(entity, key, timeout=timeout_s)
        except TimeoutError:
            found.append(Obstacle(entity, key, "does not answer. Is a region of its role running?"))
            break
        if isinstance(other, WorkflowStatus):
            continue
        holder = other.locked_by
        if holder is not None and (holder.workflow, holder.id) != (status.workflow, status.id):
            found.append(Obstacle(entity, key, f"is locked by {holder.workflow} {holder.id!r}"))
        elif other.waiting:
            found.append(Obstacle(entity, key, f"waits for {other.waiting}"))
        elif other.mailbox and holder is None:
            found.append(Obstacle(entity, key, f"is busy with {counted(other.mailbox, 'message')}"))
    return found


def tell(status: WorkflowStatus, obstacles: list[Obstacle]) -> None:
    _say(f"{status.workflow} {status.id!r} is {status.state}, after {counted(status.steps, 'step')}.")
    _say(f"It started at {moment(status.started_ms)}, and last moved at {moment(status.changed_ms)}.")
    if status.arguments:
        _say(f"Arguments: {json_text(status.arguments)}")
    if status.kept:
        _say("It is kept until `streamshard workflow retry` or `streamshard workflow delete`.")
    if status.suspended:
        _say(status.suspended)
    if status.cancel_requested and status.state in ("running", "suspended"):
        _say("It has been asked to cancel.")
    if status.history:
        _say("")
        print_table(
            ["step", "at", "took", "attempts", "what", "outcome", "arguments"], map(_row, status.history)
        )
        _say("")
    for step in status.waiting_for:
        until = f", until {moment(step.due_ms)}" if step.due_ms else ""
        retries = f". It has failed {counted(step.failures, 'time')}: {step.error}" if step.failures else ""
        permit = f", which needs a permit of the limit {step.limit}" if step.limit else ""
        _say(f"It waits for step {step.step}: {_what(step)}{permit}{until}{retries}")
    for obstacle in obstacles:
        _say(f"  {obstacle.entity} {obstacle.key!r} {obstacle.why}")
    if held := [f"{lock.entity} {lock.key!r}" for lock in status.locks if lock.held]:
        _say(f"It holds: {', '.join(held)}")
    if status.events:
        _say(f"Events not yet consumed: {json_text(status.events)}")
    if status.state == "completed":
        _say(f"Result: {json_text(status.result)}")
    if (error := status.error) is not None:
        for line in (error.traceback or f"{error.type}: {error.message}").rstrip().split("\n"):
            _say(line)


def _row(step: StepStatus) -> list[object]:
    result = None if step.result is None else json_text(step.result)
    outcome = ": ".join(filter(None, (step.outcome, step.error or result)))
    took = f"{(step.ended_ms - step.at_ms) / 1000:,.3f} s" if step.ended_ms and step.at_ms else None
    what = f"undo: {_what(step)}" if step.is_undo else _what(step)
    arguments = json_text(step.arguments) if step.arguments else None
    return [step.step, moment(step.at_ms), took, step.attempts or None, what, outcome or None, arguments]


def _what(step: StepStatus) -> str:
    return " ".join(filter(None, (step.kind, step.name, step.key)))


def _say(line: str) -> None:
    sys.stdout.write(printable(line) + "\n")
