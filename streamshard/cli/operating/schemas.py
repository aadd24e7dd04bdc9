"""`streamshard schemas export` and `check`."""

from pathlib import Path

import click

from streamshard.catalog.changes import Finding, History, review
from streamshard.catalog.exported import Exported
from streamshard.catalog.setup import disagreements
from streamshard.cli.common.apps import load_app
from streamshard.cli.common.failures import FAILED
from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.output import counted, note, print_json, printable
from streamshard.errors import ConfigurationError
from streamshard.model.app import App

_DIRECTORY = Path("schemas")
_PATH = click.Path(file_okay=False, path_type=Path)


@click.group()
def schemas() -> None:
    """Export an app's schemas, or check a change to them."""


@schemas.command(epilog=examples("streamshard schemas export bank:app", "git add schemas"))
@click.argument("app")
@click.option("--dir", "directory", type=_PATH, default=_DIRECTORY, show_default=True, help="Where to write.")
@common(prints=True)
def export(invocation: Invocation, app: str, directory: Path) -> None:
    """Write an .avsc file for each state, operation and result. It needs no broker.

    Files of earlier exports stay, and `schemas check` compares with them all. Code that fails that check
    is not exported.
    """
    loaded = load_app(app)
    exported = Exported(directory, loaded)
    if errors := [finding for finding in _review(exported, loaded) if finding.level == "error"]:
        _print(invocation, errors)
        note(f"Nothing was exported: {loaded.name} has {counted(len(errors), 'error')} against {directory}.")
        raise click.exceptions.Exit(FAILED)
    files = exported.add_own().items()
    invocation.print_rows(
        {"file": str(path), "status": "written" if new else "exists"} for path, new in files
    )


@schemas.command(
    epilog=examples(
        "streamshard schemas check bank:app --dir schemas",
        "streamshard schemas check bank:app --cluster --config production.toml",
    )
)
@click.argument("app")
@click.option("--dir", "directory", type=_PATH, help="Compare with the files exported here.")
@click.option("--cluster", is_flag=True, help="Compare with the releases that ran on the cluster.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@common(prints=True)
def check(invocation: Invocation, app: str, directory: Path | None, cluster: bool, strict: bool) -> None:
    """Check that this code can read all that earlier code stored, and say how to declare each change.

    It exits with 1 if data would be lost, and changes nothing. Without --dir, --cluster or --brokers, it
    compares with ./schemas if the app was exported there, and otherwise with the cluster.
    """
    if directory is not None and cluster:
        raise click.UsageError("Give --dir or --cluster, not both.")
    loaded = load_app(app)
    cluster |= directory is None and click.get_current_context().params["brokers"] is not None
    exported = None if cluster else Exported(directory or _DIRECTORY, loaded)
    if exported is not None and exported.schemas:
        findings, against = _review(exported, loaded), f"the files in {directory or _DIRECTORY}"
    elif directory is not None:
        raise ConfigurationError(
            f"{directory} has no schemas of {loaded.name}. Run `streamshard schemas export` on the code "
            "that is deployed."
        )
    else:
        catalog, against = invocation.catalog(loaded), "the cluster"
        findings = [Finding("error", loaded.name, text) for text in disagreements(catalog, loaded)]
        findings += _review(catalog, loaded)
    _print(invocation, findings)
    errors = sum(finding.level == "error" for finding in findings)
    warnings = len(findings) - errors
    note(
        f"{loaded.name} has {counted(errors, 'error')} and {counted(warnings, 'warning')} against {against}."
    )
    if errors or (strict and warnings):
        raise click.exceptions.Exit(FAILED)


def _review(history: History, app: App) -> list[Finding]:
    roles = sorted({*app.roles, *(lineup.role for lineup in history.lineups)})
    return [finding for role in roles for finding in review(history, app, role)]


def _print(invocation: Invocation, findings: list[Finding]) -> None:
    for finding in findings:
        if invocation.as_json:
            print_json({"level": finding.level, "type": finding.type_name, "problem": finding.text})
        else:
            click.echo(printable(f"{finding.level}: {finding.text}"))
