"""Reads committed records from partitions chosen by hand.

`_next_offsets` is the truth about what has been returned, and librdkafka's own position is not. That
one advances over a batch that a signal discards, and its pause and resume start from it. So a partition
is paused by taking it from librdkafka, and resumed or rewound by giving it back at our offset.
"""

from collections.abc import Collection, Mapping
from itertools import compress, count, groupby
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from streamshard.clock import SystemClock
from streamshard.errors import StreamshardError
from streamshard.kafka.confluent.failures import NO_TOPIC, PASSING, Attempt, failure
from streamshard.kafka.confluent.metadata import refresh, topic_error
from streamshard.kafka.confluent.monitor import warn
from streamshard.kafka.confluent.prefetch import Prefetch
from streamshard.kafka.confluent.settings import Settings
from streamshard.kafka.protocol import KafkaFailure, OutOfRange
from streamshard.wire.records import Fetched, Partition

_UNUSED_GROUP = "streamshard-reader"
"""confluent-kafka insists on a group's name. A reader never joins it or commits to it."""

_IGNORED = PASSING | {KafkaError.GROUP_AUTHORIZATION_FAILED}
_OUT_OF_RANGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError.OFFSET_OUT_OF_RANGE)
_FIRST_CHECK_S = 0.5
_CHECK_EVERY_S = 5.0

_clock = SystemClock()


class ConfluentReader:
    def __init__(self, settings: Settings, group: str = _UNUSED_GROUP) -> None:
        self._monitor = settings.monitor()
        self._settings = settings
        self._config = settings.reader(group)
        self._prefetch = Prefetch(int(self._config["fetch.max.bytes"]))
        self._consumer = self._open()
        self._next_offsets: dict[Partition, int] = {}
        self._seen: set[Partition] = set()
        self._fetching: set[Partition] = set()
        self._delivering: set[Partition] = set()
        """Those that gave a record since their fetch began. Until then librdkafka's position may be stale."""
        self._silent: set[Partition] = set()
        """Those that gave neither a record nor their end since their fetch began."""
        self._check_at_s = 0.0
        self._out_of_range: set[Partition] = set()
        self._errors: dict[Partition, StreamshardError] = {}
        self._must_rewind = False
        self._is_closed = False

    def assign(self, next_offsets: Mapping[Partition, int]) -> None:
        self.unassign(self._out_of_range.intersection(next_offsets))
        new = {p: offset for p, offset in next_offsets.items() if p not in self._next_offsets}
        if any(offset < 0 for offset in new.values()):
            raise ValueError("An offset to read from cannot be negative.")
        self._check_open()
        self._next_offsets.update(new)
        self._start(new)
        refresh(self._consumer, {topic for topic, _ in new.keys() - self._seen})
        self._seen.update(new)

    def unassign(self, partitions: Collection[Partition]) -> None:
        self._stop(partitions)
        for partition in partitions:
            self._next_offsets.pop(partition, None)
            self._errors.pop(partition, None)
            self._out_of_range.discard(partition)

    def pause(self, partitions: Collection[Partition]) -> None:
        self._stop(partitions)

    def resume(self, partitions: Collection[Partition]) -> None:
        self._start((self._next_offsets.keys() & partitions) - self._fetching - self._out_of_range)

    def poll(self, timeout_s: float, max_records: int) -> list[Fetched]:
        self._check_open()
        if self._must_rewind:
            self._rewind()
        self._raise_pending()
        before = self._next_offsets.copy()
        try:
            batches = self._sort(self._take(timeout_s, max_records))
        except BaseException as error:
            self._next_offsets, self._must_rewind = before, True
            if isinstance(error, KafkaException):
                raise failure(error.args[0], Attempt("read records"), self._monitor) from None
            raise
        if not batches:
            if self._silent and _clock.monotonic_s() > self._check_at_s:
                self._check_silent()
            self._raise_pending()
        return batches

    def positions(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        next_offsets = self._next_offsets
        # librdkafka sees a commit marker at once, while the end-of-partition event takes another fetch.
        is_current = not self._must_rewind and not self._prefetch.held
        if is_current and (known := self._delivering.intersection(partitions)):
            for found in self._consumer.position([TopicPartition(*partition) for partition in known]):
                partition = (found.topic, found.partition)
                next_offsets[partition] = max(next_offsets[partition], found.offset)
        return {partition: next_offsets[partition] for partition in partitions if partition in next_offsets}

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._fetching.clear()
            self._delivering.clear()
            self._prefetch.held.clear()
            self._monitor.is_quiet = True
            self._consumer.close()

    def _take(self, timeout_s: float, max_records: int) -> list[Message]:
        if max_records <= 0:
            _clock.sleep(max(timeout_s, 0))
            return []
        prefetch = self._prefetch
        if prefetch.is_low(max_records):
            prefetch.drain(self._consumer, None)
            # librdkafka rounds down to milliseconds, and a caller with less than one left would spin.
            if not prefetch.held and timeout_s > 0:
                first = self._consumer.poll(max(timeout_s, 0.001))
                if first is not None:
                    prefetch.drain(self._consumer, first)
            if prefetch.resize(_clock.monotonic_s(), self._lag):
                self._reopen()
        return prefetch.take(max_records)

    def _lag(self) -> int:
        """Of the partitions that have delivered, as of their last fetch."""
        ends = self._consumer.get_watermark_offsets
        return sum(
            max(ends(TopicPartition(*partition), cached=True)[1] - self._next_offsets[partition], 0)
            for partition in self._delivering
        )

    def _open(self) -> Consumer:
        # librdkafka refuses a fetch that is smaller than `message.max.bytes`, which a consumer never uses.
        sizes = {"fetch.max.bytes": self._prefetch.fetch_bytes, "message.max.bytes": 1000}
        return self._settings.open(Consumer, self._config | sizes, self._monitor)

    def _reopen(self) -> None:
        """librdkafka's properties are fixed for a client's life."""
        fetching = list(self._fetching)
        self._prefetch.held.clear()
        self._delivering.clear()
        old, self._consumer = self._consumer, self._open()
        self._start(fetching)
        refresh(self._consumer, {topic for topic, _ in fetching})
        old.close()

    def _sort(self, messages: list[Message]) -> list[Fetched]:
        # The hot path: each step over the records runs in C.
        batches: list[Fetched] = []
        start = 0
        for end in [*compress(count(), map(Message.error, messages)), len(messages)]:
            for topic, of_topic in groupby(messages[start:end], Message.topic):
                for number, records in groupby(of_topic, Message.partition):
                    self._accept(batches, topic, number, list(records))
            if end < len(messages):
                self._on_event(messages[end])
            start = end + 1
        return batches

    def _accept(self, batches: list[Fetched], topic: Any, number: Any, records: list[Any]) -> None:
        partition = (topic, number)
        if partition not in self._fetching:
            return
        next_offset = self._next_offsets[partition]
        if records[0].offset() < next_offset:
            records = [record for record in records if record.offset() >= next_offset]
        if records:
            self._next_offsets[partition] = records[-1].offset() + 1
            self._delivering.add(partition)
            self._silent.discard(partition)
            batches.append(Fetched(topic, number, records))

    def _on_event(self, event: Any) -> None:
        error, topic = event.error(), event.topic()
        code, partition = error.code(), (topic, event.partition())
        if code in _IGNORED:
            return
        if topic is None:
            self._errors[partition] = failure(error, Attempt("read records", "Read"), self._monitor)
        elif partition not in self._fetching:
            return
        elif code == KafkaError._PARTITION_EOF:
            self._next_offsets[partition] = max(self._next_offsets[partition], event.offset())
            self._silent.discard(partition)
        elif code in _OUT_OF_RANGE:
            self._stop([partition])
            self._out_of_range.add(partition)
            self._errors[partition] = OutOfRange(partition)
        else:
            self._on_refusal(partition, error)

    def _on_refusal(self, partition: Partition, error: KafkaError) -> None:
        topic = partition[0]
        if error.code() in NO_TOPIC:
            self._seen.discard(partition)
            warn(topic, f"Waiting to read {topic}[{partition[1]}], which does not exist.")
        elif error.code() not in _IGNORED:
            self._errors[partition] = failure(error, Attempt(f"read {topic}", "Read", [topic]), self._monitor)

    def _check_silent(self) -> None:
        """librdkafka says nothing about an assigned topic that the account may not even describe."""
        self._check_at_s = _clock.monotonic_s() + _CHECK_EVERY_S
        if not self._monitor.cause:
            for topic, number in dict(self._silent).items():
                if error := topic_error(self._consumer, topic):
                    self._on_refusal((topic, number), error)

    def _raise_pending(self) -> None:
        if self._errors:
            error = self._errors.pop(next(iter(self._errors)))
            # A topic's partitions share most causes, which are then reported once.
            self._errors = {p: other for p, other in self._errors.items() if other.args != error.args}
            raise error

    def _rewind(self) -> None:
        fetching = list(self._fetching)
        self._stop(fetching)
        self._prefetch.held.clear()
        self._start(fetching)
        self._must_rewind = False

    def _start(self, partitions: Collection[Partition]) -> None:
        if partitions:
            self._check_open()
            self._fetching.update(partitions)
            self._silent.update(partitions)
            self._check_at_s = _clock.monotonic_s() + _FIRST_CHECK_S
            self._consumer.incremental_assign([TopicPartition(*p, self._next_offsets[p]) for p in partitions])

    def _stop(self, partitions: Collection[Partition]) -> None:
        if fetching := self._fetching.intersection(partitions):
            self._fetching -= fetching
            self._delivering -= fetching
            self._silent -= fetching
            held = self._prefetch.held
            held[:] = [each for each in held if (each.topic(), each.partition()) not in fetching]
            self._consumer.incremental_unassign([TopicPartition(*partition) for partition in fetching])

    def _check_open(self) -> None:
        if self._is_closed:
            raise KafkaFailure("The reader is closed.")
