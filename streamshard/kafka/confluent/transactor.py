"""A transactional producer.

Kafka refuses a request while the transaction's last change is still being recorded. librdkafka tries again
after a millisecond for offsets, but after a fixed 20 ms when it registers partitions. So a transactor
that sends offsets holds a small transaction's records back until its offsets are in: by then the way
is clear. A large transaction hides the wait behind its own writing. After a pause there is no wait, and
partitions are registered beside the offsets.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from streamshard.clock import SystemClock
from streamshard.errors import StreamshardError
from streamshard.kafka.confluent.deliveries import Deliveries
from streamshard.kafka.confluent.failures import NO_TOPIC, Attempt, failure, missing_acl, unmasked
from streamshard.kafka.confluent.member import GroupMetadata
from streamshard.kafka.confluent.metadata import topic_error, warm_up
from streamshard.kafka.confluent.settings import Settings
from streamshard.kafka.protocol import GroupOffset, MustAbort, Refused, TransactorLost
from streamshard.wire.records import Outgoing, Partition

Report = Callable[[Any, Any], None] | None

_INIT_TIMEOUT_S = 30.0
_REGISTER_TIMEOUT_S = 2.0
_MOST_HELD_RECORDS = 4000
_LONGEST_HOLD_S = 0.25
_MISSING_LOOKS = 2
"""In a row, since a broker may hear of a new topic late."""

_clock = SystemClock()


class ConfluentTransactor:
    def __init__(
        self, settings: Settings, transactional_id: str, timeout_s: float, batch_bytes: int | None
    ) -> None:
        self._id = transactional_id
        self._timeout_s = max(timeout_s, 1.0)
        self._monitor = settings.monitor()
        config = settings.transactor(transactional_id, timeout_s)
        if batch_bytes is not None:
            config["batch.size"] = min(int(config["batch.size"]), batch_bytes)
        self._client = settings.open(confluent_kafka.Producer, config, self._monitor)
        self._is_open = False
        self._failed: StreamshardError | None = None
        """Why the open transaction must not commit. A `TransactorLost` stays for good."""
        self._deliveries = Deliveries()
        self._reports_all = False
        """A report for each record is slow, so only the transaction after one that failed gets them."""
        self._topics: set[str] = set()
        self._sent_offsets = False
        self._room_to_hold = 0
        self._clear_at_s = 0.0
        """When the last commit's markers are probably written. A wrong guess only costs time."""
        self._held: list[tuple[list[Outgoing], Report]] = []
        self._holding = threading.RLock()
        self._serving = threading.Lock()
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="streamshard-transactor", daemon=True)
        self._watcher.start()
        try:
            self._initialise()
        except BaseException:
            self.close()
            raise

    @property
    def was_cut_off(self) -> bool:
        return self._monitor.all_down or bool(self._monitor.cause)

    def begin(self) -> None:
        self._call(lambda: self._client.begin_transaction(), self._attempt("begin a transaction"))
        self._is_open = True
        self._deliveries, self._topics = Deliveries(), set()
        must_hold = self._sent_offsets and _clock.monotonic_s() < self._clear_at_s
        self._room_to_hold = _MOST_HELD_RECORDS if must_hold else 0
        self._sent_offsets = False

    def write(self, records: Iterable[Outgoing]) -> None:
        self._write(records, self._deliveries.note if self._reports_all else None)

    def write_tracked(self, records: Iterable[Outgoing]) -> None:
        self._write(records, self._deliveries.track)

    def flush(self) -> None:
        self._release()
        attempt = self._attempt("write records")
        self._call(lambda: self._client.flush(self._timeout_s), attempt)
        self._serve_events()
        if self._deliveries.refusal is not None:
            raise self._fail(self._deliveries.refusal)
        if len(self._client) or self._deliveries.has_failed:
            raise self._fail(TransactorLost(str(self._monitor.timed_out(attempt.doing))))

    def send_offsets(self, offsets: Mapping[Partition, GroupOffset], metadata: object) -> None:
        if not isinstance(metadata, GroupMetadata):
            raise self._fail(MustAbort("Offsets need the metadata of a member of this cluster."))
        # librdkafka drops a negative offset silently, and with it the group's fencing.
        if any(offset.next_offset < 0 for offset in offsets.values()):
            raise self._fail(MustAbort("An offset to commit cannot be negative."))
        parts = [TopicPartition(*partition, *offset) for partition, offset in offsets.items()]
        self._call(
            lambda: self._client.send_offsets_to_transaction(parts, metadata.opaque, self._timeout_s),
            Attempt("commit offsets", "Read", {topic for topic, _ in offsets}, metadata.group, self._id),
        )
        self._sent_offsets = True
        self._release()

    def commit(self) -> dict[Partition, int]:
        self._release()
        started_s = _clock.monotonic_s()
        self._end(lambda: self._client.commit_transaction(self._timeout_s), "commit a transaction")
        ended_s, self._reports_all = _clock.monotonic_s(), False
        self._clear_at_s = ended_s + (ended_s - started_s) / 2
        if (topic := self._deliveries.unplaced_topic) is not None:
            raise self._fail(TransactorLost(f"Kafka did not say where a record for {topic} landed."))
        return self._deliveries.landed

    def abort(self) -> None:
        self._drop_held()
        self._reports_all = True
        if not isinstance(self._failed, TransactorLost):
            self._failed = None
            if not self._is_open:
                return
            # librdkafka asks to abort even if its request to register partitions was turned away. The
            # broker then knows of no transaction and answers with a fatal error, so let that finish.
            with contextlib.suppress(KafkaException), unmasked():
                self._client.flush(_REGISTER_TIMEOUT_S)
        try:
            self._end(lambda: self._client.abort_transaction(self._timeout_s), "abort a transaction")
        except StreamshardError as error:
            raise self._fail(TransactorLost(str(error))) from None

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            self._monitor.is_quiet = True
            self._failed = TransactorLost("The transactor is closed.")
            self._watcher.join()
            self._client.purge()
            self._serve_events()
            # The client's own `close` aborts an open transaction, and waits for the broker to do so.
            # Freeing it does neither, so no frame that a traceback may keep ever refers to it.
            del self._client

    def _initialise(self) -> None:
        attempt = self._attempt(f"initialise the transactional id {self._id}")
        deadline_s = _clock.monotonic_s() + _INIT_TIMEOUT_S
        warm_up(self._client)
        # In short steps, which librdkafka joins up, so that a signal or a refused login is noticed.
        while True:
            try:
                return self._client.init_transactions(0.5)
            except KafkaException as raised:
                error = raised.args[0]
            self._serve_events()
            if not error.retriable() or self._monitor.refusal or _clock.monotonic_s() > deadline_s:
                raise failure(error, attempt, self._monitor)

    def _write(self, records: Iterable[Outgoing], report: Report) -> None:
        self._check()
        try:
            with self._holding:
                if self._room_to_hold:
                    rest = iter(records)
                    first = list(islice(rest, self._room_to_hold))
                    self._room_to_hold -= len(first)
                    if self._room_to_hold:
                        self._held.append((first, report))
                        return
                    self._release()
                    records = chain(first, rest)
                self._produce(records, report)
        except BaseException as error:
            # librdkafka would commit the transaction without the records that it never got.
            self._failed = self._failed or MustAbort(f"Could not write a record: {error!r}")
            if isinstance(error, Exception) and error is not self._failed:
                raise self._failed from error
            raise

    def _release(self) -> None:
        with self._holding:
            held = self._held
            self._drop_held()
            try:
                for records, report in held:
                    self._write(records, report)
            except BaseException:
                self._failed = self._failed or MustAbort("Writing was interrupted.")
                raise

    def _drop_held(self) -> None:
        with self._holding:
            self._held, self._room_to_hold = [], 0

    def _watch(self) -> None:
        """Sends the records of a transaction that is left open, which other clients may be waiting to see."""
        seen, seen_topics, missing_looks = None, None, 0
        while not self._closing.wait(_LONGEST_HOLD_S):
            # A failure is kept, and the next call raises it.
            with self._holding, contextlib.suppress(StreamshardError):
                if self._held and self._held is seen:
                    self._release()
                seen = self._held
            # Events that nobody serves pile up for as long as Kafka is away.
            self._serve_events()
            topics, is_waiting = self._topics, self._topics is seen_topics and len(self._client)
            missing = self._missing(topics) if is_waiting and not self._monitor.cause else None
            seen_topics, missing_looks = topics, missing_looks + 1 if missing else 0
            if missing and missing_looks >= _MISSING_LOOKS and topics is self._topics:
                # librdkafka would wait for the topic until the transaction timed out.
                self._deliveries.refusal = Refused(missing, "there is no such topic.")
                self._client.purge()

    def _missing(self, topics: set[str]) -> str | None:
        for topic in sorted(topics):
            error = None if self._closing.is_set() else topic_error(self._client, topic)
            if error is not None and error.code() in NO_TOPIC:
                return topic
        return None

    def _produce(self, records: Iterable[Outgoing], report: Report) -> None:
        produce: Any = self._client.produce
        topic, note_topic = "", self._topics.add
        try:
            # The hot path: positional arguments cost half as much as keywords.
            for topic, value, key, partition, headers in records:
                note_topic(topic)
                try:
                    if headers is None:
                        produce(topic, value, key, partition, report)
                    else:
                        produce(topic, value, key, partition, report, None, 0, headers)
                except BufferError:
                    self._wait_for_room((topic, value, key, partition, report, None, 0, headers))
        except KafkaException as raised:
            raise self._fail(self._write_failure(raised.args[0], topic)) from None
        finally:
            del produce

    def _wait_for_room(self, arguments: tuple[Any, ...]) -> None:
        deadline_s = _clock.monotonic_s() + self._timeout_s
        while _clock.monotonic_s() < deadline_s:
            with unmasked():
                self._client.poll(0.01)
            with contextlib.suppress(BufferError):
                return self._client.produce(*arguments)
        raise self._fail(TransactorLost(str(self._monitor.timed_out(f"write to {arguments[0]}"))))

    def _write_failure(self, error: KafkaError, topic: str) -> StreamshardError:
        attempt = Attempt(f"write to {topic}", "Write", [topic], transactional_id=self._id)
        if error.code() in NO_TOPIC:
            return Refused(topic, "there is no such topic or partition.")
        if error.code() not in (KafkaError._STATE, KafkaError._FATAL):
            return missing_acl(error, attempt) or MustAbort(str(failure(error, attempt, self._monitor)))
        if self._is_open:
            # The transaction has failed already, and only a transactional call says why.
            try:
                self._client.begin_transaction()
            except KafkaException as raised:
                error = raised.args[0]
        return self._classify(error, attempt)

    def _end(self, end: Callable[[], None], doing: str) -> None:
        self._check()
        self._serve_events()
        breaks_before = self._monitor.coordinator_breaks
        try:
            self._call(end, self._attempt(doing))
            self._is_open = False
        finally:
            # librdkafka repeats the request after a break, and the first copy may still be in the network.
            # It hides the third report of the same break, so after two nothing is certain any more.
            self._serve_events()
            if self._monitor.coordinator_breaks > min(breaks_before, 1):
                raise self._fail(
                    TransactorLost(f"The connection to Kafka broke during an attempt to {doing}.")
                )
        if self._failed:
            raise self._fail(TransactorLost(str(self._failed)))

    def _call(self, call: Callable[[], object], attempt: Attempt) -> None:
        self._check()
        try:
            with unmasked():
                call()
        except KafkaException as raised:
            raise self._fail(self._classify(raised.args[0], attempt)) from None
        except BaseException:
            self._fail(TransactorLost(f"An attempt to {attempt.doing} was interrupted."))
            raise

    def _classify(self, error: KafkaError, attempt: Attempt) -> StreamshardError:
        self._serve_events()
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED and self._monitor.denied_topics:
            attempt = attempt._replace(operation="Write", topics=sorted(self._monitor.denied_topics))
            self._monitor.denied_topics.clear()
        if denied := missing_acl(error, attempt):
            return denied
        if self._deliveries.refusal is not None and not error.fatal():
            return self._deliveries.refusal
        if error.txn_requires_abort() and error.code() in (KafkaError._INCONSISTENT, *NO_TOPIC):
            # A record failed, and librdkafka does not say which.
            for topic in sorted(self._topics):
                if cause := topic_error(self._client, topic):
                    return self._write_failure(cause, topic)
        if error.txn_requires_abort() and not error.fatal():
            return MustAbort(f"Could not {attempt.doing}: {error.str()}")
        return TransactorLost(f"Could not {attempt.doing} as {self._id}: {error.str()}")

    def _serve_events(self) -> None:
        # A fatal error, which `poll` raises once, also fails every later call.
        for _ in range(3):
            with self._serving, contextlib.suppress(KafkaException), unmasked():
                self._client.poll(0)
                return

    def _attempt(self, doing: str) -> Attempt:
        return Attempt(doing, "Write", transactional_id=self._id)

    def _fail(self, error: StreamshardError) -> StreamshardError:
        if not isinstance(self._failed, TransactorLost):
            self._failed = error
        return self._failed

    def _check(self) -> None:
        if self._failed:
            raise self._failed.with_traceback(None)
