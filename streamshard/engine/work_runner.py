"""Runs a shard's work. Ready keys, due timers, input, recovery and released events take turns."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from streamshard.engine.crash_watch import KILLED, Watch
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.inbox import Inbox
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.shard_time import ShardTime
from streamshard.engine.time.timers import Timers
from streamshard.engine.work import Receiver, TimerTarget, WorkQueue
from streamshard.wire import keys
from streamshard.wire.messages import Failure
from streamshard.wire.records import Incoming

_READY_LOW = 1_000
_DIRECT_READY = 10

_Phase: TypeAlias = Callable[[int, Failure | None], int]


class WorkRunner:
    """`receivers` are by topic, and `sources` takes every other one."""

    def __init__(
        self,
        env: Environment,
        shard: int,
        clock: ShardClock,
        timers: Timers,
        inbox: Inbox,
        queue: WorkQueue,
        time: ShardTime | None,
        engine_topic: str,
        sources: Receiver,
        *,
        receivers: dict[str, Receiver],
        timer_targets: dict[str, TimerTarget],
        recovery: Iterator[bool],
    ) -> None:
        self.horizon_ms = -1
        """All input that reached the shard before this time has been taken, so timers may fire up to it."""
        self.receivers = receivers
        self._env, self._shard, self._clock, self._time = env, shard, clock, time
        self._timers, self._inbox, self._queue = timers, inbox, queue
        self._engine_topic, self._sources, self._timer_targets = engine_topic, sources, timer_targets
        self._recovery: Iterator[bool] | None = recovery
        self._recovery_ms = 0
        self._recovery_pause_ms = round(env.settings.remember_interval * 1000)
        self._phases: list[tuple[_Phase, Callable[[], str | None]]] = [
            (self._run_ready, self._next_ready),
            (self._run_timers, self._next_timer),
            (self._run_input, self._next_input),
            (self._run_recovery, lambda: "recovery" if self.is_recovery_due else None),
        ]
        """Each with what names its next piece of work, the same way in every process."""
        if time is not None:
            self._phases.append((time.release, time.next_release))

    @property
    def has_work(self) -> bool:
        if self._queue.is_stopping:
            return False
        if self._time is not None and self._time.has_work:
            return True
        has_input = self._inbox.size > 0 and self._inbox.next() is not None
        return has_input or bool(self._queue.ready) or self.is_recovery_due or self._due_timer() is not None

    @property
    def next_recovery_ms(self) -> int | None:
        """None once all that the last owner left unfinished has been made ready."""
        return None if self._recovery is None else self._recovery_ms

    @property
    def is_recovery_due(self) -> bool:
        is_due = self._recovery is not None and self._recovery_ms <= self._clock.wall_ms
        return is_due and len(self._queue.ready) < _READY_LOW

    def follow_clock(self) -> None:
        """A clock that was set back prolongs no pause."""
        self._recovery_ms = min(self._recovery_ms, self._clock.wall_ms + self._recovery_pause_ms)

    def run(self, limit: int) -> int:
        budget, done = self._env.budget, 0
        self._phases.append(self._phases.pop(0))
        for phase, next_id in self._phases:
            if (watch := self._queue.watch) is not None and watch.is_open:
                done += self._work_watched(watch, phase, next_id, limit - done)
            elif done < limit and not budget.halt:
                done += phase(limit - done, None)
        return done

    def take_directly(self, topic: str, record: Incoming) -> bool:
        inbox, queue = self._inbox, self._queue
        if topic in inbox.paused or inbox.stalled:
            return False
        if not self.receivers[topic].receive(topic, self._shard, (record,)):
            return False
        self._env.counters["messages"] += 1
        for _ in range(_DIRECT_READY if queue.ready else 0):
            if queue.new_tasks or not self._run_ready(1):
                break
        return True

    def _due_timer(self) -> bytes | None:
        key = self._timers.first()
        return key if key is not None and keys.due_ms(key) <= self.horizon_ms else None

    def _timer_id(self, key: bytes) -> str:
        return self._env.message_id(f"{self._engine_topic}:{self._shard}:timer:{int.from_bytes(key[10:])}")

    def _work_watched(
        self, watch: Watch, phase: _Phase, next_id: Callable[[], str | None], limit: int
    ) -> int:
        env, done = self._env, 0
        while done < limit and not env.budget.halt and (work_id := next_id()) is not None:
            suspect = watch.suspect(work_id)
            # Naming the work loads its entity, which may fill the batch. The work must still be done.
            is_full, env.budget.halt = env.budget.halt, False
            env.is_postponing = watch.is_postponed(suspect)
            try:
                count = watch.run(suspect, phase, 1, KILLED if watch.is_at_fault(suspect) else None)
            finally:
                env.is_postponing = False
                env.budget.halt |= is_full
            if not count:
                break
            done += count
        return done

    def _next_ready(self) -> str | None:
        if not self._queue.ready:
            return None
        host, key = self._queue.ready[0]
        return host.next_id(key)

    def _next_timer(self) -> str | None:
        return None if (key := self._due_timer()) is None else self._timer_id(key)

    def _next_input(self) -> str | None:
        if (waiting := self._inbox.next()) is None:
            return None
        (topic, number), records = waiting
        return self._env.message_id(f"{topic}:{number}:{records[0].offset()}")

    def _run_ready(self, limit: int, fail_with: Failure | None = None) -> int:
        queue, budget, done = self._queue, self._env.budget, 0
        while done < limit and queue.ready and not budget.halt:
            host, key = queue.pop_ready()
            host.resume(key, fail_with)
            done += 1
        return done

    def _run_timers(self, limit: int, fail_with: Failure | None = None) -> int:
        timers, env, done = self._timers, self._env, 0
        while done < limit and not env.budget.halt and (key := self._due_timer()) is not None:
            timer, due_ms = timers.read(key), keys.due_ms(key)
            if (target := self._timer_targets.get(timer.type_name)) is None:
                timers.skip(key)
            else:
                timers.remove(key)
                env.counters["timers_fired"] += 1
                env.counters["timer_delay_ms"] += max(self._clock.wall_ms - due_ms, 0)
                target.fire(timer, due_ms, self._timer_id(key), fail_with)
            done += 1
        return done

    def _run_input(self, limit: int, fail_with: Failure | None = None) -> int:
        env, done = self._env, 0
        while done < limit and not env.budget.halt and (waiting := self._inbox.next()) is not None:
            partition, records = waiting
            receiver = self.receivers.get(partition[0], self._sources)
            if fail_with is not None:
                count = int(receiver.fail_unrun(*partition, records[0], fail_with))
            else:
                count = receiver.receive(*partition, records[: limit - done])
            self._inbox.took(partition, count)
            done += count
        env.counters["messages"] += done
        return done

    def _run_recovery(self, limit: int, _: Failure | None = None) -> int:
        done = 0
        while done < limit and self._recovery and self.is_recovery_due and not self._env.budget.halt:
            pause = next(self._recovery, None)
            if pause is None:
                self._recovery = None
            elif pause:
                self._recovery_ms = self._clock.wall_ms + self._recovery_pause_ms
            done += 1
        return done
