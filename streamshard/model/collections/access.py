"""An entity's access to its items. It is open during an operation, and dropped if that fails."""

from typing import Any, Protocol

from streamshard.codec import NO_SCHEMAS, Schemas
from streamshard.wire import items, keys
from streamshard.wire.limits import too_large


class Records(Protocol):
    """The engine's records, as they were when the operation began."""

    @property
    def owner(self) -> bytes: ...

    @property
    def schemas(self) -> Schemas: ...

    def get(self, key: bytes, /) -> bytes | None: ...

    def range(self, start: bytes, stop: bytes, limit: int, reverse: bool, /) -> list[tuple[bytes, bytes]]:
        """The first or the last records from `start` up to `stop`. Fewer than `limit` means all."""

    def stage(self, changes: dict[bytes, bytes | None], /) -> None:
        """Adds them to the operation's write set. None deletes."""

    def rewrite(self, key: bytes, old: bytes, new: bytes, /) -> None:
        """Stores an item in a newer form, whatever becomes of the operation."""


class Access:
    __slots__ = ("_last_number", "has_abandoned", "is_open", "kept", "prefix", "records", "size", "used")

    def __init__(self, records: Records) -> None:
        self.records = records
        self.prefix = keys.ITEM + records.owner
        self.used: dict[Any, Any] = {}
        """The collections that this operation has used, by field."""
        self.kept: dict[Any, Any] = {}
        """Those that earlier ones did, since setting one up costs as much as an operation."""
        self.is_open = True
        self.has_abandoned = False
        self.size = 0
        """Of its changes so far."""
        self._last_number = 0

    def reopen(self, records: Records) -> None:
        self.records, self.used, self.is_open = records, {}, True
        self.has_abandoned, self.size, self._last_number = False, 0, 0

    def close(self) -> None:
        self.is_open = False
        for collection in self.used.values():
            collection._buffer.is_open = False

    def new_segment(self) -> int:
        if not self._last_number and (data := self.records.get(keys.SEGMENT_COUNT + self.records.owner)):
            self._last_number = items.SEGMENT_COUNT_CODEC.decode(data).last_number
        self._last_number += 1
        return self._last_number

    def stage(self, changes: dict[bytes, bytes | None]) -> None:
        if self._last_number:
            count = items.SEGMENT_COUNT_CODEC.encode(items.SegmentCount(self._last_number), items.FORMAT)
            changes[keys.SEGMENT_COUNT + self.records.owner] = count
        self.records.stage(changes)

    def too_much(self, size: int) -> Exception:
        return too_large("What this operation changes in collections", size, items.CHANGE_BYTES)


class NoRecords:
    """For a collection that belongs to no running entity. It holds all its items itself."""

    owner = b""
    schemas = NO_SCHEMAS

    def get(self, key: bytes, /) -> bytes | None:
        return None

    def range(self, start: bytes, stop: bytes, limit: int, reverse: bool, /) -> list[tuple[bytes, bytes]]:
        return []

    def stage(self, changes: dict[bytes, bytes | None], /) -> None:
        raise RuntimeError("A collection with no entity has nowhere to store its items.")

    def rewrite(self, key: bytes, old: bytes, new: bytes, /) -> None:
        self.stage({key: new})
