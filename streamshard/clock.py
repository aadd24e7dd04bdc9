"""The only place that reads the time."""

import time
from typing import Protocol


class Clock(Protocol):
    def now_ms(self) -> int:
        """Wall time, since the epoch. It can jump either way."""

    def monotonic_s(self) -> float:
        """For deadlines within one process."""

    def sleep(self, duration_s: float) -> None: ...


class SystemClock:
    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic_s(self) -> float:
        return time.monotonic()

    def sleep(self, duration_s: float) -> None:
        time.sleep(duration_s)
