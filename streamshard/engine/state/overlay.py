"""One partition of a compacted topic as its shard sees it: the open batch, the one in flight, the store."""

import bisect
import itertools
from typing import TypeAlias

from streamshard.engine.environment import StoreView

Changes: TypeAlias = dict[bytes, bytes | None]
"""By Kafka key. None is a deletion."""

_FEW = 16


class Table:
    def __init__(self, store: StoreView, topic: str, prefix: bytes) -> None:
        self.topic = topic
        self.open: Changes = {}
        """Anyone may set a key here. None may remove one, since scans index the keys as they come."""
        self._flying: Changes = {}
        self._open_order: list[bytes] = []
        self._flying_order: list[bytes] = []
        self._store = store
        self._prefix = prefix

    def get(self, key: bytes) -> bytes | None:
        if key in self.open:
            return self.open[key]
        if key in self._flying:
            return self._flying[key]
        return self._store.get(self._prefix + key)

    def range(
        self, start: bytes, stop: bytes, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        """The first or the last records from `start` up to `stop`. Fewer than `limit` means all."""
        prefix, found = self._prefix, list[tuple[bytes, bytes]]()
        orders = _sorted(self.open, self._open_order), _sorted(self._flying, self._flying_order)
        size = limit
        while len(found) < limit and start < stop:
            page = self._store.scan(prefix + start, prefix + stop, size, reverse)
            own = [between(order, start, stop, size, reverse) for order in orders]
            if not (found or prefix or own[0] or own[1]):
                return page[:limit]
            stored = {key[len(prefix) :]: data for key, data in page} if prefix else dict(page)
            layers = [list(stored), *own]
            # Past the last key of a layer that was cut short, that layer's say is not known yet.
            edges = [layer[-1] for layer in layers if len(layer) == size]
            edge = (max if reverse else min)(edges, default=None)
            for key in sorted({*layers[0], *layers[1], *layers[2]}, reverse=reverse):
                if (data := self.open.get(key, self._flying.get(key, stored.get(key)))) is not None:
                    found.append((key, data))
                if key == edge:
                    break
            if edge is None:
                break
            start, stop = (start, edge) if reverse else (edge + b"\0", stop)
            size *= 2  # The rest lies behind deletions, which may be many.
        return found[:limit]

    def take(self) -> Changes:
        if self._flying:
            raise RuntimeError("A batch was taken while the last one was in flight.")
        self._flying, self.open = self.open, {}
        self._flying_order, self._open_order = [], []
        return self._flying

    def landed(self) -> None:
        """The batch in flight is now in the store."""
        self._flying, self._flying_order = {}, []


def end_of(prefix: bytes) -> bytes:
    """The least key above all that start with the prefix."""
    kept = prefix.rstrip(b"\xff")
    return kept[:-1] + bytes([kept[-1] + 1])


def _sorted(changes: Changes, order: list[bytes]) -> list[bytes]:
    """Brings `order` up to date. Only a scan pays for that, and only for the keys since the last one."""
    count = len(changes) - len(order)
    newest = itertools.islice(reversed(changes), count)
    if count > _FEW + len(order) // 200:  # A sort passes over them all.
        order += newest
        order.sort()
    else:
        for key in newest:
            bisect.insort(order, key)
    return order


def between(order: list[bytes], start: bytes, stop: bytes, limit: int, reverse: bool) -> list[bytes]:
    first, end = bisect.bisect_left(order, start), bisect.bisect_left(order, stop)
    return order[max(first, end - limit) : end][::-1] if reverse else order[first : min(end, first + limit)]
