"""Topics that other programs own."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol, TypeVar, cast, overload

import msgspec

from streamshard.codec.foreign import framing, protobuf
from streamshard.codec.foreign.json_reader import JSON_READERS
from streamshard.codec.foreign.schemas import WriterSchema
from streamshard.errors import InvalidData
from streamshard.model.call import Call
from streamshard.model.context import UserHeaders
from streamshard.model.durations import Duration, to_datetime
from streamshard.wire.records import Headers, Incoming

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

    is_configured: bool

    def writer(self, topic: str, schema_id: bytes) -> WriterSchema:
        """The schema with an id, as `framing.split` gives it, that a record of this topic names."""

    def encode(self, topic: str, registered: Registered) -> tuple[bytes, Headers]: ...


class Record(msgspec.Struct, eq=False, gc=False):
    """A record of another program's topic. One is made for each record read, so it computes nothing ahead."""

    _raw: Incoming
    topic: str
    partition: int
    _registry: Registry
    _read_ms: int

    @property
    def key(self) -> bytes | None:
        return self._raw.key()

    @property
    def value(self) -> bytes | None:
        return self._raw.value()

    @property
    def offset(self) -> int:
        return self._raw.offset()

    @property
    def timestamp(self) -> datetime:
        """Kafka's timestamp or, if the record has none, the time at which it was read."""
        return to_datetime(self.timestamp_ms if self.timestamp_ms >= 0 else self._read_ms)

    @property
    def timestamp_ms(self) -> int:
        """Kafka's timestamp, which is negative if the record has none."""
        return self._raw.timestamp()[1]

    @property
    def headers(self) -> dict[str, bytes | None]:
        """Of a name that repeats, the last value."""
        return dict(self._raw.headers() or ())

    @property
    def all_headers(self) -> Headers:
        """Every name and value, in order."""
        return list(self._raw.headers() or ())

    @overload
    def json(self) -> Any: ...

    @overload
    def json(self, into: type[T]) -> T: ...

    def json(self, into: Any = None) -> Any:
        """The value as JSON, checked against a type if one is given. Fields that it lacks are ignored."""
        return JSON_READERS[into](self._raw.value() or self._present())

    def avro(self, into: type[T]) -> T:
        """The value as Avro, with the writer's schema from the Schema Registry."""
        schema_id, body = framing.split(self._present(), self._raw.headers())
        if schema_id is None:
            raise framing.not_framed("record", body)
        return cast(T, self._registry.writer(self.topic, schema_id).read_avro(body, into))

    def protobuf(self, into: type[T]) -> T:
        """The value as a Protobuf message of this class, with or without the Schema Registry's framing."""
        schema_id, body = framing.split(self._present(), self._raw.headers())
        names = None
        if schema_id is not None and self._registry.is_configured:
            names = self._registry.writer(self.topic, schema_id).protobuf_names
        return cast(T, protobuf.read(body, into, schema_id is not None, names))

    def parse(self, into: type[T]) -> T:
        """The value as this type, in whichever of the formats above it was written."""
        reader = JSON_READERS[into]
        if reader is protobuf.refuse_as_json:
            return self.protobuf(into)
        value = self._raw.value() or self._present()
        if self._registry.is_configured:
            schema_id, body = framing.split(value, self._raw.headers())
            if schema_id and (writer := self._registry.writer(self.topic, schema_id)).format != "JSON":
                return cast(T, writer.read_avro(body, into))
        parsed: T = reader(value)
        return parsed

    def _present(self) -> bytes:
        value = self._raw.value()
        if value is None:
            raise InvalidData("The record has no value. Check `record.value is None` to allow tombstones.")
        return value

    def __eq__(self, other: object) -> bool:
        names = ("topic", "partition", "offset", "key", "value", "all_headers", "timestamp")
        return isinstance(other, Record) and all(getattr(self, n) == getattr(other, n) for n in names)

    def __repr__(self) -> str:
        return f"<Record {self.topic}:{self.partition}:{self.offset} with the key {self.key!r}>"


class RecordParts:
    """Stands in for Kafka's own record, where that is no longer at hand."""

    __slots__ = ("_headers", "_key", "_offset", "_timestamp_ms", "_value")

    def __init__(
        self, key: bytes | None, value: bytes | None, headers: Headers, offset: int, timestamp_ms: int
    ) -> None:
        self._key, self._value, self._headers = key, value, headers
        self._offset, self._timestamp_ms = offset, timestamp_ms

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def headers(self) -> Headers:
        return self._headers

    def offset(self) -> int:
        return self._offset

    def timestamp(self) -> tuple[int, int]:
        return 1, self._timestamp_ms


class SourceContext(Protocol):
    """Its effects are committed with the record's offset, or not at all."""

    @property
    def now(self) -> datetime: ...

    @property
    def record(self) -> Record:
        """The one in hand."""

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
