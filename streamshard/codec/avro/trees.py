"""Reads Avro by its writer's schema alone. A schema comes from a topic, so it is interpreted, not compiled.

In a tree a scalar is itself, an enum member is its index, a union is (index, tree), a dict is a list of
(key, value) pairs, a deque is (maxlen, items), and every other container or record is a list. A model's
list may end with the bits of its unset fields.
"""

import copy
from collections import deque
from collections.abc import Callable
from typing import Any

from streamshard.codec.avro import binary
from streamshard.codec.avro.schema import Schema, Schemas, writer_of
from streamshard.codec.json.text import json_from_avro, key_text
from streamshard.codec.types.containers import COLLECTIONS
from streamshard.codec.types.faults import MAX_DEPTH, too_deep, unreadable
from streamshard.codec.types.scalars import ABSENT, SCALARS
from streamshard.codec.types.shapes import CHOICES, SEQUENCES, Shape

TYPE_KEY = "$type"
COLLECTIONS_KEY = "collections"

_READERS: dict[str, Callable[[bytes, int], tuple[Any, int]]] = {
    "null": lambda data, at: (None, at),
    "boolean": binary.read_bool,
    "int": binary.read_long,
    "long": binary.read_long,
    "double": binary.read_double,
    "string": binary.read_text,
    "bytes": binary.read_bytes,
}


def read_tree(shape: Shape, data: bytes, where: str, *, at: int = binary.PREFIX_SIZE, depth: int = -1) -> Any:
    """The defaults suit a single object, whose own record does not count as a level."""
    try:
        tree, at = _read(shape, data, at, depth)
        binary.check_end(data, at)
    except Exception as error:
        raise unreadable(where, error) from None
    return tree


def _read(shape: Shape, data: bytes, at: int, depth: int) -> tuple[Any, int]:
    kind = shape.kind
    if kind in SCALARS:
        value, at = _READERS[SCALARS[kind].avro](data, at)
        return SCALARS[kind].from_avro(value), at
    if kind == "flag":
        return binary.read_long(data, at)
    if kind == "Json":
        text, at = binary.read_bytes(data, at)
        return json_from_avro(text, depth), at
    if kind in CHOICES:
        return binary.read_index(data, at, len(shape.symbols))
    if kind == "union":
        index, at = binary.read_index(data, at, len(shape.parts))
        value, at = _read(shape.parts[index], data, at, depth)
        return (index, value), at
    if depth >= MAX_DEPTH:
        raise too_deep()
    if kind in ("record", "row"):
        return _read_parts(shape, data, at, depth + 1)
    if kind == "deque":
        maxlen, at = binary.read_long(data, at)
        held, at = _read(Shape("list", shape.parts), data, at, depth)
        return (None if maxlen < 0 else maxlen, held), at
    items: list[Any] = []
    while True:
        count, at = binary.read_count(data, at)
        if not count:
            return items, at
        for _ in range(count):
            if kind == "dict":
                item, at = _read_parts(shape, data, at, depth + 1)
            else:
                item, at = _read(shape.parts[0], data, at, depth + 1)
            items.append(item)
        if len(items) > at:
            raise ValueError("an array has more items than bytes")


def _read_parts(shape: Shape, data: bytes, at: int, depth: int) -> tuple[list[Any], int]:
    values = []
    for part in shape.parts:
        value, at = _read(part, data, at, depth)
        values.append(value)
    if shape.tracks_unset:
        value, at = binary.read_bytes(data, at)
        values.append(value)
    return values, at


def decode_to_json(data: bytes, schemas: Schemas) -> Any:
    """The JSON form of any single object, for a reader that lacks the app's code."""
    writer = writer_of(data, schemas, "value")
    form = tree_to_json(writer.shape, read_tree(writer.shape, data, writer.shape.title))
    for name in collections_of(writer):
        form[name] = {"length": form[name]["length"]}
    return form


def collections_of(writer: Schema) -> list[str]:
    """The fields of a state's schema that hold only the header of a collection."""
    return [each.partition(":")[0] for each in writer.about.get(COLLECTIONS_KEY, "").split()]


def tree_to_json(shape: Shape, tree: Any) -> Any:
    kind = shape.kind
    if kind in SCALARS:
        return SCALARS[kind].to_json(tree)
    if kind in CHOICES:
        return copy.deepcopy(shape.json_values[tree])
    if kind in SEQUENCES or kind == "deque":
        return [tree_to_json(shape.parts[0], item) for item in (tree[1] if kind == "deque" else tree)]
    if kind == "union":
        branch = shape.parts[tree[0]]
        form = tree_to_json(branch, tree[1])
        return {TYPE_KEY: branch.title, **form} if needs_type_key(branch, shape) else form
    if kind == "dict":
        pairs = [list(map(tree_to_json, shape.parts, pair)) for pair in tree]
        return {key_text(key): item for key, item in pairs} if key_style(shape.parts[0]) else pairs
    if kind in ("record", "row"):
        values = list(map(tree_to_json, shape.parts, tree))
        if shape.flavor == "root":
            return values[0]
        return values if kind == "row" or shape.flavor == "NamedTuple" else _by_name(shape, values)
    return tree


def tree_to_plain(shape: Shape, tree: Any, *, hashable: bool = False) -> Any:
    """What `migrate` sees. A record is a dict; in a set or as a key, where no dict can be, a tuple."""
    kind = shape.kind
    if kind in CHOICES:
        value = copy.deepcopy(shape.json_values[tree])
        return shape.symbols[tree] if hashable and isinstance(value, list | dict) else value
    if kind == "union":
        branch = shape.parts[tree[0]]
        value = tree_to_plain(branch, tree[1], hashable=hashable)
        return {TYPE_KEY: branch.title, **value} if needs_type_key(branch, shape) and not hashable else value
    if kind in SEQUENCES:
        hashable = hashable or kind in ("set", "frozenset")
        return COLLECTIONS[kind]([tree_to_plain(shape.parts[0], item, hashable=hashable) for item in tree])
    if kind == "deque":
        return deque((tree_to_plain(shape.parts[0], item) for item in tree[1]), tree[0])
    if kind == "dict":
        key, item = shape.parts
        return {tree_to_plain(key, pair[0], hashable=True): tree_to_plain(item, pair[1]) for pair in tree}
    if kind in ("record", "row"):
        values = [tree_to_plain(*pair, hashable=hashable) for pair in zip(shape.parts, tree, strict=False)]
        return tuple(values) if kind == "row" or hashable else _by_name(shape, values)
    return tree


def _by_name(record: Shape, values: list[Any]) -> dict[str, Any]:
    return {name: value for name, value in zip(record.names, values, strict=True) if value is not ABSENT}


def key_style(key: Shape) -> str | None:
    """How keys name the members of a JSON object: as "text" or as "json". None means a list of pairs."""
    if key.kind in CHOICES:
        types = set(map(type, key.json_values))
        return "text" if types == {str} else "json" if types == {int} else None
    if key.kind in ("int", "bool", "float", "flag"):
        return "json"
    return "text" if key.kind in SCALARS else None


def needs_type_key(branch: Shape, union: Shape) -> bool:
    """Whether the JSON form of this branch could be taken for another record of the union."""
    return is_object(branch) and any(
        is_object(other) and other is not branch and _could_pass_for(branch, other) for other in union.parts
    )


def is_object(shape: Shape) -> bool:
    """Whether it is a record whose JSON form is an object of its fields."""
    return shape.kind == "record" and shape.flavor not in ("NamedTuple", "root")


def _could_pass_for(record: Shape, other: Shape) -> bool:
    theirs = {field.name: part for field, part in other.named_parts()}
    for field, part in record.named_parts():
        match = theirs.get(field.name)
        if match is None:
            if any(branch.kind == "absent" for branch in part.branches):
                continue
            return False
        is_tag = part.kind in CHOICES and match.kind in CHOICES
        if is_tag and not any(value in match.json_values for value in part.json_values):
            return False
    return True
