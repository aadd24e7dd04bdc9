"""Generates the code that reads a writer's Avro straight into a dataclass, for the usual schemas.

Whatever it accepts, `AvroReader` and `FromForeignAvro` accept with the same result, and they get all that it
fails on. Nothing of the schema enters the source but numbers: its symbols are constants.
"""

from collections.abc import Callable
from typing import Any

from streamshard.codec.avro import binary
from streamshard.codec.avro.codegen import CodeBuilder, Lines, indent
from streamshard.codec.avro.decoders import Decoders, instance
from streamshard.codec.foreign.avro_reader import conversion
from streamshard.codec.foreign.convert import FromForeignAvro
from streamshard.codec.foreign.tagged import Logical
from streamshard.codec.json.structs import only_assigns
from streamshard.codec.records import ValueCodec
from streamshard.codec.types.hints import shape_of
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import Shape

_KINDS = {
    "null": "None",
    "boolean": "bool",
    "int": "int",
    "long": "int",
    "double": "float",
    "string": "str",
    "bytes": "bytes",
}
_MAX_TYPES = 500
_MAX_DEPTH = 6


class _Unusual(Exception):
    pass


def direct_reader(definition: Any, into: Any) -> Callable[[bytes], Any] | None:
    """None for a schema or a type that only the general reader handles."""
    try:
        if definition["type"] != "record":
            return None
        source = CodeBuilder("The record")
        lines = _Generator(source).read(definition, shape_of(into, "The record"), "result", 0)
        body = ["at = 0", *lines, "if at != len(data): raise IndexError", "return result"]
        read: Callable[[bytes], Any] = source.function("read", "data", body)
    except Exception:  # The general reader says what is wrong, if anything is.
        return None
    return read


class _Generator:
    def __init__(self, source: CodeBuilder) -> None:
        self._source = source
        self._decoders = Decoders(source)
        self._count = 0

    def read(self, schema: Any, shape: Shape | None, target: str, depth: int) -> Lines:
        """With no shape, nobody wants the value."""
        self._count += 1
        if self._count > _MAX_TYPES or depth > _MAX_DEPTH:
            raise _Unusual
        if isinstance(schema, list):
            return self._union(schema, shape, target, depth)
        schema = schema if isinstance(schema, dict) else {"type": schema}
        kind = schema["type"]
        if kind not in ("record", "array", "map"):
            return self._leaf(schema, shape, target)
        if conversion(schema) or schema.get("streamshard.kind") or schema.get("streamshard.as"):
            raise _Unusual
        if shape is not None:
            branches = [branch for branch in shape.branches if branch.kind != "None"]
            if len(branches) != 1 or shape.constraints or branches[0].constraints:
                raise _Unusual
            shape = branches[0]
        return (self._record if kind == "record" else self._blocks)(schema, shape, target, depth + 1)

    def _union(self, branches: list[Any], shape: Shape | None, target: str, depth: int) -> Lines:
        if shape is not None and sum(isinstance(b, dict) and b["type"] == "record" for b in branches) > 1:
            raise _Unusual
        lines = ["branch = data[at]; at += 1"]
        for index, branch in enumerate(branches[:64]):
            test = f"{'elif' if index else 'if'} branch == {2 * index}:"
            lines += [test, *indent(self.read(branch, shape, target, depth + 1))]
        return [*lines, "else: raise IndexError"]

    def _leaf(self, schema: dict[str, Any], shape: Shape | None, target: str) -> Lines:
        kind, constant = schema["type"], self._source.constant
        if kind == "enum":
            symbols = schema.get("streamshard.values", schema["symbols"])
            if not all(type(symbol) is str for symbol in symbols):
                raise _Unusual
            raw, lines = "str", self._decoders.read(Shape("enum", members=symbols), target)
        elif kind == "float":
            raw, lines = "float", [f"{target}, = {constant(binary.FLOAT.unpack_from)}(data, at); at += 4"]
        elif schema.get("streamshard.kind") == "Json" or schema.get("streamshard.as") == "absent":
            raise _Unusual
        else:
            raw = _KINDS[kind]
            lines = self._decoders.read(Shape(raw), target)
        if shape is None:
            return lines
        if not shape.is_atom or not all(
            each.is_repeatable for b in shape.reachable() for each in b.constraints
        ):
            raise _Unusual
        return lines + self._converting(raw, conversion(schema), shape, target)

    def _converting(self, raw: str, logical: Any, shape: Shape, target: str) -> Lines:
        constant, kinds = self._source.constant, {branch.kind for branch in shape.branches}
        if not shape.has_constraints and len(kinds - {"None"}) == 1:
            if raw in kinds:
                return []
            [kind] = kinds - {"None"}
            if logical is not None and kind in ("datetime", "date", "time", "Decimal"):
                return [f"{target} = {constant(_exactly(kind, logical))}({target})"]
        given = f"{constant(Logical)}({target}, {constant(logical)})" if logical else target
        convert = f"{constant(FromForeignAvro)}().convert({constant(shape)}, {given})"
        return [f"{target} = {constant(ValueCodec(shape, '').checked)}({convert})"]

    def _blocks(self, schema: dict[str, Any], shape: Shape | None, target: str, depth: int) -> Lines:
        is_map = schema["type"] == "map"
        if shape is not None:
            is_by_text = (
                shape.kind == "dict" and shape.parts[0].label == "str" and not shape.parts[0].constraints
            )
            if shape.flavor or not (is_by_text if is_map else shape.kind == "list"):
                raise _Unusual
        key, item, start = (self._source.name(stem) for stem in ("key", "item", "start"))
        step = self.read(schema["values" if is_map else "items"], shape and shape.parts[-1], item, depth)
        if is_map:
            step = [*self._decoders.read(Shape("str"), key), *step, f"{target}[{key}] = {item}"]
        else:  # Items that take no bytes could be billions.
            step = [f"{start} = at", *step, f"if at == {start}: raise IndexError", f"{target}.append({item})"]
        return [
            f"{target} = {'{}' if is_map else '[]'}",
            "while data[at]:",
            "    count, at = read_count(data, at)",
            "    for _ in range(count):",
            *indent(indent(step)),
            "at += 1",
        ]

    def _record(self, schema: dict[str, Any], shape: Shape | None, target: str, depth: int) -> Lines:
        if shape is not None and (shape.kind != "record" or not only_assigns(shape)):
            raise _Unusual
        wanted = {field.name: part for field, part in shape.named_parts()} if shape else {}
        lines, variables = [], {}
        for each in schema["fields"]:
            name = str(each.get("streamshard.name", each["name"]))
            if shape is not None and any(name in field.was for field in shape.fields):
                raise _Unusual
            variables[name] = self._source.name("item")
            lines += self.read(each["type"], wanted.get(name), variables[name], depth)
        if shape is None:
            return [*lines, f"{target} = None"]
        for field, part in shape.named_parts():
            if field.name not in variables:
                if field.required:
                    raise _Unusual
                variables[field.name] = (
                    f"{self._source.constant(ValueCodec(part, '').default_maker(field))}()"
                )
        made = instance(self._source, shape, {name: variables[name] for name in shape.names})
        return [*lines, *made, f"{target} = value"]


def _exactly(kind: str, logical: Callable[[Any], Any]) -> Callable[[Any], Any]:
    check = SCALARS[kind].check
    return lambda raw: check(logical(raw))
