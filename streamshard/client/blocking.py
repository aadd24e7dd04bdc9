"""The client for ordinary, blocking code."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, Self, TypeAlias, TypeVar, overload

from streamshard.client import core
from streamshard.client.core import Core, EntityRef, encode, name_of, options_for
from streamshard.client.exchange import FLUSH_TIMEOUT_S, Exchange
from streamshard.client.forks import abandon
from streamshard.client.link import LOOK_AGAIN_S, Config, Link, Target
from streamshard.client.replies import closed
from streamshard.client.workflows import TIMEOUT_S as TIMEOUT_S
from streamshard.client.workflows import WorkflowMethods
from streamshard.clock import Clock
from streamshard.kafka import Kafka
from streamshard.model.app import App
from streamshard.model.call import Call
from streamshard.model.durations import Duration, duration_ms
from streamshard.model.entity import Entity
from streamshard.model.signature import Signature
from streamshard.wire import replies
from streamshard.wire.options import Options

E = TypeVar("E", bound=Entity)
R = TypeVar("R")
OnRead: TypeAlias = Callable[[int], None] | None


class Client(WorkflowMethods):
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
        return self._exchange.link.core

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
        timeout_s = seconds(timeout) if wait else None
        self._exchange.post(call.type_name, call.key, value, options, call.signature, timeout_s)

    def flush(self, timeout: Duration = FLUSH_TIMEOUT_S) -> None:
        """Waits until Kafka has everything sent so far, and raises if any of it failed."""
        self._exchange.flush(seconds(timeout))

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
        exchange, type_name, timeout_s = self._exchange, name_of(entity), seconds(timeout)
        if exchange.link.is_hosted(type_name):
            deadline_s = self._clock.monotonic_s() + timeout_s
            with exchange.ask(type_name, key, core.READ, Options()) as pending:
                while True:
                    left_s = deadline_s - self._clock.monotonic_s()
                    if left_s <= 0 or exchange.wait(pending, min(left_s, LOOK_AGAIN_S)):
                        return self.core.state_in(entity, pending.result(timeout_s))
                    if not exchange.link.is_hosted(type_name):
                        break
        return exchange.link.scan_for(entity, key)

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
        return self._request(type_name, key, value, options or Options(), timeout, None)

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
        timeout_s = seconds(timeout) if wait else None
        self._exchange.post(type_name, key, value, options or Options(), None, timeout_s)

    def close(self) -> None:
        """Flushes first."""
        self._close(FLUSH_TIMEOUT_S)

    @property
    def _link(self) -> Link:
        return self._exchange.link

    @property
    def _exchange(self) -> Exchange:
        if self._is_closed:
            raise closed()
        if self._pid != os.getpid():
            with self._fork_lock:
                if self._pid != os.getpid():
                    abandon(self._opened)
                    self._open()
        return self._opened

    def _open(self) -> None:
        self._opened = Exchange(Link(self._target))
        self._pid = os.getpid()
        weakref.finalize(self, _release, self._opened, self._pid, FLUSH_TIMEOUT_S)

    def _close(self, flush_timeout_s: float) -> None:
        self._is_closed = True
        _release(self._opened, self._pid, flush_timeout_s)

    def _entities(self, entity: EntityRef, on_read: OnRead) -> Iterator[tuple[str, Any]]:
        # This frame keeps the client, and so its connection, for as long as the listing runs.
        yield from self._exchange.link.entities(entity, on_read)

    def _request(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options,
        timeout: Duration,
        signature: Signature | None,
    ) -> bytes:
        exchange, timeout_s = self._exchange, seconds(timeout)
        with exchange.ask(type_name, key, value, options, signature) as pending:
            exchange.wait(pending, timeout_s)
            return pending.result(timeout_s)


def seconds(timeout: Duration) -> float:
    if (type(timeout) is float or type(timeout) is int) and 0.001 <= timeout <= 86_400:
        return timeout
    return duration_ms(timeout, "timeout", positive=True) / 1000


def _release(exchange: Exchange, owner_pid: int, flush_timeout_s: float) -> None:
    if owner_pid == os.getpid():
        exchange.close(flush_timeout_s)
    else:
        abandon(exchange)
