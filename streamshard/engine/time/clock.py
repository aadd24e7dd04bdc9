"""A shard's view of the time, which the region sets before each piece of work."""

from streamshard.engine.state.activations import Stamp


class ShardClock:
    __slots__ = ("now_ms", "stamp", "wall_ms")

    def __init__(self, now_ms: int) -> None:
        self.now_ms = now_ms
        """What users' code sees. It never goes back, also from one owner of the shard to the next."""
        self.wall_ms = 0
        """The region's clock. Delays count from this one, so a time that was briefly wrong prolongs none."""
        self.stamp: Stamp = (0, now_ms)

    def set(self, wall_ms: int, turn: int) -> None:
        self.wall_ms = wall_ms
        self.now_ms = max(self.now_ms, wall_ms)
        self.stamp = (turn, self.now_ms)
