"""Removes the message ids whose time has passed. They have no timers of their own: one sweeps them all.

An id stops counting at its exact time. Its record goes with the next sweep, at most a quarter of
`deduplicate_for` later.
"""

from streamshard.engine.environment import Environment
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.timers import Timers
from streamshard.wire import keys, stored
from streamshard.wire.messages import Failure
from streamshard.wire.options import LATEST_MS
from streamshard.wire.stored import Timer, TimerKind

NAME = "$ids"
"""Stands for a type's name in the sweep's timer, whose key says where the sweep goes on."""

_SWEEPS = "$id_sweeps"
_SPACES = sorted([keys.SEEN, keys.SEEN_BY_OPERATION, keys.ERASED_ID])
_PAGE = 5_000


class IdExpiry:
    def __init__(self, env: Environment, clock: ShardClock, store: SystemStore, timers: Timers) -> None:
        self._clock = clock
        self._store = store
        self._timers = timers
        self._pause_ms = env.app.deduplicate_ms // 4

    def expect(self, expires_ms: int) -> None:
        """An id will expire then."""
        if not self._store.counts[_SWEEPS]:
            self._store.counts[_SWEEPS] = 1
            self._set(expires_ms, b"")

    def forget(self, key: bytes, data: bytes | None) -> None:
        """Removes an id's record if it has expired."""
        if data is not None:
            seen = self._store.decode(key, data, stored.SEEN)
            if seen.done and seen.expires_ms <= self._clock.wall_ms:
                self._store.delete(key)

    def fire(self, timer: Timer, due_ms: int, timer_id: str, fail_with: Failure | None = None) -> None:
        store, wall_ms = self._store, self._clock.wall_ms
        for space in _SPACES:
            page = store.scan(space, timer.key, _PAGE)
            for key, data in page:
                self.forget(key, data)
            if len(page) == _PAGE:
                self._set(wall_ms, page[-1][0])
                return
        if any(store.scan(space, limit=1) for space in _SPACES):
            self._set(wall_ms + max(self._pause_ms, 1), b"")
        else:
            store.counts[_SWEEPS] = 0

    def _set(self, due_ms: int, after: bytes) -> None:
        self._timers.set(min(due_ms, LATEST_MS), Timer(TimerKind.WAKE, NAME, after))
