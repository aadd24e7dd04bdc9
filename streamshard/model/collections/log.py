"""A queue whose items keep their numbers."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any, Generic, TypeVar, overload

from streamshard.codec import MISSING
from streamshard.codec.types.faults import Fault
from streamshard.codec.types.scalars import check_int
from streamshard.errors import DataLoss
from streamshard.model.collections.base import FEW, Collection, checked_count
from streamshard.model.collections.keys import number_key
from streamshard.wire.items import bounds

T = TypeVar("T")
D = TypeVar("D")


class Log(Collection, Generic[T]):
    """A field of an entity whose items are stored one by one. They are numbered from 0."""

    __slots__ = ()
    _plain_class = list

    def __init__(self, items: Iterable[T] = ()) -> None:
        super().__init__()
        self.extend(items)

    def append(self, item: T) -> int:
        """Returns the item's number."""
        number = self._next
        position = number_key(number)
        if self._key_prefix and self._buffer.is_open:
            self._buffer.put(self._key_prefix + position, number, item, True)
            self._length += 1
        else:
            self._insert(position, self._key(position), number, item)
        self._next = number + 1
        return number

    def extend(self, items: Iterable[T]) -> None:
        for item in list(items) if items is self else items:
            self.append(item)

    @overload
    def get(self, number: int) -> T | None: ...

    @overload
    def get(self, number: int, default: D) -> T | D: ...

    def get(self, number: int, default: Any = None) -> Any:
        """The item of that number, if it is still here."""
        key = self._key(self._position(number))
        if not self._next - self._length <= number < self._next:
            return default
        item = self._buffer.get(key)
        if item is MISSING:
            raise DataLoss(f"{self._where} lacks its item {number}, which its entity's state refers to.")
        return item

    def first(self) -> tuple[int, T] | None:
        """The oldest item, with its number."""
        return self._numbered(self._next - self._length)

    def last(self) -> tuple[int, T] | None:
        """The newest item, with its number."""
        return self._numbered(self._next - 1)

    def _numbered(self, number: int) -> tuple[int, Any] | None:
        return (number, self.get(number)) if self._length else None

    def popleft(self) -> T:
        """Removes the oldest item, and returns it."""
        if (oldest := self.first()) is None:
            raise IndexError("pop from an empty Log")
        self.trim(self._length - 1)
        return oldest[1]

    def trim(self, keep: int) -> None:
        """Removes all but the newest `keep` items."""
        if type(keep) is not int or keep < 0:
            keep = checked_count(keep, "keep")
        if self._length <= keep:
            return
        first, end = self._next - self._length, self._next - keep
        if end - first == 1:
            self._buffer.delete(self._key(self._low or number_key(first)))
        elif end - first <= FEW:
            for number in range(first, end):
                self._buffer.delete(self._key(number_key(number)))
        else:
            self._buffer.check_open()
            self._buffer.abandon(*bounds(self._segments, number_key(first), number_key(end))[0])
        self._length, self._low = keep, number_key(end)

    def clear(self) -> None:
        """Removes every item. Numbers go on from where they were."""
        self.trim(0)

    def range(
        self,
        start: int | None = None,
        stop: int | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Iterator[tuple[int, T]]:
        """The items from the number `start` up to but not including `stop`, each with its number."""
        first = b"" if start is None else self._position(start)
        end = None if stop is None else self._position(stop)
        return self._scan(first, end, reverse, None if limit is None else checked_count(limit, "limit"))

    def __iter__(self) -> Iterator[T]:
        return map(itemgetter(1), self.range())

    def __reversed__(self) -> Iterator[T]:
        return map(itemgetter(1), self.range(reverse=True))

    def _position(self, number: int) -> bytes:
        try:
            return number_key(check_int(number))
        except Fault as fault:
            raise fault.invalid(f"{self._where} (the number)") from None

    def _fill(self, items: Any) -> None:
        self.extend(items)

    def _plain(self) -> list[T]:
        return list(self)
