"""Which entities and workflows are in memory, and which of them leave first."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

Stamp: TypeAlias = tuple[int, int]
"""The region's turn, which orders uses even while the clock stands still, and the shard's time."""

_RESIDENT_BYTES = 600
_DECODED_RATIO = 8


class Resident(Protocol):
    key: bytes
    size: int
    """Its encoded size."""
    used: Stamp


R = TypeVar("R", bound=Resident)


class ActivationCache(Generic[R]):
    """One type's residents in one shard, least recently used first.

    `release` is asked before one leaves. One that refuses is held aside until its next use, so that no
    sweep meets it again. One that the open batch has touched always stays.
    """

    def __init__(self, active: "ActiveSet", release: Callable[[R], bool]) -> None:
        self.touched: dict[bytes, R] = {}
        self.order: OrderedDict[bytes, R] = OrderedDict()
        self.held: dict[bytes, R] = {}
        self._active = active
        self._release = release
        active.members.append(self)

    def __iter__(self) -> Iterator[R]:
        return iter([*self.order.values(), *self.held.values()])

    def __len__(self) -> int:
        return len(self.order) + len(self.held)

    def peek(self, key: bytes) -> R | None:
        return self.order.get(key) or self.held.get(key)

    def touch(self, key: bytes, stamp: Stamp) -> R | None:
        resident = self.order.get(key)
        if resident is not None:
            self.order.move_to_end(key)
        elif self.held and key in self.held:
            resident = self.order[key] = self.held.pop(key)
        else:
            return None
        resident.used = stamp
        self.touched[key] = resident
        return resident

    def add(self, resident: R) -> None:
        self.order[resident.key] = self.touched[resident.key] = resident
        self._active.count += 1
        self._active.size += resident.size

    def resize(self, resident: R, size: int) -> None:
        self._active.size += size - resident.size
        resident.size = size

    def remove(self, resident: R) -> None:
        if self.order.pop(resident.key, None) is None:
            del self.held[resident.key]
        self._active.count -= 1
        self._active.size -= resident.size

    def oldest(self) -> R | None:
        for resident in self.order.values():
            return None if resident.key in self.touched else resident
        return None

    def evict(self, most: int, last_turn: int | None = None, last_ms: int | None = None) -> None:
        """Evicts up to `most` of those that were last used no later than a turn, or a time."""
        index, last = (0, last_turn) if last_ms is None else (1, last_ms)
        leaving: list[R] = []
        for resident in self.order.values():
            if len(leaving) >= most or resident.key in self.touched or resident.used[index] > (last or 0):
                break
            leaving.append(resident)
        order, active, release = self.order, self._active, self._release
        for resident in leaving:
            if release(resident):
                del order[resident.key]
                active.count -= 1
                active.size -= resident.size
            elif resident.key not in self.touched:
                self.held[resident.key] = order.pop(resident.key)

    def close(self) -> None:
        self._active.members.remove(self)
        self._active.count -= len(self)
        self._active.size -= sum(resident.size for resident in self)
        for collection in (self.order, self.held, self.touched):
            collection.clear()


class ActiveSet:
    """The region's bound on residents, by count and by estimated memory."""

    def __init__(self, max_count: int, max_bytes: int) -> None:
        self.members: list[ActivationCache[Any]] = []
        self.count = 0
        self.size = 0
        self.turn = 0
        self._max_count = max_count
        self._max_bytes = max_bytes

    @property
    def memory_bytes(self) -> int:
        return self.count * _RESIDENT_BYTES + self.size * _DECODED_RATIO

    def enforce(self) -> None:
        """Evicts the least recently used until the bounds hold, or no one else can leave."""
        if not self._excess():
            return
        heap = [(r.used[0], i) for i, member in enumerate(self.members) if (r := member.oldest())]
        heapq.heapify(heap)
        while heap and (excess := self._excess()):
            turn, index = heapq.heappop(heap)
            member = self.members[index]
            member.evict(excess, last_turn=turn)
            if (resident := member.oldest()) is not None:
                heapq.heappush(heap, (resident.used[0], index))

    def _excess(self) -> int:
        memory = self.memory_bytes
        by_size = -((self._max_bytes - memory) * self.count // memory) if memory > self._max_bytes else 0
        return max(self.count - self._max_count, by_size, 0)
