"""Stores in memory, for tests and the simulator. Their contents outlive `close`, as a disk's would."""

import bisect

from streamshard.engine.state.overlay import between
from streamshard.errors import StoreError
from streamshard.store.protocol import Writes


class MemoryStore:
    def __init__(self, contents: dict[bytes, bytes]) -> None:
        self._contents = contents
        self._order = sorted(contents)
        self._is_closed = False

    def get(self, key: bytes, /) -> bytes | None:
        self._check_open()
        return self._contents.get(key)

    def scan(self, start: bytes, stop: bytes, limit: int, reverse: bool = False) -> list[tuple[bytes, bytes]]:
        self._check_open()
        return [(key, self._contents[key]) for key in between(self._order, start, stop, limit, reverse)]

    def write(self, writes: Writes) -> None:
        self._check_open()
        for prefix, changes in writes:
            for name, value in changes.items():
                key = prefix + name
                if value is not None:
                    is_new, self._contents[key] = key not in self._contents, value
                    if is_new:
                        bisect.insort(self._order, key)
                elif key in self._contents:
                    del self._order[bisect.bisect_left(self._order, key)], self._contents[key]

    def flush(self) -> None:
        self._check_open()

    def purge(self, age_s: float) -> None:
        self._check_open()

    def close(self) -> None:
        self._is_closed = True

    def _check_open(self) -> None:
        if self._is_closed:
            raise StoreError("The store is closed.")


class MemoryStores:
    def __init__(self) -> None:
        self.contents: dict[int, dict[bytes, bytes]] = {}

    def open(self, shard: int) -> MemoryStore:
        return MemoryStore(self.contents.setdefault(shard, {}))

    def remove(self, shard: int) -> None:
        self.contents.pop(shard, None)

    def shards(self) -> list[int]:
        return sorted(shard for shard in self.contents if shard >= 0)
