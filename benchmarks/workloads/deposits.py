"""How fast a contender works off a backlog of deposits, exactly once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks.apps.backlog import Backlog, load_avro, load_json
from benchmarks.apps.tellers import APP
from benchmarks.harness.lab import Lab
from benchmarks.harness.ledger import Ledger
from benchmarks.harness.process import Process, in_child
from benchmarks.harness.region import Deployment
from benchmarks.harness.watch import rate, watch
from benchmarks.harness.workload import Sample, Target, Workload
from benchmarks.peers import streams

Sizer = Callable[[Lab], Backlog]


def drain(
    lab: Lab, process: Process, topic: str, backlog: Backlog, audit: Callable[[], None] | None = None
) -> Sample:
    """Times a process that has just started on the backlog, stops it, and checks its output."""
    with process:
        trace = watch(lab, process, topic, backlog.total)
        with Ledger(lab, topic, backlog.check()) as ledger:
            ledger.read_until()
            memory_mb = process.peak_memory_mb()
            if audit:
                audit()
            process.stop()
            ledger.finish()
    return replace(rate(trace, ledger.count_below), memory_mb=memory_mb)


def run_streamshard(size: Sizer, lab: Lab, *, avro: bool = False) -> Sample:
    backlog = size(lab)
    deployment = lab.once((backlog, avro), partial(_load_app, lab, backlog, avro))
    ledger = f"{deployment.name}-ledger"
    if not lab.topics(ledger):
        deployment.create_topics()
    sample = drain(lab, deployment.run(), ledger, backlog)
    deployment.forget(keep=("Account", "schemas"))
    return sample


def run_peer(size: Sizer, start: streams.Starter, lab: Lab) -> Sample:
    backlog = size(lab)
    return drain_peer(lab, start, lab.once(backlog, partial(_load_topic, lab, backlog)), backlog)


def drain_peer(
    lab: Lab, start: streams.Starter, source: str, backlog: Backlog, program: str = "deposits"
) -> Sample:
    name = lab.name("peer")
    job = streams.Job(name, source, f"{name}-ledger", commit_interval_ms=1000, program=program)
    lab.create_topic(job.ledger)
    sample = drain(lab, start(lab, job), job.ledger, backlog)
    streams.forget(lab, job)
    return sample


def _load_app(lab: Lab, backlog: Backlog, avro: bool) -> Deployment:
    deployment = Deployment.create(lab, APP)
    if avro:
        in_child(load_avro, backlog, lab.brokers, env=deployment.env, timeout_s=900)
    else:
        topic = f"{deployment.name}.Account"
        load_json(backlog, lab.brokers, topic)
        lab.once(backlog, lambda: topic)  # The peers read the very same records.
    return deployment


def _load_topic(lab: Lab, backlog: Backlog) -> str:
    topic = lab.name("deposits")
    lab.create_topic(topic)
    load_json(backlog, lab.brokers, topic)
    return topic


def _thousand_keys(lab: Lab, rounds: int = 3000) -> Backlog:
    return Backlog(keys=1000, rounds=lab.scaled(rounds))


def _million_keys(lab: Lab) -> Backlog:
    return Backlog(keys=lab.scaled(1_000_000), rounds=3)


def _peers(size: Sizer) -> dict[str, Callable[[Lab], Sample]]:
    return {name: partial(run_peer, size, start) for name, start in streams.PEERS.items()}


WORKLOADS = [
    Workload(
        "deposits",
        "3 million deposits over 1,000 keys",
        "messages/s",
        {
            "streamshard": partial(run_streamshard, _thousand_keys),
            "streamshard-avro": partial(run_streamshard, _thousand_keys, avro=True),
            **_peers(_thousand_keys),
            "quix": partial(run_peer, partial(_thousand_keys, rounds=300), streams.quix),
        },
        [
            Target("streamshard", ">=", 4, against=("quix",)),
            Target("streamshard", ">=", 1.1, against=("kafka-streams",)),
            Target("streamshard", "<", 300, metric="memory_mb"),
            Target("streamshard-avro", ">=", 1, against=("streamshard",)),
        ],
        note="Quix, whose rate is steady from the start, gets a tenth of the deposits.",
    ),
    Workload(
        "million-keys",
        "3 million deposits over a million keys",
        "messages/s",
        {"streamshard": partial(run_streamshard, _million_keys), **_peers(_million_keys)},
        [
            Target("streamshard", ">=", 2.5, against=("quix",)),
            Target("streamshard", ">=", 1.2, against=("kafka-streams",)),
            Target("streamshard", "<", 300, metric="memory_mb"),
        ],
    ),
]
