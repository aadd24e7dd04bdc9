"""`streamshard dead-letters list`, `redrive` and `discard`."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

import click

from streamshard.admin.dead_letters import DeadLetters, Filter, Outcome
from streamshard.admin.letter_rows import identity, mending, row
from streamshard.catalog import Catalog
from streamshard.cli.common.apps import app_or_name
from streamshard.cli.common.confirming import confirm, yes_option
from streamshard.cli.common.failures import DEAD_LETTERS
from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.messages import json_object
from streamshard.cli.common.output import counted, note
from streamshard.cli.common.progress import Progress, with_progress
from streamshard.client import UnknownType
from streamshard.config.fields import parse_duration, suggestion
from streamshard.model.app import App

_FILTERS = [
    click.option(
        "--type", "type_name", metavar="NAME", help="An entity type, a workflow or a source's topic."
    ),
    click.option("--key", metavar="KEY", help="Only this key."),
    click.option("--cause", metavar="TEXT", help="Text within the error's name or message, in any case."),
    click.option("--since", metavar="WHEN", help="A duration such as 2h, or a time with its zone."),
    click.option("--position", multiple=True, metavar="P:OFFSET", help="A letter's position. It may repeat."),
]


def _filtered(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_FILTERS):
        command = option(command)
    return command


@click.group("dead-letters")
def dead_letters() -> None:
    """List the messages that failed, send them again, or discard them. APP may be the app's bare name."""


@dead_letters.command(
    "list",
    epilog=examples(
        "streamshard dead-letters list bank:app",
        "streamshard dead-letters list bank --type Account --since 2h --json",
    ),
)
@click.argument("app")
@_filtered
@click.option("--all", "with_closed", is_flag=True, help="Also those that were sent again or discarded.")
@common(prints=True)
def list_(invocation: Invocation, app: str, with_closed: bool, **filters: Any) -> None:
    """Print dead letters, by shard and then by age. --json adds each one's message and traceback."""
    catalog, only = _select(invocation, app, filters)
    letters = DeadLetters(invocation.kafka, invocation.clock, catalog).list(only, with_closed=with_closed)
    columns = [
        "position",
        "failed_at",
        "type",
        "key",
        "operation",
        *["redriven", "discarded"] * with_closed,
        "error",
        "cause",
    ]
    rows = (row(letter, catalog) for letter in with_progress("Reading", letters, "letters"))
    count = invocation.print_rows(rows, columns)
    if not count and not invocation.as_json:
        note("There are no dead letters." if only == Filter() else "No dead letter matches.")


@dead_letters.command(
    epilog=examples(
        "streamshard dead-letters redrive bank:app --dry-run",
        "streamshard dead-letters redrive bank --cause 'connection refused'",
        "streamshard dead-letters redrive bank --position 3:17",
        """streamshard dead-letters redrive bank:app --position 3:17 --args '{"amount": 5}'""",
    )
)
@click.argument("app")
@_filtered
@click.option("--args", "arguments", metavar="JSON", help="Arguments that replace the letter's own.")
@click.option("--dry-run", is_flag=True, help="Only print what would be sent.")
@common(prints=True)
def redrive(invocation: Invocation, app: str, arguments: str | None, dry_run: bool, **filters: Any) -> None:
    """Send dead letters again, as signals. No letter is sent twice, however often this runs.

    One that fails again becomes a new letter. It exits with 3 if a letter cannot be sent.
    """
    if arguments is not None and not any(filters.values()):
        raise click.UsageError("With --args, choose the letters to change, as with --position 3:17.")
    given, target = None if arguments is None else json_object("--args", arguments), app_or_name(app)
    catalog, only = _select(invocation, app, filters)
    mend = None if given is None else mending(given, catalog, target if isinstance(target, App) else None)
    outcomes = DeadLetters(invocation.kafka, invocation.clock, catalog).redrive(
        only, dry_run=dry_run, mend=mend
    )
    done, counts = "would send" if dry_run else "sent", Counter[str]()
    invocation.print_rows(_outcome_rows(outcomes, done, counts))
    skipped = f" {counts['skipped']:,} cannot be sent." if counts["skipped"] else ""
    note(f"{done.capitalize()} {counted(counts[done], 'dead letter')}.{skipped}")
    if skipped:
        raise click.exceptions.Exit(DEAD_LETTERS)


@dead_letters.command(
    epilog=examples(
        "streamshard dead-letters discard bank --position 3:17",
        "streamshard dead-letters discard bank --cause Overdrawn --yes",
    )
)
@click.argument("app")
@_filtered
@click.option("--dry-run", is_flag=True, help="Only print what would be discarded.")
@yes_option
@common(prints=True)
def discard(invocation: Invocation, app: str, dry_run: bool, yes: bool, **filters: Any) -> None:
    """Give dead letters up. They cannot be sent again, and regions delete them after keep_input."""
    catalog, only = _select(invocation, app, filters)
    letters = DeadLetters(invocation.kafka, invocation.clock, catalog)
    if not yes and not dry_run:
        count, last_offsets = 0, dict[int, int]()
        with Progress("Counting", unit="letters") as progress:
            for letter in letters.list(only):
                count += 1
                last_offsets.update([letter.dead.position])
                progress.advance()
        if not count:
            return note("No dead letter matches.")
        confirm(f"discard {counted(count, 'dead letter')} for good", yes)
        # Only those that were counted, and none that fails while the question waits.
        only = replace(only, last_offsets=last_offsets)
    done, counts = "would discard" if dry_run else "discarded", Counter[str]()
    rows = _outcome_rows(letters.discard(only, dry_run=dry_run), done, counts)
    invocation.print_rows(rows, ["position", "type", "key", "outcome"])
    return note(f"{done.capitalize()} {counted(counts[done], 'dead letter')}.")


def _select(invocation: Invocation, app: str, filters: dict[str, Any]) -> tuple[Catalog, Filter]:
    since, type_name = filters["since"], filters["type_name"]
    since_ms = None if since is None else _since_ms(since, invocation.clock.now_ms())
    only = Filter(
        type_name, filters["key"], filters["cause"], since_ms, tuple(map(_position, filters["position"]))
    )
    catalog = invocation.catalog(app_or_name(app))
    if type_name is not None and type_name not in (
        known := [*catalog.placements, *catalog.source_placements]
    ):
        raise UnknownType(
            f"{catalog.topics.app} has no type or source named {type_name!r}.{suggestion(type_name, known)}"
        )
    return catalog, only


def _since_ms(text: str, now_ms: int) -> int:
    try:
        if re.match(r"\d{4}-", text):
            if (time := datetime.fromisoformat(text)).tzinfo is not None:
                return round(time.timestamp() * 1000)
        elif (seconds := parse_duration(text)) >= 0:
            return now_ms - round(seconds * 1000)
    except (ValueError, OverflowError):
        pass
    expected = "Give a duration such as 2h, or a time with its zone such as 2030-01-31T09:00Z."
    raise click.BadParameter(expected, param_hint="--since")


def _position(text: str) -> tuple[int, int]:
    if (match := re.fullmatch(r"(\d{1,9}):(\d{1,19})", text)) is None:
        raise click.BadParameter("Give it as `dead-letters list` prints it: 3:17.", param_hint="--position")
    return int(match[1]), int(match[2])


def _outcome_rows(outcomes: Iterable[Outcome], done: str, counts: Counter[str]) -> Iterator[dict[str, Any]]:
    for outcome in with_progress(done.capitalize(), outcomes, "letters"):
        status = "skipped" if outcome.obstacle else done
        counts[status] += 1
        yield {**identity(outcome.letter), "outcome": status, "reason": outcome.obstacle}
