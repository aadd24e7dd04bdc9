"""The Schema Registry's framing: a schema's id before the value, or in a header."""

from collections.abc import Sequence

from streamshard.errors import InvalidData

HEADER = "__value_schema_id"
_ID_SIZES = {b"\0": 5, b"\1": 17}
"""By the first byte: a number follows, or a GUID. Neither JSON nor Protobuf can start with these."""


def split(value: bytes, headers: Sequence[tuple[str, bytes | None]] | None) -> tuple[bytes | None, bytes]:
    """The schema's id, if any, and the rest. Protobuf's message indexes always lead the rest."""
    named = None
    for name, content in headers or ():
        if name == HEADER and content:
            named = content
    frame = named or value
    size = _ID_SIZES.get(frame[:1])
    if size is None and named is None:
        return None, value
    if size is None or len(frame) < size:
        raise not_framed(f"header {HEADER}" if named else "record", frame)
    return frame[:size], named[size:] + value if named else value[size:]


def not_framed(what: str, frame: bytes) -> InvalidData:
    return InvalidData(
        f"The {what} starts with {frame[:5]!r}, which is "
        "not the Schema Registry's framing: a zero and a schema id, or a one and a GUID."
    )
