"""Finds the value of a declared type that equals one of another class, such as the member for "red"."""

from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from streamshard.codec.types.equal import builtin
from streamshard.codec.types.faults import Fault, wrong
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import CHOICES, Shape, rebuild

_NUMBERS = ("int", "float", "Decimal")


def equal_value(shape: Shape, value: Any) -> Any:
    """For a value that is of none of the shape's own classes. The result is of one."""
    plain = builtin(value)

    def preference(branch: Shape) -> tuple[bool, int]:
        is_its_class = branch.kind in SCALARS and SCALARS[branch.kind].cls is type(plain)
        return not is_its_class, _NUMBERS.index(branch.kind) if branch.kind in _NUMBERS else -1

    for branch in sorted(shape.branches, key=preference):
        with suppress(Fault):
            found = _in_branch(branch, value, plain)
            if type(found) is not type(value):
                return found
    if shape.kind in SCALARS:
        SCALARS[shape.kind].check(value)
    raise wrong(shape.label, value)


def _in_branch(branch: Shape, value: Any, plain: Any) -> Any:
    if branch.kind in SCALARS:
        return SCALARS[branch.kind].check(value)
    if branch.kind in CHOICES:
        wanted = value.value if branch.flavor == "values" and type(value) is branch.cls else plain
        if isinstance(value, Enum) and branch.cls not in (None, type(value)):
            return value  # A member of another enum is a mistake, whatever its value.
        return next((m for m in branch.members if type(builtin(m)) is type(wanted) and m == wanted), value)
    if branch.kind == "flag" and issubclass(branch.cls, int) and type(value) is int:
        with suppress(ValueError):
            return branch.cls(value) if branch.cls(value) == value else value
    if branch.flavor == "NamedTuple" and type(value) is tuple and len(value) == len(branch.fields):
        return tuple.__new__(branch.cls, value)
    if branch.is_pydantics and type(value) is getattr(branch.cls, "__pydantic_generic_metadata__", {}).get(
        "origin"
    ):
        return rebuild(branch.cls, dict(vars(value)), set(branch.names) - value.model_fields_set)
    if branch.kind in ("set", "frozenset") and isinstance(value, set | frozenset | type({}.keys())):
        return set(value) if branch.kind == "set" else frozenset(value)
    if (branch.kind == "dict" or branch.flavor == "TypedDict") and isinstance(value, Mapping):
        return dict(value)
    return value
