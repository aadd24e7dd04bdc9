"""A process's copy of an app's schemas topic."""

import logging
import threading
from collections.abc import Iterable
from contextlib import closing

import msgspec

from streamshard.catalog import entries
from streamshard.catalog.entries import (
    BARRIER,
    Entry,
    Lineup,
    Manifest,
    Mark,
    Outputs,
    Placement,
    Release,
    Reshard,
    Restore,
    Upgrade,
)
from streamshard.clock import Clock
from streamshard.codec import Schema
from streamshard.errors import StreamshardError
from streamshard.kafka.protocol import Kafka
from streamshard.kafka.scan import scan_between
from streamshard.wire import formats
from streamshard.wire.pauses import Pause, Pauses
from streamshard.wire.topics import Topics

log = logging.getLogger("streamshard.catalog")

_PUBLISH_TIMEOUT_S = 30
_READ_TIMEOUT_S = 20
_UNPUBLISHED = 1 << 63


class Catalog:
    """Safe across threads. The schemas topic must exist."""

    def __init__(self, kafka: Kafka, clock: Clock, app_name: str) -> None:
        self.topics = Topics(app_name)
        self.manifest: Manifest | None = None
        self.placements: dict[str, Placement] = {}
        """Entity types and workflows, by name."""
        self.source_placements: dict[str, Placement] = {}
        self.schemas: dict[bytes, Schema] = {}
        """By fingerprint, in the order of publication."""
        self.releases: list[Release] = []
        self.lineups: list[Lineup] = []
        self.upgrades: list[Upgrade] = []
        self.pauses = Pauses()
        self.outputs: list[Outputs] = []
        self.reshard: Reshard | None = None
        """The latest step that counts."""
        self._restores: list[Restore] = []
        self._kafka = kafka
        self._clock = clock
        self._lock = threading.RLock()
        self._offsets: dict[bytes, int] = {}
        self._next_offset = 0

    @property
    def roles(self) -> list[str]:
        return sorted({p.role for p in (*self.placements.values(), *self.source_placements.values())})

    @property
    def windowed(self) -> set[str]:
        """The entity types that have windows."""
        states = [schema.about for schema in self.schemas.values() if schema.about.get("kind") == "state"]
        return {str(about.get("type")) for about in states if about.get("window")}

    @property
    def format(self) -> int:
        """The newest format that every live region reads."""
        first = self.manifest.format if self.manifest else formats.FIRST
        return max([first, *(each.format for each in self.upgrades if each.step == "done")])

    @property
    def incarnation(self) -> str:
        return self.manifest.incarnation if self.manifest else ""

    @property
    def shards(self) -> int:
        """During a reshard, the count from before it. Zero until there is a manifest."""
        if (step := self.reshard) is not None:
            return step.after if step.step == "done" else step.before
        return self.manifest.shards if self.manifest else 0

    @property
    def resharding(self) -> Reshard | None:
        return step if (step := self.reshard) is not None and step.step != "done" else None

    @property
    def restored(self) -> Restore | None:
        """The latest step of the restore that made this app, if one did."""
        first = self.incarnation if self.manifest else next((e.incarnation for e in self._restores), "")
        return next((each for each in reversed(self._restores) if each.incarnation == first), None)

    @property
    def restoring(self) -> Restore | None:
        return step if (step := self.restored) is not None and step.step != "done" else None

    @property
    def redirects(self) -> dict[str, str]:
        return dict(step.outputs) if (step := self.restored) is not None else {}

    def is_settled_at(self, shards: int) -> bool:
        """Whether keys are where that count puts them, and stay there."""
        return (step := self.reshard) is None or (step.step == "done" and step.after == shards)

    def refresh(self) -> None:
        """Reads the topic to its end."""
        partition = (self.topics.schemas, 0)
        with self._lock:
            ends = self._kafka.admin.end_offsets([partition])
            starts = {partition: self._next_offset}
            for fetched in scan_between(self._kafka, self._clock, starts, ends, _READ_TIMEOUT_S):
                for record in fetched.records:
                    self._learn(record.offset(), record.key() or b"", record.value())
            self._next_offset = max(self._next_offset, ends[partition])

    def publish(self, new: Iterable[Entry]) -> None:
        """Returns once Kafka has each of them. Costs nothing for those that it is known to have."""
        records = {key: value for key, value in map(entries.encode, new) if key not in self._offsets}
        if not records:
            return
        with self._lock:
            self.refresh()
            with closing(self._kafka.producer()) as producer:
                for key, value in records.items():
                    if key not in self._offsets:
                        producer.write((self.topics.schemas, value, key, 0, None))
                producer.flush(_PUBLISH_TIMEOUT_S)
            self.refresh()

    def get(self, fingerprint: bytes) -> Schema | None:
        if fingerprint not in self.schemas:
            self.refresh()
        return self.schemas.get(fingerprint)

    def has(self, entry: Entry) -> bool:
        return self.order(entry) != _UNPUBLISHED

    def has_key(self, key: bytes) -> bool:
        return key in self._offsets

    def order(self, entry: Entry) -> int:
        """When it was first published. What is not published yet comes last."""
        return self._offsets.get(entries.encode(entry)[0], _UNPUBLISHED)

    def is_newer(self, writer: Schema, own: Schema) -> bool:
        return self.order(writer) > self.order(own)

    def _learn(self, offset: int, key: bytes, value: bytes | None) -> None:
        if value is None or key in self._offsets:
            return
        try:
            entry = entries.decode(key, value)
        except (ValueError, msgspec.DecodeError, StreamshardError) as error:
            log.warning(
                "Skipping the unreadable record at %s offset %d: %s", self.topics.schemas, offset, error
            )
            return
        if entry is None:
            return
        # Readers on other threads iterate without the lock, so collections are replaced, not changed.
        if isinstance(entry, Schema):
            if BARRIER not in entry.about:
                self.schemas = {**self.schemas, entry.fingerprint: entry}
        elif isinstance(entry, Release):
            self.releases = [*self.releases, entry]
        elif isinstance(entry, Lineup):
            self.lineups = [*self.lineups, entry]
        elif isinstance(entry, Upgrade):
            self.upgrades = [*self.upgrades, entry]
        elif isinstance(entry, Manifest):
            self.manifest = self.manifest or entry
        elif isinstance(entry, Pause):
            self.pauses = self.pauses.after(entry)
        elif isinstance(entry, Outputs):
            self.outputs = [*self.outputs, entry]
        elif isinstance(entry, Reshard):
            if entry.step == "done" or (self.resharding is None and entry.before == self.shards):
                self.reshard = entry
        elif isinstance(entry, Restore):
            self._restores = [*self._restores, entry]
        elif isinstance(entry, Mark):
            pass  # Its offset is all that there is to it.
        elif entry.kind == "source":
            self.source_placements = {entry.name: entry, **self.source_placements}
        else:
            self.placements = {entry.name: entry, **self.placements}
        self._offsets[key] = offset
