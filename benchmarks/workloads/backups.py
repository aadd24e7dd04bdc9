"""Backing up, restoring and resharding a million entities, and what a backup costs an app that is busy."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from confluent_kafka import Consumer, TopicPartition

from benchmarks.apps.backlog import Backlog, load_json
from benchmarks.harness.lab import PARTITIONS, Lab, client_config
from benchmarks.harness.process import in_child
from benchmarks.harness.region import Deployment
from benchmarks.harness.workload import RunFailed, Sample, Target, Workload
from streamshard import Client
from streamshard.admin.backups.archive import Archive
from streamshard.admin.backups.backup import back_up
from streamshard.admin.backups.restore import Plan, restore
from streamshard.admin.moving.reshard import reshard
from streamshard.catalog.setup import open_by_name
from streamshard.clock import SystemClock
from streamshard.kafka import Kafka, connect

APP = "benchmarks.apps.plain:app"
ENTITIES = 1_000_000


def _load(lab: Lab, backlog: Backlog) -> Deployment:
    deployment = Deployment.create(lab, APP)
    in_child(load_json, backlog, lab.brokers, f"{deployment.name}.Account")
    return deployment


def _loaded(lab: Lab) -> tuple[str, str, int]:
    """An app that has stopped, its backup, and how many entities they hold."""

    def make() -> tuple[str, str, int]:
        count, path = lab.scaled(ENTITIES), str(lab.path("backups") / "first")
        deployment = _load(lab, Backlog(count, 1))
        with deployment.command(
            "run", options=("--state-dir", str(lab.path("state")), "--until-idle")
        ) as region:
            region.finish(timeout_s=300)
        _timed(lab, partial(_back_up, deployment.name, path))
        return deployment.name, path, count

    return lab.once("backups", make)


def _timed(lab: Lab, work: Callable[[Kafka], object]) -> float:
    """Connecting counts, as it does for the loop."""
    start_s = time.perf_counter()
    with closing(connect(lab.brokers, {})) as kafka:
        work(kafka)
        return time.perf_counter() - start_s


def _back_up(name: str, path: str, kafka: Kafka) -> None:
    back_up(kafka, SystemClock(), open_by_name(kafka, SystemClock(), name), path)


def _restore(name: str, path: str, kafka: Kafka) -> None:
    archive = Archive(path)
    restore(kafka, SystemClock(), archive, Plan(name, outputs={n: n for n in archive.header.outputs or ()}))


def _check(lab: Lab, name: str, count: int) -> None:
    with Client(name, lab.brokers) as client:
        found = sum(state["count"] == 1 for _, state in client.list("Account"))
    lab.delete_topics(lab.topics(f"{name}."))
    if found != count:
        raise RunFailed(f"{found:,} of {count:,} entities are right.")


def only_read(lab: Lab) -> Sample:
    name, _, count = _loaded(lab)
    start_s, left = time.perf_counter(), count
    config = {"group.id": "unused", "fetch.queue.backoff.ms": 10, "enable.auto.commit": False}
    with closing(Consumer(client_config(lab.brokers) | config)) as consumer:
        consumer.assign([TopicPartition(f"{name}.Account.changelog", n, 0) for n in range(PARTITIONS)])
        while left > 0:
            records = consumer.consume(min(10_000, left), 1)
            left -= len([(record.key(), record.value()) for record in records])
            if time.perf_counter() - start_s > 120:
                raise RunFailed(f"{left:,} records never came.")
        return Sample(count / (time.perf_counter() - start_s))


def backed_up(lab: Lab) -> Sample:
    (name, _, count), path = _loaded(lab), str(lab.path("backups") / "timed")
    took_s = _timed(lab, partial(_back_up, name, path))
    if (found := sum(len(f.records) for f in Archive(path).frames() if f.kind == "state")) != count:
        raise RunFailed(f"The backup has {found:,} of {count:,} entities.")
    return Sample(count / took_s)


def restored(lab: Lab) -> Sample:
    (_, path, count), name = _loaded(lab), lab.name("restored")
    took_s = _timed(lab, partial(_restore, name, path))
    _check(lab, name, count)
    return Sample(count / took_s)


def resharded(lab: Lab) -> Sample:
    (_, path, count), name, clock = _loaded(lab), lab.name("resharded"), SystemClock()
    _timed(lab, partial(_restore, name, path))
    took_s = _timed(
        lab, lambda kafka: reshard(kafka, clock, open_by_name(kafka, clock, name), 2 * PARTITIONS)
    )
    _check(lab, name, count)
    return Sample(count / took_s)


def busy(lab: Lab, *, has_backup: bool) -> Sample:
    """Once a region has made its million entities: its rate while the command runs, or for a while."""
    count = lab.scaled(ENTITIES)
    backlog = Backlog(count, 3)
    deployment, path = _load(lab, backlog), lab.path("backups") / "busy"

    def done() -> int:
        return sum(lab.end_offsets(f"{deployment.name}-ledger"))

    with deployment.run() as region:
        region.wait_until(lambda: done() > count, "the entities to be made")
        start_s, first = time.perf_counter(), done()
        if has_backup:
            with deployment.command("backup", options=("--to", str(path))) as command:
                # What waits in the inbox is copied too, so the backlog may end before the command does.
                region.wait_until(lambda: path.exists() or done() > 0.95 * backlog.total, "the backup")
                rate = (done() - first) / (time.perf_counter() - start_s)
                command.finish(timeout_s=300)
        else:
            region.wait_until(lambda: done() > min(first + 2 * count, 0.95 * backlog.total), "the backlog")
            rate = (done() - first) / (time.perf_counter() - start_s)
    deployment.forget()
    return Sample(rate)


WORKLOADS = [
    Workload(
        "backups",
        "Copying and moving a million entities",
        "entities/s",
        {"read-only": only_read, "backup": backed_up, "restore": restored, "reshard": resharded},
        [
            Target("backup", ">=", 0.5, ("read-only",)),
            Target("restore", ">=", 0.25, ("read-only",)),
            Target("reshard", ">=", 0.25, ("read-only",)),
        ],
        note="The loop only fetches the changelog's keys and values. The reshard is from 12 shards to 24.",
    ),
    Workload(
        "backing-up",
        "Working off a backlog for a million entities, during a backup",
        "messages/s",
        {"usual": partial(busy, has_backup=False), "during-backup": partial(busy, has_backup=True)},
        [Target("during-backup", ">=", 0.7, ("usual",))],
    ),
]
