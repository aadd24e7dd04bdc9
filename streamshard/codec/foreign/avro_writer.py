"""Writes a class as Avro that other programs read through a Schema Registry."""

from dataclasses import replace
from types import UnionType
from typing import Any, Union, get_args, get_origin

from streamshard.codec.avro import avsc
from streamshard.codec.json.models import config_of
from streamshard.codec.json.text import serialized
from streamshard.codec.records import ValueCodec
from streamshard.codec.types.annotations import function_hint
from streamshard.codec.types.faults import Fault
from streamshard.codec.types.hints import shape_of
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import MISSING, Field, Json, Shape
from streamshard.errors import DeclarationError, InvalidValue

_MASKED = {"SecretStr": str}


class ForeignWriter:
    """A class's Avro schema under a name that stays, and with defaults, so that a registry lets it evolve."""

    def __init__(self, cls: type) -> None:
        try:
            shape = shape_of(cls, cls.__name__)
            _apply_serializers(shape, set())
        except DeclarationError as error:
            raise InvalidValue(f"Registered takes a dataclass or a pydantic model: {error}") from None
        if shape.kind != "record":
            raise InvalidValue(f"Registered takes a dataclass or a pydantic model, not {cls.__name__}.")
        self.encode = ValueCodec(shape, cls.__name__).encode
        self.definition = avsc.definition_of(shape, {})
        del self.definition["namespace"], self.definition[avsc.ABOUT]
        _add_defaults(
            self.definition, {each.title: each for each in shape.reachable() if each.kind == "record"}
        )


def _apply_serializers(shape: Shape, seen: set[Shape]) -> None:
    """Gives each model the fields that pydantic says it writes."""
    if shape in seen:
        return
    seen.add(shape)
    if shape.original is not None:
        _apply_serializers(shape.original, seen)
    if shape.is_pydantics:
        _as_serialized(shape)
    for part in shape.parts:
        _apply_serializers(part, seen)


def _as_serialized(record: Shape) -> None:
    cls, decorators = record.cls, record.cls.__pydantic_decorators__
    if decorators.model_serializers:
        raise DeclarationError(f"{record.title} has a model_serializer, so it has no fixed schema.")
    by_alias = config_of(cls).get("serialize_by_alias")
    serializers = {
        name: each.func for each in decorators.field_serializers.values() for name in each.info.fields
    }
    fields, parts, attributes = [], [], {}
    for field, part in record.named_parts():
        info = cls.__pydantic_fields__[field.name]
        if info.exclude:
            continue
        name = (by_alias and info.serialization_alias) or field.name
        notes = [note.func for note in info.metadata if type(note).__name__.endswith("Serializer")]
        function = serializers.get(field.name) or serializers.get("*") or next(iter(notes), None)
        if function is None and not _has_serializer(field.hint) and not getattr(info, "exclude_if", None):
            attributes[name] = field.name
            fields.append(replace(field, name=name))
            parts.append(part)
        else:
            hint = (
                function_hint(function, "return", Json) if function else _MASKED.get(_name(field.hint), Json)
            )
            fields.append(Field(name, hint))
            parts.append(_serialized_shape(hint, bool(getattr(info, "exclude_if", None))))
    for name, each in decorators.computed_fields.items():
        hint = function_hint(each.func, "return", Json)
        fields.append(Field((by_alias and each.info.alias) or name, hint))
        parts.append(shape_of(hint, f"{record.title}.{name}"))
        attributes[fields[-1].name] = name
    needs_dump = len(attributes) < len(fields)

    def written(model: Any) -> dict[str, Any]:
        values = dict.fromkeys(record.names) | serialized(model) if needs_dump else {}
        return values | {name: getattr(model, attribute) for name, attribute in attributes.items()}

    record.fields, record.parts = fields, parts
    record.flavor, record.detail, record.tracks_unset = "emitted", written, False


def _name(hint: Any) -> str:
    return str(getattr(hint, "__name__", ""))


def _has_serializer(hint: Any) -> bool:
    """A secret has one too, which masks it."""
    if type(hint).__name__.endswith("Serializer") or _name(hint) in _MASKED:
        return True
    return any(map(_has_serializer, get_args(hint)))


def _serialized_shape(hint: Any, may_be_left_out: bool) -> Shape:
    """A serializer's result comes in its JSON form, which only these types are as they stand."""
    is_plain = all(each in (str, int, float, bool, type(None)) for each in get_args(hint) or (hint,))
    is_plain = is_plain and get_origin(hint) in (None, Union, UnionType)
    return shape_of(hint if is_plain and not may_be_left_out else Json, "A serializer")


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
