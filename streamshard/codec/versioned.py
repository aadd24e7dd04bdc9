"""A dataclass whose fields and enum members were added over several numbered formats.

Each format's schema is the class without what came later, so an earlier format keeps its fingerprint.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from streamshard.codec.avro.avsc import definition_of
from streamshard.codec.avro.binary import PREFIX_SIZE
from streamshard.codec.avro.codegen import CodeBuilder, Lines, indent
from streamshard.codec.avro.decoders import Decoders, guarded
from streamshard.codec.avro.encoders import Encoders
from streamshard.codec.avro.schema import NO_SCHEMAS, Schema
from streamshard.codec.records import ClassCodec, encoding
from streamshard.codec.types.hints import shape_of
from streamshard.codec.types.shapes import Shape

T = TypeVar("T")

SINCE = "since"
"""In a field's metadata: the first format that has it."""
MEMBERS_SINCE = "__since__"
"""An enum's attribute: the first format of each later member, by name."""

_ABSENT = "absent"


class VersionedCodec(Generic[T]):
    encode: Callable[[T, int], bytes]
    """Takes the format to write."""
    decode: Callable[..., T]
    """Reads every format. Only for a schema that this code does not know does it need `Schemas`."""

    def __init__(self, cls: type[T], about: Mapping[str, str], formats: range) -> None:
        self.name = where = cls.__name__
        whole = shape_of(cls, where)
        self.schemas: dict[int, Schema] = {}
        """By the format that introduced each."""
        for number in formats:
            schema = Schema(definition_of(_as_of(whole, number, {}, keeps_places=False), about))
            if schema not in self.schemas.values():
                self.schemas[number] = schema
        self.prefixes = tuple(schema.prefix for schema in self.schemas.values())
        """For `bytes.startswith`."""
        source = CodeBuilder(where)
        write: Lines = []
        read: Lines = [f"prefix = data[:{PREFIX_SIZE}]", f"at = {PREFIX_SIZE}"]
        for number, schema in reversed(self.schemas.items()):
            body = Encoders(source).body(_as_of(whole, number, {}, keeps_places=False), "0")
            write += [f"if format >= {number}:", *indent(encoding(schema.prefix, body, where))]
            body = _DefaultingDecoders(source).body(_as_of(whole, number, {}, keeps_places=True), "0")
            read += [f"if prefix == {schema.prefix!r}:", *indent([*guarded(body, where), "return value"])]

        def too_early(number: int) -> Exception:
            return RuntimeError(f"Format {number} has no {where}, so a live region could not read it.")

        def decode_unknown(data: bytes, schemas: Any) -> T:
            if not evolving:
                evolving.append(ClassCodec(cls, about))
            return evolving[0].decode(data, schemas)

        evolving: list[ClassCodec[T]] = []
        write.append(f"raise {source.constant(too_early)}(format)")
        read.append(f"return {source.constant(decode_unknown)}(data, schemas)")
        self.encode = source.function("encode", "value, format", write)
        self.decode = source.function("decode", f"data, schemas={source.constant(NO_SCHEMAS)}", read)


class _DefaultingDecoders(Decoders):
    def read(self, shape: Shape, target: str, depth: str = "0") -> Lines:
        if shape.kind == _ABSENT:
            return [f"{target} = {self._source.constant(shape.fields[0].default_value)}()"]
        return super().read(shape, target, depth)


def _as_of(shape: Shape, number: int, made: dict[Shape, Shape], *, keeps_places: bool) -> Shape:
    """A copy without what later formats added. With `keeps_places`, such a field stays, as `_ABSENT`."""
    if shape in made:
        return made[shape]
    older = made[shape] = dataclasses.replace(shape, parts=[])
    if shape.kind == "enum":
        later = getattr(shape.cls, MEMBERS_SINCE, {})
        kept = [i for i, member in enumerate(shape.members) if later.get(member.name, 0) <= number]
        older.symbols, older.members, older.json_values = (
            [values[index] for index in kept] for values in (shape.symbols, shape.members, shape.json_values)
        )
    if shape.kind != "record":
        older.parts = [_as_of(part, number, made, keeps_places=keeps_places) for part in shape.parts]
        return older
    first = {field.name: field.metadata.get(SINCE, 0) for field in dataclasses.fields(shape.cls)}
    older.title = getattr(shape.cls, "__stored_name__", shape.title)
    older.fields = []
    for field, part in shape.named_parts():
        is_present = first[field.name] <= number
        if is_present or keeps_places:
            older.fields.append(field)
            absent = Shape(_ABSENT, fields=[field])
            older.parts.append(
                _as_of(part, number, made, keeps_places=keeps_places) if is_present else absent
            )
    return older
