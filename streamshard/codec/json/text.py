"""JSON text, for values that come with no type hint."""

import dataclasses
import math
import sys
from collections import deque
from collections.abc import Mapping
from enum import Enum, Flag
from typing import Any

import msgspec

from streamshard.codec.types.equal import builtin
from streamshard.codec.types.faults import MAX_DEPTH, Fault, refusal, too_deep, wrong
from streamshard.codec.types.scalars import (
    KIND_OF_CLASS,
    SCALARS,
    Number,
    check_float,
    check_str,
)
from streamshard.codec.types.sets import ordered
from streamshard.codec.types.textual import textual_kind
from streamshard.errors import InvalidData

MAX_TEXT_DEPTH = MAX_DEPTH + 4
"""A value at the limit still fits in the objects of a message or a reply."""

_MAX_JSON_INT_BITS = 4096
_TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."


def parse_number(literal: str) -> float:
    value = float(literal)
    if repr(value) == literal:
        return value
    number = Number(value)
    number.literal = literal
    return number


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(float_hook=parse_number).decode
_decode_plain = msgspec.json.Decoder().decode


def parse_json(data: bytes | str) -> Any:
    """Parses JSON into builtins. A float remembers its digits, in case it is bound for a Decimal."""
    try:
        value = _decode(data)
    except RecursionError:
        raise InvalidData(_TOO_DEEP) from None
    except (msgspec.MsgspecError, ValueError) as error:
        raise InvalidData(f"Not valid JSON: {error}") from None
    if len(data) > 2 * MAX_TEXT_DEPTH and _deeper_than(value, MAX_TEXT_DEPTH):
        raise InvalidData(_TOO_DEEP)
    return value


def _deeper_than(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        level = [item for item in level if type(item) is dict or type(item) is list]
        if not level:
            return False
        level = [item for inner in level for item in (inner.values() if type(inner) is dict else inner)]
    return True


def check_json(value: Any, depth: int) -> Any:
    """A copy of a `Json` value, which may hold only what JSON text gives back unchanged."""
    kind = type(value)
    if value is None or kind is bool or (kind is int and value.bit_length() <= _MAX_JSON_INT_BITS):
        return value
    if kind is str:
        return check_str(value)
    if (kind is float and math.isfinite(value)) or kind is Number:
        return check_float(value)
    if not isinstance(value, list | dict):
        if type(plain := builtin(value)) is not kind and type(plain) in (bool, int, float, str):
            return check_json(plain, depth)
        raise wrong("Json (None, bool, int, finite float, str, list or dict)", value)
    if depth >= MAX_DEPTH:
        raise too_deep()
    copy: dict[Any, Any] = {}
    is_list = isinstance(value, list)
    for key, item in enumerate(value) if isinstance(value, list) else value.items():
        try:
            if not is_list and not isinstance(key, str):
                raise wrong("a str as the key of a Json object", key)
            copy[key if is_list else check_str(key)] = check_json(item, depth + 1)
        except Fault as fault:
            raise fault.under_key(key) from None
    return list(copy.values()) if is_list else copy


def json_to_avro(value: Any, depth: int) -> bytes:
    return _encode(check_json(value, depth))


def json_from_avro(text: bytes, depth: int) -> Any:
    return check_json(_decode_plain(text), depth)


def key_text(key: Any) -> str:
    """The JSON form of a dict's key, as the name of a JSON object's member."""
    return key if type(key) is str else _encode(key).decode()


def json_form(value: Any, depth: int, is_whole: bool = False) -> Any:
    """The JSON form of a value, going by its own type. `is_whole` keeps a model's serializers out of it."""
    kind = type(value)
    if kind is int:
        return value
    if kind in KIND_OF_CLASS or kind is Number:
        scalar = SCALARS[KIND_OF_CLASS.get(kind, "float")]
        return scalar.to_json(scalar.check(value))
    if isinstance(value, Enum):
        return member_json(value)
    if depth >= MAX_TEXT_DEPTH:
        raise too_deep()
    if isinstance(value, list | tuple | deque):
        return [_form_under(index, item, depth, is_whole) for index, item in enumerate(value)]
    if isinstance(value, set | frozenset):
        return [json_form(item, depth + 1, is_whole) for item in ordered(value)]
    if isinstance(value, Mapping):
        return _dict_form(value, depth, is_whole)
    if hasattr(kind, "__pydantic_serializer__") and not is_whole:
        return json_form(serialized(value), depth)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif getattr(kind, "__pydantic_root_model__", False):
        return json_form(value.root, depth + 1, is_whole)
    elif is_model(kind):
        fields, given = kind.model_fields, value.model_fields_set
        names = [n for n in fields if n in given or getattr(value, n) != fields[n].default]
        names += value.model_extra or ()
    else:
        return _other_form(value, depth, is_whole)
    return {name: _form_under(name, getattr(value, name), depth, is_whole) for name in names}


def serialized(model: Any) -> Any:
    try:
        return model.__pydantic_serializer__.to_python(model, mode="json")
    except Exception as error:
        raise refusal(type(model).__name__, error) from None


def _other_form(value: Any, depth: int, is_whole: bool) -> Any:
    if kind := textual_kind(type(value)):
        return SCALARS[kind].to_json(value) if is_whole else str(value)  # A secret's str is masked.
    if type(plain := builtin(value)) is type(value):
        raise wrong("a value of a supported type", value)
    return json_form(plain, depth)


def _form_under(key: Any, value: Any, depth: int, is_whole: bool) -> Any:
    try:
        return json_form(value, depth + 1, is_whole)
    except Fault as fault:
        raise fault.under_key(key) from None


def _dict_form(value: Mapping[Any, Any], depth: int, is_whole: bool) -> Any:
    pairs = [[_form_under(pair[0], part, depth, is_whole) for part in pair] for pair in value.items()]
    if any(isinstance(key, list | dict) for key, _ in pairs):
        return pairs
    members = {key_text(key): item for key, item in pairs}
    return members if len(members) == len(pairs) else pairs


_by_name: dict[type, bool] = {}


def member_json(member: Enum) -> Any:
    """An enum member's value; or its name, if the values of its class have no distinct JSON forms."""
    if isinstance(member, Flag):
        return member.value
    cls = type(member)
    if cls not in _by_name:
        try:
            _by_name[cls] = len({_encode(json_form(each.value, 0)) for each in cls}) < len(cls)
        except Fault:
            _by_name[cls] = True
    return member.name if _by_name[cls] else json_form(member.value, 0)


def is_model(cls: Any) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(cls, type) and issubclass(cls, pydantic.BaseModel)
