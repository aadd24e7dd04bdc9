"""The records among the dead letters that say what became of earlier ones."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

import msgspec

from streamshard.catalog import Catalog
from streamshard.errors import NeedsNewerCode
from streamshard.wire import repairs, windows
from streamshard.wire.dead_letters import MARKER, MARKER_VERSION, DeadLetter, Heading, Marker
from streamshard.wire.records import Fetched, Incoming, headers_of

Fate: TypeAlias = Literal["open", "redriven", "discarded", "copied", "erased"]
_FATES: tuple[Fate, ...] = get_args(Fate)


def marker_in(record: Incoming) -> Marker | None:
    # A letter keeps its sender's headers, whatever they are, but always has more of ours.
    if [name for name, _ in headers_of(record) or ()] != [MARKER]:
        return None
    try:
        marker = msgspec.json.decode(record.value() or b"", type=Marker)
    except msgspec.DecodeError:
        return None
    if marker.version > MARKER_VERSION:
        raise NeedsNewerCode("A later release of streamshard has redriven these dead letters. Upgrade it.")
    return marker


class Fates:
    def __init__(self, catalog: Catalog, batches: Iterable[Fetched]) -> None:
        self._closed: dict[int, tuple[int, bytearray]] = {}
        """By partition, the first closed offset, and a byte for each from there on: an index of `_FATES`."""
        self._erasures: dict[str, list[tuple[int, int, int]]] = {}
        """By an entity's digest, each marker's partition, offset and time."""
        topics, entities = catalog.topics, [n for n, p in catalog.placements.items() if p.kind == "entity"]
        self._inboxes = {topics.inbox(name): name for name in entities}
        self._changelogs = {topics.changelog(name): name for name in entities}
        self._windowed = catalog.windowed
        self.add(batches)

    def add(self, batches: Iterable[Fetched]) -> None:
        for _, partition, records in batches:
            for record in records:
                if (marker := marker_in(record)) is not None and marker.erased:
                    place = partition, record.offset(), record.timestamp()[1]
                    self._erasures.setdefault(marker.erased, []).append(place)
                elif marker is not None and 0 <= marker.offset < record.offset():
                    self._close(partition, marker.offset, marker.action)

    def _close(self, partition: int, offset: int, fate: Fate) -> None:
        first, closed = self._closed.get(partition) or (offset, bytearray())
        if offset < first:
            first, closed = offset, bytearray(first - offset) + closed
        closed += bytes(max(offset - first + 1 - len(closed), 0))
        closed[offset - first] = _FATES.index(fate)
        self._closed[partition] = first, closed

    @property
    def has_erasures(self) -> bool:
        return bool(self._erasures)

    def open_among(self, headings: Iterable[Heading]) -> Iterable[Heading]:
        if self._erasures or self._closed:
            return (each for each in headings if self.of(each) == "open")
        return headings

    def of(self, dead: DeadLetter | Heading) -> Fate:
        if self._erasures and self._is_erased(dead):
            return "erased"
        first, closed = self._closed.get(dead.position[0], (0, b""))
        return _FATES[closed[index]] if 0 <= (index := dead.position[1] - first) < len(closed) else "open"

    def _is_erased(self, dead: DeadLetter | Heading) -> bool:
        """A row that a mirror refused holds the entity's state, and so is erased with it."""
        key, (own_partition, own_offset) = dead.key or b"", dead.position
        if (name := self._inboxes.get(dead.topic)) is None:
            if (name := self._changelogs.get(dead.topic)) is None:
                return False
            key = windows.bare_key(key) if name in self._windowed else key
        for partition, offset, at_ms in self._erasures.get(repairs.entity_digest(name, key).hex(), ()):
            # A mirror that lags refuses a row long after it was written.
            if dead.topic in self._changelogs and 0 <= dead.timestamp_ms < at_ms:
                return True
            # A copy has lost its place in the order, and after a reshard a letter may be elsewhere.
            if (
                own_offset < offset
                if partition == own_partition and not dead.is_copy
                else dead.failed_ms <= at_ms
            ):
                return True
        return False
