"""A shard's timers, which live on disk in the order of their due times."""

import heapq

from streamshard.engine.state.system_store import SystemStore
from streamshard.wire import keys, keyspaces, stored
from streamshard.wire.stored import Timer

_WINDOW = 1_000
_EVERYTHING = b"\xff"


class Earliest:
    """Keeps only the first keys under a prefix in memory: all of those up to `_boundary`."""

    def __init__(self, store: SystemStore, prefix: bytes) -> None:
        self._store = store
        self._prefix = prefix
        self._heap: list[bytes] = []
        self._near = set[bytes]()
        self._boundary = b""

    def __contains__(self, key: bytes) -> bool:
        return key in self._near or self._store.get(key) is not None

    def add(self, key: bytes) -> None:
        """For a key that is in the store."""
        if key <= self._boundary:
            self._near.add(key)
            heapq.heappush(self._heap, key)
            if len(self._heap) > 4 * _WINDOW:
                self._shrink()

    def skip(self, key: bytes) -> None:
        self._near.discard(key)

    def first(self) -> bytes | None:
        heap = self._heap
        while True:
            while heap and heap[0] not in self._near:
                heapq.heappop(heap)
            if heap:
                return heap[0]
            if self._boundary == _EVERYTHING:
                return None
            heap[:] = [key for key, _ in self._store.scan(self._prefix, self._boundary, _WINDOW)]
            self._near = set(heap)
            self._boundary = heap[-1] if len(heap) == _WINDOW else _EVERYTHING

    def _shrink(self) -> None:
        self._heap[:] = sorted(self._near)
        if len(self._heap) > 2 * _WINDOW:
            del self._heap[_WINDOW:]
            self._near = set(self._heap)
            self._boundary = self._heap[-1]


class Timers:
    def __init__(self, store: SystemStore) -> None:
        self._store = store
        self._counts = store.counts
        self._order = order = Earliest(store, keys.TIMER)
        self.first = order.first
        self.skip = order.skip
        """Leaves a timer on disk, for a region whose code knows its type."""

    def set(self, due_ms: int, timer: Timer) -> int:
        """Returns the sequence number that, with the due time, cancels it."""
        sequence = self._store.next_sequence()
        self.add(due_ms, sequence, timer)
        return sequence

    def add(self, due_ms: int, sequence: int, timer: Timer) -> None:
        key = keys.timer(due_ms, sequence)
        self._store.save(keyspaces.TIMER, key[len(keys.TIMER) :], timer, is_new=True)
        self._counts["$timers"] += 1
        self._order.add(key)

    def cancel(self, due_ms: int, sequence: int) -> None:
        """Does nothing if it has fired."""
        if (key := keys.timer(due_ms, sequence)) in self._order:
            self.remove(key)

    def remove(self, key: bytes) -> None:
        self.skip(key)
        self._store.delete(key)
        self._counts["$timers"] -= 1

    def read(self, key: bytes) -> Timer:
        return self._store.require(key, stored.TIMER)
