"""The results as text."""

from __future__ import annotations

import statistics

from benchmarks.harness.results import Outcome, Result, Session
from benchmarks.harness.workload import Target

_RELATIONS = {">=": "at least", "<=": "at most", "<": "under"}
_VERDICTS = {True: "met", False: "MISSED", None: "not measured"}


def report(session: Session) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in session.versions.items())
    return "\n\n".join([f"{session.machine}\n{versions}", *map(_section, session.results)])


def markdown(session: Session) -> str:
    """A table for each workload, with each target beside its contender."""
    return "\n".join(map(_markdown_section, session.results))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def heading(result: Result) -> str:
    better = "lower" if result.lower_is_better else "higher"
    scale = "" if result.scale == 1 else f", at {result.scale:g} of full size"
    return f"{result.title} ({result.unit}, {better} is better{scale})"


def _markdown_section(result: Result) -> str:
    rows = [["Contender", "Median", "Runs", "Peak MB", "Also", "Targets"], ["---"] * 6]
    for name, outcome in result.outcomes.items():
        _, median, span, _, runs, memory, _, details = _row(name, outcome, None)
        verdicts = [_verdict(result, target) for target in result.targets if target.contender == name]
        targets = "; ".join(verdicts).replace("MISSED", "**missed**")
        rows.append([f"`{name}`", median, f"{runs}: {span}" if span else runs, memory, details, targets])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"### {heading(result)}\n\n{table}" + (f"\n{result.note}\n" if result.note else "")


def _section(result: Result) -> str:
    first = next(iter(result.outcomes.values()), Outcome()).median()
    rows = [["contender", "median", "least to most", "spread", "runs", "peak MB", "first/this", ""]]
    rows += [_row(name, outcome, first) for name, outcome in result.outcomes.items()]
    lines = _table(rows)
    for name, outcome in result.outcomes.items():
        notes = {sample.note for sample in outcome.samples} | {outcome.failed, outcome.not_run}
        lines += [f"{name}: {note.splitlines()[0]}" for note in sorted(notes) if note]
    lines += [f"target: {target.contender} {_verdict(result, target)}" for target in result.targets]
    lines += [result.note] if result.note else []
    return "\n  ".join([f"{result.name}: {heading(result)}", *lines])


def _row(name: str, outcome: Outcome, first: float | None) -> list[str]:
    median, values, memory = outcome.median(), outcome.values(), outcome.values("memory_mb")
    if median is None:
        return [name, "FAILED" if outcome.failed else "not run", *[""] * 6]
    repeated = len(values) > 1
    return [
        name,
        number(median),
        f"{number(min(values))} to {number(max(values))}" if repeated else "",
        f"{(max(values) - min(values)) / median:.0%}" if repeated and median else "",
        str(len(values)),
        number(statistics.median(memory)) if memory else "",
        f"{first / median:.2f}" if first is not None and median else "",
        _details(outcome),
    ]


def _details(outcome: Outcome) -> str:
    samples = outcome.samples
    return ", ".join(
        f"{name} {number(statistics.median(each.details[name] for each in samples if name in each.details))}"
        for name in samples[0].details
    )


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), details]).rstrip()
        for name, *figures, details in rows
    ]


def _verdict(result: Result, target: Target) -> str:
    memory = target.metric == "memory_mb"
    if len(target.against) > 1:
        unit = f"times the better of {' and '.join(target.against)}"
    elif target.against:
        unit = f"times {target.against[0]}"
    else:
        unit = "MB" if memory else result.unit
    figure = result.measure(target)
    found = "" if figure is None else f" ({number(figure)})"
    wanted = f"{'memory ' if memory else ''}{_RELATIONS[target.relation]} {target.bound:g} {unit}"
    return f"{wanted}: {_VERDICTS[result.is_met(target)]}{found}"
