"""All the entities of one type in one shard."""

from collections.abc import Iterator, Sequence

from streamshard.engine.entities.cell import Delivery
from streamshard.engine.entities.cells import Cells
from streamshard.engine.entities.dispatcher import TRY_LATER_MS, Dispatcher
from streamshard.engine.entities.express import Express
from streamshard.engine.entities.lifecycle import RESTART
from streamshard.engine.entities.router import Router
from streamshard.engine.entities.states import Life
from streamshard.engine.messaging import intake
from streamshard.engine.site import Site
from streamshard.errors import TryLater
from streamshard.model.entity_type import EntityType
from streamshard.wire import keys
from streamshard.wire.options import parse_options
from streamshard.wire.records import Incoming
from streamshard.wire.stored import Timer, TimerKind

_SWEEP = 5_000
_ACTIVE = Life.ACTIVE


class EntityHost:
    def __init__(self, site: Site, entity_type: EntityType) -> None:
        self._site = site
        self._type = entity_type
        self._cells = cells = Cells(site, entity_type, lambda cell: lifecycle.release(cell))
        self._dispatcher = dispatcher = Dispatcher(self, cells)
        self._router = Router(cells, dispatcher)
        lifecycle = self._lifecycle = dispatcher.lifecycle
        self._express = Express(cells, dispatcher, self.take)

    def receive(self, topic: str, partition: int, records: Sequence[Incoming]) -> int:
        return self._express.receive(topic, records)

    def take(self, topic: str, record: Incoming) -> bool:
        """False if only the catalog can tell what the record is, and it is away. The topic then waits."""
        try:
            if (admitted := intake.admit(self._site, topic, record)) is not None:
                key, envelope, options = admitted
                self._router.accept(self._cells.get(key), Delivery(envelope, options))
        except TryLater:
            self._site.stalled[topic] = self._site.wall_ms + TRY_LATER_MS
            return False
        return True

    def fire(self, timer: Timer, due_ms: int, timer_id: str) -> None:
        dispatcher = self._dispatcher
        if timer.kind is TimerKind.FORGET:
            dispatcher.deduplicator.forget(timer.key, timer.name, due_ms)
            return
        cell, envelope = self._cells.get(timer.key), timer.envelope
        if timer.kind is TimerKind.NAMED:
            envelope = dispatcher.timers.envelope(cell, timer.name, timer_id)
        if envelope is not None:
            delivery = Delivery(envelope, parse_options(envelope.headers))
            if self._site.verdict is None:
                self._router.accept(cell, delivery, is_due=True)
            else:
                self._router.convict(cell, delivery)
        elif timer.kind is TimerKind.WAKE and timer.name == RESTART:
            if self._site.verdict is None:
                self._lifecycle.revive(cell, due_ms)
        elif timer.kind is TimerKind.WAKE and cell.gate is not None and cell.gate.wake_ms == due_ms:
            dispatcher.mailboxes.wake(cell)
            dispatcher.move_on(cell)

    def resume(self, key: bytes) -> None:
        self._router.resume(self._cells.get(key))

    def next_id(self, key: bytes) -> str:
        cell = self._cells.get(key)
        lane = cell.lane
        return self._dispatcher.mailboxes.read(cell, lane).id if lane else "an empty mailbox"

    def recover(self) -> Iterator[bool]:
        site, prefix = self._site, self._type.name.encode() + b"\0"
        if site.counts["$mail"]:
            for key, _ in site.ledger.each(keys.GATE + prefix):
                site.make_ready(self, keys.split_owner(key)[1])
                yield False
        if self._type.remember:
            batch = site.env.settings.remember_batch
            for count, (key, _) in enumerate(site.ledger.each(keys.REMEMBERED + prefix), 1):
                self._lifecycle.revive(self._cells.get(keys.split_owner(key)[1]))
                yield batch is not None and count % batch == 0

    def sweep(self) -> None:
        if self._type.idle_ms is not None:
            self._cells.residents.evict(_SWEEP, last_ms=self._site.now_ms - self._type.idle_ms)

    def flush(self) -> None:
        self._dispatcher.mailboxes.flush()
        self._cells.flush()

    def stop(self) -> None:
        if self._type.hooks:
            for cell in self._cells.residents:
                if cell.task is None:
                    self._lifecycle.passivate(cell)

    def close(self) -> None:
        self._cells.residents.close()

    def active_keys(self) -> list[str]:
        return [cell.name for cell in self._cells.residents if cell.life is _ACTIVE]

    def put(self, key: str, state: bytes) -> None:
        cell = self._cells.get(key.encode())
        self._cells.replace(cell, state)
        self._cells.reload(cell)
        self._dispatcher.timers.renew_ttl(cell)
