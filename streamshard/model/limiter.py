"""The built-in entity behind each `app.limit`. Its key is the limit's name.

- A request has a ticket, which is the same whoever asks for it. So a shard stores nothing: when it starts
  it asks again for all that waits, and each request keeps its place.
- A permit is good for one start of one shard, its session. A new session frees the permits of the last.
- Every grant is answered with `release`, used or not. Until then its ticket cannot ask again.
- There are `rate` turns. A turn comes again `per` after the attempt that had it really started, which its
  shard reports. So no delay between a grant and its start can bunch the starts.
- A turn is granted a little before it comes, with its time, so the trip through Kafka costs no rate.
"""

from dataclasses import dataclass
from datetime import timedelta

from streamshard.model.built_in import context_of
from streamshard.model.collections.map import Map
from streamshard.model.durations import to_datetime
from streamshard.model.entity import Entity
from streamshard.model.limit import Limit
from streamshard.model.operation import op
from streamshard.wire.permits import Grant, encode
from streamshard.wire.reports import LimitReport

TIMER = "grant"
"""Set while requests wait for nothing but time."""

_AHEAD_MS = 1_000
_BURST = 200
_VACANCY = timedelta(seconds=30)
_MOST_MARGIN_MS = 50


@dataclass
class Request:
    ticket: str
    place: str
    """The role and the shard."""
    type_name: str
    key: str
    owner: str
    step: str


@dataclass
class Session:
    id: str
    paused: list[str]
    """Types whose topics it does not read. They ask again when they resume."""


@dataclass
class Permit:
    request: Request
    position: int
    number: int
    session: str
    start_ms: int
    replaced_ms: int | None
    """The earlier start whose turn it took before that had come."""
    has_started: bool = False


class Limiter(Entity):
    limit: Limit | None = None
    layout: str = ""
    """The app's incarnation and its count of shards. With another, no session is left."""
    sessions: Map[str, Session]
    queue: Map[int, Request]
    positions: Map[str, int]
    permits: Map[str, Permit]
    """By ticket."""
    starts: Map[int, int]
    """How many attempts started at each time, for as long as their turns have not come again."""
    turns_taken: int = 0
    """By those, and by permits that have not started."""
    next_position: int = 0
    granted: int = 0
    timer_ms: int | None = None

    @op
    def open(self, limit: Limit, layout: str, place: str, session: Session) -> None:
        """A shard has started. The declaration that comes last is in force."""
        context_of(self).require_format("Limits")
        if layout != self.layout:
            self.sessions.clear()
        self.limit, self.layout, self.sessions[place] = limit, layout, session
        self.ctx.cancel_timer(place)
        self._free_orphans()

    @op
    def close(self, place: str, session_id: str) -> None:
        """A shard was handed off. Its requests keep their places for a while."""
        if (session := self.sessions.get(place)) is not None and session.id == session_id:
            self.ctx.send(type(self).abandon(self.ctx.key, place, session_id), delay=_VACANCY, name=place)

    @op
    def abandon(self, place: str, session_id: str) -> None:
        """No region took that shard, so what it is granted would be lost to the others."""
        if to_datetime(context_of(self).wall_ms) - self.ctx.message.timestamp > _VACANCY / 2:
            self.close(place, session_id)  # This limit was away too, and the shard may be about to start.
        elif (session := self.sessions.get(place)) is not None and session.id == session_id:
            del self.sessions[place]
            self._free_orphans()

    @op
    def ask(self, request: Request) -> None:
        if request.ticket not in self.permits:
            self._enqueue(request, self.positions.get(request.ticket))
            self._grant()

    @op
    def withdraw(self, ticket: str) -> None:
        if (position := self.positions.pop(ticket, None)) is not None:
            del self.queue[position]
            self._grant()

    @op
    def started(self, ticket: str, number: int, at_ms: int) -> None:
        if (permit := self.permits.get(ticket)) is not None and permit.number == number:
            self._start(permit, at_ms)
            self._grant()

    @op
    def release(self, ticket: str, number: int, is_used: bool) -> None:
        if (permit := self.permits.get(ticket)) is None or permit.number != number:
            return
        if is_used:
            self._start(permit, context_of(self).wall_ms)
        elif permit.replaced_ms is not None:
            self._count_start(permit.replaced_ms, 1)
        else:
            self.turns_taken -= 1
        del self.permits[ticket]
        self._grant()

    @op
    def wake(self) -> None:
        self.timer_ms = None
        self._grant()

    def report(self, name: str) -> LimitReport:
        limit = self.limit or Limit(name, None, 0, None)
        counts = len(self.permits), len(self.queue), self.granted
        return LimitReport(name, limit.rate, limit.per_ms, limit.concurrency, *counts)

    def _free_orphans(self) -> None:
        for permit in [each for each in self.permits.values() if self._is_orphan(each)]:
            # It may have started unreported, and its attempt may still be wanted.
            self._start(permit, context_of(self).wall_ms)
            del self.permits[permit.request.ticket]
            self._enqueue(permit.request, permit.position)
        self._grant()

    def _grant(self) -> None:
        ctx = context_of(self)
        due_ms = self._grant_some(self.limit, ctx.wall_ms) if self.limit is not None else None
        if due_ms is None and self.timer_ms is not None:
            ctx.cancel_timer(TIMER)
        elif due_ms is not None and due_ms != self.timer_ms:
            ctx.send(type(self).wake(ctx.key), at=to_datetime(due_ms), name=TIMER)
        self.timer_ms = due_ms

    def _grant_some(self, limit: Limit, now_ms: int) -> int | None:
        """Returns when to go on, unless only a message can change anything."""
        # The margin is for the moment between reading the clock and the attempt's first line.
        span_ms = limit.per_ms + min(max(limit.per_ms // 100, 1), _MOST_MARGIN_MS)
        for _ in range(_BURST):
            if not self.queue or (limit.concurrency and len(self.permits) >= limit.concurrency):
                return None
            oldest = self.starts.first() if self.starts else None
            if oldest is not None and oldest[0] + span_ms <= now_ms:
                self.turns_taken -= self.starts.pop(oldest[0])
            elif oldest is not None and oldest[0] > now_ms + _AHEAD_MS:  # The clock was set back.
                self._count_start(now_ms, self.starts.pop(oldest[0]))
            elif limit.rate is None or self.turns_taken < limit.rate:
                self._grant_first(now_ms, now_ms, None)
            elif oldest is None:
                return None
            elif self.turns_taken > limit.rate:  # A deploy has lowered it.
                return oldest[0] + span_ms
            elif oldest[0] + span_ms > now_ms + _AHEAD_MS:
                return oldest[0] + span_ms - _AHEAD_MS
            else:
                self._grant_first(now_ms, oldest[0] + span_ms, oldest[0])
        return now_ms

    def _grant_first(self, now_ms: int, start_ms: int, replaced_ms: int | None) -> None:
        position, request = self.queue.popitem()
        del self.positions[request.ticket]
        session = self.sessions.get(request.place)
        if session is None or request.type_name in session.paused:
            return
        if replaced_ms is None:
            self.turns_taken += 1
        else:
            self._count_start(replaced_ms, -1)
        self.granted += 1
        self.permits[request.ticket] = Permit(
            request, position, self.granted, session.id, start_ms, replaced_ms
        )
        grant = Grant(
            self.ctx.key, self.granted, session.id, request.owner, request.step, start_ms, start_ms - now_ms
        )
        context_of(self).tell(request.type_name, request.key, encode(grant))

    def _enqueue(self, request: Request, position: int | None) -> None:
        if position is None:
            position = self.next_position = self.next_position + 1
        self.queue[position], self.positions[request.ticket] = request, position

    def _start(self, permit: Permit, at_ms: int) -> None:
        """It lies between the permit's time and now, whatever the clock of its shard says."""
        if permit.has_started:
            return
        permit.has_started = True
        if self.limit is not None and self.limit.rate is not None:
            self._count_start(max(min(at_ms, context_of(self).wall_ms), permit.start_ms), 1)
        else:
            self.turns_taken -= 1

    def _count_start(self, at_ms: int, change: int) -> None:
        if count := self.starts.get(at_ms, 0) + change:
            self.starts[at_ms] = count
        else:
            del self.starts[at_ms]

    def _is_orphan(self, permit: Permit) -> bool:
        session = self.sessions.get(permit.request.place)
        return session is None or session.id != permit.session
