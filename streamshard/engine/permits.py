"""One shard's side of the limits: asks for permits, and answers for each that it gets.

`model/limiter.py` has the rules. Nothing here is stored. A grant is offered to its entity or run at once,
and goes back unless that starts the attempt with it.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from streamshard.engine.effects import Task
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.work import Host, WorkQueue
from streamshard.model import limiter
from streamshard.model.limit import Limit
from streamshard.wire import keys, messages, permits
from streamshard.wire.messages import Failure
from streamshard.wire.permits import Grant
from streamshard.wire.records import Incoming
from streamshard.wire.topics import LIMITS

T = TypeVar("T")


class Permit:
    """For one attempt."""

    def __init__(
        self,
        grant: Grant,
        ticket: str,
        clock: ShardClock,
        work: WorkQueue,
        on_start: Callable[..., None],
        on_release: Callable[[bool], None],
    ) -> None:
        self._grant, self._ticket, self._clock, self._work = grant, ticket, clock, work
        self.number = grant.number
        self._on_start, self._on_release = on_start, on_release
        self._task: Task | None = None
        self._has_begun = self._is_released = False

    def timed(self, function: Callable[..., T]) -> Callable[..., T]:
        """Wraps users' function, to report when it really starts. That may be on any thread."""

        def begin(*args: Any, **kwargs: Any) -> T:
            self._has_begun, task = True, self._task
            if task is not None and task.post is not None and task.now_ms is not None:
                task.post(partial(self._report, task.now_ms()))
            return function(*args, **kwargs)

        return begin

    def start(self, task: Task) -> None:
        """The permit goes back as the task ends, before anything that follows from it."""
        done = task.done

        def release(result: Any, error: BaseException | None) -> None:
            # A thread that was being started as the task was cancelled may yet begin.
            self.release(is_used=self._has_begun or not task.cancelled or self._is_due)
            done(result, error)

        self._task, task.done = task, release
        task.start_ms = min(self._grant.start_ms, self._clock.wall_ms + self._grant.wait_ms)
        self._work.start(task)
        if (watch := self._work.watch) is not None:
            # Each grant is another message, so only the ticket names this work the same way every time.
            watch.adopt(task, watch.suspect(self._ticket, is_hook=True))

    def release(self, *, is_used: bool) -> None:
        self._is_released, self._task = True, None
        self._on_release(is_used)

    @property
    def _is_due(self) -> bool:
        return self._task is not None and (self._task.start_ms or 0) <= self._clock.wall_ms

    def _report(self, at_ms: int) -> None:
        if not self._is_released:
            self._on_start(at_ms=at_ms)


@dataclass(slots=True)
class _Held:
    number: int
    request: limiter.Request | None = None
    """It is asked for once this permit has gone back."""


class Permits:
    def __init__(
        self, env: Environment, clock: ShardClock, store: SystemStore, outbox: Outbox, work: WorkQueue
    ) -> None:
        self._env, self._clock, self._store, self._outbox, self._work = env, clock, store, outbox, work
        self._place = f"{env.settings.role}/{outbox.shard}"
        self._layout = f"{env.incarnation}/{env.app.shards}"
        self._session = f"{self._layout}/{self._place}/{store.checkpoint.epoch}"
        self._held: dict[tuple[str, str], _Held] = {}
        """By limit and ticket."""
        self._offer: tuple[str, str, Permit] | None = None
        declared = env.app.entities.get(LIMITS)
        is_host = declared is not None and declared.role == env.settings.role
        self.is_busy = False
        """As of the last batch: a limit that lives here has requests that wait for their time."""
        self._timer_keys = [
            keys.NAMED_TIMER + keys.owner(LIMITS, name.encode()) + limiter.TIMER.encode()
            for name in env.app.limits
            if is_host
            and not env.pauses.covers(LIMITS)
            and env.partition_for(name, env.app.shards) == outbox.shard
        ]

    def flush(self) -> None:
        if self._timer_keys:
            self.is_busy = any(self._store.get(key) is not None for key in self._timer_keys)

    def open(self) -> None:
        """As the shard starts."""
        if (pauses := self._env.pauses).is_whole:
            return
        session = limiter.Session(self._session, sorted(pauses.names))
        for name, limit in self._env.app.limits.items():
            self._tell(name, "open", limit=limit, layout=self._layout, place=self._place, session=session)

    def close(self) -> None:
        """As the shard is handed off."""
        for name in self._env.app.limits:
            self._tell(name, "close", place=self._place, session_id=self._session)

    def take(self, limit: Limit, type_name: str, key: bytes, owner: bytes, step: str) -> Permit | None:
        """The permit that is on offer to this attempt. Otherwise it asks for one."""
        ticket = _ticket(type_name, owner.decode(), step)
        if self._offer is not None and self._offer[:2] == (limit.name, ticket):
            permit, self._offer = self._offer[2], None
            self._held[limit.name, ticket] = _Held(permit.number)
            return permit
        request = limiter.Request(ticket, self._place, type_name, key.decode(), owner.decode(), step)
        if (held := self._held.get((limit.name, ticket))) is not None:
            held.request = request  # An attempt that was cancelled has yet to end.
        else:
            self._tell(limit.name, "ask", request=request)
        return None

    def withdraw(self, name: str, type_name: str, owner: bytes, step: str) -> None:
        self._tell(name, "withdraw", ticket=_ticket(type_name, owner.decode(), step))

    def offer(self, grant: Grant, type_name: str, host: Host) -> None:
        ticket = _ticket(type_name, grant.owner, grant.step)
        started = partial(self._tell, grant.limit, "started", ticket=ticket, number=grant.number)
        permit = Permit(
            grant, ticket, self._clock, self._work, started, partial(self._released, grant, ticket)
        )
        self._offer = grant.limit, ticket, permit
        if grant.session != self._session:
            self._give_back()  # Its attempt may have asked while this was on its way, and so asks again.
        if not self._work.is_stopping:
            host.use_permit(grant.owner.encode(), grant.step)
        self._give_back()

    def _give_back(self) -> None:
        if self._offer is not None:
            permit, self._offer = self._offer[2], None
            permit.release(is_used=False)

    def _released(self, grant: Grant, ticket: str, is_used: bool) -> None:
        self._tell(grant.limit, "release", ticket=ticket, number=grant.number, is_used=is_used)
        if (held := self._held.get((grant.limit, ticket))) is not None and held.number == grant.number:
            del self._held[grant.limit, ticket]
            if held.request is not None:
                self._tell(grant.limit, "ask", request=held.request)

    def _tell(self, name: str, operation: str, /, **arguments: object) -> None:
        self._outbox.tell(LIMITS, name, messages.named(operation, arguments))


class GrantReceiver:
    """Stands before a type's host, in an app with limits, and takes the grants out of its input."""

    def __init__(self, permits: Permits, type_name: str, host: Host) -> None:
        self._permits, self._type_name, self._host = permits, type_name, host

    def receive(self, topic: str, partition: int, records: Sequence[Incoming]) -> int:
        for count, record in enumerate(records):
            if (value := record.value()) and value.startswith(permits.PREFIX) and (grant := _valid(value)):
                if count:
                    return self._host.receive(topic, partition, records[:count])
                self._permits.offer(grant, self._type_name, self._host)
                return 1
        return self._host.receive(topic, partition, records)

    def fail_unrun(self, topic: str, partition: int, record: Incoming, fail_with: Failure) -> bool:
        """A grant that became a dead letter would never go back."""
        if (value := record.value() or b"").startswith(permits.PREFIX) and _valid(value):
            return self.receive(topic, partition, [record]) > 0
        return self._host.fail_unrun(topic, partition, record, fail_with)


def _valid(value: bytes) -> Grant | None:
    grant = permits.decode(value)
    return (
        grant if grant is not None and 0 < len(grant.limit) <= 100 and 0 < len(grant.owner) < 4_096 else None
    )


def _ticket(type_name: str, owner: str, step: str) -> str:
    return hashlib.blake2b(f"{type_name}\0{step}\0{owner}".encode(), digest_size=16).hexdigest()
