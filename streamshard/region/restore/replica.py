"""One shard's store, as a copy of its changelogs."""

import logging
from collections.abc import Mapping, Sequence

from streamshard.clock import Clock
from streamshard.engine.state.overlay import Changes
from streamshard.errors import DataLoss, StoreError
from streamshard.region.layout import Layout
from streamshard.region.restore import store_checkpoint
from streamshard.region.restore.offset_snapshot import OffsetSnapshot
from streamshard.region.restore.store_checkpoint import Position, StoreCheckpoint
from streamshard.store.protocol import Stores
from streamshard.wire.records import Incoming, Partition

log = logging.getLogger("streamshard.region")

_FLUSH_RECORDS = 10_000
_FLUSH_SOONEST_S, _FLUSH_LATEST_S = 3, 60
_LEAST_REBUILD_MS = 60_000
"""A rebuild may always take this long, or a tiny `delete.retention.ms` would restart it for ever."""


class StaleStore(StoreError):
    """It took so long to catch up that compaction may have dropped a deletion on the way."""


class Replica:
    def __init__(self, stores: Stores, clock: Clock, layout: Layout, shard: int) -> None:
        self.shard = shard
        self.ends: dict[str, int] = {}
        """The offsets to reach. Empty once they are reached."""
        self.total = 0
        self._stores = stores
        self._clock = clock
        self._prefixes = layout.prefixes
        self._aimed_ms = 0
        self._limits_ms: dict[str, int] = {}
        self._unflushed = 0
        self._flushed_s = clock.monotonic_s()
        try:
            self._open()
        except StoreError as error:
            log.warning("Shard %d is rebuilt from its changelogs. %s", shard, error)
            stores.remove(shard)
            self._open()

    @property
    def next_offsets(self) -> dict[Partition, int]:
        return {
            (topic, self.shard): self._checkpoint.positions[topic].next_offset for topic in self._prefixes
        }

    @property
    def remaining(self) -> int:
        positions = self._checkpoint.positions
        return sum(max(end - positions[topic].next_offset, 0) for topic, end in self.ends.items())

    def check(self, snapshot: OffsetSnapshot, *, is_reading: bool) -> None:
        if not self._checkpoint.was_reset(snapshot):
            self._checkpoint.check(snapshot, self.shard, is_reading=is_reading)

    def aim(self, snapshot: OffsetSnapshot, *, is_reading: bool) -> bool:
        """Takes the snapshot's ends as the target. Returns whether the store had to start afresh."""
        is_reset = self._checkpoint.was_reset(snapshot)
        self.check(snapshot, is_reading=is_reading)
        ends = {topic: snapshot.end_offsets[topic, self.shard] for topic in self._prefixes}
        is_afresh = is_reset or any(
            self._checkpoint.may_miss_deletion(topic, end, snapshot.at_ms, snapshot.tombstone_ms[topic])
            for topic, end in ends.items()
        )
        self._check_starts(snapshot, is_afresh)
        if is_afresh:
            why = "the app was reset" if is_reset else "its store is old enough to have missed a deletion"
            log.info("Shard %d is rebuilt: %s.", self.shard, why)
            self.discard()
            self._open()
        self._checkpoint.cluster_id, self._limits_ms = snapshot.cluster_id, dict(snapshot.tombstone_ms)
        for topic in self._prefixes:
            position = self._checkpoint.positions.get(topic)
            if position is None or not position.next_offset:
                self._checkpoint.positions[topic] = Position(snapshot.topics[topic].id, 0, snapshot.at_ms)
                self._limits_ms[topic] = max(snapshot.tombstone_ms[topic], 2 * _LEAST_REBUILD_MS)
            elif not position.could_hide_deletion(max(ends[topic], position.next_offset)):
                position.caught_up_ms = snapshot.at_ms
        self.ends, self._aimed_ms = ends, snapshot.at_ms
        self.total = self.remaining
        return is_afresh

    def feed(self, topic: str, records: Sequence[Incoming]) -> None:
        changes = {key: record.value() for record in records if (key := record.key())}
        self._checkpoint.positions[topic].next_offset = records[-1].offset() + 1
        self._write({topic: changes})

    def advance(self, positions: Mapping[Partition, int]) -> None:
        """Takes the reader's positions, which pass markers and gaps, and sees whether the target is met."""
        for topic, position in self._checkpoint.positions.items():
            position.next_offset = max(position.next_offset, positions.get((topic, self.shard), 0))
        if self.ends and not self.remaining:
            now_ms = self._clock.now_ms()
            if any(self._checkpoint.may_miss_deletion(t, 0, now_ms, ms) for t, ms in self._limits_ms.items()):
                raise StaleStore("Catching up took so long that compaction may have dropped a deletion.")
            self.ends = {}
            self._caught_up(self._aimed_ms)
            self._write({})

    def land(self, changes: Mapping[str, Changes], next_offsets: Mapping[Partition, int], at_ms: int) -> None:
        """Applies a batch that the shard's owner has committed, and began at that time."""
        for topic in changes:
            self._checkpoint.positions[topic].next_offset = next_offsets[topic, self.shard]
        self._caught_up(at_ms)
        self._write(changes)

    def flush_if_due(self) -> bool:
        """Bounds what a crash makes the next start replay."""
        waited_s = self._clock.monotonic_s() - self._flushed_s
        is_due = waited_s > (_FLUSH_SOONEST_S if self._unflushed > _FLUSH_RECORDS else _FLUSH_LATEST_S)
        if not (self._unflushed and is_due):
            return False
        self._unflushed, self._flushed_s = 0, self._clock.monotonic_s()
        self.store.flush()
        return True

    def close(self) -> None:
        self.store.close()

    def discard(self) -> None:
        self.store.close()
        self._stores.remove(self.shard)

    def _open(self) -> None:
        self.store = self._stores.open(self.shard)
        try:
            data = self.store.get(store_checkpoint.KEY)
            if data is None and self.store.scan(b"", b"\xff\xff", 1):
                raise StoreError("The store does not say which changelogs it came from.")
            self._checkpoint = StoreCheckpoint() if data is None else StoreCheckpoint.decode(data)
        except StoreError:
            self.store.close()
            raise

    def _check_starts(self, snapshot: OffsetSnapshot, is_afresh: bool) -> None:
        for topic in self._prefixes:
            if first := snapshot.first_offsets[topic, self.shard]:
                position = self._checkpoint.positions.get(topic)
                said = f"The first {first:,} offsets of {topic}[{self.shard}] were deleted"
                if is_afresh or position is None or position.next_offset < first:
                    raise DataLoss(
                        f"{said}, so shard {self.shard} cannot be restored whole. A state directory that "
                        "has this shard may hold the last copy: run a region there, or reset the app."
                    )
                log.error("%s. This region's store may be the last whole copy of that shard.", said)

    def _caught_up(self, at_ms: int) -> None:
        for topic in self._prefixes:
            position = self._checkpoint.positions[topic]
            position.caught_up_ms, position.caught_up_offset = at_ms, position.next_offset

    def _write(self, changes: Mapping[str, Changes]) -> None:
        writes = [(self._prefixes[topic], changed) for topic, changed in changes.items()]
        self.store.write([*writes, (b"", {store_checkpoint.KEY: self._checkpoint.encode()})])
        self._unflushed += sum(map(len, changes.values()))
