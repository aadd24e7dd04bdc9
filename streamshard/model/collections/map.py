"""A mapping in the order of its keys."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping, MutableMapping, ValuesView
from itertools import chain, islice, zip_longest
from operator import itemgetter
from typing import Any, TypeVar, overload

from streamshard.codec import MISSING
from streamshard.codec.types.faults import Fault
from streamshard.model.collections.base import FEW, Collection, checked_count
from streamshard.model.collections.keys import any_key
from streamshard.wire.items import Segment, bounds
from streamshard.wire.limits import KEY_BYTES, too_large

K = TypeVar("K")
V = TypeVar("V")
D = TypeVar("D")

_KEY, _VALUE = itemgetter(0), itemgetter(1)


class Map(Collection, MutableMapping[K, V]):
    """A field of an entity whose entries are stored one by one, and sorted by key."""

    __slots__ = ()
    _plain_class = dict

    def __init__(self, entries: Mapping[K, V] | Iterable[tuple[K, V]] = ()) -> None:
        super().__init__()
        self.update(entries)

    def __getitem__(self, key: K) -> V:
        value: V = self._buffer.get(self._whole(key))
        if value is MISSING:
            raise KeyError(key)
        return value

    @overload
    def get(self, key: K, /) -> V | None: ...

    @overload
    def get(self, key: K, /, default: V | D) -> V | D: ...

    def get(self, key: K, default: Any = None) -> Any:
        value = self._buffer.get(self._whole(key))
        return default if value is MISSING else value

    def __contains__(self, key: object) -> bool:
        return self._buffer.has(self._whole(key))

    def __setitem__(self, key: K, value: V) -> None:
        whole = self._whole(key)
        if self._length and self._buffer.has(whole):
            self._buffer.put(whole, key, value, False)
        elif len(position := self._position(key)) > KEY_BYTES:
            raise too_large(f"A key of {self._where}", len(position), KEY_BYTES)
        else:
            self._add(position, whole, key, value)

    def _add(self, position: bytes, whole: bytes, key: K, value: V) -> None:
        self._insert(position, whole, key, value)
        if position < self._low:
            self._low = position

    def _whole(self, key: Any) -> bytes:
        if key is not self._last[0] or not self._buffer.is_open:
            self._last = key, self._key(self._position(key))
        return self._last[1]

    def __delitem__(self, key: K) -> None:
        whole = self._whole(key)
        if not self._buffer.has(whole):
            raise KeyError(key)
        self._buffer.delete(whole)
        self._length -= 1

    def __iter__(self) -> Iterator[K]:
        return map(_KEY, self.range())

    def __reversed__(self) -> Iterator[K]:
        return map(_KEY, self.range(reverse=True))

    def items(self) -> ItemsView[K, V]:
        return _Items(self)

    def values(self) -> ValuesView[V]:
        return _Values(self)

    def range(
        self, start: Any = None, stop: Any = None, reverse: bool = False, limit: int | None = None
    ) -> Iterator[tuple[K, V]]:
        """The entries from `start` up to but not including `stop`. Either may be a tuple's first parts."""
        first, end = self._ends(start, stop)
        return self._scan(first, end, reverse, None if limit is None else checked_count(limit, "limit"))

    def first(self) -> tuple[K, V] | None:
        """The entry with the lowest key."""
        if (entry := next(self.range(limit=1), None)) is not None:
            self._low = self._position(entry[0])
        return entry

    def last(self) -> tuple[K, V] | None:
        """The entry with the highest key."""
        return next(self.range(reverse=True, limit=1), None)

    def floor(self, key: K) -> tuple[K, V] | None:
        """The entry with the highest key that is not above this one."""
        return next(self._scan(b"", self._position(key) + b"\0", True, 1), None)

    def popitem(self) -> tuple[K, V]:
        """Removes the entry with the lowest key, and returns it."""
        if (entry := self.first()) is None:
            raise KeyError("popitem from an empty Map")
        del self[entry[0]]
        return entry

    def clear(self) -> None:
        self.delete_range()

    def delete_range(self, start: Any = None, stop: Any = None) -> int:
        """Removes the entries that `range` would give, and returns how many they were."""
        self._buffer.check_open()
        first, end = self._ends(start, stop)
        keys = list(islice(chain.from_iterable(self._keys(first, end)), FEW + 1))
        count = len(keys) if len(keys) <= FEW else self._count(first, end)
        if count > FEW:
            self._replace_segments(first, end)
        else:
            for key in keys:
                self._buffer.delete(key)
        if count:
            self._length -= count
            if end is not None and first <= self._low:
                self._low = end
        return count

    def _count(self, start: bytes, stop: bytes | None) -> int:
        """The length is known, so it counts both what goes and what stays, until either ends."""
        others = chain(self._keys(b"", start), () if stop is None else self._keys(stop, None))
        inside = outside = 0
        for going, staying in zip_longest(self._keys(start, stop), others):
            if going is None:
                return inside
            if staying is None:
                break
            inside, outside = inside + len(going), outside + len(staying)
        return self._length - outside

    def _replace_segments(self, start: bytes, stop: bytes | None) -> None:
        """The new segment reaches to the nearest items, so that empty ones do not pile up."""
        skipped = len(self._access.prefix) + 8
        before = next(self._keys(b"", start, reverse=True), None)
        after = None if stop is None else next(self._keys(stop, None), None)
        start, stop = before[0][skipped:] + b"\0" if before else b"", after[0][skipped:] if after else None
        for stored in bounds(self._segments, start, stop):
            self._buffer.abandon(*stored)
        segments = [*(each for each in self._segments if each.start < start), Segment(start, 0)]
        if stop is not None:
            index = self._index(stop)
            segments += [Segment(stop, self._segments[index].number), *self._segments[index + 1 :]]
        self._divide(segments)

    def _position(self, key: Any) -> bytes:
        try:
            return any_key(key) if self._codec is None else self._codec.encode_key(key)
        except Fault as fault:
            raise fault.invalid(f"{self._where} (the key)") from None

    def _ends(self, start: Any, stop: Any) -> tuple[bytes, bytes | None]:
        encode = any_key if self._codec is None else self._codec.encode_bound
        try:
            return b"" if start is None else encode(start), None if stop is None else encode(stop)
        except Fault as fault:
            raise fault.invalid(f"{self._where} (the end of a range)") from None

    def _fill(self, items: Any) -> None:
        """A dict's key had no limit, so none applies here."""
        for key, value in items.items():
            position = self._position(key)
            self._add(position, self._key(position), key, value)

    def _plain(self) -> dict[K, V]:
        return dict(self.range())


class _Items(ItemsView[K, V]):
    _mapping: Map[K, V]

    def __iter__(self) -> Iterator[tuple[K, V]]:
        return self._mapping.range()


class _Values(ValuesView[V]):
    _mapping: Map[Any, V]

    def __iter__(self) -> Iterator[V]:
        return map(_VALUE, self._mapping.range())
