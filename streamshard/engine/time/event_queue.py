"""What waits for one type's watermark in one shard, on disk: ordered mail, event timers, windows to close.

Entries leave in the order of their times, then of their origins. An entity that has not finished one gets no
other, since the first may set a timer that comes before the second.
"""

import heapq

from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.timers import Earliest
from streamshard.wire import keys, keyspaces, stored
from streamshard.wire.stored import Timer

TIMERS = b"~"
"""In place of an origin. Timers follow the messages of their time, and a window closes last."""
CLOSINGS = b"\xff"

_MOST_PUT_ASIDE = 20_000


class EventQueue:
    def __init__(self, store: SystemStore, type_name: str) -> None:
        self._store = store
        self._prefix = keys.EVENT_QUEUE + type_name.encode() + b"\0"
        self._order = Earliest(store, self._prefix)
        self._aside: dict[bytes, list[bytes]] = {}
        """By entity. While one is free, its first entry is not among them."""
        self._aside_count = 0

    @property
    def first_ms(self) -> int | None:
        return None if (key := self._order.first()) is None else self.time_ms(key)

    @property
    def earliest_ms(self) -> int | None:
        """With those that were put aside."""
        firsts = filter(None, (self._order.first(), *(heap[0] for heap in self._aside.values())))
        return min(map(self.time_ms, firsts), default=None)

    def time_ms(self, key: bytes) -> int:
        return int.from_bytes(key[len(self._prefix) : len(self._prefix) + 8])

    def key_of(self, time_ms: int, origin: bytes, sequence: int, owner: bytes) -> bytes:
        return b"%b%b%b\0%b%b" % (self._prefix, keys.number(time_ms), origin, keys.number(sequence), owner)

    def add(self, key: bytes, entry: Timer, *, may_exist: bool = False) -> None:
        if not may_exist or self._store.get(key) is None:
            self._store.save(keyspaces.EVENT_QUEUE, key[len(keys.EVENT_QUEUE) :], entry, is_new=True)
            self._store.counts["$events"] += 1
            self._order.add(key)

    def cancel(self, key: bytes, address: bytes) -> None:
        if self._store.get(key) is not None:
            self.remove(key)
            self.bring_back(address)

    def remove(self, key: bytes) -> None:
        self._order.skip(key)
        self._store.delete(key)
        self._store.counts["$events"] -= 1

    def due(self, watermark_ms: int) -> bytes | None:
        key = self._order.first()
        is_due = key is not None and self.time_ms(key) < watermark_ms
        return key if is_due and self._aside_count < _MOST_PUT_ASIDE else None

    def read(self, key: bytes) -> Timer:
        return self._store.require(key, stored.TIMER)

    def put_aside(self, key: bytes, address: bytes) -> None:
        self._order.skip(key)
        heapq.heappush(self._aside.setdefault(address, []), key)
        self._aside_count += 1

    def bring_back(self, address: bytes) -> None:
        """The entity's next entry, if any was put aside."""
        while heap := self._aside.get(address):
            key = heapq.heappop(heap)
            self._aside_count -= 1
            if not heap:
                del self._aside[address]
            if self._store.get(key) is not None:
                return self._order.add(key)
        return None
