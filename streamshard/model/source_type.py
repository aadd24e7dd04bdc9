"""A source as it was declared: what its function takes, and where its records' times are."""

import inspect
import operator
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, TypeAlias

from streamshard.codec.foreign import protobuf
from streamshard.codec.foreign.json_reader import JSON_READERS
from streamshard.codec.types.annotations import function_hint
from streamshard.errors import DeclarationError, InvalidData, InvalidValue
from streamshard.model.durations import Duration, declared_ms, due_ms, duration_ms
from streamshard.model.source import Record

Start: TypeAlias = Literal["earliest", "latest"] | datetime
Time: TypeAlias = str | Callable[[Any], datetime | str]
Handler: TypeAlias = Callable[[Any, Any], object]

RECORD_TIME = "record"
_IDLE_S = 60


@dataclass(frozen=True)
class Timing:
    time: Time
    lateness_ms: int
    idle_ms: int
    late: Handler | None


@dataclass(frozen=True)
class Source:
    topic: str
    start: Literal["earliest", "latest"] | int
    """Or a time, in milliseconds."""
    role: str
    handler: Handler
    timing: Timing | None = None

    @cached_property
    def value_type(self) -> Any:
        """None if its function takes the `Record`."""
        return _value_type(self.handler, self.topic)

    @cached_property
    def parse(self) -> Callable[[Record], Any]:
        """Gives what its function takes."""
        return _parser(self.value_type)

    @cached_property
    def read_json(self) -> Callable[[bytes], Any] | None:
        """What `parse` comes to for a value that is not empty, in an app with no Schema Registry."""
        into = self.value_type
        reader = JSON_READERS[into] if isinstance(into, type) else protobuf.refuse_as_json
        return None if reader is protobuf.refuse_as_json else reader

    @cached_property
    def parse_late(self) -> Callable[[Record], Any]:
        """The function `late` takes the same, unless it has a hint of its own."""
        late = self.timing and self.timing.late
        is_hinted = late is not None and _second_parameter(late)[1] is not inspect.Parameter.empty
        return _parser(_value_type(late, self.topic)) if is_hinted else self.parse

    @cached_property
    def time_of(self) -> Callable[[Any], Any] | None:
        """Finds the time in what its function takes. None where that is Kafka's timestamp."""
        time = RECORD_TIME if self.timing is None else self.timing.time
        if not isinstance(time, str):
            return time
        if time == RECORD_TIME:
            return None
        cls = self.value_type
        if cls is None:
            return lambda record: _member(record.json(), time)
        if not isinstance(cls, type) or issubclass(cls, Mapping):
            return lambda value: _member(value, time)
        if time not in dir(cls) and not any(time in inspect.get_annotations(base) for base in cls.__mro__):
            raise DeclarationError(
                f"The source {self.topic} has time={time!r}, but {cls.__name__} has no such field. "
                f"Name one, or give a function of the value, or {RECORD_TIME!r} for Kafka's timestamp."
            )
        return operator.attrgetter(time)

    def check(self) -> None:
        """Raises `DeclarationError`. Hints can be resolved only once their module has been imported."""
        _ = self.parse, self.parse_late, self.time_of


def start_of(topic: str, start: Start) -> Literal["earliest", "latest"] | int:
    if isinstance(start, datetime):
        if start.utcoffset() is None:
            raise DeclarationError(f"The source {topic}: start has no time zone. Add one, such as UTC.")
        return due_ms(0, None, start) or 0
    if start not in ("earliest", "latest"):
        raise DeclarationError(
            f"The source {topic}: start must be 'earliest' or 'latest', or a datetime, not {start!r}."
        )
    return start


def timing_of(
    topic: str, time: Time | None, lateness: Duration | None, late: Handler | None, idle: Duration | None
) -> Timing | None:
    where = f"The source {topic}"
    if time is None:
        if (lateness, late, idle) != (None, None, None):
            raise DeclarationError(f"{where} has lateness, late or idle, and so needs time= as well.")
        return None
    if not isinstance(time, str) and not callable(time):
        raise DeclarationError(f"{where}: time must be a field's name, a function or 'record', not {time!r}.")
    if lateness is None:
        raise DeclarationError(
            f"{where} has a time, and so needs lateness=: how far out of order a partition's records may be."
        )
    if late is not None:
        check_handler(late)
    try:
        lateness_ms = duration_ms(lateness, f"{where}: lateness")
    except InvalidValue as error:
        raise DeclarationError(str(error)) from None
    return Timing(time, lateness_ms, declared_ms(_IDLE_S if idle is None else idle, f"{where}: idle"), late)


def check_handler(handler: Handler) -> None:
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if not callable(handler) or any(
        is_kind(f) for is_kind in kinds for f in (handler, inspect.unwrap(handler))
    ):
        raise DeclarationError(
            f"The source {getattr(handler, '__name__', handler)} must be a plain def. "
            "Send to an async operation for I/O."
        )


def _second_parameter(handler: Any) -> tuple[str, Any]:
    parameters = list(inspect.signature(handler).parameters.values())
    return (parameters[1].name, parameters[1].annotation) if parameters[1:] else ("", inspect.Parameter.empty)


def _value_type(handler: Any, topic: str) -> Any:
    name, hint = _second_parameter(handler)
    if isinstance(hint, str) and inspect.isroutine(handler):
        try:
            hint = function_hint(handler, name, Record)
        except Exception as error:
            if hint.rpartition(".")[2] != "Record":
                raise DeclarationError(
                    f"The type hint of the source {topic} cannot be resolved: {error}. "
                    "Define or import that name at the top level of its module."
                ) from None
    return None if isinstance(hint, str) or hint in (Record, Any, object, inspect.Parameter.empty) else hint


def _parser(into: Any) -> Callable[[Record], Any]:
    if into is None:
        return lambda record: record
    branches = typing.get_args(into) if typing.get_origin(into) in (typing.Union, types.UnionType) else ()
    if type(None) not in branches:
        JSON_READERS[into]
        return operator.methodcaller("parse", into)
    present = _parser(typing.Union[tuple(b for b in branches if b is not type(None))])  # noqa: UP007
    return lambda record: None if record.value is None else present(record)


def _member(value: Any, name: str) -> Any:
    try:
        return value[name] if isinstance(value, Mapping) else getattr(value, name)
    except (KeyError, AttributeError):
        raise InvalidData(f"The record's time is missing: it has no field {name!r}.") from None
