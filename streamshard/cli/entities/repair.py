"""`streamshard state set`, `delete`, `erase` and `repairs`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import click

from streamshard.cli.common.apps import app_or_name, name_of_app
from streamshard.cli.common.confirming import confirm, yes_option
from streamshard.cli.common.failures import DEAD_LETTERS
from streamshard.cli.common.frame import Invocation, Seconds, common, examples
from streamshard.cli.common.messages import check_key, declared_type, json_object
from streamshard.cli.common.output import json_text, note, print_json
from streamshard.cli.common.progress import Progress, with_progress
from streamshard.client import Client, UnknownType, operating
from streamshard.errors import ConfigurationError, InvalidValue, StreamshardError
from streamshard.model.app import App
from streamshard.model.entity_type import EntityType
from streamshard.model.repairs import values_of
from streamshard.wire import messages, repairs

_STATUS_S = 2.0


def _one_entity(command: Callable[..., Any]) -> Callable[..., Any]:
    for decorate in (
        click.option("--timeout", type=Seconds(), default="30s", show_default=True, help="How long to wait."),
        click.option("--by", metavar="NAME", help="Who to record. The default is user@host."),
        *map(click.argument, ("key", "entity", "app")),
    ):
        command = decorate(command)
    return command


@click.command(
    "set",
    epilog=examples(
        """streamshard state set bank:app Account alice '{"balance": 70}'""",
        """streamshard state set bank Account alice '{"balance": 70}' --if '{"balance": 700}'""",
    ),
)
@_one_entity
@click.argument("fields", metavar="JSON")
@click.option("--if", "expect", metavar="JSON", help="Only if these fields have these values.")
@common(prints=True)
def set_(
    invocation: Invocation,
    app: str,
    entity: str,
    key: str,
    fields: str,
    expect: str | None,
    by: str | None,
    timeout: float,
) -> None:
    """Set some fields of an entity, in order with its messages. One that does not exist is created."""
    target, values = app_or_name(app), json_object("The state", fields)
    expected = None if expect is None else json_object("--if", expect)
    if (declared := _declared(target, entity, key)) is not None:
        try:
            values_of(declared.state, values)
            values_of(declared.state, expected or {}, is_expected=True)
        except InvalidValue as error:
            raise ConfigurationError(str(error)) from None
    client = invocation.client(name_of_app(target))
    if _queued(invocation, client, entity, key, repairs.REPAIR, by, set=values, expect=expected):
        return
    with _waiting(client, entity, key):
        done = client.repair(entity, key, values, expect=expected, by=by, timeout=timeout)
    if done.before is None:
        note(f"{entity} {key!r} did not exist, and was created.")
    for name, value in done.after.items():
        was = "" if done.before is None else f"{json_text(done.before[name])} -> "
        note(f"{name}: {was}{json_text(value)}")
    if invocation.as_json:
        print_json(done)


@click.command(epilog=examples("streamshard state delete bank Account alice --yes"))
@_one_entity
@yes_option
@common(prints=True)
def delete(
    invocation: Invocation, app: str, entity: str, key: str, by: str | None, timeout: float, yes: bool
) -> None:
    """Delete an entity's state, items and named timers, as ctx.delete() does."""
    client = _confirmed(invocation, app, entity, key, f"delete {entity} {key!r}", yes)
    if _queued(invocation, client, entity, key, messages.DELETE, by):
        return
    with _waiting(client, entity, key):
        existed = client.delete(entity, key, by=by, timeout=timeout)
    note(f"Deleted {entity} {key!r}." if existed else f"{entity} {key!r} does not exist.")
    if invocation.as_json:
        print_json({"deleted": existed})


@click.command(epilog=examples("streamshard state erase shop Customer c-1042 --yes"))
@_one_entity
@yes_option
@common(prints=True)
def erase(
    invocation: Invocation, app: str, entity: str, key: str, by: str | None, timeout: float, yes: bool
) -> None:
    """Delete all that the app holds of an entity: state, items, mail, timers, results and dead letters.

    It says by when the old bytes are gone, and exits with 3 if that deadline cannot be met.
    """
    action = f"erase {entity} {key!r} for good, with its mail, timers and dead letters"
    client = _confirmed(invocation, app, entity, key, action, yes)
    if _queued(invocation, client, entity, key, repairs.ERASE, by):
        return
    with _waiting(client, entity, key):
        done = client.erase(entity, key, by=by, timeout=timeout)
    note(f"Erased {entity} {key!r}{'' if done.existed else ', which had no state'}.")
    deadline = f"{done.deadline:%Y-%m-%d %H:%M:%S} UTC"
    if done.obstacles:
        note("\n  ".join([f"Its old bytes may stay past the deadline of {deadline}:", *done.obstacles]))
    else:
        note(f"While regions run, its old bytes leave the app's topics and stores by {deadline}.")
    if invocation.as_json:
        print_json(done)
    if done.obstacles:
        raise click.exceptions.Exit(DEAD_LETTERS)


@click.command(
    "repairs",
    epilog=examples("streamshard state repairs bank", "streamshard state repairs bank Account alice"),
)
@click.argument("app")
@click.argument("entity", required=False)
@click.argument("key", required=False)
@common(prints=True)
def repairs_(invocation: Invocation, app: str, entity: str | None, key: str | None) -> None:
    """Print who set, loaded, deleted or erased what, and when. It needs no running region."""
    if key is not None:
        check_key(key)
    records = invocation.client(name_of_app(app_or_name(app))).repairs(entity, key)
    rows = (asdict(each) | {"at": each.at.isoformat(timespec="seconds")} for each in records)
    if not invocation.print_rows(with_progress("Reading", rows, "records")) and not invocation.as_json:
        note("There is no record of a repair.")


@contextmanager
def _waiting(client: Client, entity: str, key: str) -> Iterator[None]:
    """After a timeout, it asks the entity what the change waits for."""
    try:
        with Progress(f"Waiting for {entity} {key!r}", unit=None):
            yield
    except TimeoutError as error:
        try:
            status = client.status(entity, key, timeout=_STATUS_S)
        except (TimeoutError, StreamshardError):
            raise error from None
        if (holder := status.locked_by) is not None:
            cause = f"is locked by the workflow {holder.workflow} {holder.id!r}"
        elif status.mailbox:
            cause = f"is busy with an earlier message{f' ({status.waiting})' if status.waiting else ''}"
        else:
            raise
        raise StreamshardError(
            f"{entity} {key!r} {cause}. The change waits in its mailbox, so do not send it again. "
            "`streamshard state repairs` shows it once it is done."
        ) from None


def _declared(app: App | str, entity: str, key: str) -> EntityType | None:
    check_key(key)
    declared = declared_type(app, entity) if isinstance(app, App) else None
    if declared is not None and not isinstance(declared, EntityType):
        raise UnknownType(f"{entity} is a workflow, not an entity type.")
    return declared


def _confirmed(invocation: Invocation, app: str, entity: str, key: str, action: str, yes: bool) -> Client:
    _declared(target := app_or_name(app), entity, key)
    client = invocation.client(name_of_app(target))
    client.core.role_of_entity(entity)
    confirm(action, yes)
    return client


def _queued(
    invocation: Invocation,
    client: Client,
    entity: str,
    key: str,
    operation: str,
    by: str | None,
    **fields: Any,
) -> bool:
    """While its type is paused, a change takes its place among the input, and nothing waits for it."""
    if not client.core.catalog.pauses.covers(entity):
        return False
    client.post(entity, key, operating.message(client.core, entity, operation, by, **fields))
    note(f"{entity} is paused, so this is queued behind its input. If it then fails, it is a dead letter.")
    if invocation.as_json:
        print_json({"queued": True})
    return True
