"""The in-memory cluster, with its fault controls and the views that checkers need."""

from collections.abc import Callable, Collection

from streamshard.clock import Clock, SystemClock
from streamshard.testing.kafka.broker import Broker
from streamshard.testing.kafka.connection import CallHook, Connection, PollHook
from streamshard.testing.kafka.log import Record
from streamshard.testing.kafka.topics import Topic
from streamshard.testing.kafka.transactions import Commit, Marker, Transaction
from streamshard.wire.records import Partition


class MemoryCluster:
    """Session and transaction timeouts follow the clock. Compaction and retention run only when told to.

    With `heartbeat_lag_s`, a member learns that late of a rebalance, or that it has lost its place.
    """

    def __init__(
        self, clock: Clock | None = None, *, cluster_id: str = "memory", heartbeat_lag_s: float = 0
    ) -> None:
        self.clock = clock or SystemClock()
        self._broker = Broker(self.clock, cluster_id)
        self._broker.heartbeat_lag_ms = round(heartbeat_lag_s * 1000)
        self.provider = self._broker.provider
        """Change its fields to act as another Kafka does."""
        self.on_call: CallHook | None = None
        """Called before and after each client call, such as `transactor.commit`, with no lock held.

        It may crash the connection, or raise. A transactor is left in the state that the error stands for;
        `Unavailable` reaches its caller as `TransactorLost`, and so does a `MustAbort` that would be untrue.
        """
        self.on_poll: PollHook | None = None
        """Given how many records each partition has ready, and the poll's limit, says how many to return."""

    def connect(self, name: str = "") -> Connection:
        return Connection(self._broker, self, name)

    def next_deadline_ms(self) -> int | None:
        """When, by `clock.now_ms()`, something next happens by itself. None if nothing will."""
        with self._broker:
            deadline_ms = self._broker.next_deadline_ms()
            if deadline_ms is None:
                return None
            return self.clock.now_ms() + deadline_ms - self._broker.elapsed_ms()

    @property
    def late_markers(self) -> bool:
        """Whether markers wait for `write_marker`, their id's next transaction, or its initialisation."""
        return self._broker.transactions.late_markers

    @late_markers.setter
    def late_markers(self, late: bool) -> None:
        self._broker.transactions.late_markers = late

    def pending_markers(self) -> list[Marker]:
        with self._broker:
            return self._broker.transactions.pending_markers()

    def write_marker(self, marker: Marker) -> None:
        """Writes one of `pending_markers()`."""
        with self._broker:
            self._broker.transactions.write_marker(marker)

    def compact(self, topics: Collection[str] | None = None) -> None:
        """Runs the log cleaner once. A tombstone outlives its first run by `delete.retention.ms`."""
        with self._broker:
            for topic in self._topics(topics):
                topic.compact(self.clock.now_ms())
            self._broker.changed()

    def expire(self, topics: Collection[str] | None = None) -> None:
        """Deletes the records that are past their topic's retention."""
        with self._broker:
            for topic in self._topics(topics):
                topic.expire(self.clock.now_ms())
            self._broker.changed()

    def validate(self, topic: str, validator: Callable[[bytes | None], bool] | None) -> None:
        """Has the broker refuse transactions' values that fail it, as one that validates schemas does."""
        with self._broker:
            self._broker.topic(topic).validator = validator

    def drop_offsets(self, group: str) -> None:
        """Forgets a group's committed offsets, as when they expire."""
        with self._broker:
            self._broker.group(group).offsets.drop_committed()

    def rebalance(self, group: str) -> None:
        with self._broker:
            self._broker.group(group).rebalancing = True
            self._broker.settle()

    def expel(self, group: str, instance_id: str) -> None:
        """Removes a member, if it is there, as if its session had timed out."""
        with self._broker:
            if instance_id in self._broker.group(group).instances:
                self._broker.group(group).remove(instance_id)
                self._broker.settle()

    def committed(self, partition: Partition) -> list[Record]:
        """Every committed record still in the log, also those past the last stable offset."""
        with self._broker:
            log = self._broker.log(partition)
            hidden = {
                record
                for transaction, records in log.unmarked.items()
                if not (isinstance(transaction, Transaction) and transaction.committed)
                for record in records
            }
            return [record for record in log.records if record not in hidden]

    def observe(self, observer: Callable[[Commit], None]) -> None:
        """Tells the observer of each transaction as its commit is decided, under the cluster's lock."""
        with self._broker:
            self._broker.transactions.observers.append(observer)

    def _topics(self, names: Collection[str] | None) -> list[Topic]:
        return [self._broker.topic(name) for name in (self._broker.topics if names is None else names)]
