"""One shard: its inputs, its hosts and its checkpoint."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from streamshard.engine import built_ins
from streamshard.engine.crash_watch import CrashRecorder, Note, Watch
from streamshard.engine.effects import Effects
from streamshard.engine.entities.host import EntityHost
from streamshard.engine.environment import Environment, StoreView
from streamshard.engine.messaging.inbox import Inbox
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.messaging.paused import paused_topics
from streamshard.engine.messaging.signals import Signal
from streamshard.engine.meter import Meter, MeteredReceiver
from streamshard.engine.permits import GrantReceiver, Permits
from streamshard.engine.sources.host import SourceHost
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time import id_expiry
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.ordering import OrderedHost
from streamshard.engine.time.shard_time import ShardTime
from streamshard.engine.time.timers import Timers
from streamshard.engine.time.windowing import WindowHost
from streamshard.engine.work import Host, Receiver, WorkQueue
from streamshard.engine.work_runner import WorkRunner
from streamshard.engine.workflows.host import WorkflowHost
from streamshard.model.entity_type import EntityType
from streamshard.wire import keys, keyspaces, repairs
from streamshard.wire.notes import ShardNote
from streamshard.wire.records import Incoming, Partition
from streamshard.wire.reports import entity_counts
from streamshard.wire.topics import LIMITS


class Shard:
    """Building one takes the next epoch. `death` is the last note of a last host that died."""

    def __init__(
        self,
        env: Environment,
        number: int,
        disk: StoreView,
        region: str,
        wall_ms: int,
        crash_recorder: CrashRecorder,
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
            crash_recorder, number, checkpoint.epoch + 1, checkpoint.probation, death, wall_ms, queue
        )
        self.is_dirty = env.budget.is_awaited = True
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
        self._meter: Meter | None = None
        self._sources = SourceHost(env, clock, inbox, outbox, time)
        running = {name: host for name, host in self.hosts.items() if not env.pauses.covers(name)}
        self.runner = WorkRunner(
            *(env, number, clock, timers, inbox, queue, time, store.topic, self._sources),
            receivers=self._plain_receivers(),
            timer_targets={} if env.pauses.is_whole else {**running, id_expiry.NAME: ids},
            recovery=itertools.chain(*(host.recover() for host in running.values())),
        )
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
            self.runner.next_recovery_ms,
            *self.inbox.stalled.values(),
            None if self.time is None else self.time.next_wake_ms,
        ]
        return min((time for time in times if time is not None), default=None)

    @property
    def has_work(self) -> bool:
        return self.runner.has_work

    @property
    def is_busy(self) -> bool:
        if self.time is not None and self.time.is_busy:
            return True
        if self._permits.is_busy:
            return True
        queue = self.queue
        has_tasks = any(task.timeout_ms is not None for task in queue.running)
        return (
            has_tasks
            or bool(queue.ready)
            or self.store.counts["$waiting"] > 0
            or self.runner.next_recovery_ms is not None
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
        self.runner.follow_clock()
        if self.inbox.stalled:
            self.inbox.stalled = {
                topic: until for topic, until in self.inbox.stalled.items() if until > wall_ms
            }

    def work(self, limit: int) -> int:
        """Does up to `limit` pieces of work, or fewer if `budget.halt` is set. Returns how many."""
        done = self.runner.run(limit)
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
        is_taken = self.runner.take_directly(topic, record)
        self.is_dirty |= is_taken
        return is_taken

    def review(self, watch: Watch, *, has_reached_death: bool) -> None:
        """`has_reached_death` says that it has taken the input and the timers from before it started."""
        is_caught_up = has_reached_death and not self.queue.ready and not self.runner.is_recovery_due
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
        self.runner.receivers = receivers = self._plain_receivers()
        for host in self._entities.values():
            host.measure(meter)
        if meter is not None:
            for name in self.hosts.keys() & self.env.app.workflows.keys():
                topic = topics.inbox(name)
                receivers[topic] = MeteredReceiver(meter, receivers[topic], name)
            receivers |= dict.fromkeys(self.env.app.sources, MeteredReceiver(meter, self._sources, None))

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

    def release(self, *, forget_crashes: bool) -> None:
        """The next batch is this owner's last. `forget_crashes` lets code that was fixed run again."""
        if forget_crashes:
            self._end_watch()
        self._permits.close()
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
            entities=sum(entity_counts(checkpoint.counts).values()),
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

    def _plain_receivers(self) -> dict[str, Receiver]:
        has_limits, inbox = LIMITS in self.env.app.entities, self.env.topics.inbox
        return {
            inbox(name): GrantReceiver(self._permits, name, host) if has_limits else host
            for name, host in self.hosts.items()
        }

    def _end_watch(self) -> None:
        if self.queue.watch is not None:
            self.queue.watch.is_over, self.queue.watch = True, None


def _host_class(entity_type: EntityType, time: ShardTime | None) -> Callable[..., EntityHost]:
    if time is None:
        return EntityHost
    return partial(OrderedHost if entity_type.window is None else WindowHost, time=time)
