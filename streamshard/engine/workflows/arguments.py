"""A step's arguments: as its function gets them, and as a journal keeps them to show and to compare."""

import copy
import dataclasses
import hashlib
import inspect
import json
import math
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any
from uuid import UUID

from streamshard.codec import MAX_DEPTH
from streamshard.codec.json.text import is_model

DIGEST = b"#"
"""Opens the size and the hash that stand for large arguments."""

_KEPT_BYTES = 2_000
_TEXTUAL = (Decimal, Fraction, UUID, date, time, timedelta, complex, range)
_to_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def copied(argument: Any) -> Any:
    """A replay does not run the step, so what the step does to its data must not reach the workflow."""
    kind = type(argument)
    if (
        issubclass(kind, list | dict | set | tuple | bytearray | deque)
        or dataclasses.is_dataclass(kind)
        or is_model(kind)
    ):
        try:
            return copy.deepcopy(argument)
        except (TypeError, copy.Error):
            pass
    return argument


def of_message(data: bytes) -> bytes:
    if len(data) <= _KEPT_BYTES:
        return data
    return b"%b%d:%b" % (DIGEST, len(data), hashlib.sha256(data).hexdigest()[:32].encode())


def of_values(values: Mapping[str, Any]) -> bytes:
    """JSON that is the same in every process. Of an object that is no data, it has only the class."""
    return of_message(_to_json({name: _plain(value, ()) for name, value in values.items()}).encode())


def of_function(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    named = {names[index] if index < len(names) else str(index): arg for index, arg in enumerate(args)}
    return of_values({**named, **kwargs})


def _plain(value: Any, outer: tuple[int, ...]) -> Any:
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if isinstance(value, Enum):
        return value.name or str(value.value)
    if isinstance(value, int):
        return int(value) if value.bit_length() < 1_000 else hex(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else repr(value)
    if isinstance(value, str | bytes | bytearray):
        return str(value) if isinstance(value, str) else value.decode(errors="backslashreplace")
    if isinstance(value, _TEXTUAL) or hasattr(kind, "__fspath__"):
        return str(value)
    if isinstance(value, type) or inspect.isroutine(value):
        return f"<{getattr(value, '__qualname__', kind.__name__)}>"
    if id(value) in outer or len(outer) > MAX_DEPTH:
        return "..."
    outer = (*outer, id(value))
    if isinstance(value, list | tuple | deque):
        return [_plain(item, outer) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((_plain(item, outer) for item in value), key=_to_json)
    if isinstance(value, dict):
        return {str(_plain(key, outer)): _plain(item, outer) for key, item in value.items()}
    if (names := _field_names(kind)) is not None:
        return {name: _plain(getattr(value, name, None), outer) for name in names}
    return f"<{kind.__name__}>"


def _field_names(kind: Any) -> list[str] | None:
    """Leaves out what the class keeps out of its `repr`, which is how secrets are declared."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if field.repr and field.compare]
    if is_model(kind):
        return [name for name, field in kind.model_fields.items() if field.repr and not field.exclude]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__ if field.repr and field.eq]
    return list(kind.__struct_fields__) if hasattr(kind, "__struct_fields__") else None
