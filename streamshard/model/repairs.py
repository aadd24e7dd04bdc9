"""A repair's arguments, checked the same way by clients and by regions."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from streamshard.codec import StateCodec
from streamshard.errors import InvalidValue
from streamshard.wire.repairs import REPAIR

_Text = Annotated[str, msgspec.Meta(max_length=1_000)]


class Request(msgspec.Struct, forbid_unknown_fields=True):
    set: dict[str, Any] = {}
    expect: dict[str, Any] = {}
    by: _Text = ""
    file: _Text = ""
    """For a row of `state load`."""
    window: bool = False
    """For the erasure of one window, which was busy as its key was erased."""


def parse_request(operation: str, arguments: Mapping[str, Any]) -> Request:
    try:
        request = msgspec.convert(arguments, Request)
    except msgspec.ValidationError as error:
        raise InvalidValue(f"The arguments of {operation} do not fit: {error}") from None
    if operation == REPAIR and not request.set and not request.file:
        raise InvalidValue('A repair needs at least one field to set, as in {"balance": 5}.')
    if operation != REPAIR and (request.set or request.expect):
        raise InvalidValue(f"{operation} takes no fields.")
    return request


def values_of(codec: StateCodec, fields: Mapping[str, Any], *, is_expected: bool = False) -> dict[str, Any]:
    """From their JSON form. What is expected may break a constraint: that may be why it is repaired."""
    check_names(codec, fields, is_expected=is_expected)
    for name in codec.collections.keys() & fields.keys():
        if isinstance(fields[name], dict) and list(fields[name]) == ["length"]:
            raise InvalidValue(
                f"{codec.name}.{name} is given by its length, which says nothing of its items."
            )
    return {
        name: codec.plain.codecs[name].from_json(value, is_stored=is_expected)
        for name, value in fields.items()
    }


def check_names(codec: StateCodec, fields: Mapping[str, Any], *, is_expected: bool = False) -> None:
    known = codec.plain.codecs
    for name in fields:
        if name not in known:
            close = difflib.get_close_matches(str(name)[:100], known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(known) or 'none'}."
            raise InvalidValue(f"{codec.name} has no field named {str(name)[:100]!r}. {hint}")
        if is_expected and name in codec.collections:
            raise InvalidValue(f"{codec.name}.{name} is a collection, which cannot be compared.")
