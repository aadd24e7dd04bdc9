"""Calls and transfers on one and three regions, over one broker and over three with replication."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

from benchmarks.apps import tellers
from benchmarks.harness.lab import Lab
from benchmarks.harness.load import Load, Timing
from benchmarks.harness.process import stop_all
from benchmarks.harness.region import Deployment
from benchmarks.harness.scene import Scene
from benchmarks.harness.workload import BASELINE, Sample, Target, Workload
from benchmarks.workloads.calls import checked_calls
from benchmarks.workloads.transfers import ACCOUNTS, checked_transfers

IN_FLIGHT = 512

Work = Callable[[Deployment, Load, Callable[[], None]], Timing]


def run(work: Work, per_s: int, regions: int, lab: Lab) -> Sample:
    deployment = Deployment.create(lab, tellers.APP)
    load = Load(IN_FLIGHT, warm_up_s=2, measure_s=max(1, 5 * lab.scale), per_s=per_s)
    peaks_mb: list[float] = []
    with Scene(deployment) as scene:
        timing = work(deployment, load, partial(stop_all, scene.share(regions), peaks_mb))
    deployment.forget()
    if per_s:
        return Sample(timing.median_ms, max(peaks_mb), {"p99 ms": timing.p99_ms})
    return Sample(timing.per_s, max(peaks_mb), timing.details())


def _workload(
    kind: Literal["calls", "transfers"], per_s: int, brokers: Literal[1, 3], *targets: Target
) -> Workload:
    work = partial(checked_calls, keys=len(ACCOUNTS)) if kind == "calls" else checked_transfers
    pace = f"{per_s} a second" if per_s else f"{IN_FLIGHT} in flight"
    kafka = "three replicas" if brokers > 1 else "one broker"
    return Workload(
        f"{'paced' if per_s else 'flooded'}-{kind}{'-replicated' if brokers > 1 else ''}",
        f"{kind.title()} over 10,000 accounts, {pace}, on {kafka}",
        "ms" if per_s else f"{kind}/s",
        {"1-region": partial(run, work, per_s, 1), "3-regions": partial(run, work, per_s, 3)},
        targets,
        lower_is_better=per_s > 0,
        brokers=brokers,
    )


def _sooner(contender: str, share: float) -> Target:
    return Target(contender, "<=", share, against=(contender + BASELINE,))


WORKLOADS = [
    _workload("transfers", 0, 1, Target("3-regions", ">=", 0.6, against=("1-region",))),
    _workload("transfers", 100, 1, _sooner("3-regions", 0.35)),
    _workload("calls", 0, 1),
    _workload("calls", 500, 1),
    _workload("transfers", 0, 3),
    _workload("transfers", 100, 3),
    _workload("calls", 0, 3),
    _workload("calls", 500, 3, _sooner("1-region", 0.6), _sooner("3-regions", 0.6)),
]
