"""Values that other programs write and read. They may have fields that we do not know, which are ignored."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from streamshard.codec.avro.trees import TYPE_KEY
from streamshard.codec.json.fromjson import FromJson, FromPlain
from streamshard.codec.records import ValueCodec
from streamshard.codec.types.faults import Fault
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import Shape


class _FromForeignJson(FromJson):
    def _may_ignore(self, record: Shape, name: Any, value: Any) -> bool:
        return bool(name != TYPE_KEY or value == record.title)


class _FromForeignAvro(FromPlain):
    def __init__(self) -> None:
        super().__init__(())

    def _may_ignore(self, record: Shape, name: Any, value: Any) -> bool:
        return True

    def _scalar(self, kind: str, value: Any) -> Any:
        if type(value) is str and kind in ("Decimal", "UUID", "date", "datetime"):
            return SCALARS[kind].from_json(value)
        if type(value) is int and kind == "Decimal":
            return SCALARS[kind].from_json(value)
        if kind == "str" and type(value) is SCALARS["UUID"].cls:
            return str(value)
        return super()._scalar(kind, value)

    def _choice(self, shape: Shape, value: Any) -> Any:
        with suppress(Fault):
            return super()._choice(shape, value)
        if value in shape.symbols:
            return shape.members[shape.symbols.index(value)]
        return super()._choice(shape, value)

    def _record(self, shape: Shape, value: Any, depth: int) -> Any:
        if type(value) is tuple and len(value) == len(shape.fields):
            value = {field.name: item for field, item in zip(shape.fields, value, strict=True)}
        return FromJson._record(self, shape, value, depth)


def from_foreign_json(parsed: Any, into: Any) -> Any:
    return _convert(_FromForeignJson(), parsed, into)


def from_foreign_avro(plain: Any, into: Any) -> Any:
    return _convert(_FromForeignAvro(), plain, into)


def _convert(converter: FromJson, value: Any, into: Any) -> Any:
    codec = _value_codec(into)
    try:
        return codec.checked(converter.convert(codec.shape, value))
    except Fault as fault:
        raise fault.invalid(codec.where) from None


@lru_cache(maxsize=256)
def _value_codec(hint: Any) -> ValueCodec:
    return ValueCodec(hint, hint.__name__ if isinstance(hint, type) else "The record")
