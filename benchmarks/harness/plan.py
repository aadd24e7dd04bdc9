"""Which contenders of which workloads run, and how often."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import click

from benchmarks.harness.workload import BASELINE, Workload

Plan = list[tuple[Workload, dict[str, int]]]


def plan(
    workloads: Mapping[str, Workload],
    picks: Sequence[str],
    only: str | None,
    repeats: str,
    has_baseline: bool,
) -> Plan:
    """A pick is WORKLOAD or WORKLOAD:CONTENDER,... Three brokers never rest, so their workloads go last."""
    names = {name for workload in workloads.values() for name in _with_baselines(workload)}
    pairs = {f"{each.name}:{name}" for each in workloads.values() for name in _with_baselines(each)}
    chosen, counts = set(only.split(",")) if only else set(), _counts(repeats)
    _require_known("contender", chosen, names)
    _require_known("contender or workload", set(counts) - {""} - pairs, {*names, *workloads})
    planned = []
    for pick in dict.fromkeys(picks or workloads):
        title, _, listed = pick.partition(":")
        _require_known("workload", {title}, workloads)
        workload = workloads[title]
        wanted = set(listed.split(",")) if listed else chosen
        if listed:
            _require_known(f"contender of {title}", wanted, _with_baselines(workload))
        named = wanted | {who.removeprefix(f"{title}:") for who in counts}
        if not has_baseline and (orphans := {name for name in named if name.endswith(BASELINE)}):
            raise click.UsageError(f"{min(orphans)} needs --baseline DIR.")
        targeted = {name for target in workload.targets for name in target.against} if has_baseline else set()
        runs = {
            name: _count(counts, workload, name)
            for name in _with_baselines(workload)
            if (not wanted or name in wanted) and (name in workload.contenders or name in named | targeted)
        }
        if runs := {name: count for name, count in runs.items() if count}:
            planned.append((workload, runs))
    if not planned:
        raise click.UsageError("Nothing is left to run. --list shows each workload's contenders.")
    return sorted(planned, key=lambda each: each[0].brokers)


def _with_baselines(workload: Workload) -> list[str]:
    return [each for name in workload.contenders for each in (name, name + BASELINE)]


def _count(counts: Mapping[str, int], workload: Workload, name: str) -> int:
    return next(counts[who] for who in (f"{workload.name}:{name}", name, workload.name, "") if who in counts)


def _counts(repeats: str) -> dict[str, int]:
    counts = {"": 3}
    for part in repeats.split(","):
        who, _, count = part.rpartition("=")
        if not count.isdecimal():
            raise click.UsageError(f"--repeats has {part!r} where N or WHO=N should be.")
        counts[who] = int(count)
    return counts


def _require_known(kind: str, given: set[str], known: Collection[str]) -> None:
    if unknown := given.difference(known):
        listed = ", ".join(sorted(name for name in known if not name.endswith(BASELINE)))
        raise click.UsageError(f"No {kind} is called {min(unknown)!r}. There are {listed}.")
