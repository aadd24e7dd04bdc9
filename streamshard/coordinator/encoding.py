"""The log's records as single-object Avro. The fingerprint gives a record's kind and its version."""

from typing import Any, get_args

from streamshard.codec import ClassCodec
from streamshard.coordinator.events import Event, Snapshot
from streamshard.errors import InvalidData

CODECS: dict[type, Any] = {
    cls: ClassCodec(cls, about={"kind": "engine", "name": cls.__name__})
    for cls in (*get_args(Event), Snapshot)
}
_BY_PREFIX = {codec.schema.prefix: codec for codec in CODECS.values()}
_PREFIX_BYTES = 10


def encode(entry: Event | Snapshot) -> bytes:
    value: bytes = CODECS[type(entry)].encode(entry)
    return value


def decode(value: bytes) -> Event | Snapshot:
    codec = _BY_PREFIX.get(value[:_PREFIX_BYTES])
    if codec is None:
        raise InvalidData(
            f"A record that starts with {value[:_PREFIX_BYTES].hex() or 'nothing'} is no coordinator event "
            "that this release knows."
        )
    entry: Event | Snapshot = codec.decode(value)
    return entry
