"""Keeps one table up to date with the partitions of the shards that a region hosts.

It reads what is committed in Kafka, beside the region and with a reader of its own, so no entity ever waits
for the database. After any failure it forgets all that it knew, and starts from the stored positions.
"""

import logging
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace

from streamshard.catalog import Catalog
from streamshard.clock import Clock
from streamshard.errors import ConfigurationError, DataLoss, StreamshardError, TryLater, Unavailable
from streamshard.kafka.protocol import Kafka, Reader, TopicInfo
from streamshard.model.sql import Mirror, SqlTable
from streamshard.sql import letters
from streamshard.sql.batches import BATCH_RECORDS, Batch, ahead
from streamshard.sql.database import Database
from streamshard.sql.fill import fill
from streamshard.sql.positions import Fenced, Position
from streamshard.sql.rows import MirrorRows, SinkRows
from streamshard.sql.writer import Refusal, Writer
from streamshard.wire.records import Fetched, Partition

log = logging.getLogger("streamshard.sql")

_CHECK_S = 1.0
_FETCH_S = 0.1
_FIRST_BACKOFF_S, _MOST_BACKOFF_S = 0.1, 3.0
_DEFAULT_TOMBSTONE_MS = 86_400_000


@dataclass(frozen=True)
class Assignment:
    shards: int
    era: str
    """Epochs of one era can be compared."""
    epochs: Mapping[int, int]
    """Of each shard that the region hosts."""

    def partitions(self, found: Mapping[str, TopicInfo]) -> list[Partition]:
        every = ((topic, number) for topic, info in found.items() for number in range(info.partitions))
        return [partition for partition in every if partition[1] % self.shards in self.epochs]

    def covers(self, other: "Assignment") -> bool:
        return self.era == other.era and self.epochs.items() >= other.epochs.items()


class Follower:
    """`run` and `close` are for one thread. Another may set `wanted`, and read the other attributes."""

    def __init__(
        self,
        kafka: Kafka,
        clock: Clock,
        catalog: Catalog,
        declared: SqlTable,
        database: Database,
        rows: MirrorRows | SinkRows,
        *,
        skips_gaps: bool,
    ) -> None:
        self.declared = declared
        self.writer = Writer(declared, database, rows, self._refuse)
        self.wanted = Assignment(1, "", {})
        self.claimed: Assignment | None = None
        self.next_offsets: dict[Partition, int] = {}
        """Below which all is written. It outlasts a failure, for the sake of the lag."""
        self.error: StreamshardError | None = None
        self.retry_s = 0.0
        self.dead_letters = 0
        self.stepped_s = 0.0
        self._kafka = kafka
        self._clock = clock
        self._catalog = catalog
        self._database = database
        self._rows = rows
        self._skips_gaps = skips_gaps
        self._layout = declared.entity.state.schema if isinstance(declared, Mirror) else None
        self._reader: Reader | None = None
        self._positions: dict[Partition, Position] = {}
        self._found: dict[str, TopicInfo] = {}
        self._ends: dict[Partition, int] = {}
        self._tombstone_ms = _DEFAULT_TOMBSTONE_MS
        self._is_prepared = self._has_backlog = False
        self._failures = 0
        self._check_s = 0.0

    @property
    def topics(self) -> list[str]:
        return [self.declared.topic, self._catalog.topics.redriven_rows]

    def run(self) -> Generator[None, None, None]:
        """Works until it has caught up or has failed. Yields after each thing that it has done."""
        while self._clock.monotonic_s() >= self.retry_s:
            self.stepped_s = self._clock.monotonic_s()
            try:
                if not self._is_prepared:
                    self.writer.prepare()
                    self._is_prepared = True
                if self.claimed != self.wanted:
                    yield from self._start(self.wanted)
                    continue
                self._has_backlog = False
                if self._reader is not None and self._positions:
                    yield from self._follow(self._reader)
                if self._clock.monotonic_s() >= self._check_s:
                    self._check()
                    self._recover()
                if not self._has_backlog:
                    return
            except (StreamshardError, TryLater) as error:
                self._fail(error if isinstance(error, StreamshardError) else Unavailable(str(error)))

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
        self._database.close()

    def topic_id(self, topic: str, info: TopicInfo) -> str:
        """Where Kafka has no topic ids, the incarnation still tells a reset."""
        is_foreign = self._layout is None and topic == self.declared.topic
        return info.id if is_foreign else f"{info.id}/{self._catalog.incarnation}"

    def _start(self, wanted: Assignment) -> Iterator[None]:
        self._release()
        admin, topic = self._kafka.admin, self.declared.topic
        self._found = found = admin.describe(self.topics) if wanted.epochs else {}
        if wanted.epochs and topic not in found:
            raise Unavailable(f"The topic {topic} does not exist. It is read once it does.")
        if partitions := wanted.partitions(found):
            firsts, self._ends = admin.first_offsets(partitions), admin.end_offsets(partitions)
            if self._layout is not None:
                config = admin.configs([topic])[topic]
                self._tombstone_ms = int(config.get("delete.retention.ms", _DEFAULT_TOMBSTONE_MS))
            claimed = self.writer.claim([self._fresh(wanted, each, firsts[each]) for each in partitions])
            positions = {p: self._resumed(each, firsts[p], self._ends[p]) for p, each in claimed.items()}
            self.next_offsets = {p: each.next_offset or firsts[p] for p, each in positions.items()}
            if unfilled := {p: each for p, each in positions.items() if each.next_offset is None}:
                for _ in fill(self._kafka, self._clock, self.writer, unfilled):
                    self.stepped_s = self._clock.monotonic_s()
                    self._recover()
                    yield
                    if not self.wanted.covers(wanted):
                        return
            self._positions = positions | unfilled
            self.next_offsets = {p: each.next_offset or 0 for p, each in self._positions.items()}
            self._reader = self._reader or self._kafka.reader()
            self._reader.assign(self.next_offsets)
        self.claimed, self._check_s = wanted, 0
        yield

    def _fresh(self, wanted: Assignment, partition: Partition, first: int) -> Position:
        """A new table has no use for what was redriven before it."""
        topic, number = partition
        position = Position(topic, number, self.topic_id(topic, self._found[topic]), wanted.shards)
        position.era, position.epoch = wanted.era, wanted.epochs[number % wanted.shards]
        if topic != self.declared.topic:
            position.next_offset = self._ends[partition]
        elif self._layout is None:
            position.next_offset = first
        return position

    def _resumed(self, position: Position, first: int, end: int) -> Position:
        offset = position.next_offset
        if self._layout is not None and position.topic == self.declared.topic:
            # Later code gives the rows its new columns. Earlier code only notes that they may lack them.
            before = self._catalog.get(bytes.fromhex(position.layout)) if position.layout else None
            is_later = before is None or self._catalog.is_newer(self._layout, before)
            if (
                is_later
                or offset is None
                or not first <= offset <= end
                or self._may_miss_deletion(position, offset)
            ):
                offset = None
            return replace(position, next_offset=offset, layout=self._layout.fingerprint.hex())
        if offset is None or first <= offset <= end:
            return position
        if not self._skips_gaps and position.topic == self.declared.topic:
            raise DataLoss(
                f"Its next offset in {position.topic}[{position.partition}] is {offset:,}, but Kafka "
                f"holds {first:,} to {end:,}. To accept the gap, "
                "run once with --set skip_missing_input=true."
            )
        return replace(position, next_offset=min(max(offset, first), end))

    def _may_miss_deletion(self, position: Position, offset: int) -> bool:
        """Half of a tombstone's life is left as a margin for the difference between clocks."""
        partition = position.topic, position.partition
        is_behind = offset < self._ends[partition]
        is_mirrored = self._layout is not None and position.topic == self.declared.topic
        return is_mirrored and is_behind and self._clock.now_ms() - position.at_ms > self._tombstone_ms // 2

    def _follow(self, reader: Reader) -> Iterator[None]:
        with closing(ahead(self._read(reader))) as batches:
            for batch in batches:
                if batch.fetched:
                    self._write(batch)
                self.next_offsets = dict(batch.next_offsets)
                self._has_backlog = batch.is_large
                if batch.fetched:
                    self.stepped_s = self._clock.monotonic_s()
                    self._recover()
                    yield

    def _read(self, reader: Reader) -> Iterator[Batch]:
        """Ends with the backlog, or when something else is due."""
        partitions = list(self._positions)
        wait_s = _FETCH_S if any(offset < self._ends[p] for p, offset in self.next_offsets.items()) else 0
        while True:
            fetched = reader.poll(wait_s, BATCH_RECORDS)
            is_plain = all(each.topic == self.declared.topic for each in fetched)
            batch = self.writer.encoded(fetched) if is_plain else Batch(fetched)
            batch.next_offsets, wait_s = reader.positions(partitions), 0
            yield batch
            if (
                not batch.is_large
                or self.claimed != self.wanted
                or self._clock.monotonic_s() >= self._check_s
            ):
                return

    def _write(self, batch: Batch) -> None:
        records, moved = list[Fetched](), dict[Partition, Position]()
        for each in batch.fetched:
            partition, at_ms = (each.topic, each.partition), each.records[-1].timestamp()[1]
            next_offset = batch.next_offsets[partition]
            moved[partition] = replace(self._positions[partition], next_offset=next_offset, at_ms=at_ms)
            if each.topic == self.declared.topic:
                records.append(each)
            else:
                # They are older than all else in the batch, so they go first.
                where = self.declared, self._rows, each, self._positions
                records[:0], strays = letters.take_back(self._kafka, self._clock, *where)
                if strays:
                    self._refuse(strays)
        self.writer.write(replace(batch, fetched=records), moved.values())
        self._positions |= moved

    def _check(self) -> None:
        """Finds what no write would: a changed topic, an emptied table, offsets that were only markers."""
        self._check_s = self._clock.monotonic_s() + _CHECK_S
        if not self.wanted.epochs:
            return
        admin, now_ms = self._kafka.admin, self._clock.now_ms()
        if admin.describe(self.topics) != self._found:
            raise Fenced
        self._ends, moved = admin.end_offsets(self._positions), {}
        for partition, position in self._positions.items():
            offset = self.next_offsets[partition]
            if self._may_miss_deletion(position, offset):
                raise Fenced
            is_idle = offset >= self._ends[partition] and now_ms - position.at_ms > self._tombstone_ms // 8
            if is_idle or offset != position.next_offset:
                moved[partition] = replace(
                    position, next_offset=offset, at_ms=now_ms if is_idle else position.at_ms
                )
        self.writer.check(self._positions.values())
        if moved:
            self.writer.write(None, moved.values())
            self._positions |= moved

    def _refuse(self, refused: list[Refusal]) -> None:
        with closing(self._kafka.producer()) as producer:
            letters.send(producer, self._catalog.topics, self.wanted.shards, self.declared, refused)
        self.dead_letters += len(refused)
        log.warning("%s made %d dead letters. The first: %s", self.declared, len(refused), refused[0][1])

    def _release(self) -> None:
        if self._reader is not None:
            self._reader.unassign(self._positions)
        self.claimed, self._positions = None, {}

    def _recover(self) -> None:
        if self.error is not None:
            log.info("%s goes on.", self.declared)
        self.error, self._failures = None, 0

    def _fail(self, error: StreamshardError) -> None:
        """The first try again is at once, since a dropped table or connection needs no more."""
        self._release()
        self._is_prepared = False
        self._failures += 1
        if self._failures == 1 and not isinstance(error, ConfigurationError):
            return
        wait_s = min(_FIRST_BACKOFF_S * 2 ** min(self._failures, 10), _MOST_BACKOFF_S)
        self.retry_s = self._clock.monotonic_s() + wait_s
        if not isinstance(error, Fenced):
            if str(error) != str(self.error):
                log.warning("%s waits, and will catch up. %s", self.declared, error)
            self.error = error
