"""Finds a message that kills or hangs its process.

A shard whose last host died starts on probation. It commits a mark, does a short run of work while no
other shard holds a mark, and clears it. If it finds a mark at its next start, the culprit
is in that run, so it goes one message at a time. A message is convicted only when two hosts have died
under its own mark: one such death could be a kill from outside.
"""

from streamshard.wire.messages import Failure
from streamshard.wire.stored import Probation

RUNS, SINGLES = 1, 2
RUN_LENGTH = 500
STRIKES = 2

_RUNS_WINDOW = 50_000
"""This much work ends probation. It covers two full batches, which a death can undo."""
_MARGIN = 20
"""A new owner may take timers, mailboxes and input in another order."""

VERDICT = Failure(
    "ProcessKilled",
    f"The process died or hung {STRIKES} times while it ran this message alone, so it was not run again.",
)


class Watch:
    def __init__(self, stored: Probation | None, died: bool) -> None:
        state = self._state = stored or Probation()
        if died and state.running and state.level == SINGLES:
            state.strikes = state.strikes + 1 if state.suspect == state.running else 1
            state.suspect, state.left = state.running, max(state.left, _MARGIN)
        elif died and state.running:
            state.level, state.left = SINGLES, state.left + _MARGIN
        elif died:
            state.level = max(state.level, RUNS)
        state.running = ""
        self._remaining = _RUNS_WINDOW
        self._last_count = 0

    @property
    def level(self) -> int:
        return self._state.level

    @property
    def is_marked(self) -> bool:
        return bool(self._state.running)

    @property
    def stored(self) -> Probation | None:
        return self._state if self._state.level or self._state.running else None

    def mark(self, work_id: str) -> None:
        self._state.running = work_id

    def mark_run(self, waiting: int) -> None:
        """No longer than it need be, so that a kill from outside costs few single steps.

        Due timers are not counted in `waiting`, so a run may also be twice as long as the last.
        """
        length = max(waiting, 2 * self._last_count, _MARGIN)
        self._state.running, self._state.left = "a run", min(length, RUN_LENGTH)

    @property
    def run_length(self) -> int:
        return self._state.left

    def has_mark(self, work_id: str) -> bool:
        return self._state.running == work_id

    def verdict(self, work_id: str) -> Failure | None:
        return VERDICT if self._state.suspect == work_id and self._state.strikes >= STRIKES else None

    def clear_mark(self) -> bool:
        was_marked, self._state.running = bool(self._state.running), ""
        return was_marked

    def survived(self, count: int) -> None:
        self._last_count = count
        if self._state.level == SINGLES:
            left = self._state.left = self._state.left - count
        else:
            left = self._remaining = self._remaining - count
        if left <= 0:
            self.lower(self._state.level - 1)

    def lower(self, level: int) -> None:
        self._state.level, self._state.suspect, self._state.strikes = max(level, 0), "", 0
        self._remaining = _RUNS_WINDOW
