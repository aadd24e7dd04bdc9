"""Keeps a region that cannot commit out of its group, so that others host its shards, until it can again."""

import logging

from streamshard.clock import Clock
from streamshard.region.commit.committer import Committer
from streamshard.region.commit.obstacles import Obstacle

log = logging.getLogger("streamshard.region")

_FIRST_PAUSE_S = 1.0
_MOST_PAUSE_S = 60.0


class Withdrawal:
    def __init__(self, clock: Clock, committer: Committer) -> None:
        self.obstacle: Obstacle | None = None
        """Set while the region is out of its group for this reason."""
        self._clock = clock
        self._committer = committer
        self._is_trying = False
        self._pause_s = _FIRST_PAUSE_S
        self._next_try_s = 0.0
        self._returned_s: float | None = None

    @property
    def problem(self) -> str:
        return (
            "" if self.obstacle is None else f"It cannot commit, so it hosts nothing. {self.obstacle.cause}"
        )

    @property
    def is_refused(self) -> bool:
        return self.obstacle is not None and self.obstacle.is_refusal

    def must_begin(self, *, has_joined: bool) -> bool:
        """True once, when the region should leave. One that Kafka has dropped already only waits."""
        if self.obstacle is not None or (obstacle := self._committer.obstacles.found) is None:
            return False
        self._committer.obstacles.found = None
        if not (has_joined or obstacle.is_refusal):
            return False
        now_s = self._clock.monotonic_s()
        # A try-out can pass where a real commit fails, and each return disturbs the other regions.
        is_relapse = self._returned_s is not None and now_s - self._returned_s < _MOST_PAUSE_S
        self._pause_s = min(self._pause_s * 2, _MOST_PAUSE_S) if is_relapse else _FIRST_PAUSE_S
        self.obstacle, self._next_try_s = obstacle, now_s + self._pause_s
        log.error("This region cannot commit, so it gives up its shards until it can. %s", obstacle.cause)
        return True

    def has_ended(self) -> bool:
        """True once, when the region should join again."""
        committer, now_s = self._committer, self._clock.monotonic_s()
        if self.obstacle is None or not committer.is_idle:
            return False
        if not self._is_trying:
            if now_s >= self._next_try_s:
                self._is_trying, committer.obstacles.found = True, None
                committer.try_out(self.obstacle.samples)
            return False
        self._is_trying, self._next_try_s = False, now_s + self._pause_s
        if committer.obstacles.found is not None:
            return False
        log.info("This region can commit again, so it joins its group.")
        self.obstacle, self._returned_s = None, now_s
        return True
