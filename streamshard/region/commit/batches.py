"""The open batch and the one in flight: when to commit, and what follows from the outcome."""

import bisect
import logging
from typing import Protocol

from streamshard.engine.effects import Effects
from streamshard.engine.environment import BATCH_BYTES, Environment
from streamshard.errors import StoreError
from streamshard.kafka.protocol import Refused
from streamshard.region.assignment.coordinator_log import CoordinatorLog
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.commit.committer import Batch, CommitResult, Committer
from streamshard.region.commit.local_requests import LocalRequests
from streamshard.region.commit.local_signals import LocalSignals
from streamshard.region.directory import KafkaDirectory
from streamshard.region.tasks import Tasks
from streamshard.region.world import World
from streamshard.wire.reports import COMMIT_BUCKETS_S, LONGEST_HOLD_MS

log = logging.getLogger("streamshard.region")

_BACKLOG_S, _AWAITED_S = 0.5, 0.1
"""How long a batch grows while more input waits, and how long if anything waits for its commit."""
_MOST_RECORDS = 50_000
_DRAIN_PAUSE_S = 0.01


class Group(Protocol):
    def metadata(self) -> object:
        """The member and the generation that a transaction's offsets are checked against."""


class Batches:
    def __init__(
        self,
        world: World,
        env: Environment,
        directory: KafkaDirectory,
        committer: Committer,
        hosting: Hosting,
        tasks: Tasks[RunningShard],
        coordinator_log: CoordinatorLog,
    ) -> None:
        self.taken = 0
        """Pieces of work in the open batch."""
        self.unstarted = 0
        """Tasks that wait for the batch in flight."""
        self.started = self.landed = 0
        """The number of the last batch that was sent, and of the last that committed."""
        self.commit_counts = [0] * (len(COMMIT_BUCKETS_S) + 1)
        self.commit_total_s = 0.0
        self.signals = LocalSignals(world, env, hosting)
        self.requests = LocalRequests(world, env, hosting, self.signals)
        self._world = world
        self._env = env
        self._directory = directory
        self._committer = committer
        self._hosting = hosting
        self._tasks = tasks
        self._coordinator_log = coordinator_log
        self._flying: list[RunningShard] = []
        self._began_s = 0.0
        self._hold_s = (0.0, 0.0)

    @property
    def is_full(self) -> bool:
        return self._env.budget.size > BATCH_BYTES or self.taken >= _MOST_RECORDS

    @property
    def has_effects(self) -> bool:
        return any(run.shard.has_effects for run in self._hosting.awake.runs.values())

    @property
    def hold_end_s(self) -> float | None:
        """While commits are put off for a backup's cut."""
        start_s, end_s = self._hold_s
        return end_s if end_s and start_s <= self._world.clock.monotonic_s() < end_s else None

    def hold(self, duration_ms: int, from_ms: int) -> None:
        """Replaces any earlier hold. One that names a time which has passed ends that much sooner."""
        clock = self._world.clock
        start_s = clock.monotonic_s() + ((from_ms - clock.now_ms()) / 1000 if from_ms else 0)
        self._hold_s = start_s, start_s + min(duration_ms, LONGEST_HOLD_MS) / 1000

    def collect(self, member: Group) -> bool:
        """Acts on the outcome of the batch in flight, if it has one. Returns whether anything happened."""
        committer = self._committer
        before = committer.future
        if (batch := committer.poll()) is not None:
            self._settle(batch)
        elif committer.is_resend_due:
            # Routine in a rebalance: the group's generation moved on while the shards stayed.
            self._env.counters["aborts"] += 1
            committer.send(member.metadata())
        return batch is not None or committer.future is not before

    def commit(self, member: Group, *, has_backlog: bool = False, is_last: bool = False) -> bool:
        """Starts to commit the open batch, if it should. Returns whether it did."""
        committer, now_s = self._committer, self._world.clock.monotonic_s()
        if not committer.is_idle or (has_backlog and self._may_grow(now_s - self._began_s)):
            return False
        if not is_last and self.hold_end_s is not None:
            return False
        room = self._tasks.room
        if not is_last and self.signals.should_hold(self.is_full):
            return True
        self.signals.send_rest(has_backlog or self.is_full)
        if not is_last and self.requests.take(room, may_hold=not has_backlog) == "hold":
            return True
        taken = {}
        for run in [run for run in self._hosting.awake.runs.values() if run.shard.has_effects]:
            try:
                taken[run] = run.shard.take_effects() if run.is_open else None
            except StoreError as error:
                self._hosting.fail(run.shard.number, error)
        # A shard that failed takes those that are linked to it along.
        runs = [run for run in taken if run.is_open]
        effects = [each for run in runs if (each := taken[run]) is not None]
        self._hosting.linked = set()
        self.taken = self._env.budget.size = 0
        self._began_s, self._env.budget.is_awaited = now_s, False
        if not effects:
            return False
        self._flying, self.unstarted = runs, sum(len(each.tasks) for each in effects)
        committer.unpublished += [
            s for s in self._directory.take_unpublished() if s not in committer.unpublished
        ]
        self.started += 1
        self.signals.committing()
        committer.start(effects, member.metadata())
        return True

    def drain(self, member: Group, timeout_s: float) -> bool:
        """Commits everything, and waits. Returns False if that takes too long."""
        committer, clock = self._committer, self._world.clock
        deadline_s = clock.monotonic_s() + timeout_s
        while True:
            self.collect(member)
            if committer.batch is None and not self.commit(member, is_last=True) and not self.has_effects:
                return True
            if (left_s := deadline_s - clock.monotonic_s()) <= 0:
                return False
            if committer.future is None:
                clock.sleep(_DRAIN_PAUSE_S)
            else:
                self._world.runner.wait(committer.future, left_s)

    def abandon(self) -> None:
        """Drops everything uncommitted. A batch never outlives its assignment."""
        if self._committer.batch is not None:
            self._committer.batch.is_abandoned = True
        self._hosting.rewind(self._hosting.runs)

    def _may_grow(self, age_s: float) -> bool:
        """A commit's cost is mostly for each entity and partition, however many messages they took."""
        if self.is_full or age_s >= _BACKLOG_S:
            return False
        if age_s < _AWAITED_S:
            return True
        has_tasks = any(run.shard.queue.new_tasks for run in self._hosting.awake.runs.values())
        return not (self._env.budget.is_awaited or has_tasks)

    def _settle(self, batch: Batch) -> None:
        runs, self._flying, self.unstarted = self._flying, [], 0
        counters = self._env.counters
        self.signals.settled()
        if batch.result is not CommitResult.COMMITTED:
            counters["unknown_commits" if batch.result is CommitResult.UNKNOWN else "aborts"] += 1
            if not batch.is_abandoned:
                log.warning(
                    "A commit failed, so its shards start again from their changelogs. %s", batch.cause
                )
            # An output may have been deleted. Run again, the operation that emits to it fails alone.
            self._env.checked_outputs.clear()
            self._directory.forget_outputs()
            if batch.is_hopeless and isinstance(batch.refusal, Refused):
                for effects in batch.effects:
                    if _holds(effects, batch.refusal):
                        self._hosting.fail(effects.shard, batch.refusal)
            self._hosting.rewind(self._hosting.runs)
            return
        duration_s = self._world.clock.monotonic_s() - batch.started_s
        self.landed = self.started
        counters["commits"] += 1
        self.commit_counts[bisect.bisect_left(COMMIT_BUCKETS_S, duration_s)] += 1
        self.commit_total_s += duration_s
        for run, effects in zip(runs, batch.effects, strict=True):
            if not run.is_open:
                continue
            shard = run.shard
            try:
                run.replica.land(effects.changes, batch.next_offsets, batch.at_ms)
            except StoreError as error:
                self._hosting.fail(shard.number, error)
                continue
            shard.landed()
            if effects.tasks:
                for task in effects.tasks if shard.queue.is_stopping else ():
                    task.cancel()
                self._tasks.start(run, effects.tasks)
            if not run.is_announced:
                run.is_announced = True
                self._coordinator_log.allocated(shard.number, shard.epoch)
            elif not shard.is_busy:
                self._hosting.assignments[shard.number].failures = 0


def _holds(effects: Effects, refusal: Refused) -> bool:
    topic, keys = refusal.topic, refusal.keys
    sent = [record[2] for record in effects.records if record[0] == topic]
    return any(not keys or key in keys for key in [*sent, *effects.changes.get(topic, ())])
