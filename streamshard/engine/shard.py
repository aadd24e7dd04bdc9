"""One shard: its inputs, its hosts and its checkpoint."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from streamshard.engine import built_ins
from streamshard.engine.effects import Effects
from streamshard.engine.entities.host import EntityHost
from streamshard.engine.environment import Environment, StoreView
from streamshard.engine.messaging.inbox import Inbox
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.messaging.paused import paused_topics
from streamshard.engine.messaging.signals import Signal
from streamshard.engine.meter import Meter, MeteredReceiver
from streamshard.engine.permits import GrantReceiver, Permits
from streamshard.engine.probation import VERDICT, Note, Watch, Witness
from streamshard.engine.sources.host import SourceHost
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time import id_expiry
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.ordering import OrderedHost
from streamshard.engine.time.shard_time import ShardTime
from streamshard.engine.time.timers import Timers
from streamshard.engine.time.windowing import WindowHost
from streamshard.engine.work import Host, Receiver, TimerTarget, WorkQueue
from streamshard.engine.workflows.host import WorkflowHost
from streamshard.model.entity_type import EntityType
from streamshard.wire import keys, keyspaces, repairs
from streamshard.wire.messages import Failure
from streamshard.wire.notes import ShardNote
from streamshard.wire.records import Incoming, Partition
from streamshard.wire.topics import LIMITS

_READY_LOW = 1_000
_DIRECT_READY = 10

_Phase: TypeAlias = Callable[[int, Failure | None], int]


class Shard:
    """Building one takes the next epoch. `death` is the last note of a last host that died."""

    def __init__(
        self,
        env: Environment,
        number: int,
        disk: StoreView,
        region: str,
        wall_ms: int,
        witness: Witness,
        death: Note | None,
    ) -> None:
        self.number = number
        self.env = env
        self.store = store = SystemStore(env, disk)
        checkpoint = store.checkpoint
        self.clock = clock = ShardClock(checkpoint.time_ms)
        clock.set(wall_ms, env.active.turn)
        self.timers = timers = Timers(store)
        self.inbox = inbox = Inbox(checkpoint.next_offsets)
        inbox.paused = paused_topics(env)
        self.time = time = ShardTime.of(env, number, clock, store, inbox)
        """None in an app that uses no event time."""
        self.outbox = outbox = Outbox(env, number, store.counts) if time is None else time.outbox
        self.queue = queue = WorkQueue()
        queue.watch = Watch.resume(
            witness, number, checkpoint.epoch + 1, checkpoint.probation, death, wall_ms, queue
        )
        self.horizon_ms = -1
        """All input that reached the shard before this time has been taken, so timers may fire up to it."""
        self.is_dirty = True
        self.on_set_time: Callable[[], None] | None = None
        checkpoint.epoch += 1
        checkpoint.region, checkpoint.released = region, False
        others, role, ids = (
            len(env.active.members),
            env.settings.role,
            id_expiry.IdExpiry(env, clock, store, timers),
        )
        self._permits = permits = Permits(env, clock, store, outbox, queue)
        entities = {
            name: _host_class(each, time)(env, each, clock, store, timers, ids, inbox, outbox, queue, permits)
            for name, each in env.app.entities.items()
            if each.role == role
        }
        copy_runners = {
            env.topics.inbox(name): host.copy_runner
            for name, host in entities.items()
            if not env.pauses.covers(name)
        }
        workflows = {
            name: WorkflowHost(env, each, clock, store, timers, inbox, outbox, queue, permits, copy_runners)
            for name, each in env.app.workflows.items()
            if each.role == role
        }
        self.hosts: dict[str, Host] = {**entities, **workflows}
        self.residents = env.active.members[others:]
        self._entities = {env.topics.inbox(name): host for name, host in entities.items()}
        self._receivers = self._plain_receivers()
        running = {name: host for name, host in self.hosts.items() if not env.pauses.covers(name)}
        self._timer_targets: dict[str, TimerTarget] = (
            {} if env.pauses.is_whole else {**running, id_expiry.NAME: ids}
        )
        self._meter: Meter | None = None
        self._sources = SourceHost(env, clock, inbox, outbox, time)
        self._recovery: Iterator[bool] | None = itertools.chain(*(h.recover() for h in running.values()))
        self._recovery_ms = 0
        self._phases: list[tuple[_Phase, Callable[[], str | None]]] = [
            (self._run_ready, self._next_ready),
            (self._run_timers, self._next_timer),
            (self._run_input, self._next_input),
            (self._run_recovery, lambda: "recovery" if self._is_recovery_due else None),
        ]
        """Each with what names its next piece of work, the same way in every process."""
        if time is not None:
            self._phases.append((time.release, time.next_release))
        self._was_busy = False
        permits.open()
        built_ins.declare_schedules(env, outbox)

    @property
    def epoch(self) -> int:
        return self.store.checkpoint.epoch

    @property
    def next_due_ms(self) -> int | None:
        key = self.timers.first()
        return None if key is None else keys.due_ms(key)

    @property
    def next_wake_ms(self) -> int | None:
        """When there may be work, without any new input."""
        times = [
            self.next_due_ms,
            self._recovery_ms if self._recovery else None,
            *self.inbox.stalled.values(),
            None if self.time is None else self.time.next_wake_ms,
        ]
        return min((time for time in times if time is not None), default=None)

    @property
    def has_work(self) -> bool:
        if self.queue.is_stopping:
            return False
        if self.time is not None and self.time.has_work:
            return True
        has_input = self.inbox.size > 0 and self.inbox.next() is not None
        return has_input or bool(self.queue.ready) or self._is_recovery_due or self._due_timer() is not None

    @property
    def is_busy(self) -> bool:
        if self.time is not None and self.time.is_busy:
            return True
        if self._permits.is_busy:
            return True
        queue = self.queue
        has_tasks = any(task.timeout_ms is not None for task in queue.running)
        return (
            has_tasks or bool(queue.ready) or self.store.counts["$waiting"] > 0 or self._recovery is not None
        )

    @property
    def is_idle(self) -> bool:
        """Only input, or `next_wake_ms`, will give it anything to do."""
        if self.has_effects or self.inbox.size or self.queue.running or self.queue.is_stopping:
            return False
        return self.queue.watch is None and not self._was_busy and not self.is_busy

    def set_time(self, wall_ms: int) -> None:
        """Comes before any work."""
        if self.on_set_time is not None:
            self.on_set_time()
        self.clock.set(wall_ms, self.env.active.turn)
        if self.queue.watch is not None:
            self.queue.watch.wall_ms = wall_ms
        self._recovery_ms = min(self._recovery_ms, wall_ms + self._recovery_pause_ms)
        if self.inbox.stalled:
            self.inbox.stalled = {
                topic: until for topic, until in self.inbox.stalled.items() if until > wall_ms
            }

    def work(self, limit: int) -> int:
        """Does up to `limit` pieces of work, or fewer if `budget.halt` is set. Returns how many."""
        budget, done = self.env.budget, 0
        self._phases.append(self._phases.pop(0))
        for phase, next_id in self._phases:
            if (watch := self.queue.watch) is not None and watch.is_open:
                done += self._work_watched(watch, phase, next_id, limit - done)
            elif done < limit and not budget.halt:
                done += phase(limit - done, None)
        self.is_dirty |= done > 0
        return done

    def take_signals(self, topic: str, signals: Sequence[Signal]) -> int:
        """Takes signals from the same batch, as `work` takes input. Returns how many."""
        count = self._entities[topic].receive_signals(signals)
        self.env.counters["messages"] += count
        self.is_dirty = True
        return count

    def take_directly(self, topic: str, record: Incoming) -> bool:
        """Takes a record from the same batch, and does the work that it frees. False if it cannot."""
        if (
            topic in self.inbox.paused
            or self.inbox.stalled
            or not self._receivers[topic].receive(topic, self.number, (record,))
        ):
            return False
        self.env.counters["messages"] += 1
        self.is_dirty = True
        for _ in range(_DIRECT_READY if self.queue.ready else 0):
            if self.queue.new_tasks or not self._run_ready(1):
                break
        return True

    def review(self, watch: Watch, *, has_reached_death: bool) -> None:
        """`has_reached_death` says that it has taken the input and the timers from before it started."""
        is_caught_up = has_reached_death and not self.queue.ready and not self._is_recovery_due
        self.is_dirty |= watch.review(is_caught_up=is_caught_up)
        if watch.is_over:
            self._end_watch()

    def put(self, type_name: str, key: str, state: bytes, wall_ms: int) -> None:
        """Replaces an entity's state."""
        self.set_time(wall_ms)
        self.hosts[type_name].put(key, state)
        self.is_dirty = True

    def measure(self, meter: Meter | None) -> None:
        if meter is self._meter:
            return
        self._meter, topics = meter, self.env.topics
        self._receivers = self._plain_receivers()
        for host in self._entities.values():
            host.measure(meter)
        if meter is not None:
            for name in self.hosts.keys() & self.env.app.workflows.keys():
                topic = topics.inbox(name)
                self._receivers[topic] = MeteredReceiver(meter, self._receivers[topic], name)
            self._receivers |= dict.fromkeys(
                self.env.app.sources, MeteredReceiver(meter, self._sources, None)
            )

    def touch_changelogs(self, wall_ms: int) -> None:
        """Kafka rolls a segment, and so can compact it, only when a record comes. This changes no state."""
        self.set_time(wall_ms)
        for table in self.store.tables[1:]:
            table.open[repairs.TOUCH_KEY] = table.get(repairs.TOUCH_KEY)
        self.is_dirty = True

    def sweep(self) -> None:
        for host in self.hosts.values():
            host.sweep()

    def pass_markers(self, positions: dict[Partition, int]) -> None:
        """Moves the checkpoint over commit markers, or retention could leave a quiet input out of range."""
        for partition, position in positions.items():
            if self.inbox.reached(partition, position) > self.inbox.next_offsets.get(partition, 0):
                self.inbox.move(partition, position)
                self.is_dirty = True

    def stop(self) -> bool:
        """Stops every entity for a handoff. Returns whether all have stopped."""
        self.queue.is_stopping = True
        for host in self.hosts.values():
            host.stop()
        return not self.queue.running

    def release(self, *, is_pardoned: bool) -> None:
        """The next batch is this owner's last. A pardon lets code that has been mended run again."""
        if is_pardoned:
            self._end_watch()
        self.store.checkpoint.released = True
        self.is_dirty = True

    def close(self) -> None:
        self._end_watch()
        for task in self.queue.running:
            task.cancel()
        for host in self.hosts.values():
            host.close()

    @property
    def has_effects(self) -> bool:
        if (
            self.is_dirty
            or self.outbox.records
            or self.outbox.signals
            or self.store.open
            or self.queue.new_tasks
        ):
            return True
        return (self._was_busy and not self.is_busy) or (self.time is not None and self.time.is_dirty)

    def take_effects(self) -> Effects:
        store, checkpoint = self.store, self.store.checkpoint
        for host in self.hosts.values():
            host.flush()
        self._permits.flush()
        if self.time is not None:
            self.time.flush()
        checkpoint.time_ms = self.clock.now_ms
        checkpoint.next_offsets = self.inbox.stored()
        checkpoint.counts = {name: count for name, count in store.counts.items() if count}
        checkpoint.probation = None if self.queue.watch is None else self.queue.watch.stored
        store.save(keyspaces.CHECKPOINT, b"", checkpoint)
        self.is_dirty, self._was_busy = False, self.is_busy
        note = ShardNote(
            *(1, checkpoint.epoch, checkpoint.region, self._was_busy, self.next_due_ms),
            entities=sum(count for name, count in checkpoint.counts.items() if name[0] != "$"),
            dead_letters=store.counts["$dead_letters"],
            kept_workflows=store.counts["$kept"],
            suspended_workflows=store.counts["$suspended"],
            pauses=self.env.pauses.count,
        )
        changes = {table.topic: table.take() for table in store.tables if table.open}
        moved, self.inbox.moved = self.inbox.moved, {}
        tasks, self.queue.new_tasks = self.queue.new_tasks, []
        return Effects(self.number, self.outbox.take(), changes, moved, note, tasks)

    def landed(self) -> None:
        """The last effects taken are committed, and in the store."""
        for table in self.store.tables:
            table.landed()
        if self.time is not None:
            self.time.landed()

    @property
    def _is_recovery_due(self) -> bool:
        is_due = self._recovery is not None and self._recovery_ms <= self.clock.wall_ms
        return is_due and len(self.queue.ready) < _READY_LOW

    @property
    def _recovery_pause_ms(self) -> int:
        return round(self.env.settings.remember_interval * 1000)

    def _plain_receivers(self) -> dict[str, Receiver]:
        has_limits, inbox = LIMITS in self.env.app.entities, self.env.topics.inbox
        return {
            inbox(name): GrantReceiver(self._permits, name, host) if has_limits else host
            for name, host in self.hosts.items()
        }

    def _due_timer(self) -> bytes | None:
        key = self.timers.first()
        return key if key is not None and keys.due_ms(key) <= self.horizon_ms else None

    def _timer_id(self, key: bytes) -> str:
        return self.env.message_id(f"{self.store.topic}:{self.number}:timer:{int.from_bytes(key[10:])}")

    def _end_watch(self) -> None:
        if self.queue.watch is not None:
            self.queue.watch.is_over, self.queue.watch = True, None

    def _work_watched(
        self, watch: Watch, phase: _Phase, next_id: Callable[[], str | None], limit: int
    ) -> int:
        env, done = self.env, 0
        while done < limit and not env.budget.halt and (work_id := next_id()) is not None:
            suspect = watch.suspect(work_id)
            # Naming the work loads its entity, which may fill the batch. The work must still be done.
            is_full, env.budget.halt = env.budget.halt, False
            env.is_postponing = watch.is_postponed(suspect)
            try:
                count = watch.run(suspect, phase, 1, VERDICT if watch.is_guilty(suspect) else None)
            finally:
                env.is_postponing = False
                env.budget.halt |= is_full
            if not count:
                break
            done += count
        return done

    def _next_ready(self) -> str | None:
        if not self.queue.ready:
            return None
        host, key = self.queue.ready[0]
        return host.next_id(key)

    def _next_timer(self) -> str | None:
        return None if (key := self._due_timer()) is None else self._timer_id(key)

    def _next_input(self) -> str | None:
        if (waiting := self.inbox.next()) is None:
            return None
        (topic, number), records = waiting
        return self.env.message_id(f"{topic}:{number}:{records[0].offset()}")

    def _run_ready(self, limit: int, verdict: Failure | None = None) -> int:
        queue, budget, done = self.queue, self.env.budget, 0
        while done < limit and queue.ready and not budget.halt:
            host, key = queue.pop_ready()
            host.resume(key, verdict)
            done += 1
        return done

    def _run_timers(self, limit: int, verdict: Failure | None = None) -> int:
        timers, env, done = self.timers, self.env, 0
        while done < limit and not env.budget.halt and (key := self._due_timer()) is not None:
            timer, due_ms = timers.read(key), keys.due_ms(key)
            if (target := self._timer_targets.get(timer.type_name)) is None:
                timers.skip(key)
            else:
                timers.remove(key)
                env.counters["timers_fired"] += 1
                env.counters["timer_delay_ms"] += max(self.clock.wall_ms - due_ms, 0)
                target.fire(timer, due_ms, self._timer_id(key), verdict)
            done += 1
        return done

    def _run_input(self, limit: int, verdict: Failure | None = None) -> int:
        env, done = self.env, 0
        while done < limit and not env.budget.halt and (waiting := self.inbox.next()) is not None:
            partition, records = waiting
            receiver = self._receivers.get(partition[0], self._sources)
            if verdict is not None:
                count = int(receiver.convict(*partition, records[0], verdict))
            else:
                count = receiver.receive(*partition, records[: limit - done])
            self.inbox.took(partition, count)
            done += count
        env.counters["messages"] += done
        return done

    def _run_recovery(self, limit: int, _: Failure | None = None) -> int:
        done = 0
        while done < limit and self._recovery and self._is_recovery_due and not self.env.budget.halt:
            pause = next(self._recovery, None)
            if pause is None:
                self._recovery = None
            elif pause:
                self._recovery_ms = self.clock.wall_ms + self._recovery_pause_ms
            done += 1
        return done


def _host_class(entity_type: EntityType, time: ShardTime | None) -> Callable[..., EntityHost]:
    if time is None:
        return EntityHost
    return partial(OrderedHost if entity_type.window is None else WindowHost, time=time)
