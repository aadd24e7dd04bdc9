"""What the runs of one session share: a broker, a scratch directory and loaded backlogs."""

from __future__ import annotations

import compileall
import itertools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from benchmarks.harness import checkout
from benchmarks.harness.process import Process
from benchmarks.harness.warmup import TRANSACTIONS, warm_up
from benchmarks.harness.workload import RunFailed
from streamshard.devbroker import Broker, BrokerCluster

T = TypeVar("T")

PARTITIONS = 12


def client_config(brokers: str) -> dict[str, Any]:
    """What the harness's own Kafka clients start from. They raise their errors, so they do not log."""
    return {
        "bootstrap.servers": brokers,
        "socket.nagle.disable": True,
        "allow.auto.create.topics": False,
        "log_level": 2,
    }


class Lab:
    def __init__(self, stack: ExitStack, directory: Path, scale: float, replicas: int = 1) -> None:
        # An installed package has its bytecode. Without it, a region takes twice as long to start.
        compileall.compile_dir(checkout.ROOT / "streamshard", quiet=2)
        self.scale = scale
        self.replicas = replicas
        self._stack = stack
        self._directory = directory
        self._numbers = itertools.count(1)
        self._made: dict[object, object] = {}

    @cached_property
    def brokers(self) -> str:
        """The address of the broker, or of the three, which start on first use."""
        is_long = self.scale >= 1  # A short run would end before the optimising compiler has paid off.
        is_long &= self.replicas == 1  # Three of those compilers would leave no core for the contender.
        kafka = Broker(optimise=is_long) if self.replicas == 1 else BrokerCluster()
        self._stack.enter_context(kafka)
        self.brokers = kafka.address
        self.create_topic("warm-up")
        warm_up(client_config(self.brokers), "warm-up", PARTITIONS, TRANSACTIONS if is_long else 300)
        self.delete_topics(["warm-up"])
        return self.brokers

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(client_config(self.brokers))

    def scaled(self, full_size: int, least: int = 1) -> int:
        return max(least, round(full_size * self.scale))

    def name(self, stem: str) -> str:
        """A name for a topic, a group or an app that no other run has."""
        return f"{stem}-{next(self._numbers)}"

    def path(self, stem: str) -> Path:
        """A path that no other run has. The session's end removes it."""
        return self._directory / self.name(stem)

    def once(self, key: object, make: Callable[[], T]) -> T:
        """Makes something, such as a backlog, for all the runs that ask with this key."""
        key = (key, checkout.current())  # A baseline cannot open what newer code has stored.
        if key not in self._made:
            self._made[key] = make()
        return cast(T, self._made[key])

    def keep(self, server: AbstractContextManager[T]) -> T:
        """Enters it, until the session ends."""
        return self._stack.enter_context(server)

    def start(
        self,
        stem: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        grace_s: float = 15,
    ) -> Process:
        return Process(command, self.path(stem).with_suffix(".log"), env, grace_s)

    def create_topic(self, name: str, config: Mapping[str, str] | None = None) -> None:
        _results(
            self.admin.create_topics([NewTopic(name, PARTITIONS, self.replicas, config=dict(config or {}))])
        )
        self.await_topic(name)

    def await_topic(self, name: str) -> None:
        def ask() -> None:
            # The client remembers that a topic did not exist, until it is made to ask again.
            self.admin.list_topics(name, timeout=30)
            self.end_offsets(name)

        _retry(ask, f"Topic {name} has no leaders")

    def topics(self, prefix: str) -> list[str]:
        return [name for name in self.admin.list_topics(timeout=30).topics if name.startswith(prefix)]

    def delete_topics(self, names: Iterable[str]) -> None:
        if doomed := list(names):
            _results(self.admin.delete_topics(doomed))

    def delete_group(self, group: str) -> None:
        if any(each.group_id == group for each in self.admin.list_consumer_groups().result().valid):
            _retry(lambda: _results(self.admin.delete_consumer_groups([group])), f"Group {group} is in use")

    def end_offsets(self, topic: str, *, committed: bool = True) -> tuple[int, ...]:
        """Each partition's last stable offset, or its high watermark, in one request."""
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        wanted = {TopicPartition(topic, number): latest for number in range(PARTITIONS)}
        futures = self.admin.list_offsets(wanted, isolation_level=level, request_timeout=30)
        ends = {partition.partition: future.result().offset for partition, future in futures.items()}
        return tuple(ends[number] for number in range(PARTITIONS))


def _results(futures: Mapping[Any, Any]) -> list[Any]:
    return [future.result() for future in futures.values()]


def _retry(request: Callable[[], object], problem: str, timeout_s: float = 60) -> None:
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            request()
            return
        except KafkaException as error:
            if time.monotonic() > deadline:
                raise RunFailed(f"{problem} after {timeout_s:g} s: {error}") from error
            time.sleep(0.05)
