"""`streamshard workflow`: start, show, list, notify, cancel and check. `recovery` has the rest."""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import click
import msgspec

from streamshard.admin.journals import replay_all
from streamshard.cli.common.apps import app_or_name, load_app, name_of_app
from streamshard.cli.common.frame import Invocation, Seconds, common, examples
from streamshard.cli.common.messages import check_key, declared_type, json_message
from streamshard.cli.common.moments import Moment, When, time_of
from streamshard.cli.common.output import counted, note, print_json
from streamshard.cli.workflows import recovery, timeline
from streamshard.client import Client, UnknownType, WorkflowStatus
from streamshard.client.link import Link, Target
from streamshard.client.runs import STATES
from streamshard.client.status import WorkflowSummary
from streamshard.codec import parse_json
from streamshard.errors import ConfigurationError, InvalidData, InvalidValue, StreamshardError
from streamshard.model.app import App
from streamshard.model.workflow import START, Workflow
from streamshard.wire import messages, replies

_TIMEOUT = click.option(
    "--timeout", type=Seconds(), default="30s", show_default=True, help="How long to wait."
)


@click.group()
def workflow() -> None:
    """Start, inspect, cancel and retry workflows. Except for check, APP may be the app's bare name."""


for _command in (recovery.retry, recovery.delete, recovery.accept):
    workflow.add_command(_command)


@workflow.command(
    epilog=examples(
        """streamshard workflow start bank transfer t-1 '{"source": "a", "target": "b", "amount": 3}'"""
    )
)
@click.argument("app")
@click.argument("name", metavar="WORKFLOW")
@click.argument("id")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--wait", is_flag=True, help="Wait for its end, and print its result as JSON.")
@_TIMEOUT
@common(prints=True)
def start(
    invocation: Invocation, app: str, name: str, id: str, arguments: str, wait: bool, timeout: float
) -> None:
    """Start a workflow, or meet the run that has this ID, and say which. JSON is an object of arguments."""
    target = app_or_name(app)
    _declared(target, name, id)
    value = json_message(target, name, START, arguments)
    client = _client(invocation, target, name)
    if wait:
        print_json(client.core.result(None, client.request(name, id, value, None, timeout)))
        return
    if (met := _start(invocation, client, name, id, value, timeout)) is None:
        note(f"Kafka has the start of {name} {id!r}. No region has yet said whether that id is new.")
    elif met["is_new"]:
        note(f"Started {name} {id!r}. It is {met['state']}.")
    else:
        way_out = " To go on with it: streamshard workflow retry." if met["state"] == "failed" else ""
        note(f"{name} {id!r} already exists, and is {met['state']}. Nothing was started.{way_out}")
    if invocation.as_json:
        print_json({"workflow": name, "id": id, **(met or {"is_new": None, "state": None})})


def _start(invocation: Invocation, client: Client, name: str, id: str, value: bytes, timeout: float) -> Any:
    """None if no region answers. The start is then in Kafka all the same."""
    core = client.core
    group = core.topics.group(core.catalog.placements[name].role)
    if core.catalog.format >= 2 and invocation.kafka.admin.group_members(group):
        arguments = msgspec.json.decode(value, type=dict[str, msgspec.Raw])["args"]
        reported = msgspec.json.encode({"op": messages.START, "args": {"args": arguments}})
        with suppress(TimeoutError):
            return replies.parse(client.request(name, id, reported, None, timeout))
    client.post(name, id, value, None, timeout)
    return None


@workflow.command(epilog=examples("streamshard workflow show bank transfer t-1"))
@click.argument("app")
@click.argument("name", metavar="WORKFLOW")
@click.argument("id")
@click.option("--all-steps", is_flag=True, help="Every step, and not only the latest hundred.")
@_TIMEOUT
@common(prints=True)
def show(invocation: Invocation, app: str, name: str, id: str, all_steps: bool, timeout: float) -> None:
    """Print its arguments and steps, what it waits for, and who holds that. Exits with 1 if it is absent."""
    check_key(id)
    client = _client(invocation, name_of_app(app_or_name(app)), name)
    status: WorkflowStatus = client.status(name, id, timeout=timeout)
    if not status.exists:
        early = f" Events wait for it: {', '.join(status.events)}." if status.events else ""
        raise StreamshardError(f"{name} {id!r} was never started, or its retention has passed.{early}")
    if all_steps:
        status = replace(status, history=tuple(client.history(name, id, timeout=timeout)))
    obstacles = timeline.find_obstacles(client, status, timeout)
    if invocation.as_json:
        print_json({**asdict(status), "obstacles": obstacles})
    else:
        timeline.tell(status, obstacles)


@workflow.command(
    "list",
    epilog=examples(
        "streamshard workflow list bank", "streamshard workflow list bank transfer --state failed"
    ),
)
@click.argument("app")
@click.argument("name", metavar="[WORKFLOW]", required=False)
@click.option("--state", type=click.Choice(STATES), help="Only those in this state.")
@click.option("--since", type=Moment(), help="Only those that last changed from then on.")
@click.option("--until", type=Moment(), help="Only those that last changed before then.")
@click.option("--after", metavar="ID", help="Go on after this id, the last of an earlier page.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="At most so many.")
@common(prints=True)
def list_(
    invocation: Invocation,
    app: str,
    name: str | None,
    state: str | None,
    since: When,
    until: When,
    **page: Any,
) -> None:
    """Print runs by workflow and id, with or without a running region. Kept runs failed unexpectedly."""
    client, now_ms = invocation.client(name_of_app(app_or_name(app))), invocation.clock.now_ms()
    try:
        found = client.workflows(
            name, state=state, since=time_of(since, now_ms), until=time_of(until, now_ms), **page
        )
    except InvalidValue as error:
        raise ConfigurationError(str(error)) from None
    if (
        not invocation.print_rows(map(asdict if invocation.as_json else _row, found))
        and not invocation.as_json
    ):
        note(f"There is no {f'{state} ' if state else ''}{name or 'workflow'}.")


@workflow.command(epilog=examples("""streamshard workflow notify shop checkout o-1 paid '{"amount": 5}'"""))
@click.argument("app")
@click.argument("name", metavar="WORKFLOW")
@click.argument("id")
@click.argument("event")
@click.argument("value", metavar="[JSON]", default="null")
@click.option("--event-id", metavar="ID", help="Makes the event safe to repeat: it is delivered once.")
@common()
def notify(
    invocation: Invocation, app: str, name: str, id: str, event: str, value: str, event_id: str | None
) -> None:
    """Send a workflow an event. JSON is its value, which is checked if APP is module:attribute."""
    target = app_or_name(app)
    declared = _declared(target, name, id)
    try:
        parsed = parse_json(value.encode(errors="surrogateescape"))
    except InvalidData as error:
        raise ConfigurationError(f"The event's value must be JSON. {error}") from None
    try:
        _client(invocation, target, name).notify(declared, id, event, parsed, event_id=event_id)
    except InvalidValue as error:
        raise ConfigurationError(str(error)) from None
    note(f"Kafka has the event {event} for {name} {id!r}.")


@workflow.command(epilog=examples("streamshard workflow cancel bank transfer t-1"))
@click.argument("app")
@click.argument("name", metavar="WORKFLOW")
@click.argument("id")
@click.option(
    "--force", is_flag=True, help="End it at once, and run none of its code. Its locks are released."
)
@_TIMEOUT
@common()
def cancel(invocation: Invocation, app: str, name: str, id: str, force: bool, timeout: float) -> None:
    """Raise Cancelled in a workflow, which may then compensate. It exits with 1 if it is not running."""
    check_key(id)
    if not invocation.client(name_of_app(app_or_name(app))).cancel(name, id, force=force, timeout=timeout):
        raise StreamshardError(f"{name} {id!r} is not running.")
    note(f"{name} {id!r} {'has ended' if force else 'has been asked to cancel'}.")


@workflow.command(epilog=examples("streamshard workflow check bank:app"))
@click.argument("app")
@common(prints=True)
def check(invocation: Invocation, app: str) -> None:
    """Before a deploy, replay every running workflow against this code. It changes nothing.

    It prints those that the code would suspend, and exits with 1 if there are any.
    """
    code = load_app(app)
    link = Link(Target(code.name, invocation.settings, invocation.kafka, invocation.clock))
    invocation.opened.callback(link.close)
    total = 0

    def has_problem(problem: str | None) -> bool:
        nonlocal total
        total += 1
        return problem is not None

    if bad := invocation.print_rows(
        asdict(each) for each in replay_all(link, code) if has_problem(each.problem)
    ):
        raise StreamshardError(
            f"This code would suspend {bad:,} of {counted(total, 'running workflow')}. "
            "Put the change behind ctx.patched."
        )
    note(f"The code matches the journals of {counted(total, 'running workflow')}.")


def _declared(app: App | str, name: str, id: str) -> Workflow[..., Any] | str:
    check_key(id)
    if isinstance(app, str):
        return name
    if not isinstance(declared := declared_type(app, name), Workflow):
        raise UnknownType(f"{name} is an entity type, not a workflow.")
    return declared


def _client(invocation: Invocation, app: App | str, name: str) -> Client:
    client = invocation.client(app)
    client.core.check_workflow(name)
    return client


def _row(found: WorkflowSummary) -> dict[str, object]:
    error = found.error and f"{found.error.type}: {found.error.message}"
    return {
        "workflow": found.workflow,
        "id": found.id,
        "state": "failed, kept" if found.kept else found.state,
        "started": timeline.moment(found.started_ms),
        "changed": timeline.moment(found.changed_ms),
        "steps": found.steps,
        "problem": found.suspended or error,
    }
