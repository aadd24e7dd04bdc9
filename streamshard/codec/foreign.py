"""Values that other programs write and read. They may have fields that we do not know, which are ignored."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from streamshard.codec.avro import avsc
from streamshard.codec.avro.binary import PREFIX_SIZE
from streamshard.codec.avro.trees import TYPE_KEY
from streamshard.codec.json.fromjson import FromJson, FromPlain
from streamshard.codec.records import ClassCodec, ValueCodec
from streamshard.codec.types.faults import Fault
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import MISSING, Shape
from streamshard.errors import DeclarationError, InvalidValue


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


class ForeignWriter:
    """A class's Avro schema under a name that stays, and with defaults, so that a registry lets it evolve."""

    def __init__(self, cls: type) -> None:
        try:
            self._codec: ClassCodec[Any] = ClassCodec(cls, {})
        except DeclarationError as error:
            raise InvalidValue(f"Registered takes a dataclass or a pydantic model: {error}") from None
        shape = _value_codec(cls).shape
        self.definition = avsc.definition_of(shape, {})
        del self.definition["namespace"], self.definition[avsc.ABOUT]
        _add_defaults(
            self.definition, {each.title: each for each in shape.reachable() if each.kind == "record"}
        )

    def encode(self, value: Any) -> bytes:
        return self._codec.encode(value)[PREFIX_SIZE:]


def _add_defaults(definition: Any, records: dict[str, Shape]) -> None:
    if isinstance(definition, list):
        for branch in definition:
            _add_defaults(branch, records)
    elif isinstance(definition, dict):
        fields = definition.get("fields", [])
        _add_defaults(
            [definition.get("items"), definition.get("values"), *(f["type"] for f in fields)], records
        )
        if fields and (record := records.get(definition["name"])) and len(record.fields) == len(fields):
            for written, (field, part) in zip(fields, record.named_parts(), strict=True):
                is_fixed = field.default is not MISSING or field.default_factory in (list, dict, set)
                if is_fixed and (default := _default(part.branches[0], field.default_value())) is not MISSING:
                    written["default"] = default


def _default(shape: Shape, value: Any) -> Any:
    """Avro's form of a default, which in a union has to be of the first branch."""
    if shape.kind == "None":
        return None if value is None else MISSING
    if shape.kind in SCALARS:
        try:
            checked = SCALARS[shape.kind].check(value)
        except Fault:
            return MISSING
        if shape.kind in ("Decimal", "UUID"):
            return str(checked)
        return checked if shape.kind in ("bool", "int", "float", "str") else MISSING
    if value in shape.members:
        return shape.symbols[shape.members.index(value)]
    if shape.kind in ("list", "tuple", "set", "frozenset", "dict") and value in ([], (), set(), {}):
        return {} if shape.kind == "dict" and shape.parts[0].kind == "str" else []
    return MISSING
