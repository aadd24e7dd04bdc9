"""Decode: turns a record, a signal from this region or a stored envelope into a `Delivery`."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

from streamshard.codec import UnknownArgument, UnknownOperation
from streamshard.engine.entities import queries
from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.delivery import BuiltIn, Delivery, Undecoded
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.intake import SURELY_SMALL, UNFIT, Intake
from streamshard.engine.messaging.signals import Signal
from streamshard.errors import InvalidData, InvalidValue, NeedsNewerCode, TryLater
from streamshard.model.entity_type import EntityType, Method
from streamshard.wire import messages, repairs, windows
from streamshard.wire.options import NO_OPTIONS, parse_options
from streamshard.wire.records import Incoming
from streamshard.wire.stored import Envelope

_LOCK_CODECS = {p: codec for codec in (messages.LOCK_REQUEST, messages.RELEASE) for p in codec.prefixes}
_BUILT_IN = (*queries.NAMES, *repairs.NAMES, messages.START, windows.QUERY)
_UNDECODED = (InvalidValue, InvalidData, NeedsNewerCode)


class Decoder:
    """Its generators end early once the budget says so, and count in `taken` what they have dealt with.

    They raise `TryLater` if only the catalog can tell what the next message is, and it is away.
    """

    def __init__(
        self,
        env: Environment,
        entity_type: EntityType,
        intake: Intake,
        touched: Mapping[bytes, Activation],
        find: Callable[[bytes], Activation],
    ) -> None:
        self.taken = 0
        self._type_name = entity_type.name
        self._codec = entity_type.decoder
        self._by_prefix: dict[bytes, tuple[Method | None, Callable[[bytes], Any]]] = {
            **{prefix: (None, codec.decode) for prefix, codec in _LOCK_CODECS.items()},
            **self._codec.by_prefix,
        }
        self._intake = intake
        self._touched, self._find = touched, find
        self._directory = env.directory
        self._budget = env.budget

    def records(self, records: Sequence[Incoming]) -> Generator[Delivery]:
        # This runs for every message, so it makes as few calls as it can.
        intake, budget, by_prefix = self._intake, self._budget, self._by_prefix
        parse, by_struct = self._codec.parse, self._codec.by_struct
        touched, find = self._touched, self._find
        method: Method | None
        taken = 0
        try:
            for record in records:
                key, value = record.key(), record.value() or b""
                try:
                    if (headers := record.headers()) or len(value) > SURELY_SMALL:
                        options = intake.options_of(key, value, headers)
                        is_routine = options.at_ms is None and options.caller is None
                        wants_result = not (
                            options.reply is None and options.id is None and options.caller is None
                        )
                    else:
                        options, is_routine, wants_result = NO_OPTIONS, True, False
                    activation = touched.get(key) or find(key)  # type: ignore[arg-type]
                except UNFIT as error:
                    intake.turn_away(record, error)
                else:
                    try:
                        if value[0] == 0xC3:
                            method, read = by_prefix[value[:10]]
                            payload = read(value)
                        else:
                            method, read = by_struct[type(message := parse(value))]
                            payload = read(message.args)
                    except Exception:
                        method, payload = self._meaning(value)
                    is_routine = is_routine and method is not None
                    yield Delivery(
                        activation, method, payload, options, value, record, intake, is_routine, wants_result
                    )
                taken += 1
                if budget.halt:
                    return
        finally:
            self.taken = taken

    def signals(self, signals: Sequence[Signal]) -> Generator[Delivery]:
        """Their keys and options were checked as they were sent."""
        intake, budget, by_prefix = self._intake, self._budget, self._by_prefix
        touched, find = self._touched, self._find
        method: Method | None
        taken = 0
        try:
            for signal in signals:
                options, value = signal.options, signal.value
                activation = touched.get(signal.key) or find(signal.key)
                try:
                    method, read = by_prefix[value[:10]]
                    payload = read(value)
                except Exception:
                    method, payload = self._meaning(value)
                is_routine = options.at_ms is None and method is not None
                has_id = options.id is not None
                yield Delivery(
                    activation, method, payload, options, value, signal, intake, is_routine, has_id
                )
                taken += 1
                if budget.halt:
                    return
        finally:
            self.taken = taken

    def stored(self, activation: Activation, envelope: Envelope) -> Delivery:
        """For a message that has left its topic, and so can wait only in the mailbox."""
        method: Method | None = None
        payload: Any = None
        if envelope.value or envelope.timer_name is None:
            try:
                method, payload = self._meaning(envelope.value or b"")
            except TryLater as error:
                payload = Undecoded(error)
        options = parse_options(envelope.headers) if envelope.headers else NO_OPTIONS
        wants_result = options.is_call or options.id is not None
        return Delivery(
            activation, method, payload, options, envelope.value, envelope, self._intake, False, wants_result
        )

    def _meaning(self, value: bytes) -> tuple[Method | None, Any]:
        try:
            if (codec := _LOCK_CODECS.get(value[: messages.PREFIX_BYTES])) is not None:
                return None, codec.decode(value)
            return self._codec.decode(value, self._directory)
        except UnknownOperation as error:
            if error.name in _BUILT_IN and error.arguments is not None:
                return None, BuiltIn(error.name, error.arguments)
            is_new = self._directory.awaits_newer_code(self._type_name, error.name)
            return None, Undecoded(NeedsNewerCode(str(error)) if is_new else error, error.name)
        except UnknownArgument as error:
            is_new = self._directory.awaits_newer_code(self._type_name, error.operation, error.name)
            return None, Undecoded(NeedsNewerCode(str(error)) if is_new else error, error.operation)
        except _UNDECODED as error:
            return None, Undecoded(error)
