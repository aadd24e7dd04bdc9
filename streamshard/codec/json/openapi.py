"""The JSON Schema of a shape's JSON form.

It has no references, so it can stand anywhere in an OpenAPI document. Where a record recurs within itself,
it is described only as an object.
"""

import copy
from typing import Any

from streamshard.codec.avro.trees import TYPE_KEY, key_style, needs_type_key
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import CHOICES, SEQUENCES, Shape


def json_schema(shape: Shape, outer: tuple[Shape, ...] = ()) -> dict[str, Any]:
    kind = shape.kind
    if kind in SCALARS:
        return copy.deepcopy(SCALARS[kind].json_schema)
    if kind == "Json":
        return {}
    if kind == "flag":
        return {"title": shape.title, "type": "integer"}
    if kind in CHOICES:
        return ({"title": shape.title} if shape.title else {}) | {"enum": copy.deepcopy(shape.json_values)}
    if shape in outer:
        return {"title": shape.title, "type": "object"}
    parts = [json_schema(part, (*outer, shape) if kind == "record" else outer) for part in shape.parts]
    if kind in SEQUENCES:
        return {"type": "array", "items": parts[0]}
    if kind == "row":
        return _row(parts)
    if kind == "dict":
        if key_style(shape.parts[0]):
            return {"type": "object", "additionalProperties": parts[1]}
        return {"type": "array", "items": _row(parts)}
    if kind == "union":
        for branch, schema in zip(shape.parts, parts, strict=True):
            if needs_type_key(branch, shape):
                schema.setdefault("properties", {})[TYPE_KEY] = {"const": branch.title}
        return {"anyOf": parts}
    return {
        "title": shape.title,
        "type": "object",
        "properties": {field.name: part for field, part in zip(shape.fields, parts, strict=True)},
        "required": [field.name for field in shape.fields if field.required],
        "additionalProperties": False,
    }


def _row(parts: list[dict[str, Any]]) -> dict[str, Any]:
    items = {"prefixItems": parts} if parts else {}
    return {"type": "array", **items, "minItems": len(parts), "maxItems": len(parts)}
