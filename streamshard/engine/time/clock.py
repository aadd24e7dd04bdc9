"""A shard's view of the time, which the region sets before each piece of work."""

from streamshard.engine.state.activations import Stamp

_MOST_SKEW_MS = 10_000


class ShardClock:
    __slots__ = ("delays_from_ms", "now_ms", "stamp", "wall_ms")

    def __init__(self, now_ms: int) -> None:
        self.now_ms = now_ms
        """What users' code sees. It never goes back, also from one owner of the shard to the next."""
        self.wall_ms = 0
        """The region's clock, on which timers fall due."""
        self.delays_from_ms = 0
        """`now_ms`, so that code sees its whole delay pass. But a clock that was far ahead prolongs none."""
        self.stamp: Stamp = (0, now_ms)

    def set(self, wall_ms: int, turn: int) -> None:
        self.wall_ms = wall_ms
        self.now_ms = max(self.now_ms, wall_ms)
        self.delays_from_ms = self.now_ms if self.now_ms - wall_ms <= _MOST_SKEW_MS else wall_ms
        self.stamp = (turn, self.now_ms)
