"""The shards that a turn and a commit look at, so that neither costs more for those with nothing to do.

A resting shard has no work and no effects. Input wakes it, and so does setting its time, which comes before
any other work. Each wakes for its upkeep, and all when the first of their timers is due.
"""

from functools import partial

from streamshard.region.assignment.shards import RunningShard

_FEW = 32
"""So many are cheaper to look at than to keep apart."""
_SOON_MS = 1_000


class AwakeShards:
    def __init__(self) -> None:
        self.runs: dict[int, RunningShard] = {}
        self.next_wake_ms: int | None = None
        """No resting shard has work before this time."""
        self.woken: set[int] = set()
        """Since the last upkeep."""
        self._resting: dict[int, RunningShard] = {}

    @property
    def is_many(self) -> bool:
        return len(self.runs) + len(self._resting) > _FEW

    def wake(self, run: RunningShard) -> None:
        """Also for one that has just started."""
        self._resting.pop(run.shard.number, None)
        self.woken.add(run.shard.number)
        self.runs[run.shard.number], run.shard.on_set_time = run, None

    def wake_all(self, now_ms: int) -> None:
        self.next_wake_ms = None
        for run in list(self._resting.values()):
            run.shard.set_time(now_ms)

    def remove(self, run: RunningShard) -> None:
        self.wake(run)
        del self.runs[run.shard.number]

    def rest_idle(self, now_ms: int) -> None:
        for number, run in list(self.runs.items()):
            shard = run.shard
            if not shard.is_idle or not run.is_announced or run.horizon or run.paused or run.signals:
                continue
            if (wake_ms := shard.next_wake_ms) is not None:
                if wake_ms < now_ms + _SOON_MS:
                    continue
                self.next_wake_ms = min(wake_ms, self.next_wake_ms or wake_ms)
            self._resting[number], shard.on_set_time = self.runs.pop(number), partial(self.wake, run)
