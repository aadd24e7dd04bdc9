"""Everything that clients share, behind one lock: `with broker:` takes it and catches up with the clock."""

import threading
from collections.abc import Callable
from typing import TypeVar

from streamshard.clock import Clock, SystemClock
from streamshard.kafka.protocol import TopicSpec
from streamshard.testing.kafka.groups import Group
from streamshard.testing.kafka.log import Log
from streamshard.testing.kafka.session import Session
from streamshard.testing.kafka.topics import Provider, Topic, unknown_topic
from streamshard.testing.kafka.transactions import Transactions
from streamshard.wire.records import Partition

T = TypeVar("T")


class Broker:
    def __init__(self, clock: Clock, cluster_id: str) -> None:
        self.clock = clock
        self.cluster_id = cluster_id
        self.provider = Provider()
        self.topics: dict[str, Topic] = {}
        self.groups: dict[str, Group] = {}
        self.sessions: list[Session] = []
        self.transactions = Transactions(clock, self.changed)
        self.heartbeat_lag_ms = 0
        self.version = 0
        """Rises whenever a poll might find something new."""
        self._lock = threading.RLock()
        self._condition = threading.Condition(self._lock)
        self._waiter_count = 0
        self._topic_count = 0
        self._check_at_ms: int | None = None

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            if self._check_at_ms is not None:
                self._catch_up()
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def elapsed_ms(self) -> int:
        """Timeouts run on monotonic time, so that a jump of the wall clock fires none."""
        return round(self.clock.monotonic_s() * 1_000_000) // 1000

    def changed(self) -> None:
        self.version += 1
        if self._waiter_count:
            self._condition.notify_all()

    def check_at(self, deadline_ms: int) -> None:
        if self._check_at_ms is None or deadline_ms < self._check_at_ms:
            self._check_at_ms = deadline_ms
            if self._waiter_count:
                self._condition.notify_all()

    def next_deadline_ms(self) -> int | None:
        """On the scale of `elapsed_ms`."""
        deadlines = [
            *self.transactions.deadlines_ms(),
            *(
                instance.deadline_ms
                for group in self.groups.values()
                for instance in group.instances.values()
            ),
            *(session.heartbeat_due_ms for session in self.sessions),
        ]
        return min((deadline for deadline in deadlines if deadline is not None), default=None)

    def wait(self, attempt: Callable[[], T | None], timeout_s: float) -> T | None:
        """Tries under the lock until there is a result. The caller must not hold the lock."""
        with self:
            result = attempt()
            if result is not None or timeout_s <= 0:
                return result
            if isinstance(self.clock, SystemClock):
                return self._block(attempt, self.clock.monotonic_s() + timeout_s)
        self.clock.sleep(timeout_s)
        with self:
            return attempt()

    def topic(self, name: str) -> Topic:
        try:
            return self.topics[name]
        except KeyError:
            raise unknown_topic(name) from None

    def log(self, partition: Partition) -> Log:
        return self.topic(partition[0]).log(partition[1])

    def create_topic(self, spec: TopicSpec) -> None:
        self._topic_count += 1
        self.topics[spec.name] = Topic(f"{self.cluster_id}-{self._topic_count}", spec, self.provider)
        self.topic_changed(spec.name)

    def topic_changed(self, name: str) -> None:
        for group in self.groups.values():
            group.rebalancing |= any(
                instance.membership.topic == name for instance in group.instances.values()
            )
        self.settle()

    def group(self, name: str) -> Group:
        if name not in self.groups:
            self.groups[name] = Group(self._partition_count)
        return self.groups[name]

    def settle(self) -> None:
        """Runs groups and their members' background work until all wait for a poll or the clock."""
        elapsed_ms = self.elapsed_ms()
        moved = True
        while moved:
            moved = False
            for session in self.sessions:
                moved |= session.step(elapsed_ms, self.heartbeat_lag_ms)
            for group in self.groups.values():
                moved |= group.finish_rebalance(elapsed_ms)
        self._check_at_ms = self.next_deadline_ms()
        self.changed()

    def _partition_count(self, topic: str) -> int:
        return len(self.topics[topic].logs) if topic in self.topics else 0

    def _catch_up(self) -> None:
        elapsed_ms = self.elapsed_ms()
        if self._check_at_ms is None or elapsed_ms < self._check_at_ms:
            return
        self.transactions.abort_overdue(elapsed_ms)
        for group in self.groups.values():
            group.remove_overdue(elapsed_ms)
        self.settle()

    def _block(self, attempt: Callable[[], T | None], deadline_s: float) -> T | None:
        result = None
        while result is None and (remaining_s := deadline_s - self.clock.monotonic_s()) > 0:
            if self._check_at_ms is not None:
                remaining_s = min(remaining_s, (self._check_at_ms - self.elapsed_ms()) / 1000)
            self._waiter_count += 1
            try:
                self._condition.wait(min(remaining_s, threading.TIMEOUT_MAX))
            finally:
                self._waiter_count -= 1
            self._catch_up()
            result = attempt()
        return result
