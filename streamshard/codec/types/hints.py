"""Turns type hints into shapes, and refuses those that cannot be stored."""

import types
import typing
from collections import Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Annotated, Any, Final, Literal, Self, TypeVar, Union, get_args, get_origin

from streamshard.codec.types import annotations, classes, containers
from streamshard.codec.types.choices import enum_shape, literal_shape, union_shape
from streamshard.codec.types.constraints import checked, constraint_of, except_for
from streamshard.codec.types.faults import MAX_DEPTH, Fault
from streamshard.codec.types.scalars import ABSENT, KIND_OF_CLASS, SCALARS
from streamshard.codec.types.shapes import MISSING, Field, Marker, Shape
from streamshard.codec.types.textual import textual_kind
from streamshard.errors import DeclarationError

_SUPPORTED = (
    "Use None, bool, int, float, str, bytes, Decimal, UUID, date, time, datetime, timedelta, Path, an enum, "
    "a Literal, a dataclass, a TypedDict, a NamedTuple, a pydantic model, streamshard.Json, "
    "or a container or a union of those."
)
_CONTAINERS: dict[Any, tuple[str, ...]] = {
    **dict.fromkeys((list, abc.MutableSequence), ("list",)),
    **dict.fromkeys((set, abc.MutableSet), ("set",)),
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping, defaultdict, Counter, OrderedDict), ("dict",)),
    **dict.fromkeys((abc.Sequence, abc.Collection), ("list", "tuple")),
    abc.Set: ("set", "frozenset"),
    frozenset: ("frozenset",),
    tuple: ("tuple",),
    deque: ("deque",),
}
"""The kinds that each stands for. With two, a value reads back as the one that it was."""

_PYDANTIC_STAND_INS: dict[str, Any] = {
    **dict.fromkeys(("AwareDatetime", "PastDatetime", "FutureDatetime"), datetime),
    **dict.fromkeys(("PastDate", "FutureDate"), date),
    "EmailStr": str,
    "IPvAnyAddress": IPv4Address | IPv6Address,
    "IPvAnyNetwork": IPv4Network | IPv6Network,
    "ByteSize": int,
}
"""Classes that are only a constraint on another."""


def shape_of(hint: Any, where: str) -> Shape:
    builder = _Builder()
    return builder.checked(builder.shape(hint, _Place(where)))


def shape_of_fields(name: str, fields: Sequence[Field], where: str) -> Shape:
    builder = _Builder()
    return builder.checked(builder.fill(Shape("record", title=name), fields, _Place(where)))


@dataclass(frozen=True)
class _Place:
    where: str
    record: Shape | None = None
    """The class whose field this is."""
    is_nested: bool = False

    @property
    def is_pydantics(self) -> bool:
        """There pydantic enforces the constraints itself."""
        return self.record is not None and self.record.is_pydantics


class _Builder:
    def __init__(self) -> None:
        self._named: dict[Any, Shape] = {}
        self._keys: list[tuple[Shape, str]] = []
        self._defaultdicts: list[tuple[Shape, str]] = []
        self._depth = 0

    def checked(self, shape: Shape) -> Shape:
        for key, where in self._keys:
            for part in key.reachable():
                is_mutable = part.kind in ("list", "set", "dict", "deque", "Json")
                if is_mutable or (part.cls and part.cls.__hash__ is None):
                    raise DeclarationError(
                        f"{where}: {part.label} cannot be in a set or be a dict's key, as it is mutable. "
                        "Use a tuple, a frozenset or a frozen dataclass."
                    )
        for part, where in self._defaultdicts:
            if part.detail is None:
                raise DeclarationError(
                    f"{where}: the type does not say what this defaultdict gives for a missing key. "
                    "Give it a default that does, such as defaultdict(lambda: ...)."
                )
        return shape

    def shape(self, hint: Any, place: _Place) -> Shape:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise DeclarationError(
                f"{place.where[:200]}: the type is nested more than {MAX_DEPTH} levels deep. "
                "Only a class may refer to itself; streamshard.Json holds free-form data."
            )
        shape = self._shape(type(None) if hint is None else hint, place)
        self._depth -= 1
        return shape

    def _shape(self, hint: Any, place: _Place) -> Shape:
        origin, args = get_origin(hint), get_args(hint)
        cls = origin or hint
        is_pydantics = str(getattr(cls, "__module__", "")).startswith("pydantic.")
        if origin is Annotated:
            shape = Shape("Json") if any(n is Marker.JSON for n in args[1:]) else self.shape(args[0], place)
            return self._constrained(shape, args[0], args[1:], place)
        if (hint is Any and place.is_nested) or (
            is_pydantics and getattr(cls, "__name__", "") == "JsonValue"
        ):
            return Shape("Json")
        if hint is typing.LiteralString:
            return Shape("str")
        if origin is Final:
            return self.shape(args[0], place)
        if hint is Self and place.record is not None:
            return place.record
        if isinstance(hint, TypeVar):
            return self.shape(annotations.unbound(hint), place)
        if isinstance(hint, typing.NewType):
            return self.shape(hint.__supertype__, place)
        if type(cls).__name__ == "TypeAliasType":
            bound = dict(zip(cls.__type_params__, args, strict=False))
            return self.shape(annotations.substitute(cls.__value__, bound), place)
        if origin is Literal:
            return literal_shape(args, place.where)
        if origin is Union or origin is types.UnionType:
            return union_shape([self.shape(arg, place) for arg in args], place.where)
        if is_pydantics and (base := _PYDANTIC_STAND_INS.get(getattr(cls, "__name__", ""))):
            return self._constrained(self.shape(base, place), hint, None, place)
        if isinstance(cls, type) and (found := self._class(hint, cls, place)):
            return found
        name = hint.__name__ if isinstance(hint, type) else repr(hint)
        raise DeclarationError(f"{place.where}: {name} is not a type that can be stored. {_SUPPORTED}")

    def _class(self, hint: Any, cls: type, place: _Place) -> Shape | None:
        if kind := KIND_OF_CLASS.get(cls) or textual_kind(cls):
            return Shape(kind)
        if cls in _CONTAINERS:
            return self._container(hint, cls, replace(place, is_nested=True))
        if issubclass(cls, Enum):
            shape = self._named.setdefault(cls, enum_shape(cls, place.where))
            config = getattr(place.record and place.record.cls, "model_config", {})
            if shape.kind == "enum" and config.get("use_enum_values"):
                return replace(shape, flavor="values", members=[each.value for each in cls], original=shape)
            return shape
        flavor = classes.record_flavor(cls)
        return None if flavor is None else self._record(cls, flavor, get_args(hint), place)

    def _constrained(self, shape: Shape, hint: Any, notes: Sequence[Any] | None, place: _Place) -> Shape:
        if place.is_pydantics:
            return shape
        try:
            constraint = constraint_of(hint, notes, SCALARS.get(shape.kind))
        except Exception as error:
            raise DeclarationError(f"{place.where}: its constraints cannot be applied: {error}") from None
        return shape.constrained(constraint) if constraint else shape

    def _container(self, hint: Any, cls: type, place: _Place) -> Shape:
        args, kinds = get_args(hint), _CONTAINERS[cls]
        if cls is tuple and hasattr(hint, "__args__") and ... not in args:
            return Shape("row", [self.shape(arg, place) for arg in args])
        if cls is Counter and args:
            args = (*args, int)
        if not args and place.is_pydantics:
            args = (str, Any) if cls is dict else (Any,) if cls is list else ()
        if len(args) != (2 if kinds[0] in ("dict", "tuple") else 1):
            example = (
                "str" if cls is Counter else {"dict": "str, int", "tuple": "int, ..."}.get(kinds[0], "int")
            )
            name = cls.__name__
            raise DeclarationError(f"{place.where}: say what the {name} holds, as in {name}[{example}].")
        parts = [self.shape(arg, place) for arg in (args[:1] if cls is tuple else args)]
        if kinds[0] in ("set", "frozenset", "dict"):
            self._keys.append((parts[0], place.where))
        if _may_be_empty(parts[0]):
            # A union's index gives each item a byte, so that no count can exceed the size of the data.
            parts[0] = Shape("union", [parts[0]])
        flavor = cls.__name__ if cls.__name__ in containers.DICTS else ""
        shape = union_shape([Shape(kind, parts, flavor=flavor) for kind in kinds], place.where)
        if cls is defaultdict:
            self._defaultdicts.append((shape, place.where))
            shape.detail = containers.empty_value(parts[1])
        return shape

    def _record(self, cls: Any, flavor: str, args: Sequence[Any], place: _Place) -> Shape:
        given = [self.shape(arg, _Place(place.where, is_nested=True)) for arg in args]
        # Arguments with the same label share a record, unless they ask for more than their label says.
        parts = [part for arg in given for part in arg.reachable()]
        is_refined = any(part.constraints or part.flavor for part in parts)
        key = (cls, *(arg.label for arg in given), *(part.cls for part in parts), is_refined and repr(args))
        if key not in self._named:
            title = cls.__name__ + (f"[{', '.join(arg.label for arg in given)}]" if args else "")
            shape = self._named[key] = Shape("record", title=title, cls=cls, flavor=flavor)
            known = {each.cls.__name__: each.cls for each in self._named.values()}
            fields = classes.fields_of(cls, args, known, place.where)
            shape.tracks_unset = flavor == "model" and not all(
                f.is_required() for f in cls.model_fields.values()
            )
            where = title if place.where == title else f"{place.where}: {title}"
            self.fill(shape, fields, _Place(where, shape, is_nested=True))
        return self._named[key]

    def fill(self, shape: Shape, fields: Sequence[Field], place: _Place) -> Shape:
        """Changes the lists in place, since a constrained copy of a recursive record shares them."""
        names = [name for field in fields for name in (field.name, *field.was)]
        for name in names:
            if names.count(name) > 1:
                raise DeclarationError(
                    f"{place.where}: {name!r} is the name or former name of two fields. Give each its own."
                )
        shape.fields += fields
        shape.parts += [self._field(f, replace(place, where=f"{place.where}.{f.name}")) for f in fields]
        return shape

    def _field(self, field: Field, place: _Place) -> Shape:
        shape = self.shape(field.hint, place)
        containers.follow_default(shape, field)
        if shape.constraints and field.default is not MISSING:
            try:
                checked(shape.constraints, field.default)
            except Fault:
                shape.constraints = tuple(except_for(field.default, each) for each in shape.constraints)
        return union_shape([shape, Shape("absent")], place.where) if field.default is ABSENT else shape


def _may_be_empty(shape: Shape, outer: tuple[Shape, ...] = ()) -> bool:
    if shape.kind not in ("row", "record"):
        return shape.kind == "None"
    if shape in outer or (shape.fields and not shape.parts):  # It is recursive, so a branch or count ends it.
        return False
    return not shape.tracks_unset and all(_may_be_empty(part, (*outer, shape)) for part in shape.parts)
