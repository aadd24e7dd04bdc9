"""Requests and their outcomes, for callers on one event loop.

Kafka's threads only append to two queues. The loop empties them, so many outcomes cost one wake-up.
Likewise, the messages of one turn of the loop leave together: a broker's cost is mostly for each request.
"""

import asyncio
import contextlib
import copy
import math
import threading
from collections import deque
from functools import partial

from streamshard.client.link import Link
from streamshard.client.replies import Answers, Replies, closed, unanswered, undelivered
from streamshard.errors import StreamshardError, Unavailable
from streamshard.wire.records import Outgoing

MAX_PENDING = 50_000
_MAX_UNCONFIRMED_BYTES = 16 << 20
_TICKS_PER_S = 50


class Flight:
    """One message's outcome: its reply, or for a signal, Kafka's confirmation."""

    __slots__ = ("future", "is_confirmed", "record", "tick", "timeout_s", "token")

    def __init__(self, record: Outgoing, token: bytes | None, timeout_s: float) -> None:
        self.record = record
        self.token = token
        self.timeout_s = timeout_s
        self.is_confirmed = False
        self.tick = 0
        self.future: asyncio.Future[bytes]


class Flights:
    """Keeps what is unconfirmed below the size of the producer's queue, so that `write` never blocks."""

    def __init__(self, link: Link, loop: asyncio.AbstractEventLoop) -> None:
        self.link = link
        self.loop = loop
        self.replies: Replies | None = None
        self.has_unwaited = False
        self.failure: StreamshardError | None = None
        """The first failure of a signal that nobody waits for."""
        properties = link.settings.kafka
        self._max_records = min(
            MAX_PENDING, int(properties.get("queue.buffering.max.messages", 0)) or MAX_PENDING
        )
        queue_bytes = int(properties.get("queue.buffering.max.kbytes", _MAX_UNCONFIRMED_BYTES)) * 1024
        self._max_bytes = min(_MAX_UNCONFIRMED_BYTES, queue_bytes // 2)
        self._unconfirmed = self._unconfirmed_bytes = 0
        self._gathered: list[Flight] = []
        self._calls: dict[bytes, Flight] = {}
        self._deadlines: dict[int, tuple[asyncio.TimerHandle, set[Flight]]] = {}
        self._confirmations: deque[tuple[Flight | None, int, StreamshardError | None]] = deque()
        self._answers: deque[Answers] = deque()
        self._is_woken = self._is_closed = False
        self._lock = threading.Lock()
        self._room: asyncio.Future[None] | None = None

    @property
    def has_room(self) -> bool:
        return (
            self._unconfirmed < self._max_records
            and self._unconfirmed_bytes < self._max_bytes
            and len(self._calls) < MAX_PENDING
        )

    async def wait_for_room(self) -> None:
        """For one task at a time."""
        while not self.has_room:
            self._room = room = self.loop.create_future()
            try:
                self.drain()
                await room
            finally:
                self._room = None

    def listen(self) -> None:
        """Waits for Kafka, so it runs off the loop."""
        with self._lock:
            if self.replies is None and not self._is_closed:
                replies = Replies(self.link)
                replies.serve(self._on_answers, self._on_failure)
                self.replies = replies

    def write(self, record: Outgoing) -> None:
        """A signal that nobody waits for. It leaves at once, since the loop may not turn for long."""
        if self._gathered:
            self.send_gathered()
        size = len(record[1] or b"")
        self.link.producer.write(record, partial(self._on_confirmation, None, size))
        self._unconfirmed += 1
        self._unconfirmed_bytes += size

    def launch(self, flight: Flight, deadline_s: float) -> None:
        """Whoever launches a flight must `forget` it."""
        flight.future = self.loop.create_future()
        if not self._gathered:
            self.loop.call_soon(self.send_gathered)
        self._gathered.append(flight)
        self._unconfirmed += 1
        self._unconfirmed_bytes += len(flight.record[1] or b"")
        if flight.token is not None:
            self._calls[flight.token] = flight
        # Flights whose deadlines are close share one timer.
        flight.tick = tick = math.ceil(deadline_s * _TICKS_PER_S)
        if tick not in self._deadlines:
            self._deadlines[tick] = self.loop.call_at(tick / _TICKS_PER_S, self._expire, tick), set()
        self._deadlines[tick][1].add(flight)

    def send_gathered(self) -> None:
        flights, self._gathered = self._gathered, []
        write, confirm = self.link.producer.write, self._on_confirmation
        # The sort is stable, so each partition keeps its order.
        for flight in sorted(flights, key=_destination):
            size = len(flight.record[1] or b"")
            try:
                write(flight.record, partial(confirm, flight, size))
            except StreamshardError as error:
                _fail(flight, error)
                confirm(flight, size, error)

    def forget(self, flight: Flight) -> None:
        if flight.token is not None:
            del self._calls[flight.token]
        if (deadline := self._deadlines.get(flight.tick)) is not None:
            deadline[1].discard(flight)
            if not deadline[1]:
                self._deadlines.pop(flight.tick)[0].cancel()
        if self._room is not None:
            self._offer_room()

    def drain(self) -> None:
        self._is_woken = False
        for _ in range(len(self._confirmations)):
            self._confirm(*self._confirmations.popleft())
        for _ in range(len(self._answers)):
            for token, reply in self._answers.popleft():
                if (flight := self._calls.get(token)) is not None and not flight.future.done():
                    flight.future.set_result(reply)
        self._offer_room()

    def abort(self) -> None:
        """Fails everyone who waits."""
        self.send_gathered()
        self.drain()
        for _, flights in self._deadlines.values():
            for flight in flights:
                _fail(flight, closed(while_waiting=True))
        if self._room is not None and not self._room.done():
            self._room.set_exception(closed())

    def close(self) -> None:
        """Waits for Kafka's threads, so it runs off the loop."""
        with self._lock:
            self._is_closed = True
        try:
            if self.replies is not None:
                self.replies.close()
        finally:
            self.link.close()

    def _confirm(self, flight: Flight | None, size: int, error: StreamshardError | None) -> None:
        self._unconfirmed -= 1
        self._unconfirmed_bytes -= size
        if flight is None:
            self.failure = self.failure or error
        elif error is not None:
            _fail(flight, undelivered(error))
        else:
            flight.is_confirmed = True
            if flight.token is None and not flight.future.done():
                flight.future.set_result(b"")

    def _offer_room(self) -> None:
        if self._room is not None and not self._room.done() and self.has_room:
            self._room.set_result(None)

    def _expire(self, tick: int) -> None:
        self.drain()
        for flight in self._deadlines.pop(tick)[1]:
            _fail(flight, unanswered(flight.record, flight.timeout_s, flight.is_confirmed))

    def _fail_calls(self, error: StreamshardError) -> None:
        for flight in self._calls.values():
            _fail(flight, copy.copy(error))

    def _on_confirmation(self, flight: Flight | None, size: int, error: StreamshardError | None) -> None:
        self._confirmations.append((flight, size, error))
        # A call's confirmation can wait for its reply, or its deadline, to wake the loop.
        if error is not None or flight is None or flight.token is None or self._room is not None:
            self._wake()

    def _on_answers(self, answers: Answers) -> None:
        self._answers.append(answers)
        self._wake()

    def _on_failure(self, error: StreamshardError) -> None:
        with contextlib.suppress(RuntimeError):  # The loop is closed.
            self.loop.call_soon_threadsafe(self._fail_calls, error)

    def _wake(self) -> None:
        if not self._is_woken:
            self._is_woken = True
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                self.loop.call_soon_threadsafe(self.drain)


def not_sent(timeout_s: float) -> Unavailable:
    return Unavailable(
        f"The message was not sent: for {timeout_s:g} s, the client was connecting or had too many "
        "messages outstanding. Kafka or the regions are away, or behind."
    )


def _destination(flight: Flight) -> tuple[str, int]:
    return flight.record[0], flight.record[3]


def _fail(flight: Flight, error: Exception) -> None:
    if not flight.future.done():
        flight.future.set_exception(error)
