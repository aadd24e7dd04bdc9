"""Builds typed values from the plain ones that `migrate` returns."""

from collections import deque
from collections.abc import Collection
from typing import Any

from streamshard.codec.json.fromjson import FromJson, with_defaults
from streamshard.codec.types.containers import COLLECTIONS
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import Shape, rebuild


class FromPlain(FromJson):
    """Takes Python values, where a record may also be a dict, and an enum member its value."""

    def __init__(self, dropped: Collection[tuple[Shape, str]]) -> None:
        super().__init__(is_stored=True)
        self._dropped = dropped

    def convert(self, shape: Shape, value: Any, depth: int = 0) -> Any:
        converted = self._convert(shape, value, depth)
        is_bounded = shape.kind == "deque" and isinstance(value, deque) and value.maxlen is not None
        return deque(converted, value.maxlen) if is_bounded else converted

    def _may_ignore(self, record: Shape, name: Any, value: Any) -> bool:
        return (record, name) in self._dropped or super()._may_ignore(record, name, value)

    def _scalar(self, kind: str, value: Any) -> Any:
        scalar = SCALARS[kind]
        return (scalar.from_json if scalar.is_plain_text and type(value) is str else scalar.check)(value)

    def _is_sequence(self, value: Any) -> bool:
        return isinstance(value, list | tuple | set | frozenset | deque)

    def _key(self, shape: Shape, key: Any) -> Any:
        return key

    def _choice(self, shape: Shape, value: Any) -> Any:
        if any(type(value) is type(member) and value == member for member in shape.members):
            return value
        return super()._choice(shape, value)

    def _could_be(self, record: Shape, value: dict[Any, Any]) -> bool:
        return self._has_fields_of(record, value)

    def _using_most(self, records: list[Shape], value: dict[Any, Any]) -> list[Shape]:
        return records

    def _candidates(self, union: Shape, value: Any) -> list[Shape]:
        def is_own_type(part: Shape) -> bool:
            if part.kind in COLLECTIONS:
                return isinstance(value, type(COLLECTIONS[part.kind](())).__mro__[-2])
            return type(value) is (SCALARS[part.kind].cls if part.kind in SCALARS else part.cls)

        return sorted(super()._candidates(union, value), key=is_own_type, reverse=True)

    def _record(self, shape: Shape, value: Any, depth: int) -> Any:
        if type(value) is shape.cls:
            return value
        if type(value) is tuple and len(value) == len(shape.fields):
            value = dict(zip(shape.names, value, strict=True))
        given = self.fields(shape, value, depth)
        return rebuild(shape.cls, with_defaults(shape, given), set(shape.names) - given.keys())
