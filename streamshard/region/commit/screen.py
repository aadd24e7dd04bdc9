"""Turns a record that Kafka refuses for good into the failure of its own operation.

A refusal drops the batch, and its work runs again. By then the screen knows what to stop as it is sent:

- If the topic's size limit was lowered, anything larger.
- Otherwise only the broker can tell, as when it validates schemas. So records for that topic are first tried
  in a transaction that is always aborted: those with the keys of the refused batch, and after a second
  refusal all of them, until none has been refused for a minute.
"""

import contextlib
import threading
from concurrent.futures import Future
from dataclasses import dataclass

from streamshard.errors import InvalidValue, StreamshardError, TryLater
from streamshard.kafka.protocol import Refused, Transactor, UnknownTopic
from streamshard.region.world import Job, World
from streamshard.wire.limits import RECORD_BYTES, record_size, too_large
from streamshard.wire.records import Outgoing

_FRAMING_BYTES = 200
_SUSPECT_S = 60.0
_LOOK_EVERY_S = 5.0
_TRIAL_TIMEOUT_S = 10.0


@dataclass
class _Suspicion:
    keys: set[bytes | None] | None
    """None stands for all."""
    until_s: float


class Screen:
    """`check` and `is_wary_of` are for any thread."""

    def __init__(self, world: World, transactional_id: str) -> None:
        self.limits: dict[str, int] = {}
        """The largest record, for each topic that takes less than streamshard allows."""
        self.batch_bytes: int | None = None
        """What a transactor's batches must stay under."""
        self._world = world
        self._id = f"{transactional_id}.trial"
        self._suspicions: dict[str, _Suspicion] = {}
        self._lock = threading.RLock()
        self._transactor: Transactor | None = None
        self._is_in_trial = False
        self._look: Future[dict[str, dict[str, str]]] | None = None
        self._look_at_s = 0.0

    def note_config(self, topic: str, config: dict[str, str]) -> None:
        limit = int(config.get("max.message.bytes", 1 << 30)) - _FRAMING_BYTES
        if limit < RECORD_BYTES:
            self.limits[topic] = limit
        else:
            self.limits.pop(topic, None)

    def learn(self, refusal: Refused) -> bool:
        """Returns whether running the batch's work again may now end otherwise."""
        topic, before = refusal.topic, (dict(self.limits), self.batch_bytes)
        with contextlib.suppress(StreamshardError):
            self.note_config(topic, self._world.kafka.admin.configs([topic])[topic])
        self.batch_bytes = max(min(self.limits.values()), 1) if self.limits else None
        if (self.limits, self.batch_bytes) != before:
            return True
        known, until_s = self._suspicion(topic), self._world.clock.monotonic_s() + _SUSPECT_S
        self._suspicions[topic] = _Suspicion(refusal.keys or None if known is None else None, until_s)
        return known is None or known.keys is not None

    def is_wary_of(self, topic: str) -> bool:
        return topic in self.limits or self._suspicion(topic) is not None

    def check(self, record: Outgoing) -> None:
        """Raises `InvalidValue` if Kafka would refuse it."""
        topic, value, key, _, headers = record
        if (limit := self.limits.get(topic)) is not None and (
            size := record_size(key, value, headers)
        ) > limit:
            raise InvalidValue(
                f"{too_large(f'The record for {topic}', size, limit)} Raise its max.message.bytes."
            )
        if (suspicion := self._suspicion(topic)) is None or not (
            suspicion.keys is None or key in suspicion.keys
        ):
            return
        with self._lock:
            try:
                self._try(record)
            except Refused as refusal:
                suspicion.until_s = self._world.clock.monotonic_s() + _SUSPECT_S
                raise InvalidValue(str(refusal)) from None
            except StreamshardError as error:
                raise TryLater(str(error)) from None

    def tend(self) -> bool:
        """Ends the trial, which holds up the topic's readers. Returns whether a limit has changed."""
        if self._is_in_trial and self._lock.acquire(blocking=False):
            with contextlib.ExitStack() as held:
                held.callback(self._lock.release)
                self._end_trial()
        now_s, before = self._world.clock.monotonic_s(), dict(self.limits)
        if self._look is not None and self._look.done():
            with contextlib.suppress(StreamshardError):
                for topic, config in self._look.result().items():
                    self.note_config(topic, config)
            self._look, self._look_at_s = None, now_s + _LOOK_EVERY_S
        elif self._look is None and self.limits and now_s >= self._look_at_s:
            self._look = self._world.runner.submit("limits", self._configs(list(self.limits)))
        return self.limits != before

    def close(self) -> None:
        with self._lock:
            self._end_trial()
            if self._transactor is not None:
                self._transactor.close()

    def _configs(self, topics: list[str]) -> Job[dict[str, dict[str, str]]]:
        found: dict[str, dict[str, str]] = {}
        for topic in topics:
            yield
            try:
                found |= self._world.kafka.admin.configs([topic])
            except UnknownTopic:
                found[topic] = {}
        return found

    def _suspicion(self, topic: str) -> _Suspicion | None:
        found = self._suspicions.get(topic)
        return found if found is not None and self._world.clock.monotonic_s() < found.until_s else None

    def _try(self, record: Outgoing) -> None:
        if self._transactor is None:
            self._transactor = self._world.kafka.transactor(self._id, _TRIAL_TIMEOUT_S)
        try:
            if not self._is_in_trial:
                self._is_in_trial = True
                self._transactor.begin()
            self._transactor.write_tracked([record])
            self._transactor.flush()
        except StreamshardError:
            self._end_trial()
            raise

    def _end_trial(self) -> None:
        was_in_trial, self._is_in_trial = self._is_in_trial, False
        if was_in_trial and self._transactor is not None:
            try:
                self._transactor.abort()
            except StreamshardError:
                self._transactor.close()
                self._transactor = None
