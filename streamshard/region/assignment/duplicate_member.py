"""Decides what to do when the group says that another member has this region's identity.

That may be a second process. It may also be a request to join that lingered in the network, from this
process or from the last one in its slot. Only a process registers in the coordinator log.
"""

import logging
from collections import deque
from concurrent.futures import Future

from streamshard.kafka.protocol import IdentityTaken
from streamshard.region.assignment.coordinator_log import CoordinatorLog
from streamshard.region.assignment.hosting import CONTROL
from streamshard.region.world import World

log = logging.getLogger("streamshard.region")

_TIME_TO_REGISTER_S = 2.0
_MOST_RETURNS, _WITHIN_S = 5, 120.0


class DuplicateMemberGuard:
    def __init__(self, world: World, coordinator_log: CoordinatorLog) -> None:
        self.error: IdentityTaken | None = None
        """Set while the region is out of its group for this reason."""
        self._world = world
        self._coordinator_log = coordinator_log
        self._suspected_s: deque[float] = deque(maxlen=_MOST_RETURNS + 1)
        self._look: Future[bool] | None = None

    def suspect(self, error: IdentityTaken) -> None:
        """Raises if it keeps happening, whatever the log says."""
        times_s = self._suspected_s
        times_s.append(self._world.clock.monotonic_s())
        if len(times_s) > _MOST_RETURNS and times_s[-1] - times_s[0] < _WITHIN_S:
            raise error
        self.error = error

    def is_ruled_out(self) -> bool:
        """True once, when the region should join again. Raises if there is a second process."""
        if (
            self.error is None
            or self._world.clock.monotonic_s() < self._suspected_s[-1] + _TIME_TO_REGISTER_S
        ):
            return False
        self._look = self._look or self._world.runner.submit(CONTROL, self._coordinator_log.has_successor())
        if not self._look.done():
            return False
        if self._look.result():
            raise self.error
        log.warning("A stray request took this region's place in its group, so it joins again.")
        self.error = self._look = None
        return True
