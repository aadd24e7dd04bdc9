"""Built-in questions about an entity. They skip its mailbox, change nothing and start nothing."""

from contextlib import suppress
from typing import Any

from streamshard.codec import UnknownOperation, decode_to_json
from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.activations import Activations
from streamshard.engine.entities.delivery import BuiltIn, Delivery
from streamshard.engine.entities.item_queries import ItemQueries
from streamshard.engine.entities.mailbox import Mailboxes
from streamshard.engine.entities.named_timers import NamedTimers
from streamshard.engine.entities.states import Life
from streamshard.engine.environment import Directory
from streamshard.engine.messaging.outbox import Outbox
from streamshard.errors import InvalidData, InvalidValue, NeedsNewerCode
from streamshard.model.collections.pages import Selection
from streamshard.wire import failures, items, messages
from streamshard.wire.stored import Envelope

NAMES = (messages.READ, messages.STATUS, items.QUERY)
_SHOWN = 20


class Queries:
    def __init__(
        self,
        directory: Directory,
        outbox: Outbox,
        activations: Activations,
        mailboxes: Mailboxes,
        timers: NamedTimers,
    ) -> None:
        self._directory = directory
        self._outbox = outbox
        self._activations = activations
        self._mailboxes = mailboxes
        self._timers = timers
        self._items = ItemQueries(directory, activations.codec, activations.collections)

    def answer(self, delivery: Delivery, question: BuiltIn) -> None:
        activation, name, arguments = delivery.activation, question.name, question.arguments
        try:
            if delivery.options.reply is None:
                raise InvalidValue(f"{name} needs the header streamshard.reply.")
            if name == messages.STATUS:
                reply = self._outbox.json_reply(self._status(activation))
            elif name == items.QUERY:
                reply = self._page(activation, arguments)
            else:
                reply = self._read(activation, as_avro=arguments.get("avro") is True)
        except (InvalidValue, InvalidData, NeedsNewerCode) as error:
            failure = failures.capture(error, with_traceback=False)
            self._outbox.fail(activation.key, delivery.envelope, delivery.options, failure)
        else:
            self._outbox.answer_client(delivery.options, reply)

    def _page(self, activation: Activation, arguments: dict[str, Any]) -> bytes:
        page = self._items.page(activation.key, self._state(activation), Selection.of_arguments(arguments))
        if arguments.get("avro") is True:
            return items.PAGE_CODEC.encode(page, items.FORMAT)
        return self._outbox.json_reply(self._items.as_json(page))

    def _state(self, activation: Activation) -> bytes | None:
        """As it is stored, once any value that a `default_factory` gives it has been stored."""
        data = self._activations.committed(activation)
        if data is not None and not data.startswith(self._activations.codec.schema.prefix):
            with suppress(InvalidData, NeedsNewerCode):
                self._activations.upgrade(activation.key, data)
            return self._activations.committed(activation)
        return data

    def _read(self, activation: Activation, as_avro: bool) -> bytes:
        data = self._state(activation)
        if data is None:
            return self._outbox.json_reply(None)
        if not data.startswith(messages.AVRO):
            raise InvalidData(
                f"The stored state of {self._activations.type.name} {activation.name!r} is not Avro."
            )
        if as_avro:
            return data
        codec, directory = self._activations.codec, self._directory
        try:
            return self._outbox.json_reply(codec.to_json(codec.detach(data, directory)))
        except NeedsNewerCode:
            return self._outbox.json_reply(decode_to_json(data, directory))

    def _status(self, activation: Activation) -> dict[str, Any]:
        mailbox, mailboxes = activation.mailbox, self._mailboxes
        lanes = [mailbox.holder_mail, mailbox.mail] if mailbox is not None else []
        holder = mailbox.holder if mailbox is not None else None
        mail = [mailboxes.read(activation, lane, i) for lane in lanes for i in range(min(len(lane), _SHOWN))]
        timers = sorted(self._timers.of(activation.key), key=lambda pair: pair[1].due_ms)
        return {
            "exists": self._activations.committed(activation) is not None,
            "active": activation.life is Life.ACTIVE,
            "mailbox": sum(map(len, lanes)),
            "locked_by": holder
            and {"workflow": holder.workflow, "id": holder.id, "run": holder.run, "step": holder.step},
            "waiting": (mailbox.waiting or None) if mailbox is not None else None,
            "failures": mailbox.failures if mailbox is not None else 0,
            "timers": [
                {"name": name, "due_ms": timer.due_ms, "every_ms": timer.every_ms, "is_event": timer.is_event}
                | ({"cron": timer.cron.expression, "tz": timer.cron.tz} if timer.cron else {})
                for name, timer in timers[:_SHOWN]
            ],
            "timer_count": len(timers),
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
            return self._activations.type.decoder.decode(value, self._directory)[0].signature.name
        except UnknownOperation as error:
            return error.name[:80]
        except (InvalidValue, InvalidData, NeedsNewerCode):
            return "?"
