"""What `Map` and `Log` share: items in the order of their keys, spread over segments."""

import bisect
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from streamshard.codec import MISSING
from streamshard.errors import InvalidValue
from streamshard.model.collections.access import Access, NoRecords
from streamshard.model.collections.buffer import Buffer
from streamshard.model.collections.items import ItemCodec
from streamshard.wire.items import CollectionHeader, Segment, bounds

FEW = 1_000
"""Up to this many items are deleted one by one. More are left to be cleaned up."""


class Collection:
    """Between operations, one that belongs to an entity is as its header says, and holds no items."""

    __slots__ = (
        *("_access", "_buffer", "_codec", "_length", "_low", "_next", "_segments"),
        *("_body", "_header", "_key_prefix", "_last", "_tail"),
    )

    _plain_class: ClassVar[type]

    def __init__(self) -> None:
        self._bind(None, Access(NoRecords()), _header_of(0))

    def _bind(self, codec: ItemCodec | None, access: Access, header: CollectionHeader[Any]) -> None:
        self._codec = codec
        self._access = access
        self._buffer = Buffer(codec, access)
        self._length, self._next, self._low = header.length, header.next, header.low
        self._divide(header.segments or [Segment(b"", 0)])
        self._header = header
        """As it is stored. `_body` is its encoding, and `_tail` the end of that."""
        self._body: bytes | None = None
        self._tail = b""

    def _divide(self, segments: list[Segment]) -> None:
        self._segments = segments
        is_simple = len(segments) == 1 and segments[0].number
        self._key_prefix = self._access.prefix + segments[0].number.to_bytes(8) if is_simple else b""
        """That of every item, as is usual. Otherwise it is empty."""
        self._last: tuple[Any, bytes] = (MISSING, b"")
        """The last key of a map that was used, and its whole key: it is often written after it is read."""

    @classmethod
    def _open(cls, codec: ItemCodec, access: Access, header: CollectionHeader[Any], body: bytes) -> Self:
        self = cls.__new__(cls)
        self._bind(codec, access, _header_of(0) if header.inline else header)
        if header.inline:
            self._fill(header.inline)
            self._buffer.is_changed = False
        self._header, self._body = header, body
        return self

    @classmethod
    def _without_items(cls, codec: ItemCodec, length: int) -> Self:
        self = cls.__new__(cls)
        self._bind(codec, Access(NoRecords()), _header_of(length))
        self._buffer.is_open = False
        return self

    def _fill(self, items: Any) -> None:
        """Adds those of a list or a dict that was stored, while it is empty."""
        raise NotImplementedError

    def _plain(self) -> Any:
        """All items, as a list or a dict."""
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError

    @property
    def _where(self) -> str:
        return type(self).__name__ if self._codec is None else self._codec.where

    def __len__(self) -> int:
        return self._length

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            is_plain = isinstance(other, self._plain_class)
            return len(self) == len(other) and self._plain() == other if is_plain else NotImplemented  # type: ignore[arg-type]
        if len(self) != len(other):
            return False
        if not self._length or not (self._buffer.is_open or other._buffer.is_open):
            return True
        return bool(self._plain() == other._plain())

    def __repr__(self) -> str:
        if self._codec is None:
            return f"{type(self).__name__}({self._plain()!r})"
        return f"<{type(self).__name__} of {self._length} {'item' if self._length == 1 else 'items'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds the items itself."""
        return type(self), (self._plain(),)

    def _key(self, position: bytes) -> bytes:
        """The whole key of the item that sorts as `position`. No item is stored under segment 0."""
        if not self._buffer.is_open:
            self._buffer.check_open()
        if self._key_prefix:
            return self._key_prefix + position
        return self._access.prefix + self._segments[self._index(position)].number.to_bytes(8) + position

    def _index(self, position: bytes) -> int:
        return bisect.bisect_right(self._segments, position, key=lambda segment: segment.start) - 1

    def _insert(self, position: bytes, key: bytes, item_key: Any, value: Any) -> None:
        segments = self._segments
        if not self._key_prefix and not segments[index := self._index(position)].number:
            used = Segment(segments[index].start, self._access.new_segment())
            self._divide([*segments[:index], used, *segments[index + 1 :]])
            key = self._key(position)
        self._buffer.put(key, item_key, value, True)
        self._length += 1

    def _scan(
        self, start: bytes, stop: bytes | None, reverse: bool, limit: int | None
    ) -> Iterator[tuple[Any, ...]]:
        """Goes on from the last key that it gave, whatever the operation changes meanwhile."""
        buffer, skipped = self._buffer, len(self._access.prefix) + 8
        left = -1 if limit is None else limit
        while left:
            buffer.check_open()
            insertions, key, item = buffer.insertions, None, buffer.item
            for page in self._pages(start, stop, reverse, limit and left):
                for key, stored in page:
                    if (pair := item(key, stored)) is not None:
                        yield pair
                        left -= 1
                        if not left or buffer.insertions != insertions or not buffer.is_open:
                            break
                else:
                    continue
                break
            else:
                return
            start, stop = (start, key[skipped:]) if reverse else (key[skipped:] + b"\0", stop)

    def _pages(
        self, start: bytes, stop: bytes | None, reverse: bool, wanted: int | None
    ) -> Iterator[list[tuple[bytes, bytes]]]:
        prefix = self._access.prefix
        for first, end in (
            bounds(self._segments, max(start, self._low), stop, reverse) if self._length else ()
        ):
            yield from self._buffer.pages(prefix + first, prefix + end, reverse, wanted)

    def _keys(self, start: bytes, stop: bytes | None, reverse: bool = False) -> Iterator[list[bytes]]:
        """The whole keys of the items in a range, a page at a time. Nothing is decoded."""
        written = self._buffer.written
        for page in self._pages(start, stop, reverse, None):
            if keys := [key for key, _ in page if written.get(key, key) is not None]:
                yield keys


def _header_of(length: int) -> CollectionHeader[Any]:
    return CollectionHeader(length, 0, b"", [], None)


def checked_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
        raise InvalidValue(f"{name} must be a whole number from 0 up, not {value!r}.")
    return int(value)
