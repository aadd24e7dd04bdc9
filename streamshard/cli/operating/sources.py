"""`streamshard sources list` and `seek`."""

from typing import Literal

import click
import msgspec

from streamshard.admin.sources import Position, Sources
from streamshard.cli.common.apps import app_or_name, name_of_app
from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.moments import Moment, time_of
from streamshard.cli.common.output import counted, note

_ENDS: dict[str, Literal["earliest", "latest"]] = {"earliest": "earliest", "latest": "latest"}


@click.group()
def sources() -> None:
    """Show where an app is in other programs' topics, or read one again."""


@sources.command(
    "list", epilog=examples("streamshard sources list cards:app", "streamshard sources list cards --json")
)
@click.argument("app")
@common(prints=True)
def list_sources(invocation: Invocation, app: str) -> None:
    """Print each partition's position, lag and time. APP may be the app's bare name."""
    positions = _open(invocation, app).positions()
    _print(invocation, positions)
    if not positions:
        note(f"{app} has no source whose topic exists.")


@sources.command(
    epilog=examples(
        "streamshard sources seek cards:app payments --to earliest",
        "streamshard sources seek cards payments --to 2025-03-14T00:00:00Z",
    )
)
@click.argument("app")
@click.argument("topic")
@click.option(
    "--to", required=True, metavar="WHEN", help="earliest, latest, a time with its zone, or 2h ago as 2h."
)
@common(prints=True)
def seek(invocation: Invocation, app: str, topic: str, to: str) -> None:
    """Move where a source is read. It refuses while a region runs.

    A time goes by Kafka's timestamps. Records that are read again take effect again, unless their messages
    have ids that are still remembered. No window that has closed opens again.
    """
    now_ms = invocation.clock.now_ms()
    target = (
        _ENDS.get(to) or time_of(Moment().convert(to, None, click.get_current_context()), now_ms) or "latest"
    )
    positions = _open(invocation, app).seek(topic, target)
    _print(invocation, positions)
    to_read = sum(each.lag or 0 for each in positions)
    note(
        f"Moved {counted(len(positions), 'partition')} of {topic}, with {counted(to_read, 'offset')} to read."
    )
    if to_read and (watermarks := [each.watermark for each in positions if each.watermark]):
        note(
            f"The watermark stays at {max(watermarks).isoformat()}, so records from before that will be late."
        )


def _open(invocation: Invocation, app: str) -> Sources:
    return Sources(invocation.kafka, invocation.clock, name_of_app(app_or_name(app)))


def _print(invocation: Invocation, positions: list[Position]) -> None:
    invocation.print_rows([msgspec.to_builtins(each) for each in positions])
