"""Timers that an entity can replace, cancel or repeat. They live with the entity that set them.

One that falls due goes through its owner's mailbox and is checked again at the head, so an earlier
message can still replace it, and missed repeats do not pile up.
"""

from collections.abc import Iterable

from streamshard.engine.entities.cell import Cell
from streamshard.engine.entities.cells import Cells
from streamshard.wire import keys, stored
from streamshard.wire.options import LATEST_MS
from streamshard.wire.stored import Envelope, NamedTimer, Send, Timer, TimerChange, TimerKind

TTL = "$ttl"


class NamedTimers:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self._site = cells.site

    def apply(self, cell: Cell, changes: Iterable[TimerChange]) -> None:
        for change in changes:
            if change.name is not None:
                self._set(cell, change.name, change.timer)
            elif self._site.counts["$named"]:
                prefix = self._prefix(cell)
                for key, _ in list(self._site.ledger.each(prefix)):
                    self._set(cell, key[len(prefix) :].decode(), None)

    def renew_ttl(self, cell: Cell) -> None:
        if (ttl_ms := self._cells.type.ttl_ms) is not None:
            due_ms = min(self._site.now_ms + ttl_ms, LATEST_MS)
            self._set(cell, TTL, NamedTimer(due_ms, 0, Send("", None, None, 0, [])))

    def first(self, cell: Cell, limit: int) -> list[tuple[str, NamedTimer]]:
        ledger, prefix = self._site.ledger, self._prefix(cell)
        return [
            (key[len(prefix) :].decode(), ledger.decode(key, data, stored.NAMED_TIMER))
            for key, data in ledger.scan(prefix, limit=limit)
        ]

    def envelope(self, cell: Cell, name: str, timer_id: str) -> Envelope | None:
        """The message for a timer that has fallen due."""
        timer = self._get(cell, name)
        if timer is None:
            return None
        send, topic = timer.send, self._site.env.topics.inbox(self._cells.type.name)
        value, headers = (send.value, send.headers) if self.is_own(cell, timer) else (None, [])
        return Envelope(
            timer_id, topic, self._site.number, -1, timer.due_ms, value, headers, name, timer.sequence
        )

    def is_own(self, cell: Cell, timer: NamedTimer) -> bool:
        return timer.send.key == cell.key and timer.send.topic == self._site.env.topics.inbox(
            self._cells.type.name
        )

    def current(self, cell: Cell, envelope: Envelope) -> NamedTimer | None:
        """The timer that made this message, unless it has been replaced or cancelled since."""
        timer = self._get(cell, envelope.timer_name or "")
        return timer if timer is not None and timer.sequence == envelope.timer_sequence else None

    def fired(self, cell: Cell, envelope: Envelope) -> None:
        if envelope.timer_name is not None and (timer := self.current(cell, envelope)) is not None:
            if timer.every_ms:
                missed = max(self._site.now_ms - timer.due_ms, 0) // timer.every_ms
                timer.due_ms += (missed + 1) * timer.every_ms
            self._set(cell, envelope.timer_name, timer if timer.every_ms else None)

    def _prefix(self, cell: Cell) -> bytes:
        return keys.NAMED_TIMER + self._cells.owner(cell.key)

    def _get(self, cell: Cell, name: str) -> NamedTimer | None:
        return self._site.ledger.read(self._prefix(cell) + name.encode(), stored.NAMED_TIMER)

    def _set(self, cell: Cell, name: str, timer: NamedTimer | None) -> None:
        site, prefix = self._site, self._prefix(cell)
        key = prefix + name.encode()
        old = site.ledger.read(key, stored.NAMED_TIMER)
        if old is not None:
            site.timers.cancel(old.due_ms, old.sequence)
        site.counts["$named"] += (timer is not None) - (old is not None)
        if timer is not None:
            entry = Timer(TimerKind.NAMED, self._cells.type.name, cell.key, name)
            timer.sequence = site.set_timer(timer.due_ms, entry)
            write = site.ledger.add if old is None else site.ledger.put
            write(key, stored.NAMED_TIMER.encode(timer, self._site.env.format), prefix)
        elif old is not None:
            site.ledger.delete(key)
