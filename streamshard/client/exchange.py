"""Requests and their outcomes, for callers that block."""

import copy
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from streamshard.client.link import Link
from streamshard.client.replies import Answers, Replies, closed, unanswered, undelivered
from streamshard.clock import SystemClock
from streamshard.errors import StreamshardError
from streamshard.model.signature import Signature
from streamshard.wire.options import Options
from streamshard.wire.records import Outgoing

FLUSH_TIMEOUT_S = 60.0


class Pending:
    """One message's outcome: its reply, or for a signal, Kafka's confirmation."""

    __slots__ = ("is_call", "is_confirmed", "outcome", "record", "settled")

    def __init__(self, record: Outgoing, is_call: bool) -> None:
        self.record = record
        self.is_call = is_call
        self.is_confirmed = False
        self.outcome: bytes | Exception | None = None
        self.settled = threading.Event()

    def settle(self, outcome: bytes | Exception) -> None:
        if self.outcome is None:
            self.outcome = outcome
            self.settled.set()

    def confirm(self, error: StreamshardError | None) -> None:
        self.is_confirmed = error is None
        if error is not None:
            self.settle(undelivered(error))
        elif not self.is_call:
            self.settle(b"")

    def result(self, timeout_s: float) -> bytes:
        if self.outcome is None:
            raise unanswered(self.record, timeout_s, self.is_confirmed)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


class Exchange:
    """On the system's clock one thread reads all replies. On another, the caller that waits does."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._has_threads = isinstance(link.clock, SystemClock)
        self._lock = threading.Lock()
        self._pending: dict[bytes, Pending] = {}
        self._replies: Replies | None = None
        self._must_flush = False
        self._is_closed = False

    def post(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options,
        signature: Signature | None,
        timeout_s: float | None,
    ) -> None:
        """Without a timeout it does not wait, and `flush` reports a failure."""
        record = self.link.core.record(type_name, key, value, options, signature)
        if timeout_s is None:
            self._must_flush = True
            self.link.producer.write(record)
            return
        pending = Pending(record, is_call=False)
        self.link.producer.write(record, pending.confirm)
        self.wait(pending, timeout_s)
        pending.result(timeout_s)

    @contextmanager
    def ask(
        self, type_name: str, key: str, value: bytes, options: Options, signature: Signature | None = None
    ) -> Iterator[Pending]:
        """Sends a call. A reply that comes after the block is ignored."""
        address = (self._replies or self._listen()).address()
        record = self.link.core.record(type_name, key, value, replace(options, reply=address), signature)
        self._pending[address[1]] = pending = Pending(record, is_call=True)
        try:
            if self._is_closed:
                raise closed()
            self.link.producer.write(record, pending.confirm)
            yield pending
        finally:
            del self._pending[address[1]]

    def wait(self, pending: Pending, timeout_s: float) -> bool:
        if self._has_threads:
            return pending.settled.wait(min(timeout_s, threading.TIMEOUT_MAX))
        clock = self.link.clock
        start_s = clock.monotonic_s()
        while pending.outcome is None and (waited_s := clock.monotonic_s() - start_s) < timeout_s:
            # Growing steps let little virtual time pass for a quick reply, and take few turns for a slow one.
            step_s = max(0.001, min(waited_s / 4, timeout_s - waited_s))
            if self._replies is None:
                clock.sleep(step_s)
            else:
                self._deliver(self._replies.poll(step_s))
        return pending.outcome is not None

    def flush(self, timeout_s: float) -> None:
        self.link.producer.flush(timeout_s)

    def close(self, flush_timeout_s: float = FLUSH_TIMEOUT_S) -> None:
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
        with ExitStack() as closing:
            closing.callback(self.link.close)
            if self._replies is not None:
                closing.callback(self._replies.close)
            closing.callback(self._fail, closed(while_waiting=True))
            if self._must_flush:
                self.flush(flush_timeout_s)

    def _listen(self) -> Replies:
        with self._lock:
            if self._is_closed:
                raise closed()
            if self._replies is None:
                self._replies = Replies(self.link)
                if self._has_threads:
                    self._replies.serve(self._deliver, self._fail)
            return self._replies

    def _deliver(self, answers: Answers) -> None:
        for token, reply in answers:
            if (pending := self._pending.get(token)) is not None:
                pending.settle(reply)

    def _fail(self, error: StreamshardError) -> None:
        for pending in list(self._pending.values()):
            pending.settle(copy.copy(error))
