"""Writes a class as Avro that other programs read through a Schema Registry."""

from typing import Any

from streamshard.codec.avro import avsc
from streamshard.codec.avro.binary import PREFIX_SIZE
from streamshard.codec.records import ClassCodec
from streamshard.codec.types.faults import Fault
from streamshard.codec.types.hints import shape_of
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import MISSING, Shape
from streamshard.errors import DeclarationError, InvalidValue


class ForeignWriter:
    """A class's Avro schema under a name that stays, and with defaults, so that a registry lets it evolve."""

    def __init__(self, cls: type) -> None:
        try:
            self._codec: ClassCodec[Any] = ClassCodec(cls, {})
        except DeclarationError as error:
            raise InvalidValue(f"Registered takes a dataclass or a pydantic model: {error}") from None
        shape = shape_of(cls, cls.__name__)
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
