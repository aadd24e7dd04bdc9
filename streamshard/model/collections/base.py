"""What `Map` and `Log` share: items in the order of their keys, spread over segments."""

import bisect
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from streamshard.errors import InvalidValue
from streamshard.model.collections.access import Access, NoRecords
from streamshard.model.collections.buffer import Buffer
from streamshard.model.collections.items import ItemCodec
from streamshard.wire.items import CollectionHeader, Segment, bounds

FEW = 1_000
"""Up to this many items are deleted one by one. More are left to be cleaned up."""

_UNUSED = [Segment(b"", 0)]


class Collection:
    """An operation gets its own instance. Segments are shared between those, so they are never changed."""

    __slots__ = ("_access", "_buffer", "_codec", "_length", "_low", "_next", "_segments")

    _plain_class: ClassVar[type]

    def __init__(self) -> None:
        self._bind(None, Access(NoRecords()), 0, 0, b"", [])

    def _bind(
        self,
        codec: ItemCodec | None,
        access: Access,
        length: int,
        next: int,
        low: bytes,
        segments: list[Segment],
    ) -> None:
        self._codec = codec
        self._access = access
        self._buffer = Buffer(codec, access)
        self._length = length
        self._next = next
        self._low = low
        self._segments = segments or _UNUSED

    @classmethod
    def _open(cls, codec: ItemCodec, access: Access, header: CollectionHeader[Any]) -> Self:
        self = cls.__new__(cls)
        if header.inline:
            self._bind(codec, access, 0, 0, b"", [])
            self._fill(header.inline)
            self._buffer.is_changed = False
        else:
            self._bind(codec, access, header.length, header.next, header.low, header.segments)
        return self

    @classmethod
    def _without_items(cls, codec: ItemCodec, length: int) -> Self:
        self, access = cls.__new__(cls), Access(NoRecords())
        access.is_open = False
        self._bind(codec, access, length, 0, b"", [])
        return self

    def _fill(self, items: Any) -> None:
        """Adds those of a list or a dict."""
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
        if not self._length or not (self._access.is_open or other._access.is_open):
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
        if not self._access.is_open:
            self._buffer.check_open()
        segments = self._segments
        segment = segments[0] if len(segments) == 1 else segments[self._index(position)]
        return self._access.prefix + segment.number.to_bytes(8) + position

    def _index(self, position: bytes) -> int:
        return bisect.bisect_right(self._segments, position, key=lambda segment: segment.start) - 1

    def _insert(self, position: bytes, key: bytes, item_key: Any, value: Any) -> None:
        segments = self._segments
        if not segments[index := 0 if len(segments) == 1 else self._index(position)].number:
            used = Segment(segments[index].start, self._access.new_segment())
            self._segments = [*segments[:index], used, *segments[index + 1 :]]
            key = self._key(position)
        self._buffer.put(key, item_key, value, is_new=True)
        self._length += 1

    def _scan(
        self, start: bytes, stop: bytes | None, reverse: bool, limit: int | None
    ) -> Iterator[tuple[Any, ...]]:
        """Goes on from the last key that it gave, whatever the operation changes meanwhile."""
        buffer, access, skipped = self._buffer, self._access, len(self._access.prefix) + 8
        left = -1 if limit is None else limit
        while left:
            buffer.check_open()
            insertions, key = buffer.insertions, None
            for page in self._pages(start, stop, reverse, limit and left):
                for key, stored in page:
                    if (pair := buffer.pair(key, stored)) is not None:
                        yield pair
                        left -= 1
                        if not left or buffer.insertions != insertions or not access.is_open:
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


def checked_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
        raise InvalidValue(f"{name} must be a whole number from 0 up, not {value!r}.")
    return int(value)
