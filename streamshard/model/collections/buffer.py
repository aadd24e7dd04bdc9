"""A collection's items as the operation in hand sees them: its own changes, over what is stored.

Nothing here reaches the store before `take_changes` is called, so a failed operation needs no undoing.
"""

import bisect
from collections.abc import Iterator
from typing import Any

from streamshard.codec import MISSING
from streamshard.errors import NeedsNewerCode, StreamshardError, TryLater
from streamshard.model.collections.access import Access
from streamshard.model.collections.items import ItemCodec
from streamshard.wire import items

_UNENCODED = b""
"""Stands for an item that the operation may still change in place."""

_FIRST_PAGE = 16
_MOST_PAGE = 512
_PAGE_BYTES = 4_000_000
_MOST_WATCHED = 20_000


class Buffer:
    """Its keys are whole keys of the engine topic."""

    __slots__ = (
        "_access",
        "_codec",
        "_fetched",
        "_last_found",
        "_live",
        "_next_release",
        "_order",
        "_snapshots",
        "_unordered",
        "insertions",
        "is_changed",
        "is_open",
        "written",
    )

    def __init__(self, codec: ItemCodec | None, access: Access) -> None:
        self._codec = codec
        self._access = access
        self.written: dict[bytes, bytes | None] = {}
        self.is_open = True
        self.is_changed = False
        self.insertions = 0
        """Whenever it grows, a page that a scan holds may be out of date."""
        self._live: dict[bytes, tuple[Any, ...]] = {}
        """The key and the value of each item that the operation holds, so that it gets the same again."""
        self._fetched: list[bytes] = []
        self._snapshots: list[Any] = []
        self._order: list[bytes] = []
        self._unordered: list[bytes] = []
        self._last_found = b""
        self._next_release = _MOST_WATCHED

    def check_open(self) -> None:
        if not self.is_open:
            where = self._codec.where if self._codec else "A collection"
            raise StreamshardError(
                f"{where} has no items here. An operation reads them through `self`, until it ends. "
                "Any other code has only the length, and gets the items from client.items."
            )

    def has(self, key: bytes) -> bool:
        if key in self.written:
            return self.written[key] is not None
        return key == self._last_found or key in self._live or self._access.records.get(key) is not None

    def get(self, key: bytes) -> Any:
        """The item's value, or `MISSING`."""
        if key in self._live:
            return self._live[key][1]
        data = self.written[key] if key in self.written else self._access.records.get(key)
        return MISSING if data is None else self.item(key, data)[1]

    def item(self, key: bytes, stored: bytes) -> Any:
        """Its key and value, given what is stored. None if the operation has deleted it."""
        live = self._live
        if key in live:
            return live[key]
        codec: Any = self._codec
        if (data := self.written.get(key, stored)) is None:
            return None
        self._last_found = key
        if data.startswith(codec.prefix):
            pair = codec.decode_own(data)
        else:
            pair = live[key] = codec.decode_own(self._upgrade(codec, key, data))
        if (snapshots := codec.snapshots) is not None:
            if len(self._fetched) > self._next_release:
                self._release()
            live[key] = pair
            self._fetched.append(key)
            self._snapshots.append(snapshots.take(pair[1]))
        return pair

    def _upgrade(self, codec: ItemCodec, key: bytes, data: bytes) -> bytes:
        records = self._access.records
        try:
            new, is_made = codec.upgrade(data, records.schemas)
        except NeedsNewerCode as error:
            raise TryLater(str(error)) from None
        if is_made:
            records.rewrite(key, data, new)
        return new

    def put(self, key: bytes, item_key: Any, value: Any, is_new: bool) -> None:
        codec = self._codec
        if codec is None or codec.snapshots is not None:
            self._write(key, _UNENCODED)
            self._live[key] = item_key, value
        else:
            self._write(key, codec.encode(item_key, value))
            if self._live:
                self._live.pop(key, None)
        if is_new:
            self.insertions += 1
            self._unordered.append(key)

    def delete(self, key: bytes) -> None:
        self._write(key, None)
        self._live.pop(key, None)

    def _write(self, key: bytes, data: bytes | None) -> None:
        access, written = self._access, self.written
        size = access.size + (-len(written[key] or b"") if key in written else len(key)) + len(data or b"")
        if size > items.CHANGE_BYTES and self._codec is not None:
            raise access.too_much(size)
        access.size, written[key], self.is_changed = size, data, True

    def abandon(self, start: bytes, stop: bytes) -> None:
        """Leaves a range that can no longer be reached to be cleaned up. Both ends follow the owner."""
        prefix = self._access.prefix
        first, end = prefix + start, prefix + stop
        for key in [key for key in self._live if first <= key < end]:
            del self._live[key]
        for key in [key for key in self.written if first <= key < end]:
            self._access.size -= len(key) + len(self.written.pop(key) or b"")
        self._order, self._unordered = [key for key in self._ordered() if key in self.written], []
        self.insertions += 1
        self._access.has_abandoned = True
        self._write(*items.garbage(self._access.records.owner, start, stop))

    def _ordered(self) -> list[bytes]:
        """The keys that the operation inserted."""
        if len(self._unordered) > _FIRST_PAGE:
            self._order = sorted({*self._order, *self._unordered})
        else:
            for key in self._unordered:
                at = bisect.bisect_left(self._order, key)
                if self._order[at : at + 1] != [key]:
                    self._order.insert(at, key)
        self._unordered = []
        return self._order

    def pages(
        self, start: bytes, stop: bytes, reverse: bool, wanted: int | None
    ) -> Iterator[list[tuple[bytes, bytes]]]:
        """Keys in order, with what is stored. They include the items that the operation has deleted."""
        size = min(wanted or _FIRST_PAGE, _FIRST_PAGE)
        while start < stop:
            page = self._access.records.range(start, stop, size, reverse)
            if self._order or self._unordered:
                order = self._ordered()
                first, end = bisect.bisect_left(order, start), bisect.bisect_left(order, stop)
                own = (
                    order[max(first, end - size) : end] if reverse else order[first : min(end, first + size)]
                )
                page = sorted((dict.fromkeys(own, _UNENCODED) | dict(page)).items(), reverse=reverse)[:size]
            if page:
                yield page
            if len(page) < size:
                return
            start, stop = (start, page[-1][0]) if reverse else (page[-1][0] + b"\0", stop)
            wanted = wanted and max(wanted - size, 0)
            fitting = _PAGE_BYTES * size // (sum([len(data) for _, data in page]) + 1)
            size = max(min(wanted or 4 * size, _MOST_PAGE, fitting), 1)

    def _release(self) -> None:
        """Stops watching the items that are unchanged and that the operation can no longer reach."""
        snapshots: Any = self._codec and self._codec.snapshots
        self._note_changes()
        fetched, self._fetched, self._snapshots = self._fetched, [], []
        for key in fetched:
            if key in self._live and key not in self.written:
                box = [self._live.pop(key)]
                if snapshots.is_held_elsewhere(box):
                    self._live[key] = box[0]
                    self._fetched.append(key)
                    self._snapshots.append(snapshots.take(box[0][1]))
        self._next_release = 2 * len(self._fetched) + _MOST_WATCHED

    def _note_changes(self) -> None:
        codec: Any = self._codec
        for at in codec.snapshots.changed(self._snapshots):
            key = self._fetched[at]
            if key in self._live and key not in self.written and not self._is_as_stored(codec, key):
                self._write(key, _UNENCODED)

    def _is_as_stored(self, codec: ItemCodec, key: bytes) -> bool:
        records = self._access.records
        try:
            data = codec.record.encode_stored(self._live[key])
        except ValueError:  # The operation may yet mend it.
            return False
        return data == codec.upgrade(records.get(key) or b"", records.schemas)[0]

    def take_changes(self) -> dict[bytes, bytes | None]:
        """Checks and encodes all that the operation has written or changed in place, and lets go of it."""
        codec: Any = self._codec
        written, access = self.written, self._access
        if self._fetched:
            self._note_changes()
            self._fetched, self._snapshots, self._next_release = [], [], _MOST_WATCHED
        if self._live:
            for key, data in written.items():
                if data is _UNENCODED:
                    data = codec.encode(*self._live[key])
                    access.size += len(data)
                    if access.size <= items.CHANGE_BYTES:
                        written[key] = data
            if access.size > items.CHANGE_BYTES:
                raise access.too_much(access.size)
            self._live = {}
        self.written, self._order, self._unordered, self._last_found = {}, [], [], b""
        self.insertions += 1
        return written
