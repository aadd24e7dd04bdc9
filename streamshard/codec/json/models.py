"""Hands input to pydantic, which alone decides what a model makes of it.

The input is first freed of what only this package understands: former names, `$type`, a Decimal's digits.
"""

import json
from functools import lru_cache
from typing import Any, Protocol

from streamshard.codec.avro.trees import TYPE_KEY, is_object, key_style
from streamshard.codec.types.faults import MAX_DEPTH, Fault, refusal, too_deep
from streamshard.codec.types.scalars import ABSENT
from streamshard.codec.types.shapes import SEQUENCES, Shape


class Converter(Protocol):
    """What builds the parts of a value that pydantic must not."""

    by_name: bool

    def convert(self, shape: Shape, value: Any, depth: int) -> Any: ...

    def for_pydantic(self, shape: Shape | None, value: Any) -> Any: ...

    def named_record(self, shape: Shape, value: dict[Any, Any]) -> Shape | None: ...


def config_of(cls: Any) -> Any:
    return getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})


def validate(cls: Any, value: Any, *, by_name: bool) -> Any:
    """`by_name` also accepts a field's own name where it has an alias."""
    validator, options = cls.__pydantic_validator__, {"by_name": True} if by_name else {}
    try:
        try:
            text = json.dumps(value)
        except TypeError:  # It holds instances already.
            return validator.validate_python(value, strict=False, **options)
        return validator.validate_json(text, **options)
    except Exception as error:
        raise refusal(cls.__name__, error) from None


def prepare(converter: Converter, shape: Shape, value: Any, depth: int) -> Any:
    """Follows the shape only as far as the value does, since a validator may accept any form."""
    if depth > MAX_DEPTH:
        raise too_deep()
    if shape.flavor == "root":
        return prepare(converter, shape.parts[0], value, depth + 1)
    branches = [branch for branch in shape.branches if branch.kind not in ("None", "absent")]
    if isinstance(value, dict):
        named = converter.named_record(shape, value)
        if named is not None and len(branches) > 1:
            if named.kind != "record":  # pydantic would try the dict as each of the classes.
                raise Fault(f"the writer's record is {getattr(value, 'name', '')}, which {shape.label} lacks")
            return converter.convert(named, value, depth)
        branches = [branch for branch in branches if is_object(branch) or branch.kind in ("dict", "Decimal")]
        if len(branches) == 1 and is_object(branches[0]):
            return _fields(converter, branches[0], value, depth + 1)
        if len(branches) == 1 and branches[0].kind == "dict":
            return {
                key: prepare(converter, branches[0].parts[1], item, depth + 1) for key, item in value.items()
            }
    is_pairs = len(branches) == 1 and branches[0].kind == "dict" and key_style(branches[0].parts[0]) is None
    if isinstance(value, list) and is_pairs and converter.by_name:
        return converter.convert(branches[0], value, depth)
    items = [branch.parts[0] for branch in branches if branch.kind in (*SEQUENCES, "deque")]
    if isinstance(value, list) and items:
        return [prepare(converter, items[0], item, depth + 1) for item in value]
    return converter.for_pydantic(branches[0] if len(branches) == 1 else None, value)


def _fields(converter: Converter, record: Shape, value: dict[Any, Any], depth: int) -> dict[Any, Any]:
    known, prepared = _keys(record), {}
    for key, item in value.items():
        if item is ABSENT:
            continue
        if key in known:
            name, part = known[key]
            if name != key and name in value:
                raise Fault(f"{name!r} is given twice, once under a former name")
            try:
                prepared[name] = prepare(converter, part, item, depth)
            except Fault as fault:
                raise fault.under(f".{key}") from None
        elif key != TYPE_KEY:
            prepared[key] = converter.for_pydantic(None, item)
    return prepared


@lru_cache(maxsize=1024)
def _keys(record: Shape) -> dict[str, tuple[str, Shape]]:
    """For each key that may give a field: the key that pydantic should see, and the field's shape."""
    own: dict[str, tuple[str, Shape]] = {}
    aliased: dict[str, tuple[str, Shape]] = {}
    for field, part in record.named_parts():
        alias = getattr(
            getattr(record.cls, "__pydantic_fields__", {}).get(field.name), "validation_alias", None
        )
        aliases = [choice for choice in getattr(alias, "choices", [alias]) if isinstance(choice, str)]
        own |= {former: ([*aliases, field.name][0], part) for former in field.was}
        own[field.name] = field.name, part
        aliased |= {name: (name, part) for name in aliases}
    return own | aliased
