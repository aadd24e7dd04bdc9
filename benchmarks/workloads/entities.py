"""What waiting costs: on I/O, on a retry and on timers. And what many entities and unused features cost."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

from benchmarks.apps.backlog import Backlog, JsonSender, load_json
from benchmarks.harness.checks import WrongOutput, check_replies
from benchmarks.harness.lab import Lab
from benchmarks.harness.ledger import Ledger
from benchmarks.harness.load import percentiles_ms
from benchmarks.harness.process import Process
from benchmarks.harness.region import Deployment
from benchmarks.harness.workload import Sample, Target, Workload
from benchmarks.workloads.deposits import drain
from streamshard import Call, Client
from streamshard.admin.cluster import ClusterView
from streamshard.clock import SystemClock
from streamshard.kafka import connect

DEVICES = "benchmarks.apps.devices:app"
SMALL_CACHE = {"STREAMSHARD_MAX_ACTIVE": "10000", "STREAMSHARD_STORE_BYTES": str(32 << 20)}
WARM_UP = 20
PATIENCE_S = 600


def async_io(lab: Lab) -> Sample:
    backlog = Backlog(keys=1000, rounds=lab.scaled(100, least=5))
    deployment = Deployment.create(lab, DEVICES)
    load_json(backlog, lab.brokers, f"{deployment.name}.Account")
    sample = drain(lab, deployment.run(), f"{deployment.name}-ledger", backlog)
    deployment.forget()
    return sample


def neighbours(lab: Lab, *, is_stalled: bool) -> Sample:
    """Calls to the other keys of one shard, one at a time."""
    deployment, behind = Deployment.create(lab, DEVICES), lab.scaled(100_000)
    with deployment.run() as region, Client(deployment.name, lab.brokers) as client:
        shard_of = client.core.shard_of
        keys = [key for key in _keys(range(1000)) if shard_of(key) == shard_of("stuck")]
        if is_stalled:
            client.send(Call.named("Device", "stall", "stuck"))
        _deposit(deployment, "Device", ["stuck"] * behind)
        status = client.status("Device", "stuck", timeout=PATIENCE_S)
        if status.mailbox != (behind + 1 if is_stalled else 0) or status.exists == is_stalled:
            raise WrongOutput(f"After {behind:,} deposits the key has {status}.")
        replies, latencies_s = defaultdict(list), []
        for number in range(WARM_UP + lab.scaled(500, least=30)):
            key, start_s = keys[number % len(keys)], time.perf_counter()
            replies[key].append(client.call(Call.named("Device", "deposit", key, {"amount": 1})))
            latencies_s.append(time.perf_counter() - start_s)
        check_replies(replies, 1)
        memory_mb = region.peak_memory_mb()
    deployment.forget()
    median_ms, p99_ms = percentiles_ms(latencies_s[WARM_UP:])
    return Sample(median_ms, memory_mb, {"p99 ms": p99_ms})


def timers(lab: Lab) -> Sample:
    """From a timer's due time until a consumer has the committed output of its operation."""
    deployment, pending = Deployment.create(lab, DEVICES), lab.scaled(1_000_000)
    alarms, delays_s = Backlog(keys=WARM_UP + lab.scaled(200, least=10), rounds=1), []
    sender = JsonSender(lab.brokers, f"{deployment.name}.Device", linger_ms=100)
    sender.send_value(_keys(range(pending)), b'{"op":"arm"}')
    sender.flush()
    with (
        deployment.run() as region,
        Client(deployment.name, lab.brokers) as client,
        Ledger(lab, f"{deployment.name}-ledger", alarms.check()) as ledger,
    ):
        _await_count(deployment, region, "$timers", pending)
        for sent, key in enumerate(alarms.accounts(), 1):
            due_s = round(time.time() + 0.1, 3)
            client.send(Call.named("Device", "ring", key), at=datetime.fromtimestamp(due_s, UTC))
            ledger.read_until(unseen=alarms.keys - sent)
            delays_s.append(time.time() - due_s)
        if min(delays_s) < 0:
            raise WrongOutput(f"A timer fired {-min(delays_s) * 1000:.1f} ms early.")
        _await_count(deployment, region, "$timers", pending)
        memory_mb = region.peak_memory_mb()
        region.stop()
        ledger.finish()
    deployment.forget()
    median_ms, p99_ms = percentiles_ms(delays_s[WARM_UP:])
    return Sample(p99_ms, memory_mb, {"median ms": median_ms})


def processing(lab: Lab) -> Sample:
    deployment, half = Deployment.create(lab, DEVICES, SMALL_CACHE), lab.scaled(1_000_000)
    peaks_mb = []
    with deployment.run() as region:
        for count in (half, 2 * half):
            _deposit(deployment, "Device", _keys(range(count - half, count)))
            peaks_mb.append(_peak_with(deployment, region, count))
    deployment.forget()
    return _growth(*peaks_mb)


def restoring(lab: Lab) -> Sample:
    deployment, half = Deployment.create(lab, DEVICES, SMALL_CACHE), lab.scaled(1_000_000)
    state_dir, peaks_mb = lab.path("state"), []
    for count in (half, 2 * half):
        _deposit(deployment, "Device", _keys(range(count - half, count)))
        with deployment.run("--until-idle", state_dir=state_dir) as region:
            region.finish(PATIENCE_S)
        with deployment.run() as region:
            peaks_mb.append(_peak_with(deployment, region, count))
    deployment.forget()
    return _growth(*peaks_mb)


def deposits(app: str, lab: Lab) -> Sample:
    backlog = Backlog(keys=1000, rounds=lab.scaled(3000))
    deployment = lab.once((app, backlog), partial(_load, lab, app, backlog))
    ledger = f"{deployment.name}-ledger"
    if not lab.topics(ledger):
        deployment.create_topics()
    sample = drain(lab, deployment.run(), ledger, backlog)
    deployment.forget(keep=("Account", "Sensor", "schemas"))
    return sample


def _load(lab: Lab, app: str, backlog: Backlog) -> Deployment:
    deployment = Deployment.create(lab, app)
    if lab.topics(f"{deployment.name}.Sensor"):
        _deposit(deployment, "Sensor", _keys(range(12)))
        _deposit(deployment, "Sensor", _keys(range(12, 72)), amount=2)
    load_json(backlog, lab.brokers, f"{deployment.name}.Account")
    return deployment


def _keys(numbers: Iterable[int]) -> list[str]:
    return [f"d{number}" for number in numbers]


def _deposit(deployment: Deployment, type_name: str, keys: list[str], amount: int = 1) -> None:
    sender = JsonSender(deployment.lab.brokers, f"{deployment.name}.{type_name}", linger_ms=100)
    sender.send(keys, amount)
    sender.flush()


def _await_count(deployment: Deployment, region: Process, name: str, wanted: int) -> None:
    with closing(connect(deployment.lab.brokers, {})) as kafka:
        view = ClusterView(kafka, SystemClock(), deployment.name)

        def is_reached() -> bool:
            time.sleep(0.5)
            return sum(shard.counts.get(name, 0) for shard in view.status(timeout_s=5).shards) == wanted

        region.wait_until(is_reached, f"a count of {wanted:,} for {name}", PATIENCE_S)


def _peak_with(deployment: Deployment, region: Process, count: int) -> float:
    """Once the region has so many entities, and a sample of them is right."""
    _await_count(deployment, region, "Device", count)
    with Client(deployment.name, deployment.lab.brokers) as client:
        for key in _keys(range(count - 1, -1, -(count // 50 + 1))):
            if (state := client.read("Device", key)) != {"balance": 1}:
                raise WrongOutput(f"After one deposit, {key} has {state}.")
    return region.peak_memory_mb()


def _growth(half_mb: float, whole_mb: float) -> Sample:
    return Sample(100 * whole_mb / half_mb, whole_mb, {"MB at half": half_mb})


WORKLOADS = [
    Workload(
        "async",
        "1,000 entities whose every operation awaits 100 ms of I/O",
        "operations/s",
        {"streamshard": async_io},
        [Target("streamshard", ">=", 5_000)],
        note="One key runs one operation at a time, so the most possible is 10,000.",
    ),
    Workload(
        "waiting-key",
        "A call to another key of a shard where 100,000 messages wait behind a retry",
        "ms",
        {"stalled": partial(neighbours, is_stalled=True), "usual": partial(neighbours, is_stalled=False)},
        [Target("stalled", "<=", 2, against=("usual",))],
        lower_is_better=True,
    ),
    Workload(
        "timers",
        "From a timer's due time to its committed output, with a million others pending",
        "ms, 99th percentile",
        {"streamshard": timers},
        [Target("streamshard", "<=", 50), Target("streamshard", "<", 400, metric="memory_mb")],
        lower_is_better=True,
    ),
    Workload(
        "many-entities",
        "Peak memory with two million entities and a small cache",
        "% of the peak with one million",
        {"processing": processing, "restoring": restoring},
        [Target("processing", "<=", 115), Target("restoring", "<=", 115)],
        lower_is_better=True,
    ),
    Workload(
        "unused-features",
        "3 million plain deposits, alone and beside a type with timers, retries, async work and hooks",
        "messages/s",
        {
            "plain": partial(deposits, "benchmarks.apps.plain:app"),
            "featured": partial(deposits, "benchmarks.apps.featured:app"),
        },
        [Target("featured", ">=", 0.95, against=("plain",))],
        note="Neither has middleware, which wraps every operation of its app.",
    ),
]
