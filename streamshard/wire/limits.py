"""Sizes that are checked before a record is accepted, so that no one record can fail a commit."""

from streamshard.errors import InvalidValue
from streamshard.wire.records import Headers

KEY_BYTES = 1_024
NAME_BYTES = 256
"""A message id, a timer's name or a reply token."""

RECORD_BYTES = 1_000_000
"""State, a result, a send or an emit. It leaves room under Kafka's default `max.message.bytes`."""

RESENT_BYTES = RECORD_BYTES + 48_000
"""A record that is forwarded or redriven, which uses that room for the headers that it gains."""

INPUT_BYTES = 1_100_000
"""A record from another producer. Only compression or a raised topic limit lets a larger one in."""

ENGINE_RECORD_BYTES = 2_000_000
"""The engine topic and the dead letters hold whole inputs inside records of their own."""

ENGINE_TOPIC_BYTES = 2_097_164

OPERATION_OUTPUT_BYTES = 64 << 20


def record_size(key: bytes | None, value: bytes | None, headers: Headers | None) -> int:
    size = len(key or b"") + len(value or b"")
    for name, content in headers or ():
        size += len(name.encode()) + len(content or b"") + 8
    return size


def too_large(what: str, size: int, limit: int) -> InvalidValue:
    return InvalidValue(f"{what} is {size:,} bytes, and the limit is {limit:,}.")


def encode_text(text: object, what: str, limit: int) -> bytes:
    """A key, an id or a name as UTF-8."""
    if not isinstance(text, str):
        raise InvalidValue(f"{what} must be text, not {type(text).__name__}.")
    try:
        data = text.encode()
    except UnicodeEncodeError:
        raise InvalidValue(f"{what} is not valid Unicode: {text[:40]!r}.") from None
    if not data:
        raise InvalidValue(f"{what} is empty.")
    if len(data) > limit:
        raise too_large(what, len(data), limit)
    return data


def encode_key(key: object) -> bytes:
    return encode_text(key, "The key", KEY_BYTES)


def decode_text(data: bytes | None, what: str, limit: int) -> str:
    if not data:
        raise InvalidValue(f"{what} is {'missing' if data is None else 'empty'}.")
    if len(data) > limit:
        raise too_large(what, len(data), limit)
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise InvalidValue(f"{what} is not UTF-8 text: {data[:40]!r}.") from None


def decode_key(key: bytes | None) -> str:
    return decode_text(key, "The key", KEY_BYTES)
