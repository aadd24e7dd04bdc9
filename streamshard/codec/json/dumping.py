"""Writes JSON text. msgspec gets a value directly only as far as it writes it in the documented form."""

import dataclasses
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from streamshard.codec.json.text import json_form
from streamshard.codec.types.faults import MAX_DEPTH, Fault
from streamshard.codec.types.scalars import MAX_EXPONENT
from streamshard.errors import InvalidValue

_encode = msgspec.json.Encoder().encode


def dump_json(value: Any) -> bytes:
    """Any supported value as JSON text, for other programs. A model writes what pydantic says."""
    try:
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


_PLAIN = frozenset({str, int, bool, type(None)})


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
        if len(self) > 10_000:
            return json_form
        if not dataclasses.is_dataclass(cls) or hasattr(cls, "__pydantic_serializer__"):
            return self.setdefault(cls, json_form)
        names = [field.name for field in dataclasses.fields(cls)]
        form = "{0!r}: v if type(v := value.{0}) in PLAIN else READY[type(v)](v, depth + 1)"
        body = f"{{{', '.join(map(form.format, names))}}} if depth < {MAX_DEPTH} else json_form(value, depth)"
        if not all(name.isidentifier() for name in names):
            return self.setdefault(cls, json_form)
        scope = {"PLAIN": _PLAIN, "READY": self, "json_form": json_form}
        return self.setdefault(cls, eval(f"lambda value, depth: {body}", scope))


_READY = _Ready(
    {
        dict: _ready_dict,
        list: _ready_list,
        tuple: _ready_list,
        float: lambda value, depth: value if value - value == 0 else json_form(value, depth),
        datetime: lambda value, depth: value if value.tzinfo is UTC else json_form(value, depth),
        Decimal: lambda value, depth: (
            value if value.is_finite() and abs(value.adjusted()) <= MAX_EXPONENT else json_form(value, depth)
        ),
    }
)
