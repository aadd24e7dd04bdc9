"""What happened in one run, for people to read and for comparing two runs."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from simulator.scheduler import Scheduler


class Trace(logging.Handler):
    """It also takes the regions' own log."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(logging.INFO)
        self.lines: list[str] = []
        self.reached: Counter[str] = Counter()
        """Faults and rare branches."""
        self._scheduler = scheduler
        self._digest = hashlib.blake2b(digest_size=8)

    @property
    def digest(self) -> str:
        """Covers every line and every committed byte."""
        return self._digest.hexdigest()

    def note(self, text: str, *, reached: str = "") -> None:
        thread = self._scheduler.current
        line = f"{self._scheduler.now_s:9.3f} {thread.name if thread else '':<14} {text}"
        self.lines.append(line)
        self._digest.update(line.encode(errors="replace"))
        if reached:
            self.reached[reached] += 1

    def absorb(self, data: bytes | None) -> None:
        self._digest.update(data or b"")

    def emit(self, record: logging.LogRecord) -> None:
        if self._scheduler.current is not None:
            cause = f" ({record.exc_info[1]!r})" if record.exc_info else ""
            self.note(f"{record.levelname.lower()}: {record.getMessage()}{cause}")

    @contextmanager
    def capturing(self) -> Iterator[None]:
        logger = logging.getLogger("streamshard")
        before = logger.handlers, logger.level, logger.propagate
        logger.handlers, logger.propagate = [self], False
        logger.setLevel(logging.INFO)
        try:
            yield
        finally:
            logger.handlers, level, logger.propagate = before
            logger.setLevel(level)
