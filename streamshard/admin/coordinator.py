"""The coordinator log, for those who only read it."""

import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

from streamshard.clock import Clock
from streamshard.coordinator.encoding import decode
from streamshard.coordinator.events import Event, Snapshot
from streamshard.coordinator.replay import Replay
from streamshard.coordinator.state import ClusterState, check
from streamshard.errors import InvalidData
from streamshard.kafka.protocol import Kafka, OutOfRange
from streamshard.kafka.scan import scan_between
from streamshard.wire.records import Incoming
from streamshard.wire.topics import Topics

_POLL_S = 0.25
_READ_TIMEOUT_S = 20
_ATTEMPTS = 3


@dataclass(frozen=True)
class LogEntry:
    offset: int
    event: Event | Snapshot | None
    """None if the record cannot be read."""
    problem: str = ""
    """Why the fold skips it."""

    def to_json(self) -> dict[str, Any]:
        row: dict[str, Any] = {"offset": self.offset, "event": None}
        if self.event is not None:
            row |= {"event": type(self.event).__name__, **asdict(self.event)}
        return row | {"skipped": self.problem} if self.problem else row


class CoordinatorLog:
    """Safe across threads. It keeps nothing open between calls."""

    def __init__(self, kafka: Kafka, clock: Clock, topics: Topics) -> None:
        self._kafka = kafka
        self._clock = clock
        self._partition = (topics.coordinator, 0)
        self._lock = threading.Lock()
        self._replay = Replay()

    def state(self) -> ClusterState:
        """As of now. Only the records since the last call are read."""
        with self._lock:
            for record in self._records(self._replay.next_offset):
                self._replay.feed(record.offset(), record.value())
            return self._replay.state

    def entries(
        self, *, follow: bool = False, stop: threading.Event | None = None
    ) -> Generator[LogEntry, None, None]:
        """What the log still holds, oldest first. With `follow`, it goes on until `stop` is set."""
        replay = Replay()
        is_whole = True
        for record in self._follow(stop or threading.Event()) if follow else self._records(0):
            # After a trim the fold is partial until a snapshot, and would take good events for illegal ones.
            is_whole &= record.offset() == replay.next_offset
            entry = _entry(record, replay.state if is_whole else None)
            replay.feed(record.offset(), record.value())
            is_whole |= isinstance(entry.event, Snapshot)
            yield entry

    def _records(self, next_offset: int) -> Iterator[Incoming]:
        admin, partition = self._kafka.admin, self._partition
        ends = admin.end_offsets([partition])
        for attempts_left in reversed(range(_ATTEMPTS)):
            if next_offset >= ends[partition]:
                return
            starts = {partition: max(next_offset, admin.first_offsets([partition])[partition])}
            try:
                for fetched in scan_between(self._kafka, self._clock, starts, ends, _READ_TIMEOUT_S):
                    next_offset = fetched.records[-1].offset() + 1
                    yield from fetched.records
                return
            except OutOfRange:
                if not attempts_left:
                    raise

    def _follow(self, stop: threading.Event) -> Iterator[Incoming]:
        partitions = [self._partition]
        with closing(self._kafka.reader()) as reader:
            reader.assign(self._kafka.admin.first_offsets(partitions))
            while not stop.is_set():
                try:
                    for fetched in reader.poll(_POLL_S, 1_000):
                        yield from fetched.records
                except OutOfRange:
                    reader.unassign(partitions)
                    reader.assign(self._kafka.admin.first_offsets(partitions))


def _entry(record: Incoming, state: ClusterState | None) -> LogEntry:
    try:
        event = decode(record.value() or b"")
    except InvalidData as error:
        return LogEntry(record.offset(), None, str(error))
    problem = None if state is None or isinstance(event, Snapshot) else check(state, event)
    return LogEntry(record.offset(), event, problem or "")
