"""Admin requests that go to a group's coordinator.

librdkafka can wait for ever for a coordinator that was not there when it first asked. And if such a request
times out and the coordinator appears later, it uses freed memory and aborts the process.
So each request has a client to itself and a timeout that never comes. A client that does not answer in
time is destroyed.
"""

import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from typing import Any

from confluent_kafka.admin import AdminClient

from streamshard.clock import SystemClock
from streamshard.errors import Unavailable
from streamshard.kafka.confluent.connection import TIMEOUT_S, AdminConnection
from streamshard.kafka.confluent.failures import Attempt
from streamshard.kafka.confluent.settings import Settings
from streamshard.kafka.protocol import KafkaFailure

Request = Callable[[AdminClient, float], Mapping[str, Future[Any]]]
"""Takes the client, and the timeout to give it."""

_NEVER_S = 3_600.0
_FIRST_PATIENCE_S = 1.0
_MOST_IDLE = 2

_clock = SystemClock()


class Coordinators:
    """Safe across threads."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._open: set[AdminConnection] = set()
        self._idle: list[AdminConnection] = []
        self._is_closed = False

    def ask(self, request: Request, attempt: Attempt, harmless: Collection[int]) -> Any:
        """The result for the attempt's group, or None after a `harmless` error."""
        deadline_s, patience_s = _clock.monotonic_s() + TIMEOUT_S, _FIRST_PATIENCE_S
        while True:
            try:
                left_s = deadline_s - _clock.monotonic_s()
                return self._ask_once(request, attempt, harmless, min(patience_s, left_s))
            except Unavailable:
                if _clock.monotonic_s() >= deadline_s:
                    raise
            patience_s *= 2

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            connections, self._open, self._idle = self._open, set(), []
        for connection in connections:
            connection.close()

    def _ask_once(
        self, request: Request, attempt: Attempt, harmless: Collection[int], timeout_s: float
    ) -> Any:
        connection, is_sound = self._take(attempt), False
        try:
            answers = connection.ask(
                [attempt.group],
                lambda *_: request(connection.client, _NEVER_S),
                lambda _: attempt,
                harmless,
                timeout_s,
            )
            is_sound = True
            return answers.get(attempt.group)
        finally:
            self._give_back(connection, is_sound=is_sound)

    def _take(self, attempt: Attempt) -> AdminConnection:
        with self._lock:
            if self._is_closed:
                raise KafkaFailure("The connection to Kafka is closed.")
            if self._idle:
                return self._idle.pop()
        connection = AdminConnection(self._settings, attempt.doing)
        with self._lock:
            self._open.add(connection)
        return connection

    def _give_back(self, connection: AdminConnection, *, is_sound: bool) -> None:
        with self._lock:
            if is_sound and not self._is_closed and len(self._idle) < _MOST_IDLE:
                self._idle.append(connection)
                return
            self._open.discard(connection)
        connection.close()
