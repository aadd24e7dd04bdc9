"""Takes each assigned shard from fencing to running, and back when something goes wrong."""

import logging
from collections.abc import Collection, Iterable
from concurrent.futures import Future

from streamshard.catalog import Catalog
from streamshard.engine.crash_watch import CrashRecorder, Note
from streamshard.engine.environment import Environment
from streamshard.engine.shard import Shard
from streamshard.errors import ConfigurationError, DataLoss, StoreError, StreamshardError, Unavailable
from streamshard.region.assignment import origins
from streamshard.region.assignment.awake import AwakeShards
from streamshard.region.assignment.coordinator_log import CoordinatorLog
from streamshard.region.assignment.feed import Feed
from streamshard.region.assignment.shards import RunningShard, ShardAssignment
from streamshard.region.commit.committer import Committer
from streamshard.region.deaths.notes import Notes
from streamshard.region.layout import Layout
from streamshard.region.restore.offset_snapshot import OffsetSnapshot, snapshot_offsets
from streamshard.region.restore.restorer import Restorer
from streamshard.region.world import Job, World
from streamshard.wire import keys, keyspaces, stored
from streamshard.wire.moves import Moves

log = logging.getLogger("streamshard.region")

CONTROL = "control"

_STABLE_WAIT_S = 2.0
_STANDBY_SNAPSHOT_S = 30.0
_MOST_BACKOFF = 30
_NOTE_LANES = 4


class Hosting:
    def __init__(
        self,
        world: World,
        env: Environment,
        catalog: Catalog,
        region: str,
        committer: Committer,
        coordinator_log: CoordinatorLog,
        notes: Notes,
        crash_recorder: CrashRecorder,
    ) -> None:
        self.layout = layout = Layout(env.app, env.settings.role)
        self.assignments: dict[int, ShardAssignment] = {}
        self.runs: dict[int, RunningShard] = {}
        self.awake = AwakeShards()
        self.linked: set[int] = set()
        """Shards whose open batches rest on each other's, since a message went between them directly."""
        self.starts = 0
        self.feed = Feed(world, layout, self.runs)
        self.restorer = Restorer(world.kafka, world.clock, world.stores, layout, self.fail)
        self._world = world
        self._env = env
        self._catalog = catalog
        self._settings = env.settings
        self._region = region
        self._committer = committer
        self._coordinator_log = coordinator_log
        self._notes, self._crash_recorder = notes, crash_recorder
        self._first_epochs: dict[int, int] = {}
        self._left_s = dict.fromkeys(world.stores.shards(), world.clock.monotonic_s())
        self._said = ""
        self.stand_by()

    @property
    def is_settled(self) -> bool:
        return len(self.runs) == len(self.assignments)

    @property
    def is_warm(self) -> bool:
        return all(assignment.state == "standby" for assignment in self.assignments.values())

    @property
    def is_restoring(self) -> bool:
        return not self.is_settled and any(
            t.state in ("fencing", "restoring") for t in self.assignments.values()
        )

    @property
    def next_retry_s(self) -> float | None:
        if self.is_settled:
            return None
        return min((t.retry_s for t in self.assignments.values() if t.state == "backoff"), default=None)

    def stand_by(self) -> None:
        for number in range(self.layout.shards) if self._settings.standby else ():
            self.assignments.setdefault(number, ShardAssignment(number, is_assigned=False))

    def assign(self, numbers: Iterable[int]) -> None:
        for assignment in self.assignments.values():
            if not assignment.failures:
                assignment.retry_s = 0
        for number in numbers:
            if number < self.layout.shards and number not in self.runs:
                self.assignments[number] = ShardAssignment(number, is_assigned=True)

    def unassign(self, numbers: Iterable[int]) -> None:
        """Whatever they have not committed is dropped."""
        for number in numbers:
            if self.assignments.pop(number, None) is not None:
                self._close_run(number)
                self.restorer.stop(number)
                self._left_s[number] = self._world.clock.monotonic_s()
                if self._settings.standby:
                    self.assignments[number] = ShardAssignment(number, is_assigned=False)

    def rewind(self, numbers: Iterable[int]) -> None:
        """Drops what they have not committed, and starts them again from their changelogs."""
        for number in list(numbers):
            if (old := self.assignments.get(number)) is not None:
                self._close_run(number)
                self.assignments[number] = ShardAssignment(number, old.is_assigned, failures=old.failures)

    def fail(self, number: int, error: BaseException) -> None:
        """The shard stops, and starts again after a backoff. A store that failed is not trusted again."""
        self.rewind([number])
        self.restorer.discard(number) if isinstance(error, StoreError) else self.restorer.stop(number)
        if (assignment := self.assignments.get(number)) is not None:
            wait_s = self._settings.shard_backoff * min(2**assignment.failures, _MOST_BACKOFF)
            assignment.failures = min(assignment.failures + 1, _MOST_BACKOFF)
            self._back_off(assignment, wait_s, str(error))
            self._env.counters["shard_failures"] += 1
            log.warning("Shard %d stopped, and starts again in %g s. %s", number, wait_s, error)

    def advance(self) -> bool:
        """Moves on every shard that is not running yet. Returns whether any moved."""
        now_s, has_moved = self._world.clock.monotonic_s(), False
        for assignment in [t for number, t in self.assignments.items() if number not in self.runs]:
            try:
                has_moved |= self._step(assignment, now_s)
            except StoreError as error:
                self.fail(assignment.number, error)
        waiting = [
            t for t in self.assignments.values() if t.future is None and self._needs_snapshot(t, now_s)
        ]
        for is_assigned in (True, False):
            if chosen := [t for t in waiting if t.is_assigned == is_assigned]:
                numbers = [assignment.number for assignment in chosen]
                job = self._fence(numbers) if is_assigned else self._snapshot(numbers)
                future, has_moved = self._world.runner.submit(CONTROL, job), True
                for assignment in chosen:
                    assignment.future = future
        return has_moved

    def tend_stores(self, is_ready: bool) -> None:
        """Does at most one slow thing."""
        for number, replica in self.restorer.replicas.items():
            if number not in self.assignments:
                return self.restorer.release(number)
            try:
                if replica.flush_if_due():
                    return None
            except StoreError as error:
                return self.fail(number, error)
        if not self.is_restoring and self.restorer.disconnect_if_idle():
            return None
        # A closed store is never purged of an erased entity.
        keep_s = min(self._settings.keep_files, self._settings.erase_within / 2)
        expired_s = self._world.clock.monotonic_s() - keep_s
        for number, left_s in self._left_s.items():
            if is_ready and number not in self.assignments and left_s <= expired_s:
                del self._left_s[number]
                return self.restorer.discard(number)
        return None

    def close(self) -> None:
        for run in self.runs.values():
            run.is_open = False
            run.shard.close()
            self.awake.remove(run)
        self.runs.clear()
        self.restorer.close()

    def _needs_snapshot(self, assignment: ShardAssignment, now_s: float) -> bool:
        if assignment.state == "standby":
            return now_s >= assignment.retry_s and not self.restorer.replicas[assignment.number].ends
        return assignment.state == "fencing" and not self._committer.may_write(assignment.number)

    def _step(self, assignment: ShardAssignment, now_s: float) -> bool:
        if assignment.state == "backoff" and now_s >= assignment.retry_s:
            assignment.state = "fencing"
            return True
        if assignment.future is not None and assignment.future.done():
            self._take_snapshot(assignment, assignment.future, now_s)
            return True
        if assignment.state != "restoring":
            return False
        replica = self.restorer.replicas[assignment.number]
        if not replica.ends:
            if assignment.is_assigned and self._awaits_note(assignment):
                return False
            assignment.state, assignment.problem = "standby", ""
            if assignment.is_assigned and assignment.snapshot is not None:
                self._run(assignment, assignment.snapshot)
            return True
        if replica.remaining != assignment.progress[0]:
            assignment.progress = replica.remaining, now_s
        elif now_s - assignment.progress[1] > self._settings.restore_timeout:
            stalled = f"Its restore made no progress for {self._settings.restore_timeout:g} s."
            self.fail(
                assignment.number, Unavailable(f"{stalled} A broker is away, or a transaction is open.")
            )
            return True
        return False

    def _take_snapshot(
        self, assignment: ShardAssignment, future: Future[OffsetSnapshot], now_s: float
    ) -> None:
        assignment.future = None
        try:
            assignment.snapshot = found = future.result()
        except (ConfigurationError, DataLoss):
            raise
        except StreamshardError as error:
            if str(error) != self._said:
                log.warning("Shards wait to start. %s", error)
            self._said = str(error)
            self._back_off(assignment, self._settings.shard_backoff, str(error))
            return
        self.restorer.start(assignment.number, found)
        assignment.state, assignment.progress, self._said = "restoring", (-1, now_s), ""
        # A standby proves again that it has missed nothing, well before a deletion could be compacted away.
        assignment.retry_s = now_s + min(_STANDBY_SNAPSHOT_S, min(found.tombstone_ms.values()) / 4000 + 1)

    def _back_off(self, assignment: ShardAssignment, wait_s: float, problem: str) -> None:
        assignment.state, assignment.problem = "backoff", problem
        assignment.retry_s = self._world.clock.monotonic_s() + wait_s

    def _fence(self, numbers: Collection[int]) -> Job[OffsetSnapshot]:
        count = yield from self._coordinator_log.reconcile()
        if not self._coordinator_log.has_quorum:
            raise Unavailable(f"Only {count} of at least {self._settings.min_regions} regions are up.")
        yield
        # This waits for any transaction that has sent an offset for these shards. One that has not is
        # refused by the group. So the ends that are read next cover all that an earlier owner can commit.
        partitions = [(self.layout.topics.shards, number) for number in numbers]
        self._world.kafka.admin.group_offsets(self.layout.group, partitions, _STABLE_WAIT_S)
        yield
        # A pause that found no member in the group has not waited for this region.
        self._catalog.refresh()
        if not self._catalog.is_settled_at(self.layout.shards):
            raise Unavailable("The app is being resharded.")
        return (yield from self._snapshot(numbers))

    def _snapshot(self, numbers: Collection[int]) -> Job[OffsetSnapshot]:
        return snapshot_offsets(self._world.kafka, self._world.clock, self.layout, numbers)

    def _run(self, assignment: ShardAssignment, found: OffsetSnapshot) -> None:
        number, env = assignment.number, self._env
        self.restorer.stop(number)
        replica = self.restorer.replicas[number]
        death: Note | None = None
        if self._left_by_death(number) is not None:
            death = {} if assignment.note is None else assignment.note.result()
        shard = Shard(
            env, number, replica.store, self._region, self._world.clock.now_ms(), self._crash_recorder, death
        )
        try:
            next_offsets = origins.resume(shard, replica.store, self.layout, found)
            moves = shard.store.load(keyspaces.MOVES, b"") or Moves()
        except BaseException as error:
            shard.close()
            # If the shard was lost unnoticed, the store may hold a later owner's checkpoint. That is no gap.
            is_past = any(offset > found.end_offsets[each] for each, offset in replica.next_offsets.items())
            if is_past and isinstance(error, DataLoss):
                return self.rewind([number])
            raise
        self._first_epochs.setdefault(number, shard.epoch)
        self.starts += 1
        ends = {partition: found.end_offsets[partition] for partition in next_offsets}
        run = self.runs[number] = RunningShard(shard, replica, found, list(next_offsets), ends)
        for topic in self.layout.inboxes:
            moved = moves.of(topic, found.topics[topic].id)
            if any(each.end_offset > next_offsets[topic, number] for each in moved):
                run.moved[topic] = moved
        self.awake.wake(run)
        assignment.state = "running"
        env.counters["restores"] += 1
        self.feed.attach(run, next_offsets)

    def _awaits_note(self, assignment: ShardAssignment) -> bool:
        """Only a host that died while it watched the shard has left one."""
        if assignment.note is None:
            if (checkpoint := self._left_by_death(assignment.number)) is None or checkpoint.probation is None:
                return False
            job = self._notes.last(assignment.number, checkpoint.epoch)
            assignment.note = self._world.runner.submit(f"notes-{assignment.number % _NOTE_LANES}", job)
        return not assignment.note.done()

    def _left_by_death(self, number: int) -> stored.Checkpoint | None:
        """The shard's checkpoint, if another process wrote it and never let go."""
        if (data := self.restorer.replicas[number].store.get(keys.CHECKPOINT)) is None:
            return None
        checkpoint, first_epoch = stored.CHECKPOINT.decode(data), self._first_epochs.get(number)
        is_ours = (
            checkpoint.region == self._region and first_epoch is not None and checkpoint.epoch >= first_epoch
        )
        return None if checkpoint.released or is_ours else checkpoint

    def _close_run(self, number: int) -> None:
        if (run := self.runs.pop(number, None)) is not None:
            run.is_open = False
            run.shard.close()
            self.awake.remove(run)
            self.feed.detach(run)
            if number in self.linked:
                others, self.linked = self.linked - {number}, set()
                self.rewind(sorted(others))
