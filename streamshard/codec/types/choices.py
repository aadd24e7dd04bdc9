"""The shapes that hold one of several things: enums, literals and unions."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, Flag
from typing import Any

from streamshard.codec.json.text import json_form, member_json
from streamshard.codec.types.constraints import any_of
from streamshard.codec.types.faults import Fault
from streamshard.codec.types.shapes import Shape, avro_name
from streamshard.errors import DeclarationError


def enum_shape(cls: type[Enum], where: str) -> Shape:
    if issubclass(cls, Flag):
        bits = [member.value for member in cls]
        return Shape(
            "flag", title=cls.__name__, cls=cls, symbols=[str(m.name) for m in cls], json_values=bits
        )
    if not len(cls):
        raise DeclarationError(f"{where}: the enum {cls.__name__} has no members. Give it one.")
    return Shape(
        "enum",
        title=cls.__name__,
        cls=cls,
        symbols=[avro_name(member.name) for member in cls],
        members=list(cls),
        json_values=[member_json(member) for member in cls],
    )


def literal_shape(values: Sequence[Any], where: str) -> Shape:
    by_symbol: dict[str, Any] = {}
    for value in values:
        if type(value) not in (str, int, bool, bytes, type(None)) and not isinstance(value, Enum):
            raise DeclarationError(
                f"{where}: a Literal cannot hold {value!r}. Use str, int, bool, bytes, None or enum members."
            )
        if type(value) is str:  # Doubling `_` keeps "a-b" apart from its own escaped form.
            plain = value.isascii() and value.isidentifier() and not value.startswith("_")
            symbol = value if plain else "_str_" + avro_name(value.replace("_", "__"))
        else:
            symbol = avro_name(
                f"_{type(value).__name__}_{value.name if isinstance(value, Enum) else value!r}"
            )
        by_symbol[symbol] = value
    symbols = sorted(by_symbol)
    members = [by_symbol[symbol] for symbol in symbols]
    try:
        return Shape("literal", symbols=symbols, members=members, json_values=json_form(members, 0))
    except Fault as fault:
        raise DeclarationError(f"{where}: {fault.text}.") from None


def union_shape(shapes: list[Shape], where: str) -> Shape:
    """Branches are sorted, as `typing` caches unions without regard to their order."""
    flat = [
        branch if branch is shape or branch.kind == "None" else branch.constrained(*shape.constraints)
        for shape in shapes
        for branch in shape.branches
    ]
    branches = [branch for branch in flat if branch.kind != "literal"]
    if len(branches) < len(flat):
        branches.append(
            literal_shape([v for part in flat if part.kind == "literal" for v in part.members], where)
        )
    by_label: dict[str, Shape] = {}
    for branch in branches:
        first = by_label.setdefault(branch.label, branch)
        if first.cls is not branch.cls:
            raise DeclarationError(f"{where}: two classes in the union are named {branch.label}. Rename one.")
        if first.constraints and first is not branch:
            either = (any_of(first.constraints, branch.constraints),)
            by_label[branch.label] = replace(first, constraints=either)
    parts = [by_label[label] for label in sorted(by_label, key=lambda label: (label != "None", label))]
    return Shape("union", parts) if len(parts) > 1 else parts[0]
