"""Reads a group's committed offsets, through a consumer that never joins the group.

librdkafka's admin client has a request for this, but crashes the process if the answer is that the
coordinator has moved, as it does when a broker restarts.
"""

import threading
from collections.abc import Collection

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from streamshard.clock import SystemClock
from streamshard.kafka.confluent.connection import CONNECT_TIMEOUT_S
from streamshard.kafka.confluent.failures import NO_TOPIC, PASSING, Attempt, failure, poll_error
from streamshard.kafka.confluent.settings import Settings
from streamshard.kafka.protocol import GroupOffset, KafkaFailure
from streamshard.wire.records import Partition

_FIRST_PATIENCE_S = 0.25
_MOST_PATIENCE_S = 4.0
_MOST_IDLE = 2
_KEPT_S = 5.0
"""An idle consumer keeps looking for its coordinator while Kafka is away, and nobody serves its events."""

_clock = SystemClock()


class _Asker:
    """For one thread at a time."""

    def __init__(self, settings: Settings, group: str, closed: threading.Event) -> None:
        self.group = group
        self._closed = closed
        self._monitor = settings.monitor()
        self._consumer = settings.open(Consumer, settings.offsets_reader(group), self._monitor)
        self._is_connected = False

    def ask(self, partitions: Collection[Partition], timeout_s: float) -> list[TopicPartition]:
        topics = {topic for topic, _ in partitions}
        attempt = Attempt(f"read the offsets of group {self.group}", "Describe", topics, self.group)
        if not self._is_connected:
            # A question about nothing only waits for the coordinator. The timeout is for transactions.
            self._ask([], attempt, CONNECT_TIMEOUT_S)
            self._is_connected = True
        return self._ask([TopicPartition(*partition) for partition in set(partitions)], attempt, timeout_s)

    def close(self) -> None:
        self._monitor.is_quiet = True
        self._consumer.close()

    def _ask(self, wanted: list[TopicPartition], attempt: Attempt, timeout_s: float) -> list[TopicPartition]:
        deadline_s, patience_s = _clock.monotonic_s() + timeout_s, _FIRST_PATIENCE_S
        while not self._closed.is_set():
            try:
                left_s = max(deadline_s - _clock.monotonic_s(), _FIRST_PATIENCE_S)
                found = self._consumer.committed(wanted, min(patience_s, left_s))
                error = next((p.error for p in found if p.error and p.error.code() not in NO_TOPIC), None)
            except KafkaException as raised:
                error = raised.args[0]
            refusal = self._serve_events()
            if error is None:
                return found
            error = refusal or error
            if error.code() not in PASSING or _clock.monotonic_s() > deadline_s or self._monitor.refusal:
                raise failure(error, attempt, self._monitor)
            patience_s = min(patience_s * 2, _MOST_PATIENCE_S)
            _clock.sleep(0.02)
        raise KafkaFailure("The connection to Kafka is closed.")

    def _serve_events(self) -> KafkaError | None:
        """A refusal to name the coordinator comes as an event, and the question itself only times out."""
        while (error := poll_error(self._consumer, 0)) is not None:
            if error.code() not in PASSING:
                return error
        return None


class CommittedOffsets:
    """Safe across threads. A consumer that failed is not used again, since its connection may be stuck."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._idle: list[_Asker] = []
        self._closed = threading.Event()
        self._expiry: threading.Timer | None = None

    def read(
        self, group: str, partitions: Collection[Partition], timeout_s: float
    ) -> dict[Partition, GroupOffset]:
        asker = self._take(group)
        try:
            found = asker.ask(partitions, timeout_s)
        except BaseException:
            asker.close()
            raise
        self._give_back(asker)
        stored = (each for each in found if each.offset >= 0)
        return {(p.topic, p.partition): GroupOffset(p.offset, p.metadata or "") for p in stored}

    def close(self) -> None:
        """A consumer that is in use is closed by its own thread."""
        with self._lock:
            self._closed.set()
            expiry = self._expiry
        if expiry is not None:
            expiry.cancel()
            expiry.join()
        self._close_idle()

    def _close_idle(self) -> None:
        with self._lock:
            askers, self._idle = self._idle, []
        for asker in askers:
            asker.close()
        with self._lock:
            self._expiry = None
            self._expire_later()

    def _expire_later(self) -> None:
        if self._idle and self._expiry is None and not self._closed.is_set():
            self._expiry = threading.Timer(_KEPT_S, self._close_idle)
            self._expiry.daemon = True
            self._expiry.start()

    def _take(self, group: str) -> _Asker:
        with self._lock:
            for asker in self._idle:
                if asker.group == group:
                    self._idle.remove(asker)
                    return asker
        return _Asker(self._settings, group, self._closed)

    def _give_back(self, asker: _Asker) -> None:
        with self._lock:
            self._idle.insert(0, asker)
            kept = 0 if self._closed.is_set() else _MOST_IDLE
            spare, self._idle = self._idle[kept:], self._idle[:kept]
            self._expire_later()
        for each in spare:
            each.close()
