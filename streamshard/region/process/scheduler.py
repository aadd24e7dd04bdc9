"""Gives the running shards their turns at work, within the bounds of a batch."""

import bisect
import functools
from collections.abc import Callable

from streamshard.engine.environment import BATCH_BYTES, Environment
from streamshard.errors import StoreError, TryLater
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.commit.batches import Batches
from streamshard.region.tasks import Tasks

_SLICE = 2_500


class Scheduler:
    def __init__(
        self, env: Environment, hosting: Hosting, batches: Batches, tasks: Tasks[RunningShard]
    ) -> None:
        self.has_work = False
        """More could be done at once."""
        self.has_input = False
        """Records that were fetched still wait for their turn."""
        self.due: list[RunningShard] = []
        """Runs with a timer that is due, and waits for a look at the ends of their inputs."""
        self.awaits_horizon = False
        self.next_wake_ms: int | None = None
        self._env = env
        self._hosting = hosting
        self._batches = batches
        self._tasks = tasks
        self._last = -1
        self._room = 0

    @property
    def may_work(self) -> bool:
        return self._room > 0 and not self._batches.is_full

    def deliver(self, now_ms: int, *, is_handoff: bool = False) -> bool:
        """Hands the shards the outcomes of their tasks, while the batch has room."""
        if not self._tasks.has_outcomes or (self._batches.is_full and not is_handoff):
            return False
        for run, function in self._tasks.outcomes():
            if run.is_open:
                run.shard.set_time(now_ms)
                self.guard(run, function)
                run.shard.is_dirty = True
            if self._batches.is_full and not is_handoff:
                break
        self._tasks.admit_held()
        return True

    def work(self, now_ms: int) -> bool:
        """One round, which starts after the shard that the last one reached. Returns whether any was done."""
        env, awake, batches = self._env, self._hosting.awake, self._batches
        env.active.turn += 1
        if awake.next_wake_ms is not None and awake.next_wake_ms <= now_ms:
            awake.wake_all(now_ms)
        env.budget.halt = env.budget.size > BATCH_BYTES
        has_worked = self.deliver(now_ms)
        self._room = self._find_room()
        self.has_work = self.has_input = self.awaits_horizon = False
        self.due, self.next_wake_ms, taken = [], awake.next_wake_ms, batches.taken
        if batches.signals.has_work:
            has_worked |= self._deliver_signals(now_ms)
        order = sorted(awake.runs.items())
        start = bisect.bisect(order, (self._last + 1,))
        for number, run in order[start:] + order[:start]:
            before = batches.taken
            try:
                if run.is_open:
                    self._turn(run, now_ms)
            except (StoreError, TryLater) as error:
                self._hosting.fail(run.shard.number, error)
            if batches.taken != before:
                self._last = number
        has_worked |= self._deliver_signals(now_ms)
        if awake.is_many and env.format >= 2:
            awake.rest_idle(now_ms)
        return has_worked or batches.taken != taken

    def evict(self) -> None:
        """Keeps memory within its bounds. A hook may meet a store that fails, and none says which."""
        try:
            self._env.active.enforce()
        except (StoreError, TryLater) as error:
            for number in list(self._hosting.runs):
                self._hosting.fail(number, TryLater(str(error)))

    def guard(self, run: RunningShard, function: Callable[[], object]) -> None:
        """A shard that is interrupted halfway through a message cannot go on from there."""
        try:
            function()
        except (StoreError, TryLater) as error:
            self._hosting.fail(run.shard.number, error)

    def _deliver_signals(self, now_ms: int) -> bool:
        signals = self._batches.signals
        runs = signals.deliver(now_ms, self._room)
        for run in runs:
            self.guard(run, functools.partial(self._note_work, run, now_ms))
        self._room = self._find_room() if runs else self._room
        self.has_work |= signals.has_work
        return bool(runs) or signals.is_catching_up

    def _find_room(self) -> int:
        asked = sum([len(run.shard.queue.new_tasks) for run in self._hosting.awake.runs.values()])
        return self._tasks.room - self._batches.unstarted - asked

    def _note_work(self, run: RunningShard, now_ms: int) -> None:
        if run.is_open:
            self.has_work |= run.shard.has_work
            if (wake_ms := run.shard.next_wake_ms) is not None:
                self._note_wake(run, wake_ms, now_ms)

    def _turn(self, run: RunningShard, now_ms: int) -> None:
        shard, feed = run.shard, self._hosting.feed
        shard.set_time(now_ms)
        if run.horizon is not None:
            feed.advance_horizon(run)
        if shard.runner.horizon_ms > now_ms:
            shard.runner.horizon_ms = now_ms
        has_work = shard.has_work
        if (watch := shard.queue.watch) is not None:
            shard.review(watch, has_reached_death=watch.is_open and self._has_reached_start(run))
        if not run.is_announced:
            # Until its first checkpoint commits, a death would leave no trace, and so start no watch.
            self.awaits_horizon |= has_work
            has_work = False
        elif has_work and self.may_work and not self._env.budget.halt:
            started = len(shard.queue.new_tasks)
            self._batches.taken += shard.work(min(_SLICE, self._room))
            self._room -= len(shard.queue.new_tasks) - started
            if run.horizon is not None:
                feed.advance_horizon(run)
            has_work = shard.has_work
        self.has_work |= has_work
        if shard.inbox.size or run.paused:
            is_working = shard.has_work
            self.has_input |= is_working and shard.inbox.next() is not None
            feed.throttle(run, is_working=is_working)
        if (wake_ms := shard.next_wake_ms) is not None:
            self._note_wake(run, wake_ms, now_ms)

    def _note_wake(self, run: RunningShard, wake_ms: int, now_ms: int) -> None:
        if wake_ms > now_ms:
            self.next_wake_ms = min(wake_ms, self.next_wake_ms or wake_ms)
        elif (due_ms := run.shard.next_due_ms) is not None and run.shard.runner.horizon_ms < due_ms <= now_ms:
            self.awaits_horizon = True
            if run.horizon is None and run not in self.due:
                self.due.append(run)

    def _has_reached_start(self, run: RunningShard) -> bool:
        due_ms = run.shard.next_due_ms
        has_reached = self._hosting.feed.has_reached(run, run.snapshot.end_offsets)
        return has_reached and (due_ms is None or due_ms > run.snapshot.at_ms)
