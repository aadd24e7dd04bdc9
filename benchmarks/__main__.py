"""The command line of the benchmarks."""

from __future__ import annotations

import os
import platform
import signal
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import click
import msgspec

from benchmarks.harness import checkout, runner
from benchmarks.harness.lab import Lab
from benchmarks.harness.plan import Plan, plan
from benchmarks.harness.plot import plot
from benchmarks.harness.report import markdown, report
from benchmarks.harness.results import Session
from benchmarks.peers import install
from benchmarks.workloads import registered

OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("names", nargs=-1, metavar="[WORKLOAD[:CONTENDER,...]]...")
@click.option("--only", metavar="CONTENDER,...", help="Run these contenders alone.")
@click.option(
    "--repeats",
    default="3",
    show_default=True,
    metavar="N[,WHO=N...]",
    help="Runs of each. WHO is WORKLOAD, CONTENDER or WORKLOAD:CONTENDER, as in 3,quix=1,deposits:bare=0.",
)
@click.option("--scale", default=1.0, type=click.FloatRange(0, min_open=True), help="Share of the full size.")
@click.option(
    "--baseline",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Another checkout, with its own .venv. CONTENDER@baseline runs on it.",
)
@click.option("--markdown", "markdown_file", type=OUTPUT, help="Write the results here, as tables.")
@click.option("--json", "json_file", type=OUTPUT, help="Save every sample here, after each run.")
@click.option("--plot", "plot_file", type=OUTPUT, help="Draw the results here, as SVG.")
@click.option(
    "--from",
    "saved",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run nothing, and report a saved file. Of several, the last to hold a workload wins.",
)
@click.option("--list", "listing", is_flag=True, help="List the workloads and their contenders.")
def main(
    names: tuple[str, ...],
    only: str | None,
    repeats: str,
    scale: float,
    baseline: Path | None,
    markdown_file: Path | None,
    json_file: Path | None,
    plot_file: Path | None,
    saved: tuple[Path, ...],
    listing: bool,
) -> None:
    """Runs streamshard and its peers in turn, checks their output, and compares them.

    Exits with 1 if a contender failed or gave a wrong output. A missed target is only reported.
    """
    for file in (markdown_file, json_file, plot_file):
        if file and not file.parent.is_dir():
            raise click.UsageError(f"Cannot write {file}: create its directory first.")
    if baseline and not (checkout.interpreter_of(baseline).exists() and (baseline / "streamshard").is_dir()):
        raise click.UsageError(f"{baseline} is no checkout with a .venv. Run `make setup` in one.")
    runs = plan(registered(), names, only, repeats, has_baseline=baseline is not None)
    if listing:
        for workload, contenders in runs:
            click.echo(f"{workload.name}: {workload.title} [{', '.join(contenders)}]")
        return
    session = _merge(saved) if saved else _measure(runs, scale, baseline, json_file)
    click.echo(report(session))
    _save(session, json_file)
    if markdown_file:
        markdown_file.write_text(markdown(session))
    if plot_file:
        plot_file.write_text(plot(session))
    raise SystemExit(int(session.has_failure))


def _measure(runs: Plan, scale: float, baseline: Path | None, json_file: Path | None) -> Session:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops the broker and contenders.
    session = Session(
        machine=f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"CPython {platform.python_version()}",
        versions={name: version(name) for name in ("streamshard", "confluent-kafka")} | install.VERSIONS,
    )
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="streamshard-bench-"))
        other = checkout.baseline(baseline, Path(directory, "baseline")) if baseline else checkout.HERE
        labs = {count: Lab(stack, Path(tempfile.mkdtemp(dir=directory)), scale, count) for count in (1, 3)}
        for workload, repeats in runs:
            session.results.append(runner.empty_result(workload, repeats, scale))
            for _ in runner.run(labs[workload.brokers], workload, repeats, session.results[-1], other):
                _save(session, json_file)
    return session


def _save(session: Session, file: Path | None) -> None:
    if file:
        file.write_bytes(msgspec.json.format(msgspec.json.encode(session)) + b"\n")


def _merge(files: tuple[Path, ...]) -> Session:
    """Takes each workload whole from one file, so that no ratio spans two sessions."""
    try:
        sessions = [msgspec.json.decode(file.read_bytes(), type=Session) for file in files]
    except msgspec.DecodeError as error:
        raise click.UsageError(f"--from needs files that --json wrote: {error}") from None
    results = {result.name: result for session in sessions for result in session.results}
    return msgspec.structs.replace(sessions[-1], results=list(results.values()))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
