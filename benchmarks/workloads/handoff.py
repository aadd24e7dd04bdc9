"""How long output pauses when regions come and go, and how fast a region restores."""

from __future__ import annotations

import os
import random
import signal
import time
from collections.abc import Callable, Collection
from contextlib import closing
from functools import partial

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.apps.backlog import JsonSender
from benchmarks.apps.tellers import APP
from benchmarks.harness.lab import PARTITIONS, Lab, client_config
from benchmarks.harness.pauses import Steady
from benchmarks.harness.process import Process, in_child
from benchmarks.harness.region import Deployment
from benchmarks.harness.scene import Scene
from benchmarks.harness.workload import RunFailed, Sample, Target, Workload

ALL = frozenset(range(PARTITIONS))


Event = Callable[[Scene, Steady], tuple[Collection[int], float]]
"""Sets the stage and makes something happen. Returns the shards to measure, and when it began."""


def join_and_leave(scene: Scene, load: Steady) -> tuple[Collection[int], float]:
    stayer = scene.run()
    load.await_flow()
    since_s = time.monotonic()
    with scene.run():
        staying = scene.await_share(stayer, 2)[stayer.pid]
        load.await_flow()
    scene.await_share(stayer, 1)
    return staying, since_s


def lose(
    end: Callable[[Process], None], scene: Scene, load: Steady, options: Collection[str] = ()
) -> tuple[Collection[int], float]:
    stayer, leaver = scene.run(*options), scene.run(*options)
    scene.await_share(stayer, 2)
    load.await_flow()
    since_s = time.monotonic()
    end(leaver)
    scene.await_share(stayer, 1, without=leaver.pid)
    return ALL, since_s


def restart_worker(scene: Scene, load: Steady) -> tuple[Collection[int], float]:
    supervisor = scene.run("--workers", "2")
    victim, survivor = before = scene.await_share(supervisor, 2)
    load.await_flow()
    since_s = time.monotonic()
    os.kill(victim, signal.SIGKILL)
    after = scene.await_share(supervisor, 2, without=victim)
    load.await_flow()
    if not before[survivor] == after[survivor] == scene.homes()[survivor]:
        raise RunFailed("Shards moved, though the worker came back to its slot.")
    return ALL, since_s


def pause(event: Event, lab: Lab, *, is_large: bool = False) -> Sample:
    deployment = _large(lab) if is_large else Deployment.create(lab, APP)
    with Scene(deployment) as scene:
        load = scene.load()
        shards, since_s = event(scene, load)
        load.await_flow()
        pause_s = load.longest_pause_s(shards, since_s)
        load.finish()
    deployment.forget()
    return Sample(pause_s)


def _entities(lab: Lab) -> int:
    return lab.scaled(1_000_000, least=1_000)


def _large(lab: Lab) -> Deployment:
    """An app with many accounts, which are not the steady load's, and an empty ledger."""
    deployment = Deployment.create(lab, APP)
    sender = JsonSender(lab.brokers, f"{deployment.name}.Account", linger_ms=100)
    accounts = [f"idle-{number}" for number in range(_entities(lab))]
    # A store takes keys in order three times as fast, which real keys do not allow.
    random.Random(0).shuffle(accounts)
    sender.send(accounts, 1)
    sender.flush()
    with deployment.run("--until-idle") as region:
        region.finish(timeout_s=600)
    lab.delete_topics([f"{deployment.name}-ledger"])
    deployment.create_topics()
    return deployment


def restore(lab: Lab) -> Sample:
    """From the region's entry in the coordinator log to its last shard's, so the group join counts too."""
    deployment = lab.once("restore", partial(_large, lab))
    with Scene(deployment) as scene:
        region = scene.run()
        scene.await_share(region, 1)
        state = scene.view.state()
        (registered,) = state.regions.values()
        took_ms = max(home.at_ms for home in state.homes.values()) - registered.at_ms
        found = sum(shard.entities or 0 for shard in scene.view.status(timeout_s=30).shards)
        if found != _entities(lab):
            raise RunFailed(f"The region has {found:,} entities, not {_entities(lab):,}.")
        return Sample(found / took_ms * 1000, region.peak_memory_mb())


def read_only(lab: Lab) -> Sample:
    deployment = lab.once("restore", partial(_large, lab))
    return Sample(in_child(_read, lab.brokers, f"{deployment.name}.Account.changelog", _entities(lab)))


def _read(brokers: str, topic: str, total: int) -> float:
    """Timed from its first record."""
    tuning = {"isolation.level": "read_committed", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    with closing(Consumer({**client_config(brokers), "group.id": "read-only", **tuning})) as consumer:
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in ALL])
        if consumer.poll(30) is None:
            raise RunFailed(f"{topic} is empty.")
        start_s, left = time.perf_counter(), total - 1
        while left:
            if not (records := consumer.consume(min(left, 5_000), 30)):
                raise RunFailed(f"{topic} lacks {left:,} records.")
            for record in records:
                record.key(), record.value()
            left -= len(records)
        return total / (time.perf_counter() - start_s)


WORKLOADS = [
    Workload(
        "handoff",
        "The longest pause in any shard's committed output",
        "s",
        {
            "join-and-leave": partial(pause, join_and_leave),
            "graceful-stop": partial(pause, partial(lose, Process.stop)),
            "worker-restart": partial(pause, restart_worker),
            "kill": partial(pause, partial(lose, Process.kill)),
            "kill-standby": partial(pause, partial(lose, Process.kill, options=["--standby"]), is_large=True),
        },
        [
            Target("join-and-leave", "<=", 1),
            Target("graceful-stop", "<=", 2),
            Target("worker-restart", "<=", 4),
            Target("kill", "<=", 9),
            Target("kill-standby", "<=", 9),
        ],
        lower_is_better=True,
        note="join-and-leave counts only the shards that stay. kill-standby has a million entities.",
    ),
    Workload(
        "restore",
        "Restoring a million entities onto an empty disk",
        "records/s",
        {"streamshard": restore, "read-only": read_only},
        [Target("streamshard", ">=", 1 / 3, against=("read-only",))],
    ),
]
