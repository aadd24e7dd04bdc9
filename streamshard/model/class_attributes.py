"""Keeps a mutable class attribute from being state that all keys share.

A field's default is copied by its codec. Of the other attributes, private data is copied for each entity,
and the rest is refused. `ClassVar` or an upper-case name says that sharing is meant.
"""

import contextvars
import copy
import dataclasses
import logging
import numbers
import re
import threading
import typing
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import MappingProxyType, ModuleType, NoneType
from typing import Any, ClassVar
from uuid import UUID

from streamshard.codec import MISSING
from streamshard.codec.json.text import is_model
from streamshard.codec.types.shapes import Shape
from streamshard.errors import DeclarationError

_CONTAINERS = (list, dict, set, bytearray, deque, tuple, frozenset, MappingProxyType)
_HARMLESS = (
    *(NoneType, str, bytes, numbers.Number, range, date, time, timedelta, tzinfo, UUID, PurePath, Enum),
    *(re.Pattern, type, ModuleType, logging.Logger, logging.LoggerAdapter, contextvars.ContextVar),
    *(type(threading.Lock()), type(threading.RLock()), threading.Semaphore),
)
"""They cannot change, or hold nothing of any one key."""


@dataclasses.dataclass(frozen=True)
class FieldOptions:
    """What `field()` returns."""

    default: Any
    default_factory: Callable[[], Any] | None
    was: tuple[str, ...]
    migrate: Callable[[Any, int], Any] | None = None


class _PerEntity:
    """Gives each entity its own value, when it first looks."""

    def __init__(self, name: str, make: Callable[[], Any]) -> None:
        self._name = name
        self._make = make

    def __get__(self, entity: Any, owner: type) -> Any:
        if entity is None:
            raise AttributeError(
                f"Each entity has its own {owner.__name__}.{self._name}. Use it through `self`, "
                "or annotate it with ClassVar if all keys are to share it."
            )
        return vars(entity).setdefault(self._name, self._make())


def keep_apart(cls: type, bodies: list[dict[str, Any]], hints: Mapping[str, Any]) -> None:
    """`bodies` are those of the class and its bases, as they were written."""
    for name, value in _attributes(bodies, hints).items():
        where, is_private = f"{cls.__name__}.{name}", name.startswith("_")
        if name in hints and not is_private:
            continue
        if isinstance(value, FieldOptions) and is_private:
            setattr(cls, name, _PerEntity(name, value.default_factory or _copier(value.default, where)))
        elif not isinstance(value, FieldOptions) and not can_change(value):
            continue
        elif not isinstance(value, FieldOptions) and not _is_data(value):
            raise _shared(where, value)
        elif is_private:
            setattr(cls, name, _PerEntity(name, _copier(value, where)))
        else:
            raise DeclarationError(
                f"{where} has no type hint, so it would not be stored. "
                "Annotate it, with ClassVar if it is not state."
            )


def check_record_classes(state: Shape) -> None:
    """A dataclass's attribute that is no field is one object, in the state of every key."""
    for part in state.reachable():
        if part.kind == "record" and dataclasses.is_dataclass(part.cls):
            _check_record_class(part.cls, [field.name for field in part.fields])


def _check_record_class(cls: Any, field_names: list[str]) -> None:
    hints = {
        name: hint for base in cls.__mro__ for name, hint in vars(base).get("__annotations__", {}).items()
    }
    for name, value in _attributes([dict(vars(base)) for base in cls.__mro__], hints).items():
        if name not in field_names and _is_data(value) and can_change(value):
            raise DeclarationError(
                f"{cls.__name__}.{name} is no field, so it would not be stored, and all keys would share it. "
                "Make it a field, or annotate it with ClassVar."
            )


def _attributes(bodies: list[dict[str, Any]], hints: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not declared as shared, and are not Python's or ours."""
    return {
        name: value
        for name, value in {name: value for body in reversed(bodies) for name, value in body.items()}.items()
        if not name.startswith(("__", "_streamshard", "_abc_")) and not name.isupper()
        if not _is_class_variable(hints.get(name))
    }


def _is_class_variable(hint: Any) -> bool:
    if isinstance(hint, str):
        return bool(re.match(r"(\w+\.)?ClassVar\b", hint))
    return hint is ClassVar or typing.get_origin(hint) is ClassVar


def _is_data(value: Any) -> bool:
    return isinstance(value, _CONTAINERS) or dataclasses.is_dataclass(type(value)) or is_model(type(value))


def can_change(value: Any) -> bool:
    kind = type(value)
    if isinstance(value, _HARMLESS) or kind is object or hasattr(kind, "__get__") or value is MISSING:
        return False
    if isinstance(value, tuple | frozenset | MappingProxyType):
        return any(map(can_change, value.values() if isinstance(value, Mapping) else value))
    if kind.__module__.startswith("streamshard.model") and not isinstance(value, typing.Sized):
        return False  # A declaration, such as a resource or a retry policy.
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    if is_frozen:
        return any(can_change(getattr(value, field.name, None)) for field in dataclasses.fields(value))
    if is_model(kind) and value.model_config.get("frozen"):
        return any(map(can_change, vars(value).values()))
    return _is_data(value) or not callable(value)


def _copier(value: Any, where: str) -> Callable[[], Any]:
    try:
        return partial(copy.deepcopy, copy.deepcopy(value))
    except Exception:
        raise _shared(where, value) from None


def _shared(where: str, value: Any) -> DeclarationError:
    return DeclarationError(
        f"{where} is one {type(value).__name__} that all keys would share. Set it in on_start to give each "
        "entity its own, or annotate it with ClassVar if sharing is meant."
    )
