"""What a region with nothing to do waits for, and for how long."""

from dataclasses import dataclass

from streamshard.region.assignment.hosting import Hosting
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.commit.batches import Batches
from streamshard.region.commit.committer import Committer
from streamshard.region.process.scheduler import Scheduler
from streamshard.region.tasks import Tasks
from streamshard.region.time.rounds import Rounds
from streamshard.region.time.tables import Tables
from streamshard.region.top import TopWatchers
from streamshard.region.world import World

_BRIEF_S = 0.002
"""A poll cannot be woken, so this is the longest that news from another thread goes unnoticed."""
_IDLE_TASKS_S = 0.02
_OUTAGE_S = 0.05


@dataclass
class Waiting:
    _world: World
    _hosting: Hosting
    _scheduler: Scheduler
    _batches: Batches
    _committer: Committer
    _tasks: Tasks[RunningShard]
    _top: TopWatchers
    _rounds: Rounds | None
    _tables: Tables | None

    @property
    def next_wake_ms(self) -> int | None:
        clock, feed = self._world.clock, self._hosting.feed
        times_ms = [self._scheduler.next_wake_ms, self._committer.retry_ms]
        resting_s = feed.rest_until_s if self._scheduler.due and feed.future is None else None
        for time_s in (
            self._hosting.next_retry_s,
            resting_s,
            self._batches.hold_end_s,
            self._top.next_wake_s,
            self._rounds.next_wake_s if self._rounds else None,
        ):
            if time_s is not None:
                times_ms.append(clock.now_ms() + max(int((time_s - clock.monotonic_s()) * 1000) + 1, 0))
        return min((time_ms for time_ms in times_ms if time_ms is not None), default=None)

    def wait(self, wait_s: float) -> float:
        """Waits for another thread if that is what comes next, and returns how long the poll may wait."""
        scheduler, hosting, commit = self._scheduler, self._hosting, self._committer.future
        has_outcomes = self._tasks.has_outcomes and not self._batches.is_full
        if wait_s <= 0 or has_outcomes or (scheduler.has_work and scheduler.may_work):
            return 0
        if commit is not None and self._committer.is_slow and not hosting.restorer.is_busy:
            self._world.runner.wait(commit, min(wait_s, _OUTAGE_S))
            return 0
        is_held_up = scheduler.has_input or self._batches.unstarted
        if commit is not None and (is_held_up or self._batches.has_effects):
            self._world.runner.wait(commit, _BRIEF_S if scheduler.may_work else wait_s)
            return 0
        if scheduler.due and hosting.feed.future is not None:
            self._world.runner.wait(hosting.feed.future, _BRIEF_S)
            return 0
        if self._batches.hold_end_s is not None:
            self._world.clock.sleep(_BRIEF_S)
            return 0
        if commit is None and self._committer.is_idle and self._batches.has_effects:
            return _BRIEF_S if self._batches.requests.holds or self._batches.signals.is_catching_up else 0
        if hosting.restorer.is_busy and not hosting.is_settled:
            return 0
        if hosting.is_restoring or (self._tables is not None and not self._tables.is_loaded):
            return _BRIEF_S
        if (
            commit is not None
            or self._tasks.count
            or scheduler.awaits_horizon
            or (self._rounds is not None and self._rounds.is_waiting)
            or self._batches.signals.is_catching_up
        ):
            wait_s = min(wait_s, _BRIEF_S)
        elif self._tasks.background:
            wait_s = min(wait_s, _IDLE_TASKS_S)
        if (wake_ms := self.next_wake_ms) is not None:
            wait_s = min(wait_s, max(wake_ms - self._world.clock.now_ms(), 0) / 1000)
        if scheduler.has_input:
            self._world.clock.sleep(min(wait_s, _BRIEF_S))
            return 0
        return wait_s
