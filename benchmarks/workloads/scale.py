"""Whether a message or a commit costs more in a larger cluster."""

from __future__ import annotations

from functools import partial

from benchmarks.apps.backlog import Backlog, JsonSender
from benchmarks.apps.single_calls import WARM_UP, call_singly
from benchmarks.harness.checks import LedgerCheck
from benchmarks.harness.lab import Lab
from benchmarks.harness.ledger import Ledger
from benchmarks.harness.process import in_child, stop_all
from benchmarks.harness.region import Deployment
from benchmarks.harness.scene import Scene
from benchmarks.harness.watch import watch
from benchmarks.harness.workload import Sample, Target, Workload

APP = "benchmarks.apps.growing:app"
SHARDS_EACH = 6
LEEWAY = 1.25
"""What counts as no growth, on a machine whose runs differ."""


def cpu_for_a_message(regions: int, lab: Lab) -> Sample:
    """The cluster grows and each region's part does not: its shards, its keys and its messages."""
    deployment = _deploy(lab, SHARDS_EACH * regions)
    backlog = Backlog(keys=500 * regions, rounds=lab.scaled(300))
    topic, peaks_mb = f"{deployment.name}-ledger", list[float]()
    with Scene(deployment) as scene:
        started = scene.share(regions, SHARDS_EACH * regions)
        # In one transaction, so that the regions meet all of it at once.
        sender = JsonSender(lab.brokers, f"{deployment.name}.Account0", 100, transaction=lab.name("load"))
        for accounts, amount in backlog.each_round():
            sender.send(accounts, amount)
        sender.flush()
        before_s = sum(region.cpu_s() for region in started)
        sender.commit()
        watch(lab, started[0], topic, backlog.total)
        with Ledger(lab, topic, backlog.check()) as ledger:
            ledger.read_until()
            used_s = sum(region.cpu_s() for region in started) - before_s
            stop_all(started, peaks_mb)
            ledger.finish()
    deployment.forget()
    return Sample(used_s / backlog.total * 1e6, max(peaks_mb))


def cost_of_a_commit(shards: int, lab: Lab) -> Sample:
    """Calls go one at a time, so each is a commit."""
    deployment, count = _deploy(lab, shards), lab.scaled(400, least=50)
    with Scene(deployment) as scene:
        (region,) = scene.share(1, shards, timeout_s=600)
        cpu_ms, median_ms, deposits = in_child(call_singly, deployment.name, lab.brokers, region.pid, count)
        memory_mb = region.peak_memory_mb()
    with Ledger(lab, f"{deployment.name}-ledger", LedgerCheck(deposits, [1] * (WARM_UP + count))) as ledger:
        ledger.finish()
    deployment.forget()
    return Sample(cpu_ms, memory_mb, {"median call ms": median_ms})


def _deploy(lab: Lab, shards: int) -> Deployment:
    name = lab.name("app")
    lab.create_topic(f"{name}-ledger")  # The harness reads one of its own width.
    return Deployment.create(lab, APP, {"BENCH_SHARDS": str(shards)}, name)


WORKLOADS = [
    Workload(
        "regions",
        f"A region's CPU for a message, with {SHARDS_EACH} shards and 150,000 deposits for each region",
        "µs",
        {f"{count}-region{'s' * (count > 1)}": partial(cpu_for_a_message, count) for count in (1, 2, 4, 8)},
        [Target(f"{count}-regions", "<=", LEEWAY, against=("1-region",)) for count in (2, 4, 8)],
        lower_is_better=True,
    ),
    Workload(
        "commit-cost",
        "A region's CPU for a commit of one call, when it hosts all of an app's shards",
        "ms",
        {f"{count}-shards": partial(cost_of_a_commit, count) for count in (12, 120, 1200)},
        [Target(f"{count}-shards", "<=", LEEWAY, against=("12-shards",)) for count in (120, 1200)],
        lower_is_better=True,
    ),
]
