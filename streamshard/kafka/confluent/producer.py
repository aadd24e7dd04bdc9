"""An idempotent producer, with a thread that serves its delivery reports."""

import contextlib
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message

from streamshard.clock import SystemClock
from streamshard.errors import InvalidValue, StreamshardError, Unavailable
from streamshard.kafka.confluent.failures import Attempt, failure, unmasked
from streamshard.kafka.confluent.metadata import topic_error, warm_up
from streamshard.kafka.confluent.monitor import log
from streamshard.kafka.confluent.settings import Settings
from streamshard.kafka.protocol import KafkaFailure
from streamshard.kafka.waiting import blocking_part
from streamshard.wire.records import Outgoing

Done = Callable[[StreamshardError | None], None]

_ROOM_TIMEOUT_S = 60.0
_CLOSE_TIMEOUT_S = 2.0
_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)

_clock = SystemClock()


class ConfluentProducer:
    """Every queued record holds a reference to the `_receipt` that was current when it was written.

    `flush` replaces the receipt and waits for the old one to be freed. So it waits for earlier records
    alone, however busy other threads are, and a record without `done` runs no Python code.
    """

    def __init__(self, settings: Settings) -> None:
        self._monitor = settings.monitor()
        self._client = settings.open(confluent_kafka.Producer, settings.producer(), self._monitor)
        self._reports: dict[KafkaError | None, Message] = {}
        """The latest report of each outcome, for records without `done`."""
        self._unsettled: set[threading.Event] = set()
        self._lock = threading.Lock()
        self._receipt = partial(self._reports.__setitem__)
        self._fatal: KafkaError | None = None
        self._is_closed = False
        self._has_work = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="streamshard-producer", daemon=True)
        self._thread.start()

    def write(self, record: Outgoing, done: Done | None = None) -> None:
        try:
            self._produce(record, done)
        except BufferError:
            self._wait_for_room(record, done)

    def drain(self, timeout_s: float) -> bool:
        deadline_s = _clock.monotonic_s() + timeout_s
        with self._lock:
            settled = threading.Event()
            weakref.finalize(self._receipt, settled.set)
            self._receipt = partial(self._reports.__setitem__)
            earlier = self._unsettled = {event for event in self._unsettled if not event.is_set()} | {settled}
        return all(event.wait(max(0, deadline_s - _clock.monotonic_s())) for event in earlier)

    def flush(self, timeout_s: float) -> None:
        is_settled = self.drain(timeout_s)
        with self._lock:
            failed = [(error, self._reports.pop(error)) for error in list(self._reports) if error is not None]
        if failed:
            raise self._failure(failed[0][0], failed[0][1].topic(), len(failed[0][1]))
        if not is_settled:
            raise self._monitor.timed_out("confirm every record")

    def close(self) -> None:
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
        self._has_work.set()
        if threading.current_thread() is not self._thread:
            self._thread.join(_CLOSE_TIMEOUT_S + 30)

    def _produce(self, record: Outgoing, done: Done | None, *, is_retry: bool = False) -> None:
        topic, value, key, partition, headers = record
        if self._is_closed:
            raise KafkaFailure("The producer is closed.")
        report: Any = self._receipt if done is None else partial(self._report, self._receipt, done)
        try:
            self._client.produce(topic, value, key, partition, report, None, 0, headers)  # type: ignore[arg-type]
        except KafkaException as error:
            if error.args[0].code() == KafkaError._UNKNOWN_PARTITION and not is_retry:
                topic_error(
                    self._client, topic
                )  # It would take minutes to notice a partition that was added.
                return self._produce(record, done, is_retry=True)
            if error.args[0].code() == KafkaError._FATAL:
                self._await_fatal()
            raise self._failure(error.args[0], topic, len(value or b"") + len(key or b"")) from None
        finally:
            del report  # A traceback keeps this frame, which must not keep the receipt.
        if not self._has_work.is_set():
            self._has_work.set()

    def _wait_for_room(self, record: Outgoing, done: Done | None) -> None:
        deadline_s = _clock.monotonic_s() + _ROOM_TIMEOUT_S
        # Only the serving thread makes room, so a `done` callback that writes cannot wait for it.
        while _clock.monotonic_s() < deadline_s and threading.current_thread() is not self._thread:
            _clock.sleep(0.01)
            with contextlib.suppress(BufferError):
                return self._produce(record, done)
        raise self._monitor.timed_out(f"queue a record for {record[0]}") from None

    def _await_fatal(self) -> None:
        """The cause of a fatal error reaches only the serving thread."""
        deadline_s = _clock.monotonic_s() + 1.0
        while self._fatal is None and _clock.monotonic_s() < deadline_s:
            self._has_work.set()
            _clock.sleep(0.005)

    def _report(self, receipt: object, done: Done, error: KafkaError | None, message: Message) -> None:
        del receipt  # A logged traceback keeps this frame.
        try:
            done(None if error is None else self._failure(error, message.topic(), len(message)))
        except Exception:
            log.exception("A delivery callback failed.")

    def _failure(self, error: KafkaError, topic: str | None, size_bytes: int) -> StreamshardError:
        if self._fatal and error.code() in (KafkaError._FATAL, *_PURGED):
            error = self._fatal
        if error.code() in _TOO_LARGE:
            return InvalidValue(
                f"A record of {size_bytes:,} bytes is too large for {topic}. Kafka's default limit is 1 MiB."
            )
        if error.code() in _PURGED:
            return Unavailable(f"The producer stopped before Kafka confirmed a record for {topic}.")
        return failure(error, Attempt(f"write to {topic}", "Write", [str(topic)]), self._monitor)

    def _serve(self) -> None:
        client = self._client
        warm_up(client)
        while not self._is_closed:
            self._has_work.wait(1.0)
            self._has_work.clear()
            self._poll(0)
            while len(client) and not self._is_closed:
                self._poll(0.1)
        deadline_s = _clock.monotonic_s() + _CLOSE_TIMEOUT_S
        while len(client) and _clock.monotonic_s() < deadline_s:
            self._poll(0.01)
        self._monitor.is_quiet = True
        client.purge()
        with contextlib.suppress(KafkaException), unmasked():
            client.close()

    def _poll(self, timeout_s: float) -> None:
        try:
            with unmasked():
                self._client.poll(blocking_part(timeout_s))
        except KafkaException as error:
            # librdkafka fails every queued record after a fatal error, and refuses new ones.
            self._fatal = error.args[0]
