"""Exceptions as data, and back. A class is only ever looked up, never imported on a message's word."""

import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from streamshard.codec import dump_json, parse_json
from streamshard.errors import InvalidData, InvalidValue, OperationError
from streamshard.wire.messages import Failure

_MESSAGE_BYTES = 4_000
_TRACEBACK_BYTES = 16_000
_PROPERTIES_BYTES = 8_000
_OWN = frozenset({"traceback", "properties", "type_name", "message"})


def capture(error: BaseException, *, with_traceback: bool = True) -> Failure:
    """Never raises, whatever the exception does, and always fits a record."""
    cls = type(error)
    try:
        message = error.message if isinstance(error, OperationError) else str(error)
        message = _clip(str(message), _MESSAGE_BYTES)
    except Exception:
        message = "(its text could not be read)"
    trace = "".join(traceback.format_exception(error)) if with_traceback else ""
    is_refusal = isinstance(error, OperationError) and cls is not OperationError
    return Failure(
        _clip(error.type_name if isinstance(error, OperationError) else cls.__name__, 200),
        message,
        _clip(trace, _TRACEBACK_BYTES, keep_end=True),
        _clip(f"{cls.__module__}:{cls.__qualname__}", 400) if is_refusal else "",
        _properties(error),
    )


def rebuild(failure: Failure) -> OperationError:
    """The refusal's own class if this process has it, and otherwise a plain `OperationError`."""
    cls = _refusal_class(failure.refusal)
    error = cls.__new__(cls)
    is_plain = cls is OperationError and failure.type_name != cls.__name__
    error.args = (f"{failure.type_name}: {failure.message}" if is_plain else failure.message,)
    properties = _parse_properties(failure.properties)
    if cls is not OperationError:
        vars(error).update((k, v) for k, v in properties.items() if k[:1] != "_" and k not in _OWN)
    vars(error).update(
        _type_name=failure.type_name,
        _message=failure.message,
        traceback=failure.traceback,
        properties=properties,
    )
    return error


def to_json(failure: Failure) -> dict[str, Any]:
    return {
        "type": failure.type_name,
        "message": failure.message,
        "traceback": failure.traceback,
        "refusal": failure.refusal or None,
        "properties": _parse_properties(failure.properties),
    }


def from_json(error: Mapping[str, Any]) -> Failure:
    return Failure(
        error["type"],
        error["message"],
        error.get("traceback") or "",
        error.get("refusal") or "",
        dump_json(error["properties"]).decode() if error.get("properties") else "",
    )


def _clip(text: str, limit: int, *, keep_end: bool = False) -> str:
    data = text.encode(errors="backslashreplace")
    if len(data) <= limit:
        return data.decode()
    if keep_end:
        return "..." + data[-limit:].decode(errors="ignore")
    return data[:limit].decode(errors="ignore") + "..."


def _properties(error: BaseException) -> str:
    """A refusal's public attributes, and any exception's `properties`, as far as they fit JSON."""
    attributes = vars(error)
    found: dict[Any, Any] = {}
    if isinstance(error, OperationError):
        found.update((k, v) for k, v in attributes.items() if k[:1] != "_" and k not in _OWN)
    if isinstance(extra := attributes.get("properties"), dict):
        found.update(extra)
    parts: list[bytes] = []
    room = _PROPERTIES_BYTES
    for name, value in found.items():
        try:
            part = dump_json({str(name): value})[1:-1]
        except InvalidValue:
            continue
        if len(part) < room:
            room -= len(part) + 1
            parts.append(part)
    return "{" + b",".join(parts).decode() + "}" if parts else ""


def _parse_properties(text: str) -> dict[str, Any]:
    try:
        properties = parse_json(text.encode()) if text else {}
    except InvalidData:
        return {}
    return properties if isinstance(properties, dict) else {}


def _subclasses(cls: type[OperationError]) -> Iterator[type[OperationError]]:
    for subclass in reversed(cls.__subclasses__()):
        yield subclass
        yield from _subclasses(subclass)


def _refusal_class(refusal: str) -> type[OperationError]:
    module, _, name = refusal.partition(":")
    alike = [cls for cls in _subclasses(OperationError) if cls.__qualname__ == name] if name else []
    exact = [cls for cls in alike if cls.__module__ == module]
    # One file is `__main__` to its own script and has its real name in a region.
    return exact[0] if exact else alike[0] if len(set(alike)) == 1 else OperationError
