"""Python values that no type hint describes, such as an exception's attributes, as JSON and back.

A value that JSON lacks is a list of its class's name and its contents. A class is only ever looked up,
never imported on a message's word. Where it is unknown, the value reads as its plain contents.
"""

import base64
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from enum import Enum, Flag
from typing import Any
from weakref import WeakValueDictionary
from zoneinfo import ZoneInfo

from streamshard.codec import ValueCodec

_SCALARS: tuple[type, ...] = (bool, int, float, str)
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {c.__name__: c for c in (list, tuple, set, frozenset)}
_named: WeakValueDictionary[str, type] = WeakValueDictionary()
"""Finds a class that a function defined, when one process is both sides."""


def name_of(cls: type) -> str:
    _named[name := f"{cls.__module__}:{cls.__qualname__}"] = cls
    return name


def find_class(name: str, base: type = object) -> Any:
    """The loaded subclass of `base` that has this name, or None."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    for cls in (found, _named.get(name)):
        if isinstance(cls, type) and issubclass(cls, base):
            return cls
    # One file is `__main__` to its own script and has its real name in a region.
    alike = [cls for cls in subclasses(base) if cls.__qualname__ == path]
    exact = [cls for cls in alike if cls.__module__ == module]
    scripts = {cls for cls in alike if "__main__" in (module, cls.__module__)}
    return exact[0] if exact else scripts.pop() if len(scripts) == 1 else None


def subclasses(base: type) -> Iterator[type]:
    """The latest first."""
    direct: list[type] = type.__subclasses__(base)
    for cls in reversed(direct):
        yield cls
        yield from subclasses(cls)


def pack(value: Any) -> Any:
    """Raises some `Exception` for a value that is no data, such as a socket."""
    cls = type(value)
    if value is None or cls in _SCALARS:
        return value
    if cls.__name__ in _COLLECTIONS:
        return [cls.__name__, [pack(item) for item in value]]
    if isinstance(value, dict):
        return ["dict", [[pack(key), pack(item)] for key, item in value.items()]]
    if isinstance(value, bytes | bytearray):
        return ["bytes", base64.b64encode(value).decode()]
    if isinstance(value, datetime):
        return ["datetime", value.isoformat(), getattr(value.tzinfo, "key", None)]
    if isinstance(value, Enum):
        return ["enum", value.value if isinstance(value, Flag) else value.name, name_of(cls)]
    if isinstance(value, tuple):
        return ["named tuple", [pack(item) for item in value], name_of(cls)]
    if dataclasses.is_dataclass(value):
        fields = {field.name: pack(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return ["dataclass", fields, name_of(cls)]
    return ["typed", _codec(cls).to_json(value), name_of(cls)]


def unpack(packed: Any) -> Any:
    """Raises some `Exception` for what `pack` did not make."""
    match packed:
        case [kind, items] if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](map(unpack, items))
        case ["dict", pairs]:
            return {unpack(key): unpack(item) for key, item in pairs}
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["datetime", text, zone]:
            moment = datetime.fromisoformat(text)
            return moment.astimezone(ZoneInfo(zone)) if zone else moment
        case ["enum", member, name]:
            cls = find_class(name, Enum)
            return member if cls is None else cls(member) if issubclass(cls, Flag) else cls[member]
        case ["named tuple", items, name]:
            return tuple.__new__(find_class(name, tuple) or tuple, map(unpack, items))
        case ["dataclass", fields, name]:
            return _dataclass(find_class(name), {field: unpack(item) for field, item in fields.items()})
        case ["typed", contents, name]:
            cls = find_class(name)
            return (
                contents if cls is None or dataclasses.is_dataclass(cls) else _codec(cls).from_json(contents)
            )
    return packed


def _dataclass(cls: Any, values: dict[str, Any]) -> Any:
    if not dataclasses.is_dataclass(cls) or values.keys() != {f.name for f in dataclasses.fields(cls)}:
        return values
    instance: Any = object.__new__(cls)  # type: ignore[arg-type]
    for name, value in values.items():
        object.__setattr__(instance, name, value)
    return instance


_codec: Callable[[type], ValueCodec] = functools.lru_cache(256)(lambda cls: ValueCodec(cls, cls.__name__))
