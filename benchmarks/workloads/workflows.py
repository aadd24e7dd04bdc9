"""What a workflow costs: one transfer alone, a step late in a long run, and many that sleep."""

from __future__ import annotations

from functools import partial

from benchmarks.apps import tellers
from benchmarks.harness.lab import Lab
from benchmarks.harness.load import Load
from benchmarks.harness.process import in_child
from benchmarks.harness.region import Deployment
from benchmarks.harness.workload import RunFailed, Sample, Target, Workload
from benchmarks.peers.restate_server import CAVEAT, restate
from benchmarks.workloads.transfers import make_transfers

APP = "benchmarks.apps.errands:app"
STEPS = 10_000
SLEEPERS = 100_000
PATIENCE_S = 300


def run_one_transfer(lab: Lab) -> Sample:
    deployment = Deployment.create(lab, tellers.APP)
    with deployment.run() as region:
        opener = partial(tellers.async_client, lab.brokers)
        try:
            timing = in_child(make_transfers, opener, _alone(lab), env=deployment.env)
        finally:
            region.require_running()
        memory_mb = region.peak_memory_mb()
    deployment.forget()
    return Sample(timing.median_ms, memory_mb, {"p99 ms": timing.p99_ms})


def run_one_restate_transfer(lab: Lab) -> Sample:
    with restate(lab) as server:
        timing = in_child(make_transfers, partial(tellers.restate_http, server.port), _alone(lab))
        return Sample(timing.median_ms, server.peak_memory_mb(), {"p99 ms": timing.p99_ms})


def march(brokers: str, steps: int) -> tuple[float, float]:
    from benchmarks.apps import errands
    from streamshard import Client

    with Client(errands.app, brokers) as client:
        client.call(errands.march("warm-up", steps // 5, 1), timeout=PATIENCE_S)
        timing = client.call(errands.march("timed", steps, steps // 10), timeout=PATIENCE_S)
        stopwatch = client.read(errands.Stopwatch, "timed")
    if stopwatch is None or stopwatch.laps != steps:
        raise RunFailed(f"The workflow made {steps} calls, and its entity is {stopwatch}.")
    return timing


def run_late_step(lab: Lab) -> Sample:
    deployment = Deployment.create(lab, APP)
    with deployment.run() as region:
        try:
            early_s, late_s = in_child(march, lab.brokers, lab.scaled(STEPS, 200), env=deployment.env)
        finally:
            region.require_running()
        memory_mb = region.peak_memory_mb()
    deployment.forget()
    return Sample(late_s / early_s, memory_mb, {"early ms": early_s * 1000, "late ms": late_s * 1000})


def put_to_sleep(brokers: str, count: int) -> None:
    from benchmarks.apps import errands
    from streamshard import Client

    with Client(errands.app, brokers) as client:
        last_of_shard = {}
        for number in range(count):
            client.send(errands.reminder(id := f"r{number}", f"customer-{number}"), wait=False)
            last_of_shard[client.core.shard_of(id)] = id
        client.flush()
        for id in last_of_shard.values():
            client.status(errands.reminder, id, timeout=PATIENCE_S)
        asleep = sum(each.steps == 1 for each in client.workflows(state="running"))
    if asleep != count:
        raise RunFailed(f"{asleep} of {count} workflows are asleep.")


def run_sleepers(lab: Lab) -> Sample:
    deployment = Deployment.create(lab, APP)
    with deployment.run() as region:
        try:
            in_child(put_to_sleep, lab.brokers, lab.scaled(SLEEPERS), env=deployment.env)
        finally:
            region.require_running()
        memory_mb = region.peak_memory_mb()
    deployment.forget()
    return Sample(memory_mb, memory_mb)


def _alone(lab: Lab) -> Load:
    return Load(1, warm_up_s=1, measure_s=max(1, 2 * lab.scale))


WORKLOADS = [
    Workload(
        "one-transfer",
        "One transfer alone",
        "ms",
        {"streamshard": run_one_transfer, "restate": run_one_restate_transfer},
        lower_is_better=True,
        note=f"Restate runs a saga with no locks, and streamshard a transaction. {CAVEAT}",
    ),
    Workload(
        "late-step",
        f"Step {STEPS:,} of a workflow against step 10",
        "times the cost",
        {"streamshard": run_late_step},
        [Target("streamshard", "<=", 2)],
        lower_is_better=True,
        note="Each is the mean of a tenth of the run's calls, commits included.",
    ),
    Workload(
        "sleepers",
        f"A region's peak memory with {SLEEPERS:,} sleeping workflows",
        "MB",
        {"streamshard": run_sleepers},
        [Target("streamshard", "<", 400)],
        lower_is_better=True,
    ),
]
