"""The keys of items, as bytes that sort as the keys do."""

from collections.abc import Callable
from datetime import date, datetime
from typing import Any, TypeAlias
from uuid import UUID

from streamshard.codec.types.faults import wrong
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import Shape
from streamshard.errors import DeclarationError

Encode: TypeAlias = Callable[[Any], bytes]
"""Raises a `Fault` for a key of another type."""

_HALF = 1 << 63


def number_key(number: int) -> bytes:
    return (number + _HALF).to_bytes(8)


_SCALARS: dict[str, Encode] = {
    "str": str.encode,
    "bytes": bytes,
    "int": number_key,
    "UUID": lambda key: bytes(key.bytes),
    "date": lambda key: number_key(SCALARS["date"].to_avro(key)),
    "datetime": lambda key: number_key(SCALARS["datetime"].to_avro(key)),
}
_KINDS = {str: "str", bytes: "bytes", int: "int", UUID: "UUID", datetime: "datetime", date: "date"}
_SUPPORTED = "str, int, bytes, UUID, date, datetime or a tuple of those"


def key_encoder(shape: Shape, where: str, *, is_bound: bool = False) -> Encode:
    """The end of a range may be a tuple's first parts, which sort before every key that starts with them."""
    if shape.kind in _SCALARS:
        return _scalar(shape.kind)
    if shape.kind not in ("row", "tuple", "record") or not _is_tuple(shape):
        raise DeclarationError(f"{where}: {shape.label} cannot be the key of a Map. Use {_SUPPORTED}.")
    parts, is_fixed = [_part(part.kind) for part in shape.parts], shape.kind != "tuple"

    def encode(key: Any) -> bytes:
        if not isinstance(key, tuple):
            raise wrong(shape.label, key)
        if is_fixed and (len(key) > len(parts) if is_bound else len(key) != len(parts)):
            raise wrong(shape.label, key)
        encoders = parts if is_fixed else parts * len(key)
        return b"".join([encode(part) for encode, part in zip(encoders, key, strict=False)])

    return encode


def any_key(key: Any) -> bytes:
    """For a `Map` that belongs to no entity, and so has no declared type."""
    if isinstance(key, tuple):
        return b"".join([_part(_kind_of(part))(part) for part in key])
    return _scalar(_kind_of(key))(key)


def _is_tuple(shape: Shape) -> bool:
    is_named = shape.kind == "record"
    if is_named and shape.cls is not None and not issubclass(shape.cls, tuple):
        return False
    return bool(shape.parts) and all(part.kind in _SCALARS for part in shape.parts)


def _kind_of(key: Any) -> str:
    for cls, kind in _KINDS.items():
        if isinstance(key, cls):
            return kind
    raise wrong(_SUPPORTED, key)


def _scalar(kind: str) -> Encode:
    check, encode = SCALARS[kind].check, _SCALARS[kind]
    if kind == "str":
        return lambda key: key.encode() if type(key) is str and key.isascii() else encode(check(key))
    if kind == "int":
        return lambda key: (
            (key if type(key) is int and -_HALF <= key < _HALF else check(key)) + _HALF
        ).to_bytes(8)
    return lambda key: encode(check(key))


def _part(kind: str) -> Encode:
    """Within a tuple, text has to mark its own end, with bytes that sort before all else."""
    encode = _scalar(kind)
    if kind in ("str", "bytes"):
        return lambda key: encode(key).replace(b"\0", b"\0\xff") + b"\0\x01"
    return encode
