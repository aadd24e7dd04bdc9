"""The durable queue of an entity that is locked, busy or waiting. Each message is a record of its own."""

from streamshard.engine.entities.cell import Cell, Delivery
from streamshard.engine.entities.cells import Cells
from streamshard.wire import keys, stored
from streamshard.wire.stored import Envelope, Gate, Lane, Timer, TimerKind


class Mailboxes:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self._site = cells.site
        self._changed: dict[bytes, Cell] = {}

    def gate(self, cell: Cell) -> Gate:
        """The entity's gate, to be changed."""
        if cell.gate is None:
            cell.gate, cell.is_plain = Gate(), False
            self._site.counts["$gates"] += 1
            self._site.ledger.add(keys.GATE + self._cells.owner(cell.key), b"")
        self._changed[cell.key] = cell
        return cell.gate

    def tidy(self, cell: Cell) -> None:
        """Removes a gate that holds nothing back."""
        gate = cell.gate
        if gate is not None and gate.holder is None and not gate.mail and not gate.holder_mail:
            cell.gate = None
            self._changed.pop(cell.key, None)
            self._site.counts["$gates"] -= 1
            self._site.ledger.delete(keys.GATE + self._cells.owner(cell.key))
        self._cells.refresh(cell)

    def park(self, cell: Cell, envelope: Envelope, *, from_holder: bool) -> None:
        gate = self.gate(cell)
        lane = gate.holder_mail if from_holder else gate.mail
        self._site.ledger.add(
            self._key(cell, lane, lane.next), stored.ENVELOPE.encode(envelope, self._site.env.format)
        )
        lane.next += 1
        self._site.counts["$mail"] += 1

    def hold(self, cell: Cell, delivery: Delivery) -> Gate:
        """Keeps a message that has begun to run at the head of its lane."""
        gate = self.gate(cell)
        if not delivery.is_parked:
            self.park(cell, delivery.envelope, from_holder=gate.holder is not None)
            delivery.is_parked = True
        return gate

    def read(self, cell: Cell, lane: Lane, index: int = 0) -> Envelope:
        return self._site.ledger.require(self._key(cell, lane, lane.first + index), stored.ENVELOPE)

    def finish(self, cell: Cell, delivery: Delivery) -> None:
        """Takes a message off the head of the running lane, if it is there."""
        if delivery.is_parked and (lane := cell.lane) is not None:
            gate = self.gate(cell)
            self._site.ledger.delete(self._key(cell, lane, lane.first))
            lane.first += 1
            self._site.counts["$mail"] -= 1
            gate.failures, gate.waiting = 0, ""
            delivery.is_parked = False

    def wait(self, cell: Cell, delivery: Delivery, why: str, wait_ms: int | None) -> None:
        """Without `wait_ms`, the message is tried again only when the shard next starts."""
        site, gate = self._site, self.hold(cell, delivery)
        gate.failures, gate.waiting = delivery.failures, why[:500]
        if wait_ms is not None:
            gate.wake_ms = site.now_ms + wait_ms
            site.counts["$waiting"] += 1
            site.set_timer(gate.wake_ms, Timer(TimerKind.WAKE, self._cells.type.name, cell.key))

    def wake(self, cell: Cell) -> None:
        gate = self.gate(cell)
        if gate.wake_ms:
            self._site.counts["$waiting"] -= 1
        gate.wake_ms, gate.waiting = 0, ""

    def flush(self) -> None:
        for key, cell in self._changed.items():
            if cell.gate is not None:
                self._site.ledger.put(
                    keys.GATE + self._cells.owner(key), stored.GATE.encode(cell.gate, self._site.env.format)
                )
        self._changed.clear()

    def _key(self, cell: Cell, lane: Lane, sequence: int) -> bytes:
        kind = keys.HOLDER_MAIL if cell.gate is not None and lane is cell.gate.holder_mail else keys.MAIL
        return kind + self._cells.owner(cell.key) + keys.number(sequence)
