"""Timers that an entity can replace, cancel or repeat. They live with the entity that set them.

One that falls due goes through its owner's mailbox and is checked again at the head, so an earlier
message can still replace it, and missed repeats do not pile up.

Putting a timer off is what most messages do, so that is cheap: its record is written once for each batch,
and its entry among the shard's timers stays where it is, to be moved when that time comes.
"""

import logging
from collections.abc import Iterable, Iterator

from streamshard.engine.environment import Environment
from streamshard.engine.messaging.intake import Intake
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.timers import Timers
from streamshard.errors import InvalidValue
from streamshard.model import cron
from streamshard.wire import keys, keyspaces
from streamshard.wire.stored import Envelope, NamedTimer, Timer, TimerChange, TimerKind

log = logging.getLogger("streamshard.engine")

_ZONE_PATIENCE_MS = 60_000


class NamedTimers:
    def __init__(
        self,
        env: Environment,
        clock: ShardClock,
        store: SystemStore,
        timers: Timers,
        intake: Intake,
        type_name: str,
    ) -> None:
        self._env = env
        self._clock = clock
        self._store = store
        self._timers = timers
        self._intake = intake
        self._type_name = type_name
        self._put_off: dict[tuple[bytes, str], NamedTimer] = {}
        """Newer than their records, until the end of the batch."""
        self._last_put_off: dict[tuple[bytes, str], NamedTimer] = {}
        """As the last batch stored them. The next one often puts them off again."""

    def get(self, key: bytes, name: str) -> NamedTimer | None:
        return (
            self._put_off.get((key, name))
            or self._last_put_off.get((key, name))
            or self._store.load(keyspaces.NAMED_TIMER, self._rest(key, name))
        )

    def of(self, key: bytes) -> Iterator[tuple[str, NamedTimer]]:
        prefix = keys.NAMED_TIMER + self._rest(key, "")
        for found, data in self._store.each(prefix):
            name = found[len(prefix) :].decode()
            put_off = self._put_off.get((key, name))
            yield name, put_off or self._store.decode(found, data, keyspaces.NAMED_TIMER.codec)

    def apply(self, key: bytes, changes: Iterable[TimerChange]) -> None:
        for change in changes:
            if (name := change.name) is not None:
                old, new = self.get(key, name), change.timer
                if old is None or new is None or not _is_same_series(old, new):
                    self._replace(key, name, old, new)
            elif self._store.counts["$named"]:
                prefix = keys.NAMED_TIMER + self._rest(key, "")
                for found, _ in list(self._store.each(prefix)):
                    self.set(key, found[len(prefix) :].decode(), None)

    def set(self, key: bytes, name: str, timer: NamedTimer | None) -> None:
        self._replace(key, name, self.get(key, name), timer)

    def envelope(self, key: bytes, name: str, due_ms: int, timer_id: str) -> Envelope | None:
        """The message for an entry that has fallen due. None if its timer was put off, or is gone."""
        timer = self.get(key, name)
        if timer is None:
            return None
        if timer.due_ms > due_ms:
            # Under the same sequence number, so that its message has the same id on a rerun.
            timer.indexed_ms, self._put_off[key, name] = 0, timer
            self._timers.add(timer.due_ms, timer.sequence, Timer(TimerKind.NAMED, self._type_name, key, name))
            return None
        run_ms = timer.due_ms
        if timer.cron is not None:
            try:
                run_ms = cron.run_ms(timer.cron, run_ms, self._clock.wall_ms)
            except InvalidValue as error:
                log.warning("The timer %s of %s %r waits. %s", name, self._type_name, key.decode(), error)
                timer.indexed_ms, self._put_off[key, name] = self._clock.wall_ms + _ZONE_PATIENCE_MS, timer
                self._timers.add(
                    timer.indexed_ms, timer.sequence, Timer(TimerKind.NAMED, self._type_name, key, name)
                )
                return None
        value, headers = (timer.send.value, timer.send.headers) if self.is_own(key, timer) else (None, [])
        place = self._intake.topic, self._intake.partition, -1
        return Envelope(timer_id, *place, run_ms, value, headers, name, timer.sequence)

    def is_own(self, key: bytes, timer: NamedTimer) -> bool:
        return timer.send.key == key and timer.send.topic == self._intake.topic

    def current(self, key: bytes, envelope: Envelope) -> NamedTimer | None:
        """The timer that made this message, unless it has been replaced or cancelled since."""
        timer = self.get(key, envelope.timer_name or "")
        return timer if timer is not None and timer.sequence == envelope.timer_sequence else None

    def fired(self, key: bytes, envelope: Envelope) -> None:
        """Removes the timer that made this message, or sets its next repeat."""
        if (timer := self.current(key, envelope)) is not None:
            following = None
            if timer.every_ms:
                missed = max(self._clock.wall_ms - timer.due_ms, 0) // timer.every_ms
                following = NamedTimer(
                    timer.due_ms + (missed + 1) * timer.every_ms, timer.every_ms, timer.send
                )
            elif timer.cron is not None and (next_ms := cron.next_ms(timer.cron, envelope.timestamp_ms)):
                following = NamedTimer(next_ms, 0, timer.send, cron=timer.cron)
            self._replace(key, envelope.timer_name or "", timer, following)

    def flush(self) -> None:
        for (key, name), timer in self._put_off.items():
            self._store.save(keyspaces.NAMED_TIMER, self._rest(key, name), timer)
        self._last_put_off, self._put_off = self._put_off, {}

    def _replace(self, key: bytes, name: str, old: NamedTimer | None, new: NamedTimer | None) -> None:
        store = self._store
        if old is not None:
            indexed_ms = old.indexed_ms or old.due_ms
            # An entry that is later than any time so far cannot have fired.
            if new is not None and self._clock.now_ms < indexed_ms <= new.due_ms and self._env.format >= 2:
                new.sequence, new.indexed_ms, self._put_off[key, name] = old.sequence, indexed_ms, new
                return
            self._timers.cancel(indexed_ms, old.sequence)
            self._forget(key, name)
        store.counts["$named"] += (new is not None) - (old is not None)
        if new is not None:
            new.sequence = self._timers.set(new.due_ms, Timer(TimerKind.NAMED, self._type_name, key, name))
            store.save(keyspaces.NAMED_TIMER, self._rest(key, name), new, is_new=old is None)
        elif old is not None:
            store.discard(keyspaces.NAMED_TIMER, self._rest(key, name))

    def _forget(self, key: bytes, name: str) -> None:
        self._put_off.pop((key, name), None)
        self._last_put_off.pop((key, name), None)

    def _rest(self, key: bytes, name: str) -> bytes:
        return keys.owner(self._type_name, key) + name.encode()


def _is_same_series(old: NamedTimer, new: NamedTimer) -> bool:
    """A repeating timer that is set again keeps its phase, unless `at` names a time outside it."""
    if not (new.every_ms or new.cron) or new.every_ms != old.every_ms or new.cron != old.cron:
        return False
    if new.is_anchored and ((new.due_ms - old.due_ms) % new.every_ms or new.due_ms > old.due_ms):
        return False
    return (new.send.topic, new.send.key, new.send.value) == (old.send.topic, old.send.key, old.send.value)
