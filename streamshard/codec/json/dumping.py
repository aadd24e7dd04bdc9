"""Writes JSON text. msgspec gets a value directly only as far as it writes it in the documented form."""

import dataclasses
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from streamshard.codec.avro.encoders import is_attribute_name
from streamshard.codec.json.text import json_form
from streamshard.codec.types.faults import MAX_DEPTH, Fault
from streamshard.codec.types.scalars import SCALARS, USUAL
from streamshard.errors import InvalidValue

_MAX_CLASSES = 10_000

_encode = msgspec.json.Encoder().encode


def dump_json(value: Any) -> bytes:
    """Any supported value as JSON text, for other programs. A model writes what pydantic says."""
    try:
        if type(value) is dict:
            # The usual emit is spared a call.
            for key in value:
                if type(key) is not str or type(value[key]) not in _PLAIN:
                    break
            else:
                return _encode(value)
        return _encode(_READY[type(value)](value, 0))
    except (Fault, ValueError, AttributeError):
        return _dump(value, False)


def dump_arguments(value: Any) -> bytes:
    """`dump_json` for a value that is read back into its type. A model keeps its fields as they are."""
    return _dump(value, True) if "pydantic" in sys.modules else dump_json(value)


def _dump(value: Any, is_whole: bool) -> bytes:
    try:
        return _encode(json_form(value, 0, is_whole))
    except Fault as fault:
        raise fault.invalid("value") from None
    except ValueError as error:
        raise InvalidValue(f"value: {error}") from None


_PLAIN: frozenset[type] = frozenset({str, int, bool, type(None)})


def _ready_dict(value: dict[Any, Any], depth: int) -> Any:
    for key in value:
        if type(key) is not str or type(value[key]) not in _PLAIN:
            break
    else:
        return value
    if depth >= MAX_DEPTH or not {str}.issuperset(map(type, value)):
        return json_form(value, depth)
    return {k: v if type(v) in _PLAIN else _READY[type(v)](v, depth + 1) for k, v in value.items()}


def _ready_list(value: Any, depth: int) -> Any:
    for item in value:
        if type(item) not in _PLAIN:
            break
    else:
        return value
    if depth >= MAX_DEPTH:
        return json_form(value, depth)
    return [item if type(item) in _PLAIN else _READY[type(item)](item, depth + 1) for item in value]


class _Ready(dict[type, Callable[[Any, int], Any]]):
    """By class: a quicker `json_form`, which leaves as it is whatever msgspec writes in just that form."""

    def __missing__(self, cls: type) -> Callable[[Any, int], Any]:
        if len(self) > _MAX_CLASSES:
            return json_form
        is_plain = dataclasses.is_dataclass(cls) and not hasattr(cls, "__pydantic_serializer__")
        fields = dataclasses.fields(cls) if is_plain else ()
        if not fields or not all(is_attribute_name(field.name) for field in fields):
            return self.setdefault(cls, json_form)
        members = ", ".join(
            f"{field.name!r}: v if {_usual_test(field)} else READY[type(v)](v, depth + 1)" for field in fields
        )
        source = f"lambda value, depth: {{{members}}} if depth < {MAX_DEPTH} else json_form(value, depth)"
        scope = {"PLAIN": _PLAIN, "READY": self, "json_form": json_form, "UTC": UTC}
        return self.setdefault(cls, eval(source, scope | {"Decimal": Decimal, "datetime": datetime}))


def _usual_test(field: dataclasses.Field[Any]) -> str:
    """Puts the field in `v`, and says whether it is ready. The hint is only a guess at what to try first."""
    name = str(getattr(field.type, "__name__", field.type))
    kind = f"type(v := value.{field.name})"
    if name in USUAL:
        return f"{kind} is {name} and {USUAL[name].format('v')}"
    return f"{kind} is {name}" if name in ("int", "str") else f"{kind} in PLAIN"


def _as_it_is(value: Any, depth: int) -> Any:
    return value


_READY = _Ready(
    {
        **dict.fromkeys(_PLAIN, _as_it_is),
        dict: _ready_dict,
        list: _ready_list,
        tuple: _ready_list,
        float: lambda value, depth: value if value - value == 0 else json_form(value, depth),
        Decimal: lambda value, depth: SCALARS["Decimal"].check(value),
        datetime: lambda value, depth: value if value.tzinfo is UTC else json_form(value, depth),
    }
)
