"""One partition's log.

Every reader is `read_committed`, so a marker or an aborted record is kept only as a gap in the offsets.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable

from streamshard.wire.records import Headers, Partition


class Record:
    __slots__ = ("_headers", "_key", "_offset", "_timestamp", "_value")

    def __init__(
        self,
        key: bytes | None,
        value: bytes | None,
        headers: Headers | None,
        offset: int,
        timestamp: tuple[int, int],
    ) -> None:
        self._key = key
        self._value = value
        self._headers = tuple(headers) if headers else None
        self._offset = offset
        self._timestamp = timestamp

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def headers(self) -> Headers | None:
        return list(self._headers) if self._headers else None

    def offset(self) -> int:
        return self._offset

    def timestamp(self) -> tuple[int, int]:
        return self._timestamp

    def __repr__(self) -> str:
        return f"Record(offset={self._offset}, key={self._key!r}, value={self._value!r})"


def payload_bytes(key: bytes | None, value: bytes | None, headers: Headers | None) -> int:
    size = (len(key) if key else 0) + (len(value) if value else 0)
    if headers:
        for name, content in headers:
            size += len(name.encode()) + (len(content) if content else 0) + 2
    return size


class Log:
    def __init__(self, partition: Partition) -> None:
        self.partition = partition
        self.records: list[Record] = []
        self.first_offset = 0
        self.end_offset = 0
        self.unmarked: dict[Hashable, list[Record]] = {}
        """The records of each transaction that has no marker here yet, oldest transaction first."""
        self._last_write_ms = 0
        self._tombstone_horizons_ms: dict[int, int] = {}

    @property
    def stable_offset(self) -> int:
        for records in self.unmarked.values():
            return max(records[0].offset(), self.first_offset)
        return self.end_offset

    def index_of(self, offset: int) -> int:
        """Where the first record at or past the offset is in `records`."""
        return bisect_left(self.records, offset, key=Record.offset)

    def append(
        self,
        key: bytes | None,
        value: bytes | None,
        headers: Headers | None,
        timestamp: tuple[int, int],
        transaction: Hashable = None,
    ) -> None:
        record = Record(key, value, headers, self.end_offset, timestamp)
        self.records.append(record)
        self.end_offset += 1
        self._last_write_ms = timestamp[1]
        if transaction is not None:
            try:
                self.unmarked[transaction].append(record)
            except KeyError:
                self.unmarked[transaction] = [record]

    def mark(self, transaction: Hashable, committed: bool, now_ms: int) -> None:
        records = self.unmarked.pop(transaction)
        if not committed:
            aborted = set(records)
            start = self.index_of(records[0].offset())
            self.records[start:] = [record for record in self.records[start:] if record not in aborted]
        self.end_offset += 1
        self._last_write_ms = now_ms

    def delete_before(self, offset: int) -> None:
        if offset > self.first_offset:
            del self.records[: self.index_of(offset)]
            self.first_offset = offset

    def expire(self, now_ms: int, retention_ms: int, retention_bytes: int) -> None:
        """Applies retention as if every record had a segment of its own. A negative limit is none."""
        if retention_ms >= 0:
            self._delete_while(lambda record: now_ms - record.timestamp()[1] > retention_ms)
            if not self.records and now_ms - self._last_write_ms > retention_ms:
                self.delete_before(self.end_offset)
        if retention_bytes >= 0:
            kept_bytes = 0
            for record in reversed(self.records):
                if kept_bytes >= retention_bytes:
                    self.delete_before(record.offset() + 1)
                    break
                kept_bytes += payload_bytes(record.key(), record.value(), record.headers())

    def compact(self, now_ms: int, min_lag_ms: int, tombstone_retention_ms: int) -> None:
        """Cleans up to the last stable offset. A tombstone's retention runs from its first cleaning."""
        stop = self.index_of(self.stable_offset)
        if min_lag_ms > 0:
            young = (i for i in range(stop) if now_ms - self.records[i].timestamp()[1] < min_lag_ms)
            stop = next(young, stop)
        latest = {record.key(): record for record in self.records[:stop]}
        latest.pop(None, None)
        kept, horizons_ms = [], {}
        for record in sorted(latest.values(), key=Record.offset):
            if record.value() is None:
                horizon_ms = self._tombstone_horizons_ms.get(record.offset())
                if horizon_ms is None:
                    horizon_ms = now_ms + tombstone_retention_ms
                elif now_ms >= horizon_ms:
                    continue
                horizons_ms[record.offset()] = horizon_ms
            kept.append(record)
        self.records[:stop] = kept
        self._tombstone_horizons_ms = horizons_ms

    def _delete_while(self, is_old: Callable[[Record], bool]) -> None:
        offset = self.first_offset
        for record in self.records:
            if not is_old(record):
                break
            offset = record.offset() + 1
        self.delete_before(offset)
