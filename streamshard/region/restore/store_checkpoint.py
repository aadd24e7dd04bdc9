"""What a store is a copy of, and whether replaying from there gives the truth."""

from typing import Self

import msgspec

from streamshard.errors import DataLoss, StoreError
from streamshard.kafka.protocol import NO_TOPIC_ID
from streamshard.region.restore.offset_snapshot import OffsetSnapshot

KEY = b"\x00lineage"
VERSION = 1

_CLOCK_SLACK_MS = 1_000


class Position(msgspec.Struct):
    topic_id: str
    next_offset: int
    caught_up_ms: int
    """Every deletion that the store has yet to see could still be read at this time, or came later."""
    caught_up_offset: int = 0
    """Where the store stood then."""

    def could_hide_deletion(self, end_offset: int) -> bool:
        """A deletion takes two offsets, with its commit marker."""
        return self.next_offset > 0 and end_offset - self.caught_up_offset > 1


class StoreCheckpoint(msgspec.Struct):
    """Written in the same batch as the records that it describes."""

    version: int = VERSION
    cluster_id: str = ""
    positions: dict[str, Position] = {}

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            store_checkpoint = msgspec.json.decode(data, type=cls)
        except msgspec.DecodeError as error:
            raise StoreError(f"The store's own record cannot be read: {error}") from None
        if store_checkpoint.version != VERSION:
            raise StoreError(
                f"The store has format {store_checkpoint.version}, and this release reads {VERSION}."
            )
        return store_checkpoint

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def was_reset(self, snapshot: OffsetSnapshot) -> bool:
        """A store from before the brokers had topic ids cannot tell, and so counts as reset."""
        ids = {position.topic_id for position in self.positions.values()}
        return NO_TOPIC_ID in ids or not ids.isdisjoint(snapshot.reset_ids)

    def check(self, snapshot: OffsetSnapshot, shard: int, *, is_reading: bool) -> None:
        """Raises `DataLoss` if the store holds what Kafka has lost. A reader may outrun the snapshot."""
        way_out = (
            "The store may be the last copy of that state, so it is left as it is. "
            "If you do not need it, remove the state directory."
        )
        if self.positions and self.cluster_id != snapshot.cluster_id:
            raise DataLoss(
                f"The store of shard {shard} was built from the Kafka cluster {self.cluster_id}, "
                f"and these brokers are {snapshot.cluster_id}. {way_out}"
            )
        for topic, position in self.positions.items():
            if (end := snapshot.end_offsets.get((topic, shard))) is None:
                continue
            if position.topic_id != snapshot.topics[topic].id:
                raise DataLoss(f"Topic {topic} was recreated since shard {shard} was stored here. {way_out}")
            if position.next_offset > end and not is_reading:
                raise DataLoss(
                    f"{topic}[{shard}] ends at offset {end}, but the store has read it up to "
                    f"{position.next_offset}: Kafka has lost committed records. {way_out}"
                )

    def may_miss_deletion(self, topic: str, end_offset: int, now_ms: int, tombstone_ms: int) -> bool:
        """Half the retention is left as a margin for the difference between clocks."""
        position = self.positions.get(topic)
        if position is None or not position.could_hide_deletion(max(end_offset, position.next_offset)):
            return False
        return not -_CLOCK_SLACK_MS <= now_ms - position.caught_up_ms <= tombstone_ms // 2
