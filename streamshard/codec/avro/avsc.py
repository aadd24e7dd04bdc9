"""Shapes as Avro schemas, and back.

What Avro cannot say stands in properties named `streamshard...`, so a schema alone gives the JSON form.
Defaults are left out: one may differ between processes, and a reader takes its own from the code.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import CHOICES, MISSING, SEQUENCES, Field, Shape, avro_name

FORMAT_VERSION = 1
ABOUT = "streamshard.about"
FORMAT = "streamshard.format"
_KIND = "streamshard.kind"
_AS = "streamshard.as"
"""Refines a type in a way that a reader may ignore, as releases that do not know the value do."""
_UNSET = {"name": "streamshard_unset", "type": "bytes", _AS: "unset"}
_NAME = "streamshard.name"
_VALUES = "streamshard.values"

_PRIMITIVES = {
    "null": "None",
    "boolean": "bool",
    "long": "int",
    "int": "int",
    "double": "float",
    "string": "str",
    "bytes": "bytes",
}
_JSON_FLAVORS = ("NamedTuple", "root")
"""Records whose JSON form is no object."""
_RESERVED = {*_PRIMITIVES, "float", "record", "enum", "array", "map", "fixed", "error", "union", "request"}


def definition_of(record: Shape, about: Mapping[str, str]) -> dict[str, Any]:
    definition = {**_Writer().write(record), ABOUT: dict(sorted(about.items())), FORMAT: FORMAT_VERSION}
    # A fingerprint covers names but no properties, so the namespace carries a hash of everything.
    digest = hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()
    return {
        "type": "record",
        "name": definition["name"],
        "namespace": f"streamshard.h{digest[:16]}",
    } | definition


class _Writer:
    def __init__(self) -> None:
        self._names: dict[Shape, str] = {}
        self._taken = set(_RESERVED)

    def write(self, shape: Shape) -> Any:
        shape, kind = shape.original or shape, shape.kind
        if shape in self._names:
            return self._names[shape]
        if kind in _PRIMITIVES.values():
            return SCALARS[kind].avro
        if kind == "absent" or (kind in SCALARS and SCALARS[kind].is_plain_text):
            return {"type": SCALARS[kind].avro, _AS: kind}
        if kind == "deque":
            name, items = self._fresh("Deque"), {"type": "array", "items": self.write(shape.parts[0])}
            both = [{"name": "maxlen", "type": "long"}, {"name": "items", "type": items}]
            return {"type": "record", "name": name, _AS: kind, "fields": both}
        if kind in SCALARS:
            logical_type = SCALARS[kind].logical_type
            extra = {"logicalType": logical_type} if logical_type else {}
            return {"type": SCALARS[kind].avro, **extra, _KIND: kind}
        if kind == "Json":
            return {"type": "string", _KIND: kind}
        if kind == "flag":
            bits = dict(zip(shape.symbols, shape.json_values, strict=True))
            return {"type": "long", _KIND: kind, _NAME: shape.title, _VALUES: bits}
        if kind in CHOICES:
            return self._head("enum", shape) | {"symbols": shape.symbols, _VALUES: shape.json_values}
        if kind in SEQUENCES:
            return {"type": "array", "items": self.write(shape.parts[0])} | (
                {} if kind == "list" else {_KIND: kind}
            )
        if kind == "dict":
            return self._dict(*shape.parts)
        if kind == "union":
            return self._union(shape)
        fields = shape.fields or [Field(f"item{index}", None) for index in range(len(shape.parts))]
        head = self._head("record", shape) | ({_AS: shape.flavor} if shape.flavor in _JSON_FLAVORS else {})
        written = [self._field(*pair) for pair in zip(fields, shape.parts, strict=True)]
        return head | {"fields": written + [dict(_UNSET)] * shape.tracks_unset}

    def _fresh(self, title: str) -> str:
        name = base = avro_name(title.replace(".", "_"))
        number = 1
        while name in self._taken:
            number += 1
            name = f"{base}_{number}"
        self._taken.add(name)
        return name

    def _head(self, avro_type: str, shape: Shape) -> dict[str, Any]:
        name = self._names[shape] = self._fresh(shape.title or shape.kind.title())
        if shape.kind != avro_type:
            return {"type": avro_type, "name": name, _KIND: shape.kind}
        return {"type": avro_type, "name": name} | ({} if name == shape.title else {_NAME: shape.title})

    def _field(self, field: Field, shape: Shape) -> dict[str, Any]:
        written = {"name": avro_name(field.name), "type": self.write(shape)}
        if written["name"] != field.name:
            written[_NAME] = field.name
        if field.was:
            written["aliases"] = [avro_name(name) for name in field.was]
        return written

    def _dict(self, key: Shape, value: Shape) -> dict[str, Any]:
        if key.kind == "str":
            return {"type": "map", "values": self.write(value)}
        fields = [{"name": "key", "type": self.write(key)}, {"name": "value", "type": self.write(value)}]
        entry = {"type": "record", "name": self._fresh("Entry"), "fields": fields}
        return {"type": "array", "items": entry, _KIND: "dict"}

    def _union(self, shape: Shape) -> list[Any]:
        """Avro allows one branch of each unnamed type. A record around the others adds no bytes."""
        branches = [self.write(part) for part in shape.parts]
        types = [
            branch if isinstance(branch, str) else branch.get("name", branch["type"]) for branch in branches
        ]
        for index, branch in enumerate(branches):
            if types.count(types[index]) > 1 and not isinstance(branch, str):
                fields = [{"name": "value", "type": branch}]
                name = self._fresh("Branch")
                branches[index] = {"type": "record", "name": name, _KIND: "branch", "fields": fields}
        return branches


def shape_of_definition(definition: Any, named: dict[str, Shape]) -> Shape:
    """Raises LookupError, TypeError or ValueError for a schema that this package would not write."""
    if isinstance(definition, list):
        return Shape("union", [shape_of_definition(branch, named) for branch in definition])
    if isinstance(definition, str):
        if definition in _PRIMITIVES:
            return Shape(_PRIMITIVES[definition])
        return named[definition.rpartition(".")[2]]
    avro_type, kind = definition["type"], definition.get(_KIND)
    if (note := definition.get(_AS)) == "deque":
        return Shape(note, shape_of_definition(definition["fields"][1]["type"], named).parts)
    if note is not None and avro_type in ("null", "string"):
        return Shape("absent") if avro_type == "null" else Shape("str", title=str(note))
    if kind == "branch":
        return shape_of_definition(definition["fields"][0]["type"], named)
    if avro_type in ("record", "enum"):
        return _named_shape(definition, kind or avro_type, named)
    if avro_type == "map":
        return Shape("dict", [Shape("str"), shape_of_definition(definition["values"], named)])
    if avro_type == "array" and kind == "dict":
        key, value = shape_of_definition(definition["items"], named).parts
        return Shape("dict", [key, value])
    if avro_type == "array" and (kind is None or kind in SEQUENCES):
        return Shape(kind or "list", [shape_of_definition(definition["items"], named)])
    if kind == "flag":
        bits = dict(definition[_VALUES])
        return Shape(
            kind, title=definition[_NAME], symbols=list(bits), json_values=list(map(int, bits.values()))
        )
    if kind in SCALARS or kind == "Json":
        return Shape(kind)
    if kind is not None or "logicalType" in definition:
        raise ValueError(f"unknown type {kind or definition['logicalType']!r}")
    return shape_of_definition(avro_type, named)


def _named_shape(definition: dict[str, Any], kind: str, named: dict[str, Shape]) -> Shape:
    name = definition["name"].rpartition(".")[2]
    title = definition.get(_NAME, name) if kind in ("record", "enum") else ""
    shape = named[name] = Shape(kind, title=title)
    if kind in CHOICES:
        shape.symbols = definition["symbols"]
        shape.json_values = definition.get(_VALUES, shape.symbols)
        if len(shape.json_values) != len(shape.symbols):
            raise ValueError(f"the symbols and values of {name} do not match")
    elif kind in ("record", "row"):
        fields = definition["fields"]
        shape.flavor = definition[_AS] if definition.get(_AS) in _JSON_FLAVORS else ""
        shape.tracks_unset = _UNSET in fields[-1:]
        fields = fields[:-1] if shape.tracks_unset else fields
        shape.fields = [Field(field.get(_NAME, field["name"]), MISSING) for field in fields]
        shape.parts = [shape_of_definition(field["type"], named) for field in fields]
    else:
        raise ValueError(f"unknown type {kind!r}")
    return shape
