"""Each kind of record in the engine topic: its key, its codec, its owner, and the positions that it holds.

Whatever copies, moves or erases a shard's records works from this list, and so treats every kind alike.
"""

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from streamshard.codec import Schemas, VersionedCodec
from streamshard.errors import DataLoss
from streamshard.wire import event_time, items, journal, keys, moves, repairs, stored

T = TypeVar("T")

_BY_PREFIX: dict[bytes, "Keyspace[Any]"] = {}


@dataclass(frozen=True)
class Keyspace(Generic[T]):
    prefix: bytes
    codec: VersionedCodec[T]
    owner: Literal["key", "value", "shard"]
    """Where its entity or workflow is named: after the prefix, in `type_name` and `key`, or nowhere."""
    positions: tuple[str, ...] = ()
    """The fields, as dotted paths, that hold a partition or an offset of Kafka."""
    other_codecs: tuple[VersionedCodec[Any], ...] = ()
    """If its records have several types. Their fingerprints tell them apart."""

    def __post_init__(self) -> None:
        if _BY_PREFIX.setdefault(self.prefix, self) is not self:
            raise RuntimeError(f"Two keyspaces have the prefix {self.prefix!r}.")

    def codec_of(self, value: bytes) -> VersionedCodec[Any]:
        return next((codec for codec in self.other_codecs if value.startswith(codec.prefixes)), self.codec)


CHECKPOINT = Keyspace(keys.CHECKPOINT, stored.CHECKPOINT, "shard", ("next_offsets",))
ORIGINS = Keyspace(keys.ORIGINS, stored.ORIGINS, "shard", ("topic_ids",))
APPLIED_TTL = Keyspace(keys.APPLIED_TTL, stored.APPLIED_TTL, "shard")
TIMER = Keyspace(keys.TIMER, stored.TIMER, "value", ("envelope.partition", "envelope.offset"))
NAMED_TIMER = Keyspace(keys.NAMED_TIMER, stored.NAMED_TIMER, "key", ("send.partition",))
MAILBOX = Keyspace(
    keys.GATE, stored.GATE, "key", ("tentative.sends.partition", "tentative.timers.timer.send.partition")
)
MAIL = Keyspace(keys.MAIL, stored.ENVELOPE, "key", ("partition", "offset"))
HOLDER_MAIL = Keyspace(keys.HOLDER_MAIL, stored.ENVELOPE, "key", ("partition", "offset"))
SEEN = Keyspace(keys.SEEN, stored.SEEN, "key")
SEEN_BY_OPERATION = Keyspace(keys.SEEN_BY_OPERATION, stored.SEEN, "key")
REMEMBERED = Keyspace(keys.REMEMBERED, stored.REMEMBERED, "key")
RUN = Keyspace(keys.RUN, journal.RUN, "key")
RUN_PART = Keyspace(
    keys.RUN_PART, stored.ENVELOPE, "key", ("partition", "offset"), (journal.PAGE, journal.WAITER)
)
UNFINISHED = Keyspace(keys.UNFINISHED, journal.UNFINISHED, "key")
ITEM = Keyspace(keys.ITEM, items.OPAQUE, "key")
SEGMENT_COUNT = Keyspace(keys.SEGMENT_COUNT, items.SEGMENT_COUNT_CODEC, "key")
GARBAGE = Keyspace(keys.GARBAGE, items.GARBAGE_CODEC, "key")
EVENT_QUEUE = Keyspace(keys.EVENT_QUEUE, stored.TIMER, "value", ("envelope.partition", "envelope.offset"))
SESSION = Keyspace(keys.SESSION, event_time.SESSION, "key")
EVENT_PROGRESS = Keyspace(keys.EVENT_PROGRESS, event_time.PROGRESS, "shard")
REPAIR = Keyspace(keys.REPAIR, repairs.CHANGE, "key")
MOVES = Keyspace(keys.MOVES, moves.MOVES, "shard", ("inputs.end_offset",))
# These two name their entity only by a hash. Where keys move, every shard needs all of them.
ERASED_ID = Keyspace(keys.ERASED_ID, stored.SEEN, "shard")
ERASURE = Keyspace(keys.ERASURE, repairs.CHANGE, "shard")


def keyspace_of(key: bytes) -> Keyspace[Any]:
    if (space := _BY_PREFIX.get(key[:2])) is None:
        raise DataLoss(f"The engine's record {key[:80]!r} is of a kind that a later release wrote. Upgrade.")
    return space


def owner_of(key: bytes, value: bytes, schemas: Schemas) -> tuple[str, bytes] | None:
    """The type and key of the entity or workflow that a record belongs to. None if it is the shard's own."""
    space = keyspace_of(key)
    if space.owner == "key":
        return keys.split_owner(key)[:2]
    if space.owner == "shard":
        return None
    record = space.codec.decode(value, schemas)
    return None if record.type_name.startswith("$") else (record.type_name, record.key)
