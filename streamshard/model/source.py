"""Topics that other programs own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol, TypeVar, cast, overload

from streamshard.codec import parse_json
from streamshard.codec.foreign import from_foreign_json
from streamshard.errors import InvalidData
from streamshard.model.call import Call
from streamshard.model.context import UserHeaders
from streamshard.model.durations import Duration
from streamshard.wire.records import Headers

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Registered:
    """A value that `emit` writes as Avro in the Schema Registry's framing."""

    value: Any
    subject: str | None = None
    """By default, `<topic>-value`."""
    in_header: bool = False
    """Names the schema in a header, and not in a prefix of the value."""


class Registry(Protocol):
    """A Schema Registry. While it is away, its methods raise `TryLater`."""

    def decode(self, value: bytes, headers: Headers, into: Any) -> Any: ...

    def encode(self, topic: str, registered: Registered) -> tuple[bytes, Headers]: ...


@dataclass(frozen=True, slots=True)
class Record:
    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes | None]
    timestamp: datetime
    topic: str
    partition: int
    offset: int
    _registry: Registry = field(repr=False, compare=False)

    @overload
    def json(self) -> Any: ...

    @overload
    def json(self, into: type[T]) -> T: ...

    def json(self, into: Any = None) -> Any:
        """The value as JSON, checked against a type if one is given. Fields that it lacks are ignored."""
        parsed = parse_json(self._present())
        return parsed if into is None else from_foreign_json(parsed, into)

    def avro(self, into: type[T]) -> T:
        """The value as Avro, with the writer's schema from the Schema Registry."""
        return cast(T, self._registry.decode(self._present(), list(self.headers.items()), into))

    def _present(self) -> bytes:
        if self.value is None:
            raise InvalidData("The record has no value. Check `record.value is None` to allow tombstones.")
        return self.value


class SourceContext(Protocol):
    """Its effects are committed with the record's offset, or not at all."""

    @property
    def now(self) -> datetime: ...

    def send(
        self,
        call: Call[Any],
        *,
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
    ) -> None: ...

    def emit(
        self, topic: str, value: Any, *, key: str | bytes | None = None, headers: UserHeaders | None = None
    ) -> None:
        """The key defaults to the record's."""


@dataclass(frozen=True)
class Source:
    topic: str
    start: Literal["earliest", "latest"]
    role: str
    handler: Callable[[SourceContext, Record], None]
