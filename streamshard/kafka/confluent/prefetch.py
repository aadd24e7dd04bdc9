"""Keeps the records that a reader holds within a bound, however well they were compressed.

Kafka limits a fetch in compressed bytes, and librdkafka inflates all of it at once. So a reader starts with
fetches so small that no ratio matters. It widens them only while their round trips hold up a backlog, and as
far as what they inflate to allows. It narrows them again when one inflates too far, or the backlog is gone.
"""

from collections.abc import Callable

from confluent_kafka import Consumer, Message

_LEAST_FETCH_BYTES = 16 << 10
_GROWTH = 8
_RECORD_MEMORY_BYTES = 400
_RECORD_WIRE_BYTES = 12
_FIRST_SLICE = 32
_SLICE_BYTES = 8 << 20
_SLICES_AT_ONCE = 3
_MOST_INFLATED_BYTES = 32 << 20
_MOST_HELD_BYTES = 64 << 20
"""A full queue, and a fetch beyond it."""
_STARVED_DRAINS = 8
_AMPLE_BYTES_PER_S = 50 << 20
_NARROW_AFTER_S = 10.0


class Prefetch:
    """Takes librdkafka's whole queue at a time, which shows how far the fetches inflate.

    That also shares them fairly: whenever the queue has been full, librdkafka starts again from its first
    partition, so a queue that is only ever topped up is filled by the first few.
    """

    def __init__(self, most_fetch_bytes: int) -> None:
        self.fetch_bytes = self._least_bytes = min(_LEAST_FETCH_BYTES, most_fetch_bytes)
        """What the consumer's `fetch.max.bytes` should be."""
        self.held: list[Message] = []
        self._most_bytes = most_fetch_bytes
        self._payload_bytes = self._count = 0
        """Of the last drain."""
        self._slice = 1
        self._starved = self._starved_bytes = 0
        self._starved_since_s = self._behind_s = 0.0

    def is_low(self, max_records: int) -> bool:
        return len(self.held) < min(max_records, self._slice)

    def drain(self, consumer: Consumer, first: Message | None) -> None:
        """`first` was taken from the queue already."""
        found = [] if first is None else [first]
        payload_bytes, wanted = sum(map(len, found)), _FIRST_SLICE
        while more := consumer.consume(wanted, 0):
            found += more
            more_bytes = sum(map(len, more))
            payload_bytes += more_bytes
            if len(more) < wanted or _memory(payload_bytes, len(found)) > _MOST_HELD_BYTES:
                break
            # The rest in one go, or the fetcher would refill the queue as fast as it is emptied.
            wanted = _slice(more_bytes, len(more)) * _SLICES_AT_ONCE
        self.held += found
        self._payload_bytes, self._count = payload_bytes, len(found)
        if found:
            self._slice = _slice(payload_bytes, len(found))

    def take(self, max_records: int) -> list[Message]:
        count = min(max_records, self._slice)
        taken = self.held[:count]
        del self.held[:count]
        return taken

    def resize(self, now_s: float, lag: Callable[[], int]) -> bool:
        """After a drain. Returns whether `fetch_bytes` has changed."""
        before, count = self.fetch_bytes, self._count
        memory_bytes = _memory(self._payload_bytes, count)
        may_be_full = self._payload_bytes + _RECORD_WIRE_BYTES * count >= before // 2
        is_behind = may_be_full and lag() > _STARVED_DRAINS * count
        if may_be_full:
            self._behind_s = now_s
        if memory_bytes > _MOST_HELD_BYTES or now_s - self._behind_s > _NARROW_AFTER_S:
            self.fetch_bytes, self._starved = self._least_bytes, 0
        elif is_behind and memory_bytes * _GROWTH <= _MOST_INFLATED_BYTES:
            self._note_starved(now_s)
        elif count:
            self._starved = 0
        return self.fetch_bytes != before

    def _note_starved(self, now_s: float) -> None:
        if not self._starved:
            self._starved_since_s, self._starved_bytes = now_s, 0
        self._starved += 1
        self._starved_bytes += self._payload_bytes
        if self._starved > _STARVED_DRAINS:
            self._starved = 0
            if self._starved_bytes < _AMPLE_BYTES_PER_S * (now_s - self._starved_since_s):
                self.fetch_bytes = min(self.fetch_bytes * _GROWTH, self._most_bytes)


def _memory(payload_bytes: int, count: int) -> int:
    return payload_bytes + _RECORD_MEMORY_BYTES * count


def _slice(payload_bytes: int, count: int) -> int:
    """How many such records to move at a time."""
    return max(_SLICE_BYTES * count // (_memory(payload_bytes, count) or 1), 1)
