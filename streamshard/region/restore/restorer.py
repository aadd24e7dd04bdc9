"""Keeps a region's open stores, and reads changelogs into those that are behind."""

import contextlib
from collections.abc import Callable, Collection

from streamshard.clock import Clock
from streamshard.errors import StoreError, StreamshardError, Unavailable
from streamshard.kafka.protocol import Kafka, OutOfRange, Reader
from streamshard.region.layout import Layout
from streamshard.region.restore.offset_snapshot import OffsetSnapshot
from streamshard.region.restore.replica import Replica
from streamshard.store.protocol import Stores
from streamshard.wire.records import Fetched, Incoming

_POLL_RECORDS = 10_000


class Restorer:
    """`failed` is told of a shard that is no longer read. With `exact`, none is read past its target."""

    def __init__(
        self,
        kafka: Kafka,
        clock: Clock,
        stores: Stores,
        layout: Layout,
        failed: Callable[[int, StreamshardError], None],
        *,
        exact: bool = False,
    ) -> None:
        self.replicas: dict[int, Replica] = {}
        self.reading: dict[int, Replica] = {}
        self.is_busy = False
        """The last poll brought records."""
        self.restored = 0
        """Records, in all."""
        self._kafka = kafka
        self._clock = clock
        self._stores = stores
        self._layout = layout
        self._failed = failed
        self._exact = exact
        self._reader: Reader | None = None

    def start(self, shard: int, snapshot: OffsetSnapshot) -> None:
        """Opens the store if need be, and reads on to the snapshot's ends and beyond, until `stop`."""
        if shard not in self.replicas:
            self.replicas[shard] = Replica(self._stores, self._clock, self._layout, shard)
        replica = self.replicas[shard]
        if replica.aim(snapshot, is_reading=shard in self.reading):
            self.stop(shard)
        if shard not in self.reading:
            self._reader = self._reader or self._kafka.reader()
            self._reader.assign(replica.next_offsets)
            self.reading[shard] = replica

    def stop(self, shard: int) -> None:
        if self.reading.pop(shard, None) is not None and self._reader is not None:
            self._reader.unassign(self._layout.changelogs(shard))

    def poll(self, timeout_s: float) -> bool:
        """Returns whether any store moved."""
        self.is_busy = False
        if not self.reading or self._reader is None:
            return False
        try:
            batches = self._reader.poll(timeout_s, _POLL_RECORDS)
        except OutOfRange as error:
            # The next snapshot says what happened to the changelog.
            self._fail(error.partition[1], Unavailable(str(error)))
            return True
        self.is_busy = bool(batches)
        for fetched in batches:
            self._feed(fetched)
        return self._advance(self._reader) or bool(batches)

    def disconnect_if_idle(self) -> bool:
        """A reader that nobody polls piles up its connections' events while Kafka is away."""
        if self.reading or self._reader is None:
            return False
        reader, self._reader = self._reader, None
        reader.close()
        return True

    def release(self, shard: int) -> None:
        self.stop(shard)
        if (replica := self.replicas.pop(shard, None)) is not None:
            replica.close()

    def discard(self, shard: int) -> None:
        """One that cannot be removed fails again when it is next opened."""
        self.release(shard)
        with contextlib.suppress(StoreError):
            self._stores.remove(shard)

    def close(self) -> None:
        for replica in self.replicas.values():
            replica.close()
        self.replicas, self.reading = {}, {}
        if self._reader is not None:
            self._reader.close()

    def _feed(self, fetched: Fetched) -> None:
        topic, shard, records = fetched
        if (replica := self.reading.get(shard)) is None:
            return
        if self._exact and not (records := _before(records, replica.ends.get(topic, 0))):
            return
        try:
            replica.feed(topic, records)
        except StoreError as error:
            self._fail(shard, error)
        self.restored += len(records)

    def _advance(self, reader: Reader) -> bool:
        behind = {shard: replica for shard, replica in self.reading.items() if replica.ends}
        if not behind:
            return False
        positions = reader.positions([p for shard in behind for p in self._layout.changelogs(shard)])
        if self._exact:
            positions = {(t, n): min(at, behind[n].ends[t]) for (t, n), at in positions.items()}
        has_moved = False
        for shard, replica in behind.items():
            before = replica.remaining
            try:
                replica.advance(positions)
            except StoreError as error:
                self._fail(shard, error)
            has_moved |= not replica.ends or replica.remaining != before
        return has_moved

    def _fail(self, shard: int, error: StreamshardError) -> None:
        self.discard(shard) if isinstance(error, StoreError) else self.stop(shard)
        self._failed(shard, error)


def _before(records: Collection[Incoming], end_offset: int) -> list[Incoming]:
    return [record for record in records if record.offset() < end_offset]
