"""The client for ordinary, blocking code."""

import builtins
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, Self, TypeAlias, TypeVar, overload

from streamshard.client import core, windows
from streamshard.client.core import Core, EntityRef, encode, name_of, options_for
from streamshard.client.deadlock import check_may_wait
from streamshard.client.items import ItemReader
from streamshard.client.lifetime import Lifetime
from streamshard.client.link import LOOK_AGAIN_S, Config, Link, Target
from streamshard.client.operator_methods import OperatorMethods
from streamshard.client.tracker import FLUSH_TIMEOUT_S, Request, Tracker, closed
from streamshard.client.workflow_requests import TIMEOUT_S as TIMEOUT_S
from streamshard.client.workflows import WorkflowMethods
from streamshard.clock import Clock, SystemClock
from streamshard.kafka import Kafka
from streamshard.model.app import App
from streamshard.model.call import Call
from streamshard.model.collections.pages import Selection
from streamshard.model.durations import Duration, duration_ms
from streamshard.model.entity import Entity
from streamshard.model.signature import Signature
from streamshard.model.windows import Window
from streamshard.wire import replies
from streamshard.wire.options import Options
from streamshard.wire.records import Outgoing

E = TypeVar("E", bound=Entity)
R = TypeVar("R")
OnRead: TypeAlias = Callable[[int], None] | None


class Client(WorkflowMethods, OperatorMethods):
    """Reaches an app, given the `App` or only its name. Safe across threads, and it reconnects after a fork.

    `config` is a TOML file's path, a mapping of settings or a `Settings`. `kafka` is a connection to use
    and leave open. With a `clock` other than the system's, the client starts no thread.
    """

    def __init__(
        self,
        app: App | str,
        brokers: str | None = None,
        *,
        config: Config | None = None,
        kafka: Kafka | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._target = Target.of(app, brokers, config, kafka, clock)
        self._clock = self._target.clock
        self._has_threads = isinstance(self._clock, SystemClock)
        self._is_closed = False
        self._fork_lock = threading.Lock()
        self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(1.0 if kind is KeyboardInterrupt else FLUSH_TIMEOUT_S)

    @property
    def core(self) -> Core:
        """The app's catalog and shards, and the codecs of its messages."""
        return self._tracker.link.core

    def send(
        self,
        call: Call[Any],
        *,
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        wait: bool = True,
        timeout: Duration = TIMEOUT_S,
    ) -> None:
        """Returns once Kafka has the signal. With `wait=False`, `flush` or closing reports a failure."""
        value, options = encode(call), options_for(self._clock, id, delay, at)
        self._post(call.type_name, call.key, value, options, call.signature, timeout, wait)

    def flush(self, timeout: Duration = FLUSH_TIMEOUT_S) -> None:
        """Waits until Kafka has everything sent so far, and raises if any of it failed."""
        self._tracker.flush(seconds(timeout))

    def call(self, call: Call[R], *, id: str | None = None, timeout: Duration = TIMEOUT_S) -> R:
        """After a `TimeoutError` the outcome is unknown. Repeating the call with the same `id` is safe."""
        value, options = encode(call), options_for(self._clock, id)
        reply = self._request(call.type_name, call.key, value, options, timeout, call.signature)
        result: R = self.core.result(call.signature, reply)
        return result

    @overload
    def read(self, entity: type[E], key: str, *, timeout: Duration = ...) -> E | None: ...

    @overload
    def read(self, entity: str, key: str, *, timeout: Duration = ...) -> dict[str, Any] | None: ...

    def read(self, entity: EntityRef, key: str, *, timeout: Duration = TIMEOUT_S) -> Any:
        """Committed state, which shows every call that has returned. A type's name gives the JSON form."""
        if (bare := self._link.key_of_window(entity, key)) and self._link.is_hosted(name_of(entity)):
            return windows.by_key(bare, self.windows(entity, bare, timeout=timeout)).get(key)
        if (reply := self._ask_region(name_of(entity), key, core.READ, timeout)) is not None:
            return self.core.state_in(entity, reply)
        return self._link.scan_for(entity, key)

    @overload
    def windows(
        self, entity: type[E], key: str, *, timeout: Duration = ...
    ) -> builtins.list[tuple[Window, E]]: ...

    @overload
    def windows(
        self, entity: str, key: str, *, timeout: Duration = ...
    ) -> builtins.list[tuple[Window, dict[str, Any]]]: ...

    def windows(self, entity: EntityRef, key: str, *, timeout: Duration = TIMEOUT_S) -> Any:
        """The key's open windows with their committed states, the earliest first."""
        found, after = [], None
        while (reply := self._ask_region(name_of(entity), key, windows.question(after), timeout)) is not None:
            pairs, after = windows.page(self._link, entity, reply)
            found += pairs
            if after is None:
                return found
        return windows.scan(self._link, entity, key)

    def items(
        self,
        entity: EntityRef,
        key: str,
        field: str,
        *,
        start: Any = None,
        stop: Any = None,
        reverse: bool = False,
        limit: int | None = None,
        timeout: Duration = TIMEOUT_S,
    ) -> builtins.list[tuple[Any, Any]]:
        """The committed pairs of a `Map` or a `Log`, from `start` up to but not including `stop`."""
        return [
            *self.each_item(
                entity, key, field, start=start, stop=stop, reverse=reverse, limit=limit, timeout=timeout
            )
        ]

    def each_item(
        self,
        entity: EntityRef,
        key: str,
        field: str,
        *,
        start: Any = None,
        stop: Any = None,
        reverse: bool = False,
        limit: int | None = None,
        timeout: Duration = TIMEOUT_S,
    ) -> Iterator[tuple[Any, Any]]:
        """Like `items`, holding one page at a time. `timeout` is for each page."""
        reader = ItemReader(self._link, entity, key, Selection(field, start, stop, reverse, limit))
        while not reader.is_done:
            reply = self._ask_region(reader.type_name, key, reader.request(), timeout)
            yield from reader.scan() if reply is None else reader.take(reply)

    def _ask_region(self, type_name: str, key: str, question: bytes, timeout: Duration) -> bytes | None:
        """None if no region runs, or none is left to answer."""
        check_may_wait()
        link, timeout_s = self._link, seconds(timeout)
        if not link.is_hosted(type_name):
            return None
        request = self._call_of(type_name, key, question, None, None, timeout_s)
        return self._outcome(request, lambda: link.is_hosted(type_name))

    @overload
    def list(self, entity: type[E], *, on_read: OnRead = ...) -> Iterator[tuple[str, E]]: ...

    @overload
    def list(self, entity: str, *, on_read: OnRead = ...) -> Iterator[tuple[str, dict[str, Any]]]: ...

    def list(self, entity: EntityRef, *, on_read: OnRead = None) -> Iterator[tuple[str, Any]]:
        """Every key with its committed state, in the order of keys. It needs no region.

        The whole changelog is read before the first key comes. `on_read` is told each batch's size.
        """
        self.core.role_of_entity(name_of(entity))
        return self._entities(entity, on_read)

    def start(self, entity: EntityRef, key: str, *, timeout: Duration = TIMEOUT_S) -> None:
        """Returns once the entity is active."""
        replies.parse(self.request(name_of(entity), key, core.START, options_for(self._clock), timeout))

    def request(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options | None = None,
        timeout: Duration = TIMEOUT_S,
    ) -> bytes:
        """Calls with a message in its wire form, and returns the reply's, even if that is an error."""
        return self._request(type_name, key, value, options, timeout, None)

    def post(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options | None = None,
        timeout: Duration = TIMEOUT_S,
        *,
        wait: bool = True,
    ) -> None:
        """Sends a message in its wire form, as a signal."""
        self._post(type_name, key, value, options, None, timeout, wait)

    def close(self) -> None:
        """Flushes first."""
        self._close(FLUSH_TIMEOUT_S)

    @property
    def _link(self) -> Link:
        return self._tracker.link

    @property
    def _tracker(self) -> Tracker[threading.Event]:
        if self._is_closed:
            raise closed()
        if self._lifetime.pid != os.getpid():
            with self._fork_lock:
                if self._lifetime.pid != os.getpid():
                    self._lifetime.end()
                    self._open()
        return self._opened

    def _open(self) -> None:
        self._opened = Tracker(Link(self._target), _wake)
        self._lifetime = Lifetime(self, self._opened)

    def _close(self, flush_timeout_s: float) -> None:
        self._is_closed = True
        self._lifetime.end(flush_timeout_s)

    def _entities(self, entity: EntityRef, on_read: OnRead) -> Iterator[tuple[str, Any]]:
        # This frame keeps the client, and so its connection, for as long as the listing runs.
        yield from self._tracker.link.entities(entity, on_read)

    def _request(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options | None,
        timeout: Duration,
        signature: Signature | None,
    ) -> bytes:
        check_may_wait()
        return (
            self._outcome(self._call_of(type_name, key, value, options, signature, seconds(timeout))) or b""
        )

    def _post(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options | None,
        signature: Signature | None,
        timeout: Duration,
        wait: bool,
    ) -> None:
        tracker = self._tracker
        record = tracker.link.core.record(type_name, key, value, options, signature)
        if wait:
            self._outcome(self._request_of(record, None, seconds(timeout)))
            return
        if not tracker.has_unwaited:
            self._lifetime.expect_unwaited()
        tracker.link.producer.write(record)

    def _call_of(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options | None,
        signature: Signature | None,
        timeout_s: float,
    ) -> Request[threading.Event]:
        tracker = self._tracker
        token, header = (tracker.replies or tracker.listen(on_thread=self._has_threads)).address()
        record = tracker.link.core.record(type_name, key, value, options, signature, header)
        return self._request_of(record, token, timeout_s)

    def _request_of(
        self, record: Outgoing, token: bytes | None, timeout_s: float
    ) -> Request[threading.Event]:
        return Request(record, token, threading.Event(), timeout_s, self._clock.monotonic_s() + timeout_s)

    def _outcome(
        self, request: Request[threading.Event], is_hosted: Callable[[], bool] | None = None
    ) -> bytes | None:
        """Sends a request and waits. Returns None if `is_hosted` turns false first."""
        tracker = self._tracker
        tracker.add(request)
        try:
            if tracker.is_closed:
                raise closed()
            tracker.write(request)
            while request.outcome is None:
                if (left_s := request.deadline_s - self._clock.monotonic_s()) <= 0:
                    raise request.timed_out()
                if is_hosted is None:
                    self._wait(tracker, request, left_s)
                elif not self._wait(tracker, request, min(left_s, LOOK_AGAIN_S)) and not is_hosted():
                    return None
        finally:
            tracker.forget(request)
        if isinstance(request.outcome, Exception):
            raise request.outcome
        return request.outcome

    def _wait(self, tracker: Tracker[Any], request: Request[threading.Event], timeout_s: float) -> bool:
        if self._has_threads:
            return request.waiter.wait(min(timeout_s, threading.TIMEOUT_MAX))
        start_s = self._clock.monotonic_s()
        while request.outcome is None and (waited_s := self._clock.monotonic_s() - start_s) < timeout_s:
            # Growing steps let little virtual time pass for a quick reply, and take few turns for a slow one.
            tracker.poll(max(0.001, min(waited_s / 4, timeout_s - waited_s)))
        return request.outcome is not None


def seconds(timeout: Duration) -> float:
    if (type(timeout) is float or type(timeout) is int) and 0.001 <= timeout <= 86_400:
        return timeout
    return duration_ms(timeout, "timeout", positive=True) / 1000


def _wake(requests: Sequence[Request[threading.Event]]) -> None:
    for request in requests:
        request.waiter.set()
