"""One shard: its inputs, its hosts and its checkpoint."""

import itertools
from collections.abc import Iterator

from streamshard.engine import probation
from streamshard.engine.effects import Effects, Task
from streamshard.engine.entities.host import EntityHost
from streamshard.engine.environment import Environment, StoreView
from streamshard.engine.messaging.inbox import Inbox
from streamshard.engine.site import Host, Receiver, Site
from streamshard.engine.sources.host import SourceHost
from streamshard.engine.workflows.host import WorkflowHost
from streamshard.wire import keys, stored
from streamshard.wire.notes import ShardNote
from streamshard.wire.records import Incoming, Partition

_READY_LOW = 1_000
_DIRECT_READY = 10


class Shard:
    """Building one takes the next epoch. `is_rewind` says that this same process was its last owner."""

    def __init__(
        self, env: Environment, number: int, store: StoreView, region: str, *, is_rewind: bool = False
    ) -> None:
        self.number = number
        self.site = site = Site(env, number, store)
        checkpoint = site.checkpoint
        self.inbox = Inbox(checkpoint.next_offsets)
        self.watch = probation.Watch(checkpoint.probation, died=not checkpoint.released and not is_rewind)
        self.horizon_ms = -1
        """All input that reached the shard before this time has been taken, so timers may fire up to it."""
        self.is_dirty = True
        checkpoint.epoch += 1
        checkpoint.region, checkpoint.released = region, False
        others = len(env.active.members)
        self.hosts = _hosts(site)
        self.residents = env.active.members[others:]
        self._receivers: dict[str, Receiver] = {env.topics.inbox(n): h for n, h in self.hosts.items()}
        self._hosts_by_topic = {env.topics.inbox(name): host for name, host in self.hosts.items()}
        self._sources = SourceHost(site)
        self._recovery: Iterator[bool] | None = itertools.chain(*(h.recover() for h in self.hosts.values()))
        self._recovery_ms = 0
        self._phases = [self._run_ready, self._run_timers, self._run_input, self._run_recovery]
        self._watched: list[Task] = []
        self._was_busy = False

    @property
    def epoch(self) -> int:
        return self.site.checkpoint.epoch

    @property
    def next_due_ms(self) -> int | None:
        key = self.site.timers.first()
        return None if key is None else keys.due_ms(key)

    @property
    def next_wake_ms(self) -> int | None:
        """When there may be work, without any new input."""
        times = [self.next_due_ms, self._recovery_ms if self._recovery else None, *self.site.stalled.values()]
        return min((time for time in times if time is not None), default=None)

    @property
    def has_work(self) -> bool:
        site = self.site
        if site.is_stopping or (self._watched and self.watch.level == probation.SINGLES):
            return False
        has_input = self.inbox.size > 0 and self.inbox.next(site.stalled) is not None
        return has_input or bool(site.ready) or self._is_recovery_due or self._due_timer() is not None

    @property
    def is_busy(self) -> bool:
        site = self.site
        has_tasks = any(task.timeout_ms is not None for task in site.running)
        return has_tasks or bool(site.ready) or site.counts["$waiting"] > 0 or self._recovery is not None

    def set_time(self, wall_ms: int) -> None:
        site = self.site
        site.wall_ms = wall_ms
        site.now_ms = max(site.now_ms, wall_ms)
        site.stamp = (site.env.active.turn, site.now_ms)
        self._recovery_ms = min(self._recovery_ms, wall_ms + self._recovery_pause_ms)
        if site.stalled:
            site.stalled = {topic: until for topic, until in site.stalled.items() if until > wall_ms}

    def work(self, limit: int) -> int:
        """Does up to `limit` pieces of work, or fewer if `budget.halt` is set. Returns how many."""
        budget, done = self.site.env.budget, 0
        self._phases.append(self._phases.pop(0))
        for phase in self._phases:
            if done < limit and not budget.halt:
                done += phase(limit - done)
        self.is_dirty |= done > 0
        return done

    def take_directly(self, topic: str, record: Incoming) -> bool:
        """Takes a record from the same batch, and does the work that it frees. False if it cannot."""
        if self.site.stalled or not self._hosts_by_topic[topic].take(topic, record):
            return False
        self.site.env.counters["messages"] += 1
        self.is_dirty = True
        for _ in range(_DIRECT_READY if self.site.ready else 0):
            if self.site.new_tasks or not self._run_ready(1):
                break
        return True

    def mark(self) -> None:
        """On probation: notes what `work_marked` will do, for the region to commit first."""
        if self.watch.level == probation.SINGLES:
            self.watch.mark(self._next_id())
        else:
            self.watch.mark_run(self.inbox.size + len(self.site.ready) + self.site.counts["$mail"])
        self.is_dirty = True

    def work_marked(self) -> int:
        site = self.site
        if self.watch.level == probation.SINGLES:
            if not self.watch.has_mark(work_id := self._next_id()):
                # Other work has come first since, and a death must not be laid to the wrong message.
                self.review(is_caught_up=False)
                return 0
            # Naming the work loads its entity, which may fill the batch. The work must still be done.
            site.verdict, site.env.budget.halt = self.watch.verdict(work_id), False
            done = self._run_ready(1) or self._run_timers(1) or self._run_input(1) or self._run_recovery(1)
            site.verdict = None
        else:
            done = self.work(self.watch.run_length)
        self._watched += [task for task in site.new_tasks if task.timeout_ms is not None]
        self.watch.survived(done)
        self.is_dirty = True
        self.review(is_caught_up=False)
        return done

    def review(self, is_caught_up: bool) -> None:
        """Clears the mark once its tasks have ended, and ends probation once there is nothing left to try.

        Input that came after the shard started cannot have killed its last host.
        """
        if self._watched:
            self._watched = [task for task in self._watched if task in self.site.running]
        if not self._watched:
            self.is_dirty |= self.watch.clear_mark()
            if self.watch.level and is_caught_up and not (self.site.ready or self._is_recovery_due):
                self.watch.lower(0)
                self.is_dirty = True

    def put(self, type_name: str, key: str, state: bytes, wall_ms: int) -> None:
        """Replaces an entity's state, for tests."""
        self.set_time(wall_ms)
        self.hosts[type_name].put(key, state)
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
        self.site.is_stopping = True
        for host in self.hosts.values():
            host.stop()
        return not self.site.running

    def release(self) -> None:
        """The next batch is this owner's last."""
        self.site.checkpoint.released = True
        self.is_dirty = True

    def close(self) -> None:
        for task in self.site.running:
            task.cancel()
        for host in self.hosts.values():
            host.close()

    @property
    def has_effects(self) -> bool:
        site = self.site
        if self.is_dirty or site.outbox.records or site.ledger.open or site.new_tasks:
            return True
        return self._was_busy and not self.is_busy

    def take_effects(self) -> Effects:
        site, checkpoint = self.site, self.site.checkpoint
        for host in self.hosts.values():
            host.flush()
        checkpoint.time_ms = site.now_ms
        checkpoint.next_offsets = self.inbox.stored()
        checkpoint.counts = {name: count for name, count in site.counts.items() if count}
        checkpoint.probation = self.watch.stored
        site.ledger.put(keys.CHECKPOINT, stored.CHECKPOINT.encode(checkpoint, site.env.format))
        self.is_dirty, self._was_busy = False, self.is_busy
        note = ShardNote(
            *(1, checkpoint.epoch, checkpoint.region, self._was_busy, self.next_due_ms),
            entities=sum(count for name, count in checkpoint.counts.items() if name[0] != "$"),
            dead_letters=site.counts["$dead_letters"],
        )
        changes = {table.topic: table.take() for table in site.tables if table.open}
        moved, self.inbox.moved = self.inbox.moved, {}
        tasks, site.new_tasks = site.new_tasks, []
        return Effects(self.number, site.outbox.take(), changes, moved, note, tasks)

    def landed(self) -> None:
        """The last effects taken are committed, and in the store."""
        for table in self.site.tables:
            table.landed()

    @property
    def _is_recovery_due(self) -> bool:
        site = self.site
        return (
            self._recovery is not None and self._recovery_ms <= site.wall_ms and len(site.ready) < _READY_LOW
        )

    @property
    def _recovery_pause_ms(self) -> int:
        return round(self.site.env.settings.remember_interval * 1000)

    def _due_timer(self) -> bytes | None:
        key = self.site.timers.first()
        return key if key is not None and keys.due_ms(key) <= self.horizon_ms else None

    def _timer_id(self, key: bytes) -> str:
        return f"{self.site.ledger.topic}:{self.number}:timer:{int.from_bytes(key[10:])}"

    def _next_id(self) -> str:
        if self.site.ready:
            host, key = self.site.ready[0]
            return host.next_id(key)
        if (timer_key := self._due_timer()) is not None:
            return self._timer_id(timer_key)
        if (waiting := self.inbox.next(self.site.stalled)) is not None:
            (topic, number), records = waiting
            return f"{topic}:{number}:{records[0].offset()}"
        return "recovery"

    def _run_ready(self, limit: int) -> int:
        site, budget, done = self.site, self.site.env.budget, 0
        while done < limit and site.ready and not budget.halt:
            host, key = site.pop_ready()
            host.resume(key)
            done += 1
        return done

    def _run_timers(self, limit: int) -> int:
        site, env, done = self.site, self.site.env, 0
        while done < limit and not env.budget.halt and (key := self._due_timer()) is not None:
            timer, due_ms = site.timers.read(key), keys.due_ms(key)
            if (host := self.hosts.get(timer.type_name)) is None:
                site.timers.skip(key)
            else:
                site.timers.remove(key)
                env.counters["timers_fired"] += 1
                env.counters["timer_delay_ms"] += max(site.wall_ms - due_ms, 0)
                host.fire(timer, due_ms, self._timer_id(key))
            done += 1
        return done

    def _run_input(self, limit: int) -> int:
        site, env, done = self.site, self.site.env, 0
        while done < limit and not env.budget.halt and (waiting := self.inbox.next(site.stalled)) is not None:
            partition, records = waiting
            if len(records) > limit - done:
                records = records[: limit - done]
            count = self._receivers.get(partition[0], self._sources).receive(*partition, records)
            self.inbox.took(partition, count)
            done += count
        env.counters["messages"] += done
        return done

    def _run_recovery(self, limit: int) -> int:
        done = 0
        while done < limit and self._recovery and self._is_recovery_due and not self.site.env.budget.halt:
            pause = next(self._recovery, None)
            if pause is None:
                self._recovery = None
            elif pause:
                self._recovery_ms = self.site.wall_ms + self._recovery_pause_ms
            done += 1
        return done


def _hosts(site: Site) -> dict[str, Host]:
    app, role = site.env.app, site.env.settings.role
    hosts: dict[str, Host] = {n: EntityHost(site, t) for n, t in app.entities.items() if t.role == role}
    return hosts | {n: WorkflowHost(site, w) for n, w in app.workflows.items() if w.role == role}
