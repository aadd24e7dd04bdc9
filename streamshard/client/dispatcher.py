"""Joins a `Tracker` to one event loop, with no task, timer or wake-up for a single request.

The messages of one turn of the loop leave together, since a broker's cost is mostly for each request.
While Kafka is slow, calls gather for longer (`pacing`).
Kafka's threads queue the requests that they settle, and the loop takes them all at once. One timer
serves every deadline. What is unconfirmed stays below the size of the producer's queue, so that writing
never blocks the loop.
"""

import asyncio
import contextlib
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import TypeAlias

from streamshard.client.link import Link
from streamshard.client.pacing import Pacer
from streamshard.client.tracker import Request, Tracker
from streamshard.errors import StreamshardError
from streamshard.wire.records import Outgoing

AsyncRequest: TypeAlias = Request[asyncio.Future[bytes]]

MAX_WAITING = 50_000
_MAX_UNCONFIRMED_BYTES = 16 << 20
_SWEEP_GAP_S = 0.02
_MOST_PACED = 128
_LEAST_PACED_TIMEOUT_S = 1.0


class Dispatcher:
    def __init__(self, link: Link, loop: asyncio.AbstractEventLoop) -> None:
        self.link = link
        self.loop = loop
        self.tracker: Tracker[asyncio.Future[bytes]] = Tracker(link, self._on_settled)
        properties = link.settings.kafka
        queue_bytes = int(properties.get("queue.buffering.max.kbytes", _MAX_UNCONFIRMED_BYTES)) * 1024
        queue_records = int(properties.get("queue.buffering.max.messages", 0)) or MAX_WAITING
        # The loop alone counts what is sent, and the producer alone raises the limits, so no lock is needed.
        self._sent = self._sent_bytes = 0
        self._limit = min(MAX_WAITING, queue_records)
        self._limit_bytes = min(_MAX_UNCONFIRMED_BYTES, queue_bytes // 2)
        self._gathered: dict[tuple[str, int], list[AsyncRequest]] = defaultdict(list)
        """By partition, each in the order of sending."""
        self._gathered_count = 0
        self._pacer = Pacer()
        self._paced: asyncio.TimerHandle | None = None
        self._timed: AsyncRequest | None = None
        self._timed_from_s = 0.0
        """When the request whose confirmation is being timed left."""
        self._settled: deque[Sequence[AsyncRequest]] = deque()
        self._is_woken = False
        self._room: asyncio.Event | None = None
        self._sweep_at_s = math.inf
        self._sweep: asyncio.TimerHandle | None = None

    def has_room(self) -> bool:
        return (
            self._sent < self._limit
            and self._sent_bytes < self._limit_bytes
            and len(self.tracker.waiting) < MAX_WAITING
        )

    async def wait_for_room(self) -> None:
        """For one task at a time. It also returns once the tracker is closed."""
        self._room = room = asyncio.Event()
        try:
            while not self.has_room() and not self.tracker.is_closed:
                room.clear()
                await room.wait()
        finally:
            self._room = None

    def post(self, record: Outgoing) -> None:
        """A signal that nobody waits for. It leaves at once, since the loop may not turn for long."""
        self.send_gathered()
        size = len(record[1] or b"")
        self.link.producer.write(record, partial(self._on_confirmation, None, size))
        self._sent += 1
        self._sent_bytes += size

    def submit(self, request: AsyncRequest) -> None:
        may_wait = request.token is not None and request.timeout_s >= _LEAST_PACED_TIMEOUT_S
        if not self._gathered:
            wait_s = self._pacer.wait_s(self.loop.time()) if may_wait and self.tracker.waiting else 0
            if wait_s:
                self._paced = self.loop.call_later(wait_s, self.send_gathered)
            else:
                self.loop.call_soon(self.send_gathered)
        elif self._paced is not None and (not may_wait or self._gathered_count >= _MOST_PACED):
            self._end_pacing()
            self.loop.call_soon(self.send_gathered)
        self._gathered_count += 1
        topic, value, _, partition, _ = request.record
        self._gathered[topic, partition].append(request)
        self._sent += 1
        self._sent_bytes += len(value or b"")
        self.tracker.add(request)
        if request.deadline_s < self._sweep_at_s:
            self._sweep_at(request.deadline_s)

    def forget(self, request: AsyncRequest) -> None:
        """For a caller that was cancelled."""
        self.tracker.forget(request)
        if self._room is not None:
            self._room.set()

    def send_gathered(self) -> None:
        if not self._gathered:
            return
        gathered, self._gathered, self._gathered_count = self._gathered, defaultdict(list), 0
        self._end_pacing()
        self._pacer.sent(now_s := self.loop.time())
        if self._timed is None:
            self._timed_from_s, self._timed = now_s, next(reversed(gathered.values()))[-1]
        write, confirm = self.link.producer.write, self._on_confirmation
        for request in chain.from_iterable(gathered.values()):
            size = len(request.record[1] or b"")
            try:
                write(request.record, partial(confirm, request, size))
            except StreamshardError as error:
                self._sent -= 1
                self._sent_bytes -= size
                self._timed = None
                self.tracker.settle(request, error)

    def deliver(self) -> None:
        self._is_woken = False
        for _ in range(len(self._settled)):
            if (requests := self._settled.popleft()) and (last := requests[-1]).token is not None:
                self._pacer.answered(self.loop.time() - (last.deadline_s - last.timeout_s))
            for request in requests:
                if request.waiter.done():
                    continue
                if isinstance(outcome := request.outcome, bytes):
                    request.waiter.set_result(outcome)
                elif outcome is not None:
                    request.waiter.set_exception(outcome)
        if self._room is not None:
            self._room.set()

    def _end_pacing(self) -> None:
        if self._paced is not None:
            self._paced.cancel()
            self._paced = None

    def _sweep_at(self, when_s: float) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        self._sweep_at_s, self._sweep = when_s, self.loop.call_at(when_s, self._expire)

    def _expire(self) -> None:
        now_s, next_s = max(self.loop.time(), self._sweep_at_s), math.inf
        for request in list(self.tracker.waiting.values()):
            if request.deadline_s <= now_s:
                self.tracker.settle(request, request.timed_out())
            elif request.deadline_s < next_s:
                next_s = request.deadline_s
        self._sweep_at_s = math.inf
        if next_s < math.inf:
            self._sweep_at(max(next_s, now_s + _SWEEP_GAP_S))

    def _on_confirmation(
        self, request: AsyncRequest | None, size: int, error: StreamshardError | None
    ) -> None:
        self._limit += 1
        self._limit_bytes += size
        if request is None:
            self.tracker.confirm_unwaited(error)
        else:
            if request is self._timed:
                self._pacer.confirmed(self.loop.time() - self._timed_from_s)
                self._timed = None
            self.tracker.confirm(request, error)
        if self._room is not None:
            self._on_settled(())

    def _on_settled(self, requests: Sequence[AsyncRequest]) -> None:
        self._settled.append(requests)
        if not self._is_woken:
            self._is_woken = True
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                self.loop.call_soon_threadsafe(self.deliver)
