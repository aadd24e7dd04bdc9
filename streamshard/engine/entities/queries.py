"""Built-in questions about an entity. They skip its mailbox, change nothing and start nothing."""

from typing import Any

from streamshard.codec import UnknownOperation, decode_to_json
from streamshard.engine.entities.cell import Cell, Delivery
from streamshard.engine.entities.cells import Cells
from streamshard.engine.entities.dispatcher import Dispatcher
from streamshard.engine.entities.states import Life
from streamshard.errors import InvalidData, InvalidValue, NeedsNewerCode
from streamshard.wire import failures, messages
from streamshard.wire.stored import Envelope

NAMES = (messages.READ, messages.STATUS)
_SHOWN = 20


class Queries:
    def __init__(self, cells: Cells, dispatcher: Dispatcher) -> None:
        self._cells = cells
        self._dispatcher = dispatcher
        self._outbox = cells.site.outbox

    def answer(self, cell: Cell, delivery: Delivery, name: str, arguments: dict[str, Any]) -> None:
        try:
            if delivery.options.reply is None:
                raise InvalidValue(f"{name} needs the header streamshard.reply.")
            if name == messages.STATUS:
                reply = self._outbox.json_reply(self._status(cell))
            else:
                reply = self._read(cell, as_avro=arguments.get("avro") is True)
        except (InvalidValue, InvalidData) as error:
            failure = failures.capture(error, with_traceback=False)
            self._outbox.fail(cell.key, delivery.envelope, delivery.options, failure)
        else:
            self._outbox.answer_client(delivery.options, reply)

    def _read(self, cell: Cell, as_avro: bool) -> bytes:
        data = self._cells.committed(cell)
        if data is None:
            return self._outbox.json_reply(None)
        if not data.startswith(messages.AVRO):
            raise InvalidData(f"The stored state of {self._cells.type.name} {cell.name!r} is not Avro.")
        if as_avro:
            return data
        codec, directory = self._cells.codec, self._cells.site.env.directory
        try:
            return self._outbox.json_reply(codec.to_json(codec.detach(data, directory)))
        except NeedsNewerCode:
            return self._outbox.json_reply(decode_to_json(data, directory))

    def _status(self, cell: Cell) -> dict[str, Any]:
        gate, mailboxes = cell.gate, self._dispatcher.mailboxes
        lanes = [gate.holder_mail, gate.mail] if gate is not None else []
        holder = gate.holder if gate is not None else None
        mail = [mailboxes.read(cell, lane, i) for lane in lanes for i in range(min(len(lane), _SHOWN))]
        return {
            "exists": self._cells.committed(cell) is not None,
            "active": cell.life is Life.ACTIVE,
            "mailbox": sum(map(len, lanes)),
            "locked_by": holder
            and {"workflow": holder.workflow, "id": holder.id, "run": holder.run, "step": holder.step},
            "waiting": (gate.waiting or None) if gate is not None else None,
            "failures": gate.failures if gate is not None else 0,
            "timers": [
                {"name": name, "due_ms": timer.due_ms, "every_ms": timer.every_ms}
                for name, timer in self._dispatcher.timers.first(cell, _SHOWN)
            ],
            "messages": [
                {"id": e.id, "operation": self._operation(e), "timestamp_ms": e.timestamp_ms} for e in mail
            ],
        }

    def _operation(self, envelope: Envelope) -> str:
        value = envelope.value or b""
        if envelope.timer_name is not None and not value:
            return f"timer {envelope.timer_name}"
        if value.startswith(messages.LOCK_REQUEST.prefixes + messages.RELEASE.prefixes):
            return "$lock" if value.startswith(messages.LOCK_REQUEST.prefixes) else "$release"
        try:
            return self._cells.type.decoder.decode(value, self._cells.site.env.directory)[0].signature.name
        except UnknownOperation as error:
            return error.name[:80]
        except (InvalidValue, InvalidData, NeedsNewerCode):
            return "?"
