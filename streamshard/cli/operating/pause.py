"""`streamshard pause` and `resume`."""

from collections.abc import Sequence

import click

from streamshard.cli.common.apps import app_or_name, name_of_app
from streamshard.cli.common.frame import Invocation, Seconds, common, examples
from streamshard.cli.common.output import note, print_json
from streamshard.cli.common.progress import Progress
from streamshard.model.durations import to_datetime
from streamshard.wire.pauses import OPERATOR, Hold

_timeout = click.option(
    "--timeout", type=Seconds(), default="60s", show_default=True, help="For running regions to follow."
)


@click.command(epilog=examples("streamshard pause bank", "streamshard pause bank:app Account"))
@click.argument("app")
@click.argument("name", metavar="[TYPE]", required=False)
@_timeout
@common(prints=True)
def pause(invocation: Invocation, app: str, name: str | None, timeout: float) -> None:
    """Pause an app, or one entity type, workflow or source topic, until it is resumed.

    Input and timers wait, and nothing is lost. Reads still answer. It needs no running region.
    """
    client = invocation.client(name_of_app(app_or_name(app)))
    with Progress("Waiting for the shards to pause", unit=None):
        holds = client.pause(name, timeout=timeout)
    _report(invocation, client.core.topics.app, holds)


@click.command(epilog=examples("streamshard resume bank", "streamshard resume bank:app Account"))
@click.argument("app")
@click.argument("name", metavar="[TYPE]", required=False)
@_timeout
@common(prints=True)
def resume(invocation: Invocation, app: str, name: str | None, timeout: float) -> None:
    """Resume one type, or all that was paused. It needs no running region."""
    client = invocation.client(name_of_app(app_or_name(app)))
    with Progress("Waiting for the shards to resume", unit=None):
        holds = client.resume(name, timeout=timeout)
    _report(invocation, client.core.topics.app, holds)


def note_holds(app_name: str, holds: Sequence[Hold]) -> None:
    for hold in holds:
        since = f"{to_datetime(hold.at_ms):%Y-%m-%d %H:%M:%S} UTC"
        command = f"streamshard resume {app_name} {hold.name}".strip()
        end = (
            f"`{command}` ends that."
            if hold.holder == OPERATOR
            else f"`{hold.holder}` ends that as it finishes."
        )
        note(f"{hold.name or app_name} is paused, by {hold.by} since {since}. {end}")


def _report(invocation: Invocation, app_name: str, holds: Sequence[Hold]) -> None:
    note_holds(app_name, holds)
    if not holds:
        note(f"Nothing of {app_name} is paused.")
    if invocation.as_json:
        print_json({"paused": holds})
