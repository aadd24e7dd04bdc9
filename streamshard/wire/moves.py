"""What a reshard leaves behind in the partitions that keys have left."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from streamshard.codec import VersionedCodec
from streamshard.errors import InvalidValue
from streamshard.wire.formats import engine_codec
from streamshard.wire.limits import RESENT_BYTES, decode_key, record_size
from streamshard.wire.records import Incoming, headers_of

MOVED = "streamshard.moved"
"""On a tombstone whose key lives on. Its value is the partition that the key went to."""


@dataclass(slots=True)
class MovedInput:
    """Below `end_offset`, each record that this change of count takes elsewhere was copied there."""

    topic: str
    topic_id: str
    end_offset: int
    old_shards: int
    new_shards: int

    def covers(self, shard: int, record: Incoming, partition_for: Callable[[str, int], int]) -> bool:
        """A record that was already misplaced is left to be forwarded, and so stays behind the others."""
        if record.offset() >= self.end_offset or (key := routing_key(record)) is None:
            return False
        return partition_for(key, self.old_shards) == shard != partition_for(key, self.new_shards)


@dataclass(slots=True)
class Moves:
    """Of one shard's inboxes."""

    inputs: list[MovedInput] = field(default_factory=list)

    def of(self, topic: str, topic_id: str) -> list[MovedInput]:
        return [each for each in self.inputs if (each.topic, each.topic_id) == (topic, topic_id)]


def remaining(
    moved: list[MovedInput], shard: int, records: Iterable[Incoming], partition_for: Callable[[str, int], int]
) -> list[Incoming]:
    """The records that are still this shard's to take."""
    return [r for r in records if not any(each.covers(shard, r, partition_for) for each in moved)]


def routing_key(record: Incoming) -> str | None:
    """None for a record that cannot be written to another partition. It is dealt with where it is."""
    key, headers = record.key(), headers_of(record)
    if headers is None or record_size(key, record.value(), headers) > RESENT_BYTES:
        return None
    try:
        return decode_key(key)
    except InvalidValue:
        return None


def moved_to(record: Incoming) -> int | None:
    """For a reshard's tombstone, the partition in which its key lives on."""
    target = dict(headers_of(record) or ()).get(MOVED) if record.value() is None else None
    return int(target) if target and target.isdigit() else None


MOVES = engine_codec(Moves, since=2)

CODECS: list[VersionedCodec[Any]] = [MOVES]
