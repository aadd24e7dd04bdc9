"""`streamshard workflow retry`, `delete` and `accept`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from streamshard.cli.common.apps import app_or_name, name_of_app
from streamshard.cli.common.frame import Invocation, Seconds, common, examples
from streamshard.cli.common.messages import check_key
from streamshard.cli.common.moments import Moment, When, time_of
from streamshard.cli.common.output import counted, note
from streamshard.client import Client
from streamshard.client.status import WorkflowSummary
from streamshard.errors import ConfigurationError, OperationError, StreamshardError


@dataclass(frozen=True)
class Choice:
    """One run, or all that match."""

    app: str
    name: str
    id: str | None
    every: bool
    cause: str | None
    since: When
    until: When
    dry_run: bool
    timeout: float

    def check(self) -> None:
        if self.every == (self.id is not None):
            raise ConfigurationError("Give either an ID or --all.")
        if self.id is not None:
            check_key(self.id)
            if self.dry_run or (self.cause, self.since, self.until) != (None, None, None):
                raise ConfigurationError("--cause, --since, --until and --dry-run go with --all, not an ID.")

    def matches(self, run: WorkflowSummary) -> bool:
        text = f"{run.error.type}: {run.error.message}" if run.error else run.suspended or ""
        return (self.cause or "").casefold() in text.casefold()


def _choosing(which: str) -> Callable[[Any], Any]:
    parameters = [
        click.argument("app"),
        click.argument("name", metavar="WORKFLOW"),
        click.argument("id", required=False),
        click.option("--all", "every", is_flag=True, help=f"Every {which} run that the filters match."),
        click.option("--cause", metavar="TEXT", help="Text within the run's problem, in any case."),
        click.option("--since", type=Moment(), help="Only those that last changed from then on."),
        click.option("--until", type=Moment(), help="Only those that last changed before then."),
        click.option("--dry-run", is_flag=True, help="List the runs, and change nothing."),
        click.option("--timeout", type=Seconds(), default="30s", show_default=True, help="For each run."),
    ]

    def decorate(command: Any) -> Any:
        for parameter in reversed(parameters):
            command = parameter(command)
        return command

    return decorate


@click.command(
    epilog=examples(
        "streamshard workflow retry shop checkout order-7",
        "streamshard workflow retry shop checkout --all --cause KeyError --since 2h",
        "streamshard workflow retry shop checkout order-7 --from-step 0",
    )
)
@_choosing("kept")
@click.option("--from-step", type=click.IntRange(0), metavar="N", help="Repeat this step and all later ones.")
@common(prints=True)
def retry(invocation: Invocation, from_step: int | None, **given: Any) -> None:
    """Have failed runs go on from their failure, under the code that runs now. It is safe to repeat.

    No step that finished is made again. It exits with 1 if a run needs --from-step.
    """
    choice = Choice(**given)

    def act(client: Client, id: str) -> bool:
        return client.retry(choice.name, id, from_step=from_step, timeout=choice.timeout)

    _apply(invocation, choice, "kept", act, "retried", "has not failed")


@click.command(epilog=examples("streamshard workflow delete shop checkout order-7"))
@_choosing("kept")
@common(prints=True)
def delete(invocation: Invocation, **given: Any) -> None:
    """Remove ended runs, with their arguments and steps, and free their ids."""
    choice = Choice(**given)

    def act(client: Client, id: str) -> bool:
        return client.delete(choice.name, id, timeout=choice.timeout)

    _apply(invocation, choice, "kept", act, "deleted", "does not exist")


@click.command(epilog=examples("streamshard workflow accept shop checkout order-7"))
@_choosing("suspended")
@common(prints=True)
def accept(invocation: Invocation, **given: Any) -> None:
    """Let suspended runs go on, though a replay gives their steps other arguments than they had."""
    choice = Choice(**given)

    def act(client: Client, id: str) -> bool:
        return client.accept(choice.name, id, timeout=choice.timeout)

    _apply(invocation, choice, "suspended", act, "accepted", "is not suspended")


def _apply(
    invocation: Invocation,
    choice: Choice,
    state: str,
    act: Callable[[Client, str], bool],
    done: str,
    idle: str,
) -> None:
    choice.check()
    client, now_ms = invocation.client(name_of_app(app_or_name(choice.app))), invocation.clock.now_ms()
    changed = refused = 0

    def row(id: str) -> dict[str, object]:
        nonlocal changed, refused
        try:
            has_changed = choice.dry_run or act(client, id)
        except OperationError as error:
            refused += 1
            return {"id": id, "outcome": "refused", "why": error.message}
        changed += has_changed
        outcome = f"would be {done}" if choice.dry_run else done if has_changed else "unchanged"
        return {"id": id, "outcome": outcome, "why": None if has_changed else f"It {idle}."}

    if choice.id is not None:
        only = row(choice.id)
        if invocation.as_json:
            invocation.print_rows([only])
        if refused:
            raise StreamshardError(str(only["why"]))
        note(f"{choice.name} {choice.id!r} {f'was {done}' if changed else f'{idle}, so nothing was done'}.")
        return
    since, until = time_of(choice.since, now_ms), time_of(choice.until, now_ms)
    runs = client.workflows(choice.name, state=state, since=since, until=until)
    invocation.print_rows(row(run.id) for run in runs if choice.matches(run))
    summary = f"{counted(changed, f'{state} run')} {'would be ' * choice.dry_run}{done}."
    if refused:
        raise StreamshardError(f"{summary} {refused:,} refused.")
    note(summary)
