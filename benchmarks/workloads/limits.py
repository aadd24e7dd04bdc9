"""How much of its rate a saturated limit delivers, and what those that wait for one cost."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from benchmarks.harness.lab import Lab
from benchmarks.harness.process import in_child
from benchmarks.harness.region import Deployment
from benchmarks.harness.workload import RunFailed, Sample, Target, Workload

T = TypeVar("T")

APP = "benchmarks.apps.throttled:app"
SECONDS = 8
WAITERS = 100_000
PATIENCE_S = 600


def saturate(brokers: str, seconds: int) -> float:
    from benchmarks.apps import throttled
    from streamshard import Client

    rate = throttled.RATE
    ids = [f"p{number}" for number in range(rate * seconds)]
    with Client(throttled.app, brokers) as client:
        client.call(throttled.purchase("warm-up"), timeout=PATIENCE_S)
        for id in ids:
            client.send(throttled.purchase(id), wait=False)
        client.flush()
        client.result(throttled.purchase, ids[-1], timeout=PATIENCE_S)
        starts_s = sorted(client.result(throttled.purchase, id, timeout=PATIENCE_S) for id in ids)
    cycles_s = [later - earlier for earlier, later in zip(starts_s, starts_s[rate:], strict=False)]
    if min(cycles_s) < 1:
        raise RunFailed(f"{rate + 1} steps started within {min(cycles_s):.4f} s, under a rate of {rate}.")
    return len(cycles_s) / sum(cycles_s)


def queue_up(brokers: str, count: int) -> None:
    from benchmarks.apps import throttled
    from streamshard import Client
    from streamshard.wire.topics import LIMITS

    with Client(throttled.app, brokers) as client:
        for number in range(count + 1):
            client.send(throttled.applicant(f"a{number}"), wait=False)
        client.flush()
        deadline_s, waiting = time.monotonic() + PATIENCE_S, 0
        while waiting < count:
            if time.monotonic() > deadline_s:
                raise RunFailed(f"Only {waiting} of {count} steps wait.")
            time.sleep(0.5)
            limiter = client.read(throttled.app.entities[LIMITS].cls, "never-enough", timeout=PATIENCE_S)
            waiting = len(getattr(limiter, "queue", ()))


def run_saturated(lab: Lab) -> Sample:
    return Sample(*_beside_a_region(lab, saturate, lab.scaled(SECONDS, 3)))


def run_waiters(lab: Lab) -> Sample:
    memory_mb = _beside_a_region(lab, queue_up, lab.scaled(WAITERS))[1]
    return Sample(memory_mb, memory_mb)


def _beside_a_region(lab: Lab, load: Callable[[str, int], T], size: int) -> tuple[T, float]:
    deployment = Deployment.create(lab, APP)
    with deployment.run() as region:
        try:
            result = in_child(load, lab.brokers, size, env=deployment.env)
        finally:
            region.require_running()
        memory_mb = region.peak_memory_mb()
    deployment.forget()
    return result, memory_mb


WORKLOADS = [
    Workload(
        "saturated-limit",
        "What a saturated limit delivers",
        "of its rate",
        {"streamshard": run_saturated},
        [Target("streamshard", ">=", 0.9)],
        note="A run fails if any second has more starts than the rate.",
    ),
    Workload(
        "limit-waiters",
        f"A region's peak memory with {WAITERS:,} steps that wait for a permit",
        "MB",
        {"streamshard": run_waiters},
        [Target("streamshard", "<", 400)],
        lower_is_better=True,
    ),
]
