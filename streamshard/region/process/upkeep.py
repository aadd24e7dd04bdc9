"""What every running shard needs now and then, with or without input: its time, its markers and its sweep.

Among many shards, each round takes those that have been awake since the last, and a few others in turn.
"""

import bisect

from streamshard.region.assignment.hosting import Hosting
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.process.scheduler import Scheduler

UPKEEP_S = 0.25
_IDLE_AT_ONCE = 64
"""For each `UPKEEP_S` that has passed."""
_SWEEP_S = 1.0


class ShardUpkeep:
    def __init__(self, hosting: Hosting, scheduler: Scheduler) -> None:
        self._hosting = hosting
        self._scheduler = scheduler
        self._last, self._last_s = -1, 0.0

    def round(self, now_ms: int, now_s: float) -> set[int]:
        """Returns the shards that it left out, which are as they were after the last round."""
        runs = self._choose(_IDLE_AT_ONCE * max(int((now_s - self._last_s) / UPKEEP_S), 1))
        were_awake, self._last_s = set(self._hosting.awake.runs), now_s
        for run in runs:
            if run.shard.number not in were_awake:
                run.shard.set_time(now_ms)
        self._hosting.awake.woken = were_awake
        self._hosting.feed.pass_markers(runs)
        for run in runs:
            if run.is_open and now_s >= run.sweep_s:
                run.sweep_s = now_s + _SWEEP_S
                self._scheduler.guard(run, run.shard.sweep)
        return self._hosting.runs.keys() - {run.shard.number for run in runs}

    def _choose(self, idle: int) -> list[RunningShard]:
        runs, awake = self._hosting.runs, self._hosting.awake
        if len(runs) <= idle:
            return list(runs.values())
        numbers = sorted(runs)
        start = bisect.bisect(numbers, self._last)
        in_turn = (numbers[start:] + numbers[:start])[:idle]
        self._last = in_turn[-1]
        return [runs[number] for number in sorted(runs.keys() & {*in_turn, *awake.runs, *awake.woken})]
