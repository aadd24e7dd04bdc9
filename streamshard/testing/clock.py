"""A clock that moves only when told to."""

from collections.abc import Callable


class VirtualClock:
    """Counts whole nanoseconds, so that many small steps add up to exactly one large one."""

    def __init__(self, start_ms: int = 1_700_000_000_000) -> None:
        self._wall_offset_ms = start_ms
        self._elapsed_ns = 0
        self.on_sleep: Callable[[float], None] | None = None
        """Called with the duration in place of `advance`, so it decides how much time passes."""

    def now_ms(self) -> int:
        return self._wall_offset_ms + self._elapsed_ns // 1_000_000

    def monotonic_s(self) -> float:
        return self._elapsed_ns / 1_000_000_000

    def sleep(self, duration_s: float) -> None:
        (self.on_sleep or self.advance)(duration_s)

    def advance(self, duration_s: float) -> None:
        """Lets time pass."""
        if duration_s < 0:
            raise ValueError(f"Time cannot advance by {duration_s} s. Use jump() to set the wall clock back.")
        self._elapsed_ns += round(duration_s * 1_000_000_000)

    def jump(self, delta_ms: int) -> None:
        """Moves wall time alone, either way, as when a machine's clock is set."""
        self._wall_offset_ms += delta_ms
