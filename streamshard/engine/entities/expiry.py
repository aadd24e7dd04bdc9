"""A type's `ttl`: a named timer of each entity, which every write of its state puts off.

A `ttl` that a deploy adds or changes counts from that deploy. A pass over the shard's entities brings it to
those that nothing touches.
"""

from collections.abc import Iterator

from streamshard.engine.entities.named_timers import NamedTimers
from streamshard.engine.state.overlay import Table
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.model.entity_type import EntityType
from streamshard.wire import formats, keys, keyspaces, stored
from streamshard.wire.options import LATEST_MS
from streamshard.wire.stored import AppliedTtl, NamedTimer, Send

TTL = "$ttl"

_NOTHING = Send("", None, None, 0, [])
_PAGE = 100


class Expiry:
    def __init__(
        self,
        entity_type: EntityType,
        clock: ShardClock,
        store: SystemStore,
        states: Table,
        timers: NamedTimers,
    ) -> None:
        self._ttl_ms = ttl_ms = entity_type.ttl_ms or 0
        self._name = entity_type.name.encode()
        self._clock = clock
        self._store = store
        self._states = states
        self._timers = timers
        before = store.load(keyspaces.APPLIED_TTL, self._name)
        self._applied = before or AppliedTtl(0, 0, False, None)
        if ttl_ms != self._applied.ttl_ms:
            self._applied = AppliedTtl(ttl_ms, clock.wall_ms, before is not None, b"" if ttl_ms else None)
            self._save()

    def renew(self, key: bytes) -> None:
        self._set(key, self._clock.wall_ms)

    def has_expired(self, key: bytes, timer: NamedTimer) -> bool:
        """For a timer that is due. One that a shorter `ttl` set is put off instead."""
        if self._ttl_ms and self._is_early(timer):
            self._set(key, self._applied.since_ms)
            return False
        return self._ttl_ms > 0

    def reach_every_entity(self) -> Iterator[bool]:
        applied = self._applied
        while applied.next_key is not None:
            # No key starts with this byte, since keys are UTF-8.
            page = self._states.range(applied.next_key, b"\xff", _PAGE)
            for key, _ in page:
                timer = self._timers.get(key, TTL)
                if timer is None or self._is_early(timer) or timer.due_ms > self._clock.now_ms + self._ttl_ms:
                    self._set(key, applied.since_ms)
            applied.next_key = page[-1][0] + b"\0" if len(page) == _PAGE else None
            self._save()
            yield False

    def _is_early(self, timer: NamedTimer) -> bool:
        return self._applied.is_change and timer.due_ms < min(
            self._applied.since_ms + self._ttl_ms, LATEST_MS
        )

    def _set(self, key: bytes, from_ms: int) -> None:
        self._timers.set(key, TTL, NamedTimer(min(from_ms + self._ttl_ms, LATEST_MS), 0, _NOTHING))

    def _save(self) -> None:
        # Also in format 1, whose code never reads this key.
        self._store.put(
            keys.APPLIED_TTL + self._name, stored.APPLIED_TTL.encode(self._applied, formats.LATEST)
        )
