"""Exceptions as data, and back."""

import functools
import json
import traceback
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from streamshard.codec import dump_json, parse_json
from streamshard.errors import Cancelled, InvalidData, InvalidValue, OperationError, TryLater
from streamshard.wire import objects
from streamshard.wire.messages import Failure

_MESSAGE_BYTES = 4_000
_TRACEBACK_BYTES = 16_000
_PROPERTIES_BYTES = 8_000
_DETAILS_BYTES = 64_000
_OWN = frozenset({"traceback", "properties", "type_name", "message"})
_ENGINE = ("_type_name", "_message", "_streamshard")
_STEERING = (Cancelled, StopIteration, StopAsyncIteration, BaseExceptionGroup, OperationError)
"""Classes that would steer a workflow if a step's error took them."""


class StepError(OperationError):
    """What a step raised that is no refusal. Each is also of the class that the step raised."""

    def __str__(self) -> str:
        return self._message or ""


def is_refusal(error: BaseException) -> bool:
    cls = type(error)
    return issubclass(cls, OperationError) and cls is not OperationError and not issubclass(cls, StepError)


def leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from leaves(member)
    else:
        yield error


def sole(error: BaseException) -> BaseException:
    """The error that a group counts as: its only one, or the first if all are refusals. Else the group."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    found = list(leaves(error))
    if len(found) == 1 or all(map(is_refusal, found)):
        return found[0]
    return next((each for each in found if isinstance(each, TryLater)), error)


def capture(error: BaseException, *, with_traceback: bool = True, of_step: bool = False) -> Failure:
    """Never raises, whatever the exception does, and always fits a record."""
    error = sole(error)
    cls, refuses = type(error), is_refusal(error)
    try:
        message = error.message if isinstance(error, OperationError) else str(error)
        message = _clip(str(message), _MESSAGE_BYTES)
    except Exception:
        message = "(its text could not be read)"
    trace = "".join(traceback.format_exception(error)) if with_traceback else ""
    keeps_class = of_step and isinstance(error, Exception) and not isinstance(error, _STEERING)
    return Failure(
        _clip(error.type_name if isinstance(error, OperationError) else cls.__name__, 200),
        message,
        _clip(trace, _TRACEBACK_BYTES, keep_end=True),
        _clip(objects.name_of(cls), 400) if refuses else "",
        _properties(error),
        _details(error, message) if refuses or keeps_class else "",
    )


def rebuild(failure: Failure) -> OperationError:
    """Of the refusal's own class, or the class that a step raised, if this process has it."""
    details = _parse_details(failure.details)
    cls = _refusal_class(failure.refusal) if failure.refusal else _step_class(details.get("classes", ()))
    error = _blank(cls)
    is_plain = cls is OperationError and failure.type_name != cls.__name__
    text = f"{failure.type_name}: {failure.message}" if is_plain else failure.message
    object.__setattr__(error, "args", (text,))  # It may be a frozen dataclass.
    properties = _parse_properties(failure.properties)
    vars(error).update(
        _type_name=failure.type_name,
        _message=failure.message,
        traceback=failure.traceback,
        properties=properties,
    )
    if cls is not OperationError:
        vars(error).update((k, v) for k, v in properties.items() if k[:1] != "_" and k not in _OWN)
        slots = _slots(error.__class__.__mro__)
        for name, packed in details.get("attributes", {}).items():
            with suppress(Exception):
                if name == "args" or name in slots:
                    object.__setattr__(error, name, objects.unpack(packed))
                elif _is_users(name):
                    vars(error)[name] = objects.unpack(packed)
    return error


def to_json(failure: Failure) -> dict[str, Any]:
    return {
        "type": failure.type_name,
        "message": failure.message,
        "traceback": failure.traceback,
        "refusal": failure.refusal or None,
        "properties": _parse_properties(failure.properties),
    } | ({"details": failure.details} if failure.details and failure.refusal else {})


def from_json(error: Mapping[str, Any]) -> Failure:
    return Failure(
        error["type"],
        error["message"],
        error.get("traceback") or "",
        error.get("refusal") or "",
        dump_json(error["properties"]).decode() if error.get("properties") else "",
        error.get("details") or "",
    )


def _clip(text: str, limit: int, *, keep_end: bool = False) -> str:
    data = text.encode(errors="backslashreplace")
    if len(data) <= limit:
        return data.decode()
    if keep_end:
        return "..." + data[-limit:].decode(errors="ignore")
    return data[:limit].decode(errors="ignore") + "..."


def _is_users(attribute: str) -> bool:
    return attribute not in _OWN and not attribute.startswith(_ENGINE)


def _properties(error: BaseException) -> str:
    """For any language: a refusal's public attributes, and any exception's `properties`, as JSON."""
    attributes = vars(error)
    found: dict[Any, Any] = {}
    if isinstance(error, OperationError) and not isinstance(error, StepError):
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


def _details(error: BaseException, message: str) -> str:
    """For Python: every attribute that is data, with its type, and the classes of a step's error."""
    cls = type(error)
    found = {name: value for name, value in vars(error).items() if isinstance(name, str) and _is_users(name)}
    found |= {name: getattr(error, name) for name in _slots(cls.__mro__) if hasattr(error, name)}
    if isinstance(error, OSError):
        # It prints a file's name once that is set, even to None.
        found = {name: value for name, value in found.items() if value is not None or name in vars(error)}
    if len(error.args) != 1 or type(error.args[0]) is not str or error.args[0] != message:
        found["args"] = error.args
    attributes, room = {}, _DETAILS_BYTES
    for name, value in found.items():
        with suppress(Exception):
            if (size := len(name) + len(json.dumps(packed := objects.pack(value)))) < room:
                attributes[name] = packed
                room -= size
    if isinstance(error, OperationError):
        return json.dumps({"attributes": attributes}) if attributes else ""
    classes = [objects.name_of(base) for base in cls.__mro__[:20] if issubclass(base, Exception)]
    return json.dumps({"attributes": attributes, "classes": classes[:-1] or classes})


def _parse_details(text: str) -> dict[str, Any]:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        details = json.loads(text) if text else {"attributes": {}}
        return {
            "attributes": dict(details["attributes"]),
            "classes": [*map(str, dict(details).get("classes", ()))],
        }
    return {}


def _parse_properties(text: str) -> dict[str, Any]:
    try:
        properties = parse_json(text.encode()) if text else {}
    except InvalidData:
        return {}
    return properties if isinstance(properties, dict) else {}


@functools.lru_cache(maxsize=256)
def _slots(classes: tuple[type, ...]) -> frozenset[str]:
    """Attributes that are not in an instance's `vars`, such as `errno`."""
    members = (item for base in classes for item in vars(base).items())
    return frozenset(n for n, m in members if isinstance(m, types.MemberDescriptorType) and n[:2] != "__")


def _blank(cls: type[OperationError]) -> OperationError:
    """None of the class's own code is run, since only it knows what its constructor takes."""
    base: Any = cls
    while not isinstance(vars(base).get("__new__"), types.BuiltinFunctionType):
        base = base.__base__
    error: OperationError = base.__new__(cls)
    return error


def _refusal_class(refusal: str) -> type[OperationError]:
    cls: type[OperationError] | None = objects.find_class(refusal, OperationError)
    if cls is None:  # Its module may have been renamed.
        name = refusal.partition(":")[2]
        alike = {each for each in objects.subclasses(OperationError) if each.__qualname__ == name}
        cls = alike.pop() if len(alike) == 1 else OperationError
    return OperationError if issubclass(cls, StepError) else cls


def _step_class(names: list[str]) -> type[OperationError]:
    for name in names:
        if (cls := objects.find_class(name, Exception)) is not None and not issubclass(cls, _STEERING):
            with suppress(Exception):  # Some classes cannot be subclassed, or made blank.
                return _also_step_error(cls)
    return OperationError


@functools.lru_cache(maxsize=256)
def _also_step_error(cls: type[Exception]) -> type[OperationError]:
    members = {"__str__": StepError.__str__, "__module__": __name__}
    combined = type(cls.__name__, (StepError,) if cls is Exception else (cls, StepError), members)
    _blank(combined)
    return combined
