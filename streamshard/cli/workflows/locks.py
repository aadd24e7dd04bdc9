"""`streamshard locks list` and `break`."""

from dataclasses import asdict

import click

from streamshard.cli.common.apps import app_or_name, name_of_app
from streamshard.cli.common.frame import Invocation, Seconds, common, examples
from streamshard.cli.common.messages import check_key
from streamshard.cli.common.output import note, print_json
from streamshard.cli.workflows.timeline import moment
from streamshard.errors import StreamshardError

_OUTCOMES = {
    "broken": "The lock of {} is broken. Its holder is cancelled, and its transaction, if any, is undone.",
    "released": "The lock of {} is released. Its holder had already left that block.",
    "committing": "The holder of {} has decided to commit. The lock ends once the entity has published.",
    "free": "{} is not locked.",
}


@click.group()
def locks() -> None:
    """List the locks that workflows hold, or break one. APP may be the app's bare name."""


@locks.command("list", epilog=examples("streamshard locks list bank", "streamshard locks list bank --json"))
@click.argument("app")
@common(prints=True)
def list_(invocation: Invocation, app: str) -> None:
    """Print every locked entity and its holder, with or without a running region."""
    held = invocation.client(name_of_app(app_or_name(app))).locks()
    rows = ({**asdict(lock), "since": moment(lock.since_ms)} for lock in held)
    columns = ["entity", "key", "workflow", "id", "since", "transaction", "mailbox"]
    if not invocation.print_rows(rows, columns) and not invocation.as_json:
        note("No entity is locked.")


@locks.command("break", epilog=examples("streamshard locks break bank Account alice"))
@click.argument("app")
@click.argument("entity")
@click.argument("key")
@click.option("--timeout", type=Seconds(), default="30s", show_default=True, help="For a region's answer.")
@common(prints=True)
def break_(invocation: Invocation, app: str, entity: str, key: str, timeout: float) -> None:
    """Cancel the workflow that holds an entity's lock, and release all of its locks.

    Its transaction is undone as a whole. It exits with 1 if there is no lock, or if the holder has
    already decided to commit.
    """
    check_key(key)
    outcome = invocation.client(name_of_app(app_or_name(app))).break_lock(entity, key, timeout=timeout)
    if invocation.as_json:
        print_json({"entity": entity, "key": key, "outcome": outcome})
    said = _OUTCOMES[outcome].format(f"{entity} {key!r}")
    if outcome in ("committing", "free"):
        raise StreamshardError(said)
    note(said)
