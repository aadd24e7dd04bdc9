"""The results of a session, as they are saved, and the verdict on each target."""

from __future__ import annotations

import operator
import statistics

import msgspec

from benchmarks.harness.workload import Sample, Target

_RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


class Outcome(msgspec.Struct):
    """One contender's runs of one workload. A single failure voids them all."""

    samples: list[Sample] = []
    not_run: str = ""
    failed: str = ""

    def values(self, metric: str = "value") -> list[float]:
        found = [getattr(sample, metric) for sample in self.samples]
        return [] if self.failed else [value for value in found if value is not None]

    def median(self, metric: str = "value") -> float | None:
        values = self.values(metric)
        return statistics.median(values) if values else None


class Result(msgspec.Struct):
    name: str
    title: str
    unit: str
    lower_is_better: bool
    note: str
    scale: float
    targets: list[Target]
    outcomes: dict[str, Outcome]

    def measure(self, target: Target) -> float | None:
        """The figure that the target bounds, or None if a contender that it names has none."""
        names = (target.contender, *target.against)
        medians = [self.outcomes.get(name, Outcome()).median(target.metric) for name in names]
        figures = [median for median in medians if median is not None]
        if len(figures) < len(names):
            return None
        ours, *theirs = figures
        if not theirs:
            return ours
        best = min(theirs) if self.lower_is_better or target.metric == "memory_mb" else max(theirs)
        return ours / best if best else None

    def is_met(self, target: Target) -> bool | None:
        figure = self.measure(target)
        return None if figure is None else bool(_RELATIONS[target.relation](figure, target.bound))


class Session(msgspec.Struct):
    machine: str
    versions: dict[str, str]
    results: list[Result] = []
    format_version: int = 1

    @property
    def has_failure(self) -> bool:
        return any(outcome.failed for result in self.results for outcome in result.outcomes.values())
