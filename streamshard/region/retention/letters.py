"""How far one partition of the dead letters has been dealt with."""

from collections import deque

from streamshard.admin.letter_markers import marker_in
from streamshard.clock import Clock
from streamshard.kafka.protocol import Kafka
from streamshard.kafka.scan import scan_between
from streamshard.region.world import Job
from streamshard.wire import dead_letters
from streamshard.wire.records import Incoming, Partition


class OpenLetters:
    """Reads each record once, and keeps one byte for each offset from the first open letter on.

    A letter's marker comes after it on its partition, so deleting a prefix never brings a letter back.
    """

    def __init__(self, partition: Partition) -> None:
        self.partition = partition
        self.done_before = 0
        self.originals: dict[int, tuple[Partition, int]] = {}
        """For each open letter that was truncated, where the whole record is."""
        self._erasures: deque[tuple[int, int]] = deque()
        """The offset and the time of each marker of an erasure."""
        self._is_open = bytearray()
        """From `done_before` to the next offset to read."""

    def catch_up(self, kafka: Kafka, clock: Clock, first_offset: int, end_offset: int) -> Job[None]:
        self._forget_before(first_offset)
        starts = {self.partition: self.done_before + len(self._is_open)}
        for fetched in scan_between(kafka, clock, starts, {self.partition: end_offset}):
            for record in fetched.records:
                self._learn(record)
            yield
        self._pad_to(end_offset)
        index = self._is_open.find(1)
        self._forget_before(self.done_before + (len(self._is_open) if index < 0 else index))

    def deletable_before(self, erasures_since_ms: int) -> int:
        """An erasure's marker stays for a time, since it also closes letters elsewhere, and later ones."""
        while self._erasures and self._erasures[0][1] < erasures_since_ms:
            self._erasures.popleft()
        return min(self.done_before, self._erasures[0][0]) if self._erasures else self.done_before

    def _learn(self, record: Incoming) -> None:
        offset = record.offset()
        self._pad_to(offset + 1)
        if (marker := marker_in(record)) is not None:
            if marker.erased:
                self._erasures.append((offset, record.timestamp()[1]))
            elif self.done_before <= (marked := marker.offset) < offset:
                self._is_open[marked - self.done_before] = 0
                self.originals.pop(marked, None)
        elif (letter := dead_letters.decode(self.partition[1], record)) is not None:
            self._is_open[offset - self.done_before] = 1
            if letter.truncated and letter.offset >= 0:
                self.originals[offset] = (letter.topic, letter.partition), letter.offset

    def _pad_to(self, next_offset: int) -> None:
        self._is_open += bytes(max(next_offset - self.done_before - len(self._is_open), 0))

    def _forget_before(self, offset: int) -> None:
        if offset > self.done_before:
            del self._is_open[: offset - self.done_before]
            self.originals = {at: original for at, original in self.originals.items() if at >= offset}
            self.done_before = offset
