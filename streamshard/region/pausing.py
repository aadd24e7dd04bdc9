"""Brings a region in line with the catalog's pauses.

What is paused never changes during a shard's stay, so the engine checks nothing for each message. For a
change, the region hands its shards off to itself.
"""

import logging
from collections.abc import Iterable

from streamshard.catalog import Catalog
from streamshard.clock import Clock
from streamshard.engine.environment import Environment
from streamshard.errors import StreamshardError
from streamshard.region.assignment.handoff import Handoff
from streamshard.region.assignment.hosting import Hosting
from streamshard.wire.pauses import WHOLE_APP, Pauses
from streamshard.wire.records import Incoming

log = logging.getLogger("streamshard.region")

_URGENT = (b"pause/", b"mark/", b"reshard/")
_RETRY_S = 1.0


class Pausing:
    def __init__(
        self, clock: Clock, env: Environment, catalog: Catalog, hosting: Hosting, handoff: Handoff
    ) -> None:
        self.partition = (env.topics.schemas, 0)
        self._clock = clock
        self._env = env
        self._catalog = catalog
        self._hosting = hosting
        self._handoff = handoff
        self._read_s: float | None = None
        own = {**env.app.types, **env.app.sources}
        self._names = {WHOLE_APP, *(name for name, each in own.items() if each.role == env.settings.role)}
        if self._own(env.pauses):
            self._announce(env.pauses)

    @property
    def is_behind(self) -> bool:
        """No shard may work until `advance` has run."""
        return self._catalog.pauses is not self._env.pauses

    def hear(self, records: Iterable[Incoming]) -> None:
        """Records of the schemas topic."""
        if any((record.key() or b"").startswith(_URGENT) for record in records):
            self._read_s = self._clock.monotonic_s()

    def advance(self) -> bool:
        """For each turn, outside the poll. Returns whether anything changed."""
        if self._read_s is not None and self._read_s <= self._clock.monotonic_s():
            try:
                self._catalog.refresh()
                self._read_s = None
            except StreamshardError as error:
                log.warning("The app may have been paused or resumed, but that cannot be read yet. %s", error)
                self._read_s = self._clock.monotonic_s() + _RETRY_S
        env, pauses = self._env, self._catalog.pauses
        if pauses is env.pauses:
            return False
        if self._own(pauses) != self._own(env.pauses):
            numbers = self._handoff.assigned_numbers
            self._handoff.hand_off(numbers)
            self._hosting.assign(numbers)
            self._announce(pauses)
        env.pauses = pauses
        for run in self._hosting.runs.values():
            run.shard.set_time(self._clock.now_ms())
            run.shard.is_dirty = True
        return True

    def _announce(self, pauses: Pauses) -> None:
        names = ", ".join(sorted(self._own(pauses)))
        log.info("Paused here: %s.", "everything" if pauses.is_whole else names or "nothing")

    def _own(self, pauses: Pauses) -> frozenset[str]:
        return frozenset({WHOLE_APP}) if pauses.is_whole else pauses.names & self._names
