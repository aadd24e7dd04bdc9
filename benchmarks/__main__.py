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

from benchmarks.harness import runner
from benchmarks.harness.lab import Lab
from benchmarks.harness.plot import plot
from benchmarks.harness.report import report
from benchmarks.harness.results import Session
from benchmarks.harness.workload import Workload
from benchmarks.peers import install
from benchmarks.workloads import registered

Plan = list[tuple[Workload, dict[str, int]]]

OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("names", nargs=-1, metavar="[WORKLOAD]...")
@click.option("--only", metavar="CONTENDER,...", help="Run these contenders alone.")
@click.option(
    "--repeats",
    default="3",
    show_default=True,
    metavar="N[,WHO=N...]",
    help="Runs of each. WHO is CONTENDER or WORKLOAD:CONTENDER, as in 3,quix=1,million-keys:bare=0.",
)
@click.option("--scale", default=1.0, type=click.FloatRange(0, min_open=True), help="Share of the full size.")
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
    json_file: Path | None,
    plot_file: Path | None,
    saved: tuple[Path, ...],
    listing: bool,
) -> None:
    """Runs streamshard and its peers in turn, checks their output, and compares them.

    Exits with 1 if a contender failed or gave a wrong output. A missed target is only reported.
    """
    for file in (json_file, plot_file):
        if file and not file.parent.is_dir():
            raise click.UsageError(f"Cannot write {file}: create its directory first.")
    plan = _plan(names, only, repeats)
    if listing:
        for workload, contenders in plan:
            click.echo(f"{workload.name}: {workload.title} [{', '.join(contenders)}]")
        return
    session = _merge(saved) if saved else _measure(plan, scale, json_file)
    click.echo(report(session))
    _save(session, json_file)
    if plot_file:
        plot_file.write_text(plot(session))
    raise SystemExit(int(session.has_failure))


def _plan(names: tuple[str, ...], only: str | None, repeats: str) -> Plan:
    workloads = registered()
    contenders = {name for workload in workloads.values() for name in workload.contenders}
    pairs = {f"{workload.name}:{name}" for workload in workloads.values() for name in workload.contenders}
    chosen = set(only.split(",")) if only else contenders
    counts = _counts(repeats)
    _require_known("workload", set(names), set(workloads))
    _require_known("contender", chosen, contenders)
    _require_known("contender", set(counts) - {""} - pairs, contenders)
    plan = []
    for workload in (workloads[name] for name in dict.fromkeys(names or workloads)):
        runs = {
            name: counts.get(f"{workload.name}:{name}", counts.get(name, counts[""]))
            for name in workload.contenders
        }
        if runs := {name: count for name, count in runs.items() if count and name in chosen}:
            plan.append((workload, runs))
    if not plan:
        raise click.UsageError("Nothing is left to run. --list shows each workload's contenders.")
    return plan


def _counts(repeats: str) -> dict[str, int]:
    counts = {"": 3}
    for part in repeats.split(","):
        who, _, count = part.rpartition("=")
        if not count.isdecimal():
            raise click.UsageError(f"--repeats has {part!r} where N or CONTENDER=N should be.")
        counts[who] = int(count)
    return counts


def _require_known(kind: str, given: set[str], known: set[str]) -> None:
    if unknown := given - known:
        raise click.UsageError(f"No {kind} is called {min(unknown)!r}. There are {', '.join(sorted(known))}.")


def _measure(plan: Plan, scale: float, json_file: Path | None) -> Session:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops the broker and contenders.
    session = Session(
        machine=f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"CPython {platform.python_version()}",
        versions={name: version(name) for name in ("streamshard", "confluent-kafka")} | install.VERSIONS,
    )
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="streamshard-bench-"))
        lab = Lab(stack, Path(directory), scale)
        for workload, repeats in plan:
            session.results.append(runner.empty_result(workload, repeats, scale))
            for _ in runner.run(lab, workload, repeats, session.results[-1]):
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
