"""The admin client's life: first contact, requests with retries, and closing."""

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from streamshard.clock import SystemClock
from streamshard.errors import Unavailable
from streamshard.kafka.confluent.failures import PASSING, Attempt, failure
from streamshard.kafka.confluent.settings import Settings
from streamshard.kafka.protocol import KafkaFailure

Key = TypeVar("Key")

TIMEOUT_S = 15.0
_LEAST_TIMEOUT_S = 0.2
CONNECT_TIMEOUT_S = 8.0
_TURNED_AWAY_TIMEOUT_S = 2.0
_IF_IT_HANGS_UP = "If it wants TLS or a login, or neither, set the Kafka property security.protocol to match."
_IF_NOTHING_LISTENS = "Check the address, or start one with `streamshard broker`."
_IF_NO_TOKEN = "The login needs a token, so check that its endpoint answers too."

_clock = SystemClock()


class AdminConnection:
    """Exists only once a broker has answered. Safe across threads."""

    def __init__(self, settings: Settings, doing: str = "") -> None:
        """With `doing`, the address has worked before, so a failure gives no advice on it."""
        self.monitor = settings.monitor()
        self.client = settings.open(AdminClient, settings.admin(), self.monitor)
        self._idle = threading.Condition()
        self._calls = 0
        self._is_closed = False
        try:
            self._reach(settings, doing)
        except BaseException:
            self.close()
            raise

    def ask(
        self,
        keys: Collection[Key],
        request: Callable[[list[Key], float], Mapping[Key, Future[Any]]],
        attempt: Callable[[Key], Attempt],
        harmless: Collection[int] = (),
        timeout_s: float = TIMEOUT_S,
    ) -> dict[Key, Any]:
        """Each key's result, without the keys that got a `harmless` error.

        `request` takes the keys and the time left. It is called again with those that met a passing error.
        """
        deadline_s = _clock.monotonic_s() + timeout_s
        results: dict[Key, Any] = {}
        waiting, pause_s = list(dict.fromkeys(keys)), 0.005
        while waiting:
            left_s = max(_LEAST_TIMEOUT_S, deadline_s - _clock.monotonic_s())
            with self._in_use():
                answers = request(waiting, left_s)
                self._wait(answers.values(), left_s + 1)
            waiting = []
            for key, answer in answers.items():
                if not answer.done():
                    raise self.monitor.timed_out(attempt(key).doing)
                if (raised := answer.exception()) is None:
                    results[key] = answer.result()
                elif not isinstance(raised, KafkaException):
                    raise KafkaFailure(f"Could not {attempt(key).doing}: {raised}")
                elif raised.args[0].code() in PASSING and _clock.monotonic_s() + pause_s < deadline_s:
                    waiting.append(key)
                elif raised.args[0].code() not in harmless:
                    raise failure(raised.args[0], attempt(key), self.monitor)
            if waiting:
                _clock.sleep(pause_s)
                pause_s = min(pause_s * 2, 0.25)
        return results

    def close(self) -> None:
        with self._idle:
            if self._is_closed:
                return
            self._is_closed = True
            # Destroying the client under another thread's call would crash the process.
            if self._idle.wait_for(lambda: not self._calls, TIMEOUT_S + 5):
                self.client.__exit__(None, None, None)

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._idle:
            self._check_open()
            self._calls += 1
        try:
            yield
        finally:
            with self._idle:
                self._calls -= 1
                self._idle.notify_all()

    def _wait(self, answers: Collection[Future[Any]], timeout_s: float) -> None:
        deadline_s = _clock.monotonic_s() + timeout_s
        while concurrent.futures.wait(answers, 0.1).not_done and _clock.monotonic_s() < deadline_s:
            self.client.poll(0)
            self._check_open()
        self.client.poll(0)

    def _check_open(self) -> None:
        if self._is_closed:
            raise KafkaFailure("The connection to Kafka is closed.")

    def _reach(self, settings: Settings, doing: str) -> None:
        monitor, started_s = self.monitor, _clock.monotonic_s()
        monitor.is_quiet = True
        answer = self.client.describe_cluster(request_timeout=CONNECT_TIMEOUT_S)
        while not concurrent.futures.wait([answer], 0.02).done or answer.exception():
            self.client.poll(0)
            if refusal := monitor.refusal:
                raise refusal
            hangs_up = "Disconnected" in monitor.cause
            is_turned_away = monitor.all_down and (hangs_up or "refused" in monitor.cause)
            limit_s = _TURNED_AWAY_TIMEOUT_S if is_turned_away else CONNECT_TIMEOUT_S
            if _clock.monotonic_s() - started_s > limit_s:
                if doing:
                    raise monitor.timed_out(doing)
                advice = _IF_IT_HANGS_UP if hangs_up else _IF_NOTHING_LISTENS
                if settings.needs_token and (monitor.lacked_token or not monitor.cause):
                    advice = _IF_NO_TOKEN
                cause = monitor.cause or "timed out"
                raise Unavailable(f"No Kafka broker answers at {settings.brokers} ({cause}). {advice}")
            if answer.done():
                _clock.sleep(0.1)
                answer = self.client.describe_cluster(request_timeout=CONNECT_TIMEOUT_S)
        # Failures on the way, such as one dead address of several, are no news once a broker answers.
        self.client.poll(0)
        monitor.is_quiet = False
