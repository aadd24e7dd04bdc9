"""How collections are stored. An entity's state has a header for each, and the engine topic has the items.

An item's key is `keys.ITEM`, its entity, a segment's number and its own key in a form that sorts. A header
divides the range of keys into segments, and only the items of those segments exist. So a range is deleted by
giving it a new segment. A number is not used again while anything is stored under it.
"""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from streamshard.codec import VersionedCodec
from streamshard.wire import keys
from streamshard.wire.formats import engine_codec

T = TypeVar("T")

FORMAT = 2
"""The first that has collections."""

QUERY = "$items"

CHANGE_BYTES = 64 << 20
"""Of all the items that one operation writes or deletes."""


@dataclass(slots=True)
class Segment:
    start: bytes
    """It reaches up to the next one's start."""
    number: int
    """0 until its first item."""


@dataclass(slots=True)
class CollectionHeader(Generic[T]):
    length: int
    next: int
    """The number of a log's next item."""
    low: bytes
    """No item of a map sorts below it. It spares scans the wade through deleted keys."""
    segments: list[Segment]
    inline: T
    """The list or dict that the field was before. The first change moves its items out."""


@dataclass(slots=True)
class SegmentCount:
    """Present from an entity's first item until the entity and all its items are gone."""

    last_number: int


@dataclass(slots=True)
class Garbage:
    """A range of items that no longer exist, and are still stored."""

    start: bytes
    """It moves on as they are cleaned up."""
    stop: bytes


@dataclass(slots=True)
class ItemPage:
    """The answer to `QUERY`, for a client that reads Avro."""

    items: list[bytes]
    after: bytes | None
    """Where the next page goes on, if there is one."""


SEGMENT_COUNT_CODEC = engine_codec(SegmentCount, since=FORMAT)
GARBAGE_CODEC = engine_codec(Garbage, since=FORMAT)
PAGE_CODEC = engine_codec(ItemPage, since=FORMAT)
OPAQUE: Any = None
"""An item has a schema of the app's, as state has, so the engine has no codec for it: copy its bytes."""
CODECS: list[VersionedCodec[Any]] = [SEGMENT_COUNT_CODEC, GARBAGE_CODEC, PAGE_CODEC]


def garbage(owner: bytes, start: bytes, stop: bytes) -> tuple[bytes, bytes]:
    """The record that has a range cleaned up. Both ends are what follows the owner in an item's key."""
    return keys.GARBAGE + owner + start, GARBAGE_CODEC.encode(Garbage(start, stop), FORMAT)


def bounds(
    segments: list[Segment], start: bytes, stop: bytes | None, reverse: bool = False
) -> list[tuple[bytes, bytes]]:
    """The stored ranges that hold the items from `start` up to `stop`, as `garbage` takes them."""
    found = []
    for index, segment in enumerate(segments, 1):
        first, end = max(start, segment.start), segments[index].start if index < len(segments) else None
        if stop is not None and (end is None or stop < end):
            end = stop
        if segment.number and (end is None or first < end):
            number = segment.number.to_bytes(8)
            found.append((number + first, (segment.number + 1).to_bytes(8) if end is None else number + end))
    return found[::-1] if reverse else found
