"""Brings a client's messages to a new count of shards, without changing their order.

Until then they go by the count that it started with, and regions forward them. A message that went straight
to its new shard could overtake one that has yet to be forwarded. So the client changes over at a moment when
regions have taken all that it has sent, and holds its senders briefly to make such a moment.
"""

import logging
import threading
from collections.abc import Callable, Collection

from streamshard.catalog import Catalog
from streamshard.clock import Clock
from streamshard.errors import StreamshardError
from streamshard.kafka.protocol import Kafka, Producer
from streamshard.wire.records import Outgoing, Partition

log = logging.getLogger("streamshard.client")

LOOK_S = 5.0
_LONGEST_REST_S = 300.0
_HOLD_S = 1.0
_POLL_S = 0.02


class Rerouter:
    """Stands in for the client's producer from the first reshard on. Before that, a send costs nothing."""

    def __init__(self, kafka: Kafka, clock: Clock, catalog: Catalog, producer: Producer) -> None:
        self.shards = catalog.shards
        """The count that messages go by."""
        self._kafka, self._clock, self._catalog, self._producer = kafka, clock, catalog, producer
        self._lock = threading.RLock()
        self._roles: dict[str, str] = {}
        """By inbox."""
        self._written: set[Partition] = set()
        self._is_closed = threading.Event()

    def write(self, record: Outgoing, done: Callable[[StreamshardError | None], None] | None = None) -> None:
        topic, value, key, _, headers = record
        with self._lock:
            if key is not None and (topic in self._roles or topic in self._find_inboxes()):
                partition = self._kafka.partition_for(key.decode(), self.shards)
                self._written.add((topic, partition))
                record = topic, value, key, partition, headers
            self._producer.write(record, done)

    def flush(self, timeout_s: float) -> None:
        self._producer.flush(timeout_s)

    def drain(self, timeout_s: float) -> bool:
        return self._producer.drain(timeout_s)

    def close(self) -> None:
        self._is_closed.set()

    def watch(self, install: Callable[[Producer], None]) -> None:
        """For a thread of its own, until `close`. `install` makes every sender write here."""
        rest_s, is_installed = LOOK_S, False
        while not self._is_closed.wait(rest_s):
            try:
                self._catalog.refresh()
                if not is_installed and self._catalog.reshard is not None and self._is_due:
                    # A sender that had just picked up the producer has until the next look to use it.
                    install(self)
                    is_installed = True
                elif self._is_due and self._catalog.resharding is None:
                    rest_s = LOOK_S if self.change_over() else min(2 * rest_s, _LONGEST_REST_S)
            except Exception as error:
                log.debug("The client could not look for a reshard: %s", error)

    def change_over(self) -> bool:
        """False if regions are too far behind for now."""
        shards = self._catalog.shards
        with self._lock:
            self._written = set()
        if not self._are_taken([(topic, n) for topic in self._find_inboxes() for n in range(self.shards)]):
            return False
        with self._lock:
            if self._written and not self._are_taken(self._written):
                return False
            self.shards = shards
        log.info("This client now sends to the %d shards of %s.", shards, self._catalog.topics.app)
        return True

    @property
    def _is_due(self) -> bool:
        return self._catalog.resharding is not None or self._catalog.shards != self.shards

    def _find_inboxes(self) -> dict[str, str]:
        topics = self._catalog.topics
        self._roles = {topics.inbox(name): each.role for name, each in self._catalog.placements.items()}
        return self._roles

    def _are_taken(self, partitions: Collection[Partition]) -> bool:
        admin, clock = self._kafka.admin, self._clock
        deadline_s = clock.monotonic_s() + _HOLD_S
        if not self._producer.drain(_HOLD_S):
            return False
        ends = {each: end for each, end in admin.end_offsets(partitions).items() if end}
        while True:
            for role in {self._roles[topic] for topic, _ in ends}:
                wanted = [each for each in ends if self._roles[each[0]] == role]
                for each, taken in admin.group_offsets(
                    self._catalog.topics.group(role), wanted, _HOLD_S
                ).items():
                    if taken.next_offset >= ends[each]:
                        del ends[each]
            if not ends or clock.monotonic_s() >= deadline_s:
                return not ends
            clock.sleep(_POLL_S)
