"""`streamshard top`."""

import itertools
import sys

import click

from streamshard.cli.common.apps import app_or_name, name_of_app
from streamshard.cli.common.frame import Invocation, Seconds, common, examples
from streamshard.cli.common.output import counted, note, print_json, print_table
from streamshard.errors import StreamshardError
from streamshard.wire.top import MOST_ROWS, MOST_SECONDS, Top


@click.command(
    epilog=examples("streamshard top bank", "streamshard top bank --interval 10s --count 1 --json")
)
@click.argument("app")
@click.option("--interval", type=Seconds(), default="2s", show_default=True, help="What each view covers.")
@click.option(
    "--limit", type=click.IntRange(1, MOST_ROWS), default=15, show_default=True, help="Rows in a table."
)
@click.option(
    "--count", type=click.IntRange(1), help="How many views. On a terminal, until Ctrl-C. Otherwise 1."
)
@common(prints=True)
def top(invocation: Invocation, app: str, interval: float, limit: int, count: int | None) -> None:
    """Show the busiest keys and the costliest operations, live.

    Regions measure only while this runs. With --json, each view is one object.
    """
    if interval > MOST_SECONDS:
        raise click.BadParameter(f"it must be at most {MOST_SECONDS}s.", param_hint="--interval")
    name, is_live = name_of_app(app_or_name(app)), sys.stdout.isatty()
    client = invocation.client(name)
    for _ in itertools.count() if is_live and count is None else range(count or 1):
        found = client.top(interval, limit=limit)
        if not found.regions and not found.silent:
            raise StreamshardError(f"No region of {name} is running, so there is nothing to measure.")
        if invocation.as_json:
            print_json(found)
        else:
            click.clear()
            _print(name, found)
        sys.stdout.flush()
        if found.silent:
            note(f"No answer from: {', '.join(found.silent)}.")


def _print(name: str, found: Top) -> None:
    seconds = found.seconds
    click.echo(f"{name}: {counted(len(found.regions), 'region')}, over {seconds:g} s\n")
    if not found.operations:
        click.echo("No message ran.")
    print_table(
        ["type", "key", "messages/s", "busy %"],
        (
            [k.type, k.key, round(k.messages / seconds, 1), round(100 * k.busy_s / seconds, 1)]
            for k in found.keys
        ),
    )
    click.echo()
    print_table(
        ["type", "operation", "messages/s", "busy %", "ms each"],
        (
            [
                *(each.type, each.operation),
                *(round(each.messages / seconds, 1), round(100 * each.busy_s / seconds, 1)),
                round(1000 * each.busy_s / each.messages, 3) if each.messages else None,
            ]
            for each in found.operations
        ),
    )
