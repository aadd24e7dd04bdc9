"""Folds the coordinator log, whatever it holds and wherever it starts.

The state is always the snapshot that covers the most, plus every record from the offset that it covers.
Which snapshot that is depends on no earlier record, so readers agree wherever they began.
"""

from collections import deque

from streamshard.coordinator.encoding import decode
from streamshard.coordinator.events import Event, Snapshot
from streamshard.coordinator.snapshots import snapshot_of, state_of
from streamshard.coordinator.state import ClusterState, apply, skip
from streamshard.errors import InvalidData

KEPT_BATCHES = 3
MAX_SNAPSHOT_LAG = 10_000
"""A snapshot that lands further than this past what it covers is ignored, which bounds a reader's memory."""


class Replay:
    """`batch` is the number of events between snapshots."""

    def __init__(self, batch: int = 1000) -> None:
        self.state = ClusterState()
        self.next_offset = 0
        self.events_since_snapshot = 0
        """Skipped records count too, so that a log of garbage still gets trimmed."""
        self._batch = batch
        self._covered_offset = 0
        # None stands for a record that is skipped whatever the state.
        self._uncovered: deque[tuple[int, Event | None]] = deque(maxlen=MAX_SNAPSHOT_LAG)

    def feed(self, offset: int, value: bytes | None) -> None:
        """Takes the next record. One that it has seen is ignored, and none makes it fail."""
        if offset < self.next_offset:
            return
        self.next_offset = offset + 1
        try:
            entry = None if value is None else decode(value)
        except InvalidData:
            entry = None
        if not isinstance(entry, Snapshot):
            self._fold(offset, entry)
        elif entry.next_offset > offset or (state := state_of(entry)) is None:
            self._fold(offset, None)
        elif entry.next_offset > self._covered_offset and offset - entry.next_offset <= MAX_SNAPSHOT_LAG:
            self._rebase(state, entry.next_offset)

    def snapshot(self, at_ms: int) -> Snapshot:
        """Take one only after reading to the log's end: in a trimmed log, the state is partial at first."""
        return snapshot_of(self.state, at_ms, self.next_offset)

    def trim_before(self) -> int:
        """The offset before which records may be deleted. Only a snapshot that was fed back moves it."""
        return max(0, self._covered_offset - KEPT_BATCHES * self._batch)

    def _fold(self, offset: int, event: Event | None) -> None:
        self.state = skip(self.state) if event is None else apply(self.state, event)
        self._uncovered.append((offset, event))
        self.events_since_snapshot += 1

    def _rebase(self, state: ClusterState, covered_offset: int) -> None:
        later = [entry for entry in self._uncovered if entry[0] >= covered_offset]
        self.state = state
        self.events_since_snapshot = 0
        self._covered_offset = covered_offset
        self._uncovered.clear()
        for offset, event in later:
            self._fold(offset, event)
