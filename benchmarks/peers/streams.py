"""Starts the peers that read deposits from one topic and write ledger entries to another."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.harness.lab import Lab
from benchmarks.harness.process import Process
from benchmarks.peers import install

# What streamshard's own clients use, given to each peer that is built on librdkafka.
CONSUMER_TUNING = {
    "socket.nagle.disable": True,
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 5,
    "fetch.max.bytes": 2 << 20,
    "queued.min.messages": 40_000,
    "queued.max.messages.kbytes": 12 << 10,
}
PRODUCER_TUNING = {
    "socket.nagle.disable": True,
    "linger.ms": 5,
    "batch.size": 512 << 10,
    "retry.backoff.ms": 1,
    "partitioner": "murmur2",
}


@dataclass(frozen=True)
class Job:
    """`name` is the group, and starts the name of the changelog."""

    name: str
    source: str
    ledger: str
    commit_interval_ms: int
    program: str = "deposits"
    lateness_minutes: int = 0


Starter = Callable[[Lab, Job], Process]


def quix(lab: Lab, job: Job) -> Process:
    return _start(lab, job, "quix", install.python(), install.SOURCES / f"quix_{job.program}.py")


def kafka_streams(lab: Lab, job: Job) -> Process:
    options = ["-XX:+UseParallelGC", "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    classpath = install.kafka_streams_classpath()
    return _start(lab, job, "kafka-streams", "java", *options, "-cp", classpath, job.program.title())


def bare(lab: Lab, job: Job) -> Process:
    lab.create_topic(f"{job.name}-changelog", {"cleanup.policy": "compact"})
    return _start(lab, job, "bare", sys.executable, install.SOURCES / "bare_deposits.py")


def _start(lab: Lab, job: Job, stem: str, *command: str | Path) -> Process:
    settings = asdict(job) | {
        "brokers": lab.brokers,
        "state_dir": str(lab.path("state")),
        "consumer": CONSUMER_TUNING,
        "producer": PRODUCER_TUNING,
    }
    return lab.start(stem, [*command, json.dumps(settings)])


def forget(lab: Lab, job: Job) -> None:
    """Deletes the output and the changelog, so that the broker does not compact them during another run."""
    prefixes = (f"{job.name}-", f"changelog__{job.name}--", f"repartition__{job.name}--")
    lab.delete_topics({job.ledger, *(topic for prefix in prefixes for topic in lab.topics(prefix))})


PEERS: dict[str, Starter] = {"kafka-streams": kafka_streams, "quix": quix, "bare": bare}
