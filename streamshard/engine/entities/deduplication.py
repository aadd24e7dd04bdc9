"""Message ids. A repeat that arrives behind a pending message waits in the mailbox, and finds its result."""

from streamshard.engine.entities.cell import Cell, Delivery
from streamshard.engine.entities.cells import Cells
from streamshard.wire import keys, stored
from streamshard.wire.messages import AVRO, Failure
from streamshard.wire.options import CALLER, LATEST_MS, REPLY, parse_options
from streamshard.wire.stored import Envelope, Seen, Timer, TimerKind

_MAX_JOINED = 64
_TOO_MANY = Failure(
    "TooManyCalls", f"{_MAX_JOINED} calls already wait for the scheduled message with this id."
)


class Deduplicator:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self._site = cells.site

    def is_repeat(self, cell: Cell, delivery: Delivery) -> bool:
        """If so, its caller has been given the first result, or will be."""
        options, outbox = delivery.options, self._site.outbox
        seen = self._get(cell, options.id)
        if seen is None or seen.first == delivery.envelope.id:
            return False
        if seen.done and (seen.expires_ms <= self._site.now_ms or (options.redrive and seen.failure)):
            return False
        self._site.env.counters["duplicates"] += 1
        if seen.failure is not None:
            outbox.refuse(options, seen.failure)
        elif seen.done:
            outbox.succeed(delivery.envelope, options, seen.result)
        elif len(seen.joined) >= _MAX_JOINED:
            outbox.refuse(options, _TOO_MANY)
        elif options.is_call:
            seen.joined.append(_address(delivery.envelope))
            self._put(cell, options.id or "", seen)
        return True

    def scheduled(self, cell: Cell, delivery: Delivery) -> None:
        if delivery.options.id is not None:
            self._put(cell, delivery.options.id, Seen(delivery.envelope.id, LATEST_MS))

    def is_pending(self, cell: Cell, delivery: Delivery) -> bool:
        seen = self._get(cell, delivery.options.id)
        return seen is not None and seen.first == delivery.envelope.id

    def record(self, cell: Cell, delivery: Delivery, result: bytes | None, failure: Failure | None) -> None:
        site, message_id = self._site, delivery.options.id
        if message_id is None:
            return
        seen = self._get(cell, message_id) if delivery.options.at_ms is not None else None
        for envelope in seen.joined if seen is not None else ():
            options = parse_options(envelope.headers)
            if failure is None:
                site.outbox.succeed(envelope, options, result)
            else:
                site.outbox.refuse(options, failure)
        expires_ms = min(site.now_ms + site.env.app.deduplicate_ms, LATEST_MS)
        self._put(cell, message_id, Seen("", expires_ms, True, result, failure))
        site.set_timer(expires_ms, Timer(TimerKind.FORGET, self._cells.type.name, cell.key, message_id))

    def forget(self, key: bytes, message_id: str, due_ms: int) -> None:
        seen = self._site.ledger.read(self._key(key, message_id), stored.SEEN)
        if seen is not None and seen.done and seen.expires_ms <= due_ms:
            self._site.ledger.delete(self._key(key, message_id))

    def _key(self, key: bytes, message_id: str) -> bytes:
        return keys.SEEN + self._cells.owner(key) + message_id.encode()

    def _get(self, cell: Cell, message_id: str | None) -> Seen | None:
        if message_id is None:
            return None
        return self._site.ledger.read(self._key(cell.key, message_id), stored.SEEN)

    def _put(self, cell: Cell, message_id: str, seen: Seen) -> None:
        self._site.ledger.put(
            self._key(cell.key, message_id), stored.SEEN.encode(seen, self._site.env.format)
        )


def _address(envelope: Envelope) -> Envelope:
    """Only what it takes to answer: whom, and in which form."""
    found = {name: value for name, value in envelope.headers if name in (REPLY, CALLER)}
    form = AVRO if (envelope.value or b"").startswith(AVRO) else b""
    return Envelope("", "", 0, 0, 0, form, list(found.items()))
