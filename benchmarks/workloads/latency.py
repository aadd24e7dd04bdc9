"""The time from sending one deposit to reading its committed output."""

from __future__ import annotations

import random
import time
from functools import partial

from benchmarks.apps.backlog import Backlog, JsonSender
from benchmarks.apps.tellers import APP
from benchmarks.harness.lab import Lab
from benchmarks.harness.ledger import Ledger
from benchmarks.harness.load import percentiles_ms
from benchmarks.harness.process import Process
from benchmarks.harness.region import Deployment
from benchmarks.harness.workload import Sample, Target, Workload
from benchmarks.peers import streams

COMMIT_INTERVAL_MS = 10
WARM_UP_DEPOSITS = 20_000
WARM_UP_SENDS = 40


def one_at_a_time(lab: Lab, process: Process, source: str, topic: str) -> Sample:
    """A burst opens every store and warms the JVM. Then the last round is sent one at a time."""
    keys = WARM_UP_SENDS + lab.scaled(150, least=30)
    backlog = Backlog(keys, rounds=WARM_UP_DEPOSITS // keys + 1)
    *burst, (accounts, amount) = backlog.each_round()
    pauses = random.Random(0)
    latencies_s = []
    with process, Ledger(lab, topic, backlog.check()) as ledger:
        sender = JsonSender(lab.brokers, source, linger_ms=0)
        for deposits in burst:
            sender.send(*deposits)
        process.wait_until(lambda: any(lab.end_offsets(topic)), "its first commit")
        ledger.read_until(unseen=keys)
        for sent, account in enumerate(accounts, 1):
            # Without a pause, each send would meet a commit clock in the same phase.
            time.sleep(pauses.uniform(0, COMMIT_INTERVAL_MS / 1000))
            start_s = time.perf_counter()
            sender.send([account], amount)
            ledger.read_until(unseen=keys - sent)
            latencies_s.append(time.perf_counter() - start_s)
        sender.flush()
        memory_mb = process.peak_memory_mb()
        process.stop()
        ledger.finish()
    median_ms, p99_ms = percentiles_ms(latencies_s[WARM_UP_SENDS:])
    return Sample(median_ms, memory_mb, {"p99 ms": p99_ms})


def run_streamshard(lab: Lab) -> Sample:
    deployment = Deployment.create(lab, APP)
    sample = one_at_a_time(lab, deployment.run(), f"{deployment.name}.Account", f"{deployment.name}-ledger")
    deployment.forget()
    return sample


def run_peer(start: streams.Starter, lab: Lab) -> Sample:
    name = lab.name("peer")
    job = streams.Job(name, f"{name}-deposits", f"{name}-ledger", COMMIT_INTERVAL_MS)
    lab.create_topic(job.source)
    lab.create_topic(job.ledger)
    sample = one_at_a_time(lab, start(lab, job), job.source, job.ledger)
    streams.forget(lab, job)
    return sample


WORKLOADS = [
    Workload(
        "latency",
        "From a send to its committed output, one at a time",
        "ms",
        {
            "streamshard": run_streamshard,
            **{name: partial(run_peer, start) for name, start in streams.PEERS.items()},
        },
        [Target("streamshard", "<=", 0.7, against=("kafka-streams", "quix"))],
        lower_is_better=True,
    )
]
