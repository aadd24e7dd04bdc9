"""The requests that one connection has outstanding, and their outcomes. Both clients use it.

A request is settled once, by the first of: its reply, Kafka's confirmation of a signal, a failure, and
the client's closing. Kafka's threads do that. The clients differ only in how their callers wait.
"""

import copy
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Generic, TypeVar

from streamshard.client.link import Link
from streamshard.client.replies import Answers, Replies
from streamshard.errors import StreamshardError, Unavailable
from streamshard.wire.records import Outgoing

W = TypeVar("W")

FLUSH_TIMEOUT_S = 60.0


class Request(Generic[W]):
    """A call, which has a token, or a signal. `waiter` is whatever its caller waits on."""

    __slots__ = ("deadline_s", "is_confirmed", "outcome", "record", "timeout_s", "token", "waiter")

    def __init__(
        self, record: Outgoing, token: bytes | None, waiter: W, timeout_s: float, deadline_s: float
    ) -> None:
        self.record = record
        self.token = token
        self.waiter = waiter
        self.timeout_s = timeout_s
        self.deadline_s = deadline_s
        self.is_confirmed = False
        self.outcome: bytes | Exception | None = None

    def timed_out(self) -> TimeoutError:
        to = f"{self.record[0]} for {(self.record[2] or b'').decode()[:60]!r}"
        if self.is_confirmed:
            cause = f"No reply came from {to} within {self.timeout_s:g} s. Is a region running?"
        else:
            cause = f"Kafka did not confirm the message to {to} within {self.timeout_s:g} s."
        return TimeoutError(f"{cause} It may still take effect; repeating it with the same id is safe.")


class Tracker(Generic[W]):
    """Safe across threads. `wake` is given the requests that were just settled, on any thread."""

    def __init__(self, link: Link, wake: Callable[[Sequence[Request[W]]], None]) -> None:
        self.link = link
        self.replies: Replies | None = None
        self.waiting: dict[object, Request[W]] = {}
        """A call is under its token, and a signal under itself."""
        self.has_unwaited = False
        self.is_closed = False
        self._wake = wake
        self._failure: StreamshardError | None = None
        self._lock = threading.Lock()

    def listen(self, *, on_thread: bool = True) -> Replies:
        """The first time, it waits for Kafka. With no thread, whoever waits must `poll`."""
        with self._lock:
            if self.is_closed:
                raise closed()
            if self.replies is None:
                replies = Replies(self.link)
                if on_thread:
                    replies.serve(self._on_answers, self._on_unreadable)
                self.replies = replies
            return self.replies

    def add(self, request: Request[W]) -> None:
        """It stays until it is settled, or its caller gives up and calls `forget`."""
        self.waiting[request.token or request] = request

    def forget(self, request: Request[W]) -> None:
        self.waiting.pop(request.token or request, None)

    def write(self, request: Request[W]) -> None:
        self.link.producer.write(request.record, partial(self.confirm, request))

    def confirm(self, request: Request[W], error: StreamshardError | None) -> None:
        if error is None:
            request.is_confirmed = True
            if request.token is None:
                self.settle(request, b"")
        elif isinstance(error, Unavailable):
            # Kafka may have a record whose confirmation never came.
            advice = "The message may still take effect; repeating it with the same id is safe."
            self.settle(request, TimeoutError(f"{error} {advice}"))
        else:
            self.settle(request, error)

    def confirm_unwaited(self, error: StreamshardError | None) -> None:
        self._failure = self._failure or error

    def settle(self, request: Request[W], outcome: bytes | Exception) -> None:
        if request.outcome is None:
            request.outcome = outcome
            self.forget(request)
            self._wake((request,))

    def poll(self, timeout_s: float) -> None:
        if self.replies is None:
            self.link.clock.sleep(timeout_s)
        else:
            self._on_answers(self.replies.poll(timeout_s))

    def flush(self, timeout_s: float) -> None:
        """Raises the first failure of a signal that nobody waited for."""
        self.link.producer.flush(timeout_s)
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def close(self, flush_timeout_s: float = FLUSH_TIMEOUT_S) -> None:
        with self._lock:
            if self.is_closed:
                return
            self.is_closed = True
        with ExitStack() as closing:
            closing.callback(self.link.close)
            if self.replies is not None:
                closing.callback(self.replies.close)
            closing.callback(self._abort)
            if self.has_unwaited:
                self.flush(flush_timeout_s)

    def _abort(self) -> None:
        cause = "The client was closed while it waited. The message may still take effect."
        for request in list(self.waiting.values()):
            self.settle(request, StreamshardError(cause))

    def _on_answers(self, answers: Answers) -> None:
        take, settled = self.waiting.pop, []
        for token, reply in answers:
            if (request := take(token, None)) is not None and request.outcome is None:
                request.outcome = reply
                settled.append(request)
        self._wake(settled)

    def _on_unreadable(self, error: StreamshardError) -> None:
        for request in list(self.waiting.values()):
            if request.token is not None:
                self.settle(request, copy.copy(error))


def closed() -> StreamshardError:
    return StreamshardError("The client is closed.")
