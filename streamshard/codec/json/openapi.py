"""The JSON Schema of a shape's JSON form.

It has no references, so it can stand anywhere in an OpenAPI document. Where a record recurs within itself,
it is described only as an object.
"""

import copy
from typing import Any

from streamshard.codec.avro.trees import TYPE_KEY, is_object, key_style, needs_type_key
from streamshard.codec.json.models import config_of
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import CHOICES, SEQUENCES, Shape

_LENGTHS = {"array": "Items", "object": "Properties"}


def json_schema(shape: Shape, outer: tuple[Shape, ...] = ()) -> dict[str, Any]:
    schema = _unconstrained(shape, outer)
    for constraint in shape.constraints:
        unit = _LENGTHS.get(str(schema.get("type")), "Length")
        schema |= {
            keyword.replace("Length", unit): limit for keyword, limit in constraint.json_schema.items()
        }
    return schema


def _unconstrained(shape: Shape, outer: tuple[Shape, ...]) -> dict[str, Any]:
    kind = shape.kind
    if kind in SCALARS:
        return copy.deepcopy(SCALARS[kind].json_schema)
    if kind == "Json":
        return {}
    if kind == "flag":
        return {"title": shape.title, "type": "integer"}
    if kind in CHOICES:
        return ({"title": shape.title} if shape.title else {}) | {"enum": copy.deepcopy(shape.json_values)}
    if (shape.original or shape) in [each.original or each for each in outer]:
        return {"title": shape.title} | ({"type": "object"} if is_object(shape) else {})
    parts = [json_schema(part, (*outer, shape) if kind == "record" else outer) for part in shape.parts]
    if kind in SEQUENCES or kind == "deque":
        return {"type": "array", "items": parts[0]}
    if shape.flavor == "root":
        return parts[0]
    if shape.flavor == "NamedTuple":
        required = sum(field.required for field in shape.fields)
        return {"title": shape.title} | _row(parts) | {"minItems": required}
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
        parts = [part for branch, part in zip(shape.parts, parts, strict=True) if branch.kind != "absent"]
        parts = [part for index, part in enumerate(parts) if part not in parts[:index]]
        return {"anyOf": parts} if len(parts) > 1 else parts[0]
    return {
        "title": shape.title,
        "type": "object",
        "properties": {field.name: part for field, part in zip(shape.fields, parts, strict=True)},
        "required": [field.name for field in shape.fields if field.required],
        "additionalProperties": shape.is_pydantics and config_of(shape.cls).get("extra") != "forbid",
    }


def _row(parts: list[dict[str, Any]]) -> dict[str, Any]:
    items = {"prefixItems": parts} if parts else {}
    return {"type": "array", **items, "minItems": len(parts), "maxItems": len(parts)}
