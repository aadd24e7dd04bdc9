"""A type as the codecs see it. `hints` builds shapes from type hints, and `avsc` from a stored schema."""

import copy
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Annotated, Any, Final, TypeAlias

from streamshard.codec.json.text import is_model
from streamshard.codec.types.constraints import Constraint
from streamshard.codec.types.scalars import ABSENT, SCALARS


class Marker(Enum):
    MISSING = "MISSING"
    JSON = "JSON"

    def __repr__(self) -> str:
        return self.name


MISSING: Final[Any] = Marker.MISSING

Json: TypeAlias = Annotated[Any, Marker.JSON]
"""Any JSON value: None, a bool, a number, a str, or lists and dicts of those."""

SEQUENCES: Final = ("list", "tuple", "set", "frozenset")
CHOICES: Final = ("enum", "literal")


@dataclass(frozen=True)
class Field:
    """A field of an entity, or an argument. `was` holds its former names."""

    name: str
    hint: Any
    default: Any = MISSING
    default_factory: Callable[[], Any] | None = None
    was: tuple[str, ...] = ()

    @property
    def required(self) -> bool:
        return self.default is MISSING and self.default_factory is None

    def default_value(self) -> Any:
        """The default itself, not a copy."""
        return self.default if self.default_factory is None else self.default_factory()


@dataclass(eq=False, repr=False)
class Shape:
    """`kind` is in SCALARS, SEQUENCES or CHOICES, or is flag, Json, dict, deque, row, record or union.

    A row is a tuple of fixed length. Records may form cycles. A stored schema's shapes have no `cls`.
    """

    kind: str
    parts: list["Shape"] = field(default_factory=list)
    """The item; the key and the value; the positions; the fields; or the branches."""
    title: str = ""
    cls: Any = None
    fields: list[Field] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)
    members: list[Any] = field(default_factory=list)
    json_values: list[Any] = field(default_factory=list)
    flavor: str = ""
    """Of a record that is no plain dataclass: TypedDict, NamedTuple, or pydantic's model, root or validated.
    Of a dict: Counter, defaultdict or OrderedDict. Of an enum that a model holds by its values: values."""
    detail: Any = None
    """A defaultdict's factory, or the `maxlen` of a deque's default."""
    tracks_unset: bool = False
    """Whether a bit for each field follows the fields, to say that a model's was left to its default."""
    constraints: tuple[Constraint, ...] = ()
    original: "Shape | None" = None
    """The shape of which this is a variant, with the same place in a schema."""

    @property
    def is_pydantics(self) -> bool:
        return self.flavor in ("model", "root", "validated")

    @property
    def has_constraints(self) -> bool:
        return any(part.constraints for part in self.reachable())

    def constrained(self, *constraints: Constraint) -> "Shape":
        """A class's shape is shared between its uses, so it is copied."""
        shape = replace(self, original=self.original or self) if self.cls and constraints else self
        shape.constraints += constraints
        return shape

    @property
    def label(self) -> str:
        """The type, as a user would write it."""
        if self.title:
            return self.title
        if self.kind == "literal":
            return f"Literal[{', '.join(map(repr, self.json_values))}]"
        labels = [part.label for part in self.parts if part.kind != "absent"]
        if self.kind == "union":
            return " | ".join(sorted(labels, key="None".__eq__))
        if self.kind == "tuple":
            labels.append("...")
        if self.kind == "row":
            return f"tuple[{', '.join(labels) or '()'}]"
        return f"{self.kind}[{', '.join(labels)}]" if labels else self.kind

    @property
    def branches(self) -> list["Shape"]:
        return self.parts if self.kind == "union" else [self]

    @property
    def is_atom(self) -> bool:
        """Whether its values are immutable and hold no others."""
        return all(part.kind in SCALARS or part.kind in (*CHOICES, "flag") for part in self.branches)

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def named_parts(self) -> Iterator[tuple[Field, "Shape"]]:
        return zip(self.fields, self.parts, strict=True)

    def reachable(self) -> list["Shape"]:
        found = [self]
        for shape in found:
            found.extend(part for part in dict.fromkeys(shape.parts) if part not in found)
        return found


def avro_name(text: str) -> str:
    """Avro's names are ASCII identifiers."""
    name = re.sub(r"[^A-Za-z0-9_]", lambda found: f"_{ord(found[0]):x}_", text)
    return name if name and not name[0].isdigit() else f"_{name}"


def unset_bits(model: Any, names: list[str]) -> bytes:
    given = model.__pydantic_fields_set__
    bits = sum(1 << index for index, name in enumerate(names) if name not in given)
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")


def unset_names(data: bytes, names: list[str]) -> list[str]:
    bits = int.from_bytes(data[: len(names)], "little")
    return [name for index, name in enumerate(names) if bits >> index & 1]


def rebuild(cls: Any, values: dict[str, Any], unset: Collection[str] = ()) -> Any:
    """An instance with exactly these fields. No validator gets to change or refuse what was stored."""
    if is_model(cls):
        instance = cls.model_construct(_fields_set=values.keys() - unset, **values)
        vars(instance).update(values)
        return instance
    if issubclass(cls, dict):
        return {name: value for name, value in values.items() if value is not ABSENT}
    if issubclass(cls, tuple):
        return tuple.__new__(cls, values.values())
    instance = object.__new__(cls)
    for name, value in values.items():
        object.__setattr__(instance, name, value)
    if hasattr(cls, "__post_init__") and hasattr(instance, "__dict__"):
        # It may derive attributes that are not fields. It gets a copy, as it may also change fields.
        with suppress(Exception):
            probe = copy.deepcopy(instance)
            probe.__post_init__()
            vars(instance).update({name: value for name, value in vars(probe).items() if name not in values})
    return instance
