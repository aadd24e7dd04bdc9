"""Finds shards that the group has given to no one.

A cooperative rebalance has two rounds, and the member that gave shards up starts the second. If it dies
first and restarts within its session, Kafka gives it its old place with no rebalance, and that round never
comes. Only the restarted region can be in that position, so each looks once, after its first assignment.
"""

from concurrent.futures import Future

from streamshard.errors import StreamshardError
from streamshard.region.assignment.hosting import CONTROL
from streamshard.region.layout import Layout
from streamshard.region.world import Job, World


class Orphans:
    """For one membership. `changes` counts the region's rebalance callbacks."""

    def __init__(self, world: World, layout: Layout, patience_s: float, changes: int) -> None:
        self._world = world
        self._layout = layout
        self._patience_s = patience_s
        self._first_change = changes + 1
        self._due_s: float | None = None
        self._future: Future[list[int] | None] | None = None
        self._found: list[int] | None = None

    def find(self, changes: int) -> list[int]:
        """Those that still have no member, a while after this one's first and only assignment."""
        if changes != self._first_change:
            return []
        if self._found is None:
            now_s = self._world.clock.monotonic_s()
            self._due_s = self._due_s or now_s + self._patience_s
            if self._future is None and now_s >= self._due_s:
                self._future = self._world.runner.submit(CONTROL, self._look())
            if self._future is not None and self._future.done():
                self._found, self._future, self._due_s = self._future.result(), None, None
        return self._found or []

    def _look(self) -> Job[list[int] | None]:
        """None if Kafka cannot say, as during a rebalance."""
        yield
        try:
            members = self._world.kafka.admin.group_members(self._layout.group)
        except StreamshardError:
            return None
        held = {number for member in members for _, number in member.partitions}
        return [number for number in range(self._layout.shards) if number not in held] if held else None
