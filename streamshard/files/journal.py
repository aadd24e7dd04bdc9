"""What loads have done, kept on the app's compacted schemas topic.

`load/<digest>` is how far an unfinished load has come. It commits with the rows that it counts, and is
deleted with the last of them. That same transaction writes `loaded/<digest>/<time>`, without which a loader
killed just after it would look like one that had never started. No receipt's key is ever written twice, so
any loader can delete an old one without racing its owner.
"""

from dataclasses import dataclass, field

import msgspec

from streamshard.clock import Clock
from streamshard.errors import InvalidData, NeedsNewerCode
from streamshard.kafka.protocol import Kafka
from streamshard.kafka.scan import scan_between
from streamshard.wire.records import Incoming, Outgoing

VERSION = 1
KEEP_RECEIPTS_MS = 30 * 24 * 3600 * 1000
MAX_RECEIPTS = 1000
_READ_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class Entry:
    version: int
    target: str
    content: str
    """The digest of the file's bytes."""
    path: str | None
    settings: str
    """The mapping and the options, in words."""
    sent: int
    total: int
    at_ms: int


class _Versioned(msgspec.Struct):
    version: int


@dataclass
class Journal:
    topic: str
    unfinished: dict[str, Entry] = field(default_factory=dict)
    """By digest."""
    receipts: dict[str, Entry] = field(default_factory=dict)
    """By what follows `loaded/` in the key."""

    def progress(self, digest: str, entry: Entry | None) -> Outgoing:
        return self._record(f"load/{digest}", entry)

    def completion(self, digest: str, entry: Entry) -> list[Outgoing]:
        newest = sorted(self.receipts, key=lambda name: self.receipts[name].at_ms, reverse=True)
        expired = [
            self._record(f"loaded/{name}", None)
            for rank, name in enumerate(newest, 1)
            if rank >= MAX_RECEIPTS or self.receipts[name].at_ms < entry.at_ms - KEEP_RECEIPTS_MS
        ]
        return [*expired, self.progress(digest, None), self._record(f"loaded/{digest}/{entry.at_ms}", entry)]

    def apply(self, record: Incoming) -> None:
        kind, _, name = (record.key() or b"").decode(errors="replace").partition("/")
        entries = {"load": self.unfinished, "loaded": self.receipts}.get(kind)
        if entries is None:
            return
        if (value := record.value()) is None:
            entries.pop(name, None)
        else:
            entries[name] = self._decode(f"{kind}/{name}", value)

    def _decode(self, key: str, value: bytes) -> Entry:
        try:
            if msgspec.json.decode(value, type=_Versioned).version > VERSION:
                raise NeedsNewerCode(
                    f"A newer streamshard recorded a load in {self.topic}. Upgrade this one."
                )
            return msgspec.json.decode(value, type=Entry)
        except msgspec.DecodeError as error:
            raise InvalidData(
                f"The record {key!r} in {self.topic} cannot be read ({error}), so it is not known what was "
                "loaded. Delete it with a tombstone."
            ) from None

    def _record(self, key: str, entry: Entry | None) -> Outgoing:
        return self.topic, None if entry is None else msgspec.json.encode(entry), key.encode(), 0, None


def read_journal(kafka: Kafka, topic: str, clock: Clock) -> Journal:
    """Reads to the high watermark: committed progress can lie behind another loader's open transaction."""
    journal = Journal(topic)
    partition = (topic, 0)
    ends = kafka.admin.end_offsets([partition])
    for fetched in scan_between(kafka, clock, {partition: 0}, ends, _READ_TIMEOUT_S):
        for record in fetched.records:
            journal.apply(record)
    return journal
