"""The items of one type's collections in one shard: reading them, storing changes, and cleaning up.

Deleting many items only records their range. A timer of the entity then removes a page in each batch.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any, Protocol

from streamshard.engine.environment import RECORD_OVERHEAD_BYTES, Environment
from streamshard.engine.state.overlay import Changes, Table
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.state.write_set import WriteSet
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.timers import Timers
from streamshard.errors import StoreError, TryLater
from streamshard.wire import items, keys, keyspaces
from streamshard.wire.limits import RECORD_BYTES
from streamshard.wire.stored import Tentative, Timer, TimerKind

CLEAN_UP = "$items"
"""The name of the timer."""

_GARBAGE_KIND = keys.GARBAGE[1]
_CLEANED_AT_ONCE = 5_000
_FIRST_PAGE = 16
_MOST_PAGE = 256


class StoreFailed(TryLater):
    """Carries a `StoreError` through users' code, which must not take it for its own failure."""


class _Source(Protocol):
    def get(self, key: bytes, /) -> bytes | None: ...

    def range(self, start: bytes, stop: bytes, limit: int, reverse: bool, /) -> list[tuple[bytes, bytes]]: ...


class Collections:
    def __init__(
        self, env: Environment, type_name: str, clock: ShardClock, store: SystemStore, timers: Timers
    ) -> None:
        self.env = env
        self.rewrites: deque[tuple[bytes, bytes, bytes]] = deque()
        """Keys with their old and new forms. Any thread may add one."""
        self._type_name = type_name
        self._clock = clock
        self._store = store
        self._timers = timers
        self._to_clean: dict[bytes, None] = {}

    def records(
        self, key: bytes, tentative: Tentative | None, writes: WriteSet, *, is_task: bool = False
    ) -> "ItemRecords":
        """A task starts once all before it is in the store, and reads only that."""
        if self.rewrites:
            self._rewrite()
        source: _Source = self._store.settled() if is_task else self._store
        if tentative is not None and tentative.items:
            source = Table(_Under(source), "", b"")
            source.open.update(tentative.items)
        return ItemRecords(self, keys.owner(self._type_name, key), source, writes)

    def apply(self, key: bytes, changes: Changes) -> None:
        size = 0
        for record_key, data in changes.items():
            size += RECORD_OVERHEAD_BYTES if data is None else RECORD_OVERHEAD_BYTES + len(data)
            if record_key[1] == _GARBAGE_KIND:
                self._to_clean[key] = None
        self._store.open.update(changes)
        self.env.budget.add(size)

    def deletion(self, key: bytes, pending: Changes) -> Changes:
        """What deletes every item that an entity has, and those among the pending changes."""
        owner = keys.owner(self._type_name, key)
        count_key = keys.SEGMENT_COUNT + owner
        if (data := pending.get(count_key) or self._store.get(count_key)) is None:
            return {}
        last_number = self._store.decode(count_key, data, items.SEGMENT_COUNT_CODEC).last_number
        # With the count, lest an earlier clean-up remove it while a transaction holds these changes.
        return dict([(count_key, data), items.garbage(owner, b"", (last_number + 1).to_bytes(8))])

    def delete_all(self, key: bytes) -> None:
        self.apply(key, self.deletion(key, {}))

    def delete_segments(self, key: bytes, numbers: set[int]) -> None:
        owner = keys.owner(self._type_name, key)
        self.apply(
            key, dict(items.garbage(owner, n.to_bytes(8), (n + 1).to_bytes(8)) for n in sorted(numbers))
        )

    def scan(
        self, key: bytes, ranges: list[tuple[bytes, bytes]], reverse: bool
    ) -> Iterator[tuple[bytes, bytes]]:
        """Committed items, under what follows the owner in their keys."""
        prefix, size = keys.ITEM + keys.owner(self._type_name, key), _FIRST_PAGE
        for first, end in ranges:
            start, stop = prefix + first, prefix + end
            while page := self._store.range(start, stop, size, reverse):
                yield from ((each[len(prefix) :], data) for each, data in page)
                start, stop = (start, page[-1][0]) if reverse else (page[-1][0] + b"\0", stop)
                size = min(2 * size, _MOST_PAGE)

    def clean_up(self, key: bytes) -> None:
        store, owner, left = self._store, keys.owner(self._type_name, key), _CLEANED_AT_ONCE
        prefix = keys.ITEM + owner
        while left > 0 and (found := store.scan(keys.GARBAGE + owner, limit=1)):
            ((garbage_key, data),) = found
            garbage = store.decode(garbage_key, data, items.GARBAGE_CODEC)
            page = store.range(prefix + garbage.start, prefix + garbage.stop, size := min(left, _MOST_PAGE))
            for item_key, _ in page:
                store.delete(item_key)
            # Large items count for more, so that a batch reads only so much.
            left -= 1 + len(page) + sum([len(item) for _, item in page]) // 4_000
            if len(page) == size:
                garbage.start = page[-1][0][len(prefix) :]
                store.put(garbage_key, items.GARBAGE_CODEC.encode(garbage, items.FORMAT))
            elif garbage_key == keys.GARBAGE + owner:
                self._forget(owner, garbage.stop)
            else:
                store.delete(garbage_key)
        if left <= 0:
            self._to_clean[key] = None

    def _forget(self, owner: bytes, stop: bytes) -> None:
        """All of a deleted entity's items are gone. Unless it has new ones, its numbers can start again."""
        store, prefix = self._store, keys.GARBAGE + owner
        while page := store.range(prefix, prefix + stop, _MOST_PAGE):
            for garbage_key, _ in page:
                store.delete(garbage_key)
        count = store.load(keyspaces.SEGMENT_COUNT, owner)
        if count is not None and count.last_number < int.from_bytes(stop):
            store.discard(keyspaces.SEGMENT_COUNT, owner)

    def flush(self) -> None:
        """A timer that is set here fires in the next batch at the earliest."""
        self._rewrite()
        for key in self._to_clean:
            self._timers.set(self._clock.wall_ms, Timer(TimerKind.WAKE, self._type_name, key, CLEAN_UP))
        self._to_clean.clear()

    def _rewrite(self) -> None:
        while self.rewrites:
            key, old, new = self.rewrites.popleft()
            if len(new) <= RECORD_BYTES and self._store.get(key) == old:
                self._store.put(key, new)


class ItemRecords:
    """What one operation's collections see of the shard."""

    __slots__ = ("_collections", "_source", "_writes", "is_plain", "owner", "schemas")

    def __init__(self, collections: Collections, owner: bytes, source: _Source, writes: WriteSet) -> None:
        self.owner = owner
        self.schemas = collections.env.directory
        self._collections = collections
        self._source = source
        self.is_plain = isinstance(source, SystemStore)
        """It serves the entity's next operation too, unless that is in a transaction."""
        self._writes = writes

    def get(self, key: bytes, /) -> bytes | None:
        try:
            return self._source.get(key)
        except StoreError as error:
            raise StoreFailed(error) from None

    def range(self, start: bytes, stop: bytes, limit: int, reverse: bool, /) -> list[tuple[bytes, bytes]]:
        try:
            return self._source.range(start, stop, limit, reverse)
        except StoreError as error:
            raise StoreFailed(error) from None

    def stage(self, changes: Changes, /) -> None:
        if self._collections.env.format < items.FORMAT:
            raise TryLater("Collections can be changed once no region of an earlier streamshard is left.")
        self._writes.command().items = changes

    def rewrite(self, key: bytes, old: bytes, new: bytes, /) -> None:
        self._collections.rewrites.append((key, old, new))


class _Under:
    """Lets an overlay lie over another."""

    def __init__(self, source: Any) -> None:
        self.get, self.scan = source.get, source.range
