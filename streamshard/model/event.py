"""Something that a workflow waits for, and that anyone may tell it."""

from functools import cached_property
from typing import Any, Generic, TypeVar, overload

from streamshard.codec import RecordCodec
from streamshard.model.names import check_name
from streamshard.model.signature import Signature, value_record
from streamshard.wire.messages import EVENT

T = TypeVar("T")


class Event(Generic[T]):
    """A name and the type of its value: `Paid = Event("paid", Payment)`."""

    @overload
    def __init__(self: "Event[None]", name: str, hint: None = None) -> None: ...

    @overload
    def __init__(self, name: str, hint: type[T]) -> None: ...

    @overload
    def __init__(self: "Event[Any]", name: str, hint: object) -> None: ...

    def __init__(self, name: str, hint: object = None) -> None:
        self.name = check_name(name, "The event's name")
        self.hint = type(None) if hint is None else hint

    def __repr__(self) -> str:
        return f"<Event {self.name}>"

    @cached_property
    def codec(self) -> RecordCodec:
        return value_record(self.hint, {"kind": "event", "name": self.name}, f"The event {self.name}")

    @cached_property
    def signature(self) -> Signature:
        """Lets a `Call` carry the event."""
        signature = Signature(_notify, self.name, EVENT)
        signature.arguments = self.codec
        return signature


def _notify(ctx: object, value: object) -> None: ...
