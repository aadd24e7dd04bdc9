"""A decoded message on its way to its entity."""

from dataclasses import dataclass
from typing import Any

import msgspec

from streamshard.engine.entities.activation import Activation
from streamshard.engine.messaging.intake import Intake
from streamshard.engine.messaging.signals import Signal
from streamshard.model.context import Message, message_of
from streamshard.model.entity_type import Method
from streamshard.wire.options import Options
from streamshard.wire.records import Incoming
from streamshard.wire.stored import Envelope


@dataclass(frozen=True, slots=True)
class BuiltIn:
    """An operation that every entity has, such as `$read`."""

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Undecoded:
    """A message that cannot run: for good, until newer code comes, or until the catalog answers."""

    error: BaseException
    operation: str = ""
    """Its name, where that is known."""


class Delivery(msgspec.Struct):
    activation: Activation
    method: Method | None
    payload: Any
    """A method's arguments. Or a `BuiltIn`, a lock message, an `Undecoded`, or None for a bare timer."""
    options: Options
    value: bytes | None
    origin: Incoming | Signal | Envelope
    intake: Intake
    is_routine: bool
    """It is an operation that has just arrived, with no time to wait for and no lock to check."""
    wants_result: bool
    """For a caller, or for its id."""
    is_parked: bool = False
    """It is at the head of its entity's lane."""
    failures: int = 0
    id_keys: list[bytes] | None = None
    """Where its id is stored, once that has been worked out."""

    @property
    def id(self) -> str:
        return self.intake.id_of(self.origin, self.options)

    @property
    def envelope(self) -> Envelope:
        """Built only to park the message, to fail it, or to show it to users' code."""
        if not isinstance(origin := self.origin, Envelope):
            origin = self.origin = self.intake.envelope_of(origin, self.options)
        return origin

    @property
    def is_from_kafka(self) -> bool:
        origin = self.origin
        return not isinstance(origin, Signal | Envelope) and origin.offset() >= 0

    @property
    def timer_name(self) -> str | None:
        return self.origin.timer_name if type(self.origin) is Envelope else None

    @property
    def message(self) -> Message:
        envelope, options = self.envelope, self.options
        timestamp_ms = envelope.timestamp_ms if options.timestamp_ms is None else options.timestamp_ms
        return message_of(options.id or envelope.id, timestamp_ms, envelope.headers, self.failures + 1)

    @property
    def operation(self) -> str:
        """Its name, where that is known."""
        if self.method is not None:
            return self.method.signature.name
        return (
            self.payload.name if isinstance(self.payload, BuiltIn) else getattr(self.payload, "operation", "")
        )
