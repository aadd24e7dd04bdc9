"""The in-memory `Reader`."""

from collections.abc import Collection, Mapping

from streamshard.errors import StreamshardError
from streamshard.kafka.protocol import OutOfRange, UnknownTopic
from streamshard.testing.kafka.log import Log
from streamshard.testing.kafka.process import Client, Process, hooked
from streamshard.wire.records import Fetched, Partition


class MemoryReader(Client):
    _POLL = "reader.poll"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        # Partitions that were served longest ago come first, so that a busy one starves no other.
        self._positions: dict[Partition, int] = {}
        self._paused: set[Partition] = set()
        self._out_of_range: set[Partition] = set()
        self._errors: list[StreamshardError] = []
        self._drained_version = -1

    @hooked("reader.assign")
    def assign(self, next_offsets: Mapping[Partition, int]) -> None:
        if any(offset < 0 for offset in next_offsets.values()):
            raise ValueError("An offset to read from cannot be negative.")
        for partition, offset in sorted(next_offsets.items()):
            if partition not in self._positions or partition in self._out_of_range:
                self._positions[partition] = offset
                self._out_of_range.discard(partition)
        self._drained_version = -1

    @hooked("reader.unassign")
    def unassign(self, partitions: Collection[Partition]) -> None:
        for partition in partitions:
            self._positions.pop(partition, None)
        self._paused.difference_update(partitions)
        self._out_of_range.difference_update(partitions)
        self._errors = [
            e for e in self._errors if not (isinstance(e, OutOfRange) and e.partition in partitions)
        ]

    def poll(self, timeout_s: float, max_records: int) -> list[Fetched]:
        self._step(self._POLL, "before")
        if self._errors:
            raise self._errors.pop(0)
        fetched = self._poll(timeout_s, max_records)
        try:
            self._step(self._POLL, "after")
        except StreamshardError as error:
            self._errors.append(error)
        if self._errors and not fetched:
            raise self._errors.pop(0)
        return fetched

    @hooked("reader.positions")
    def positions(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return {each: self._positions[each] for each in sorted(partitions) if each in self._positions}

    @hooked("reader.pause")
    def pause(self, partitions: Collection[Partition]) -> None:
        self._paused.update(partition for partition in partitions if partition in self._positions)

    @hooked("reader.resume")
    def resume(self, partitions: Collection[Partition]) -> None:
        self._paused.difference_update(partitions)
        self._drained_version = -1

    def close(self) -> None:
        self._close("reader.close")

    def _poll(self, timeout_s: float, max_records: int) -> list[Fetched]:
        return self._broker.wait(lambda: self._fetch(max_records), timeout_s) or []

    def _fetch(self, max_records: int) -> list[Fetched] | None:
        """None if there is reason to wait: no record, no error, and no position that moved."""
        if self._drained_version == self._broker.version:
            return None
        before = self._positions.copy()
        ready = self._ready()
        if not ready:
            self._drained_version = self._broker.version
            return [] if self._errors or self._positions != before else None
        available = {partition: stop - start for partition, (_, start, stop) in ready.items()}
        fetched = []
        for partition, wanted in self._process.choose(available, max_records).items():
            log, start, stop = ready[partition]
            count = min(wanted, stop - start, max_records)
            if count > 0:
                records = log.records[start : start + count]
                max_records -= count
                del self._positions[partition]
                drained = start + count == stop
                self._positions[partition] = log.stable_offset if drained else records[-1].offset() + 1
                fetched.append(Fetched(*partition, records))
        return fetched

    def _ready(self) -> dict[Partition, tuple[Log, int, int]]:
        """The span of each log's records that can be returned. Moves the others' positions over gaps."""
        ready = {}
        for partition, position in self._positions.items():
            try:
                log = self._broker.log(partition)
            except UnknownTopic:
                continue
            if position == log.end_offset or partition in self._paused or partition in self._out_of_range:
                continue
            if not log.first_offset <= position <= log.end_offset:
                self._out_of_range.add(partition)
                self._errors.append(OutOfRange(partition))
            elif position < (stable_offset := log.stable_offset):
                start, stop = log.index_of(position), log.index_of(stable_offset)
                if start < stop:
                    ready[partition] = log, start, stop
                else:
                    self._positions[partition] = stable_offset
        return ready
