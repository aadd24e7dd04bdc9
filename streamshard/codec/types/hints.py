"""Turns type hints into shapes, and refuses those that cannot be stored."""

import dataclasses
import types
import typing
from collections.abc import Sequence
from enum import Enum, Flag
from typing import Annotated, Any, Final, Literal, TypeVar, Union, get_args, get_origin

from streamshard.codec.json.text import is_model, json_form, member_json
from streamshard.codec.types.faults import MAX_DEPTH, Fault
from streamshard.codec.types.scalars import KIND_OF_CLASS
from streamshard.codec.types.shapes import MISSING, Field, Json, Marker, Shape, avro_name
from streamshard.errors import DeclarationError

_SUPPORTED = (
    "Use None, bool, int, float, str, bytes, Decimal, UUID, date, datetime, timedelta, an enum, a Literal, "
    "a dataclass, a pydantic model, streamshard.Json, or a list, tuple, set, dict or union of those."
)
_EXAMPLES: dict[type, str] = {
    list: "list[int]",
    set: "set[str]",
    frozenset: "frozenset[str]",
    tuple: "tuple[int, ...]",
    dict: "dict[str, int]",
}


def shape_of(hint: Any, where: str) -> Shape:
    builder = _Builder()
    return builder.checked(builder.shape(hint, where, {}))


def shape_of_fields(name: str, fields: Sequence[Field], where: str) -> Shape:
    builder = _Builder()
    return builder.checked(builder.fill(Shape("record", title=name), fields, where, {}))


class _Builder:
    def __init__(self) -> None:
        self._named: dict[Any, Shape] = {}
        self._keys: list[tuple[Shape, str]] = []
        self._depth = 0

    def checked(self, shape: Shape) -> Shape:
        for key, where in self._keys:
            for part in key.reachable():
                if part.kind in ("list", "set", "dict", "Json") or (part.cls and part.cls.__hash__ is None):
                    raise DeclarationError(
                        f"{where}: {part.label} cannot be in a set or be a dict's key, as it is mutable. "
                        "Use a tuple, a frozenset or a frozen dataclass."
                    )
        return shape

    def shape(self, hint: Any, where: str, bound: dict[Any, Shape]) -> Shape:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise DeclarationError(
                f"{where[:200]}: the type is nested more than {MAX_DEPTH} levels deep. "
                "Only a dataclass or a model may refer to itself; streamshard.Json holds free-form data."
            )
        shape = self._shape(type(None) if hint is None else hint, where, bound)
        self._depth -= 1
        return shape

    def _shape(self, hint: Any, where: str, bound: dict[Any, Shape]) -> Shape:
        origin, args = get_origin(hint), get_args(hint)
        cls = origin or hint
        if origin is Annotated and any(note is Marker.JSON for note in args[1:]):
            return Shape("Json")
        if origin is Annotated or origin is Final:
            return self.shape(args[0], where, bound)
        if isinstance(hint, TypeVar) and hint in bound:
            return bound[hint]
        if isinstance(hint, typing.NewType):
            return self.shape(hint.__supertype__, where, bound)
        if type(cls).__name__ == "TypeAliasType":
            given = [self.shape(arg, where, bound) for arg in args]
            return self.shape(cls.__value__, where, dict(zip(cls.__type_params__, given, strict=False)))
        if origin is Literal:
            return _literal(args, where)
        if origin is Union or origin is types.UnionType:
            return _union([self.shape(arg, where, bound) for arg in args], where)
        if isinstance(cls, type):
            if cls in KIND_OF_CLASS:
                return Shape(KIND_OF_CLASS[cls])
            if cls in _EXAMPLES:
                return self._container(hint, cls, where, bound)
            if issubclass(cls, Enum):
                return self._named.setdefault(cls, _enum(cls, where))
            if dataclasses.is_dataclass(cls) or is_model(cls):
                return self._record(cls, [self.shape(arg, where, bound) for arg in args], where)
            if (cls.__module__, cls.__name__) == ("pydantic.types", "AwareDatetime"):
                return Shape("datetime")
        name = hint.__name__ if isinstance(hint, type) else repr(hint)
        raise DeclarationError(f"{where}: {name} is not a type that can be stored. {_SUPPORTED}")

    def _container(self, hint: Any, cls: type, where: str, bound: dict[Any, Shape]) -> Shape:
        args = get_args(hint)
        if cls is tuple and hasattr(hint, "__args__") and ... not in args:
            return Shape("row", [self.shape(arg, where, bound) for arg in args])
        if len(args) != (2 if cls in (dict, tuple) else 1):
            raise DeclarationError(f"{where}: say what the {cls.__name__} holds, as in {_EXAMPLES[cls]}.")
        parts = [self.shape(arg, where, bound) for arg in (args[:1] if cls is tuple else args)]
        if cls in (set, frozenset, dict):
            self._keys.append((parts[0], where))
        if _may_be_empty(parts[0]):
            # A union's index gives each item a byte, so that no count can exceed the size of the data.
            parts[0] = Shape("union", [parts[0]])
        return Shape(cls.__name__, parts)

    def _record(self, cls: Any, args: list[Shape], where: str) -> Shape:
        key = (cls, *((arg.label, *(part.cls for part in arg.reachable() if part.cls)) for arg in args))
        if key not in self._named:
            title = cls.__name__ + (f"[{', '.join(arg.label for arg in args)}]" if args else "")
            shape = self._named[key] = Shape("record", title=title, cls=cls)
            fields = _model_fields(cls, where) if is_model(cls) else self._dataclass_fields(cls, where)
            bound = dict(zip(getattr(cls, "__parameters__", ()), args, strict=False))
            for base in getattr(cls, "__orig_bases__", ()):
                if dataclasses.is_dataclass(get_origin(base)):
                    given = [self.shape(arg, where, bound) for arg in get_args(base)]
                    bound = dict(zip(get_origin(base).__parameters__, given, strict=False)) | bound
            self.fill(shape, fields, where if where == title else f"{where}: {title}", bound)
        return self._named[key]

    def fill(self, shape: Shape, fields: Sequence[Field], where: str, bound: dict[Any, Shape]) -> Shape:
        names = [name for field in fields for name in (field.name, *field.was)]
        for name in names:
            if names.count(name) > 1:
                raise DeclarationError(
                    f"{where}: {name!r} is the name or the former name of two fields. Give each its own."
                )
        shape.fields = list(fields)
        shape.parts = [self.shape(field.hint, f"{where}.{field.name}", bound) for field in fields]
        return shape

    def _dataclass_fields(self, cls: Any, where: str) -> list[Field]:
        try:
            try:
                hints = typing.get_type_hints(cls, include_extras=True)
            except NameError:  # A class that is local to a function may still name itself and its users.
                known = {shape.cls.__name__: shape.cls for shape in self._named.values()}
                hints = typing.get_type_hints(cls, localns=known | {cls.__name__: cls}, include_extras=True)
        except Exception as error:
            raise DeclarationError(
                f"{where}: the type hints of {cls.__name__} cannot be resolved ({error}). "
                "Define or import the types that they name at the top level of its module."
            ) from None
        for name, hint in hints.items():
            if isinstance(hint, dataclasses.InitVar) or hint is dataclasses.InitVar:
                raise DeclarationError(
                    f"{where}: {cls.__name__}.{name} is an InitVar, which is not stored. Make it a field."
                )
        return [
            Field(
                field.name,
                hints[field.name],
                MISSING if field.default is dataclasses.MISSING else field.default,
                None if field.default_factory is dataclasses.MISSING else field.default_factory,
                _former_names(field.metadata),
            )
            for field in dataclasses.fields(cls)
        ]


def _model_fields(cls: Any, where: str) -> list[Field]:
    if cls.model_config.get("extra") == "allow":
        raise DeclarationError(
            f'{where}: {cls.__name__} has extra="allow", and extra fields would not be stored. '
            "Declare them, or keep them in a field of type streamshard.Json."
        )
    cls.model_rebuild(raise_errors=False)
    return [
        Field(
            name,
            Json if any(note is Marker.JSON for note in info.metadata) else info.annotation,
            MISSING if info.is_required() or info.default_factory else info.default,
            None if getattr(info, "default_factory_takes_validated_data", False) else info.default_factory,
            _former_names(info.json_schema_extra if isinstance(info.json_schema_extra, dict) else {}),
        )
        for name, info in cls.model_fields.items()
    ]


def _former_names(notes: Any) -> tuple[str, ...]:
    was = notes.get("was", ())
    return (was,) if isinstance(was, str) else tuple(was)


def _may_be_empty(shape: Shape, outer: tuple[Shape, ...] = ()) -> bool:
    if shape.kind not in ("row", "record"):
        return shape.kind == "None"
    if shape in outer or (shape.fields and not shape.parts):  # It is recursive, so a branch or count ends it.
        return False
    return all(_may_be_empty(part, (*outer, shape)) for part in shape.parts)


def _enum(cls: type[Enum], where: str) -> Shape:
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


def _literal(values: Sequence[Any], where: str) -> Shape:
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


def _union(shapes: list[Shape], where: str) -> Shape:
    """Branches are sorted, as `typing` caches unions without regard to their order."""
    flat = [branch for shape in shapes for branch in shape.branches]
    branches = [branch for branch in flat if branch.kind != "literal"]
    if len(branches) < len(flat):
        branches.append(_literal([v for part in flat if part.kind == "literal" for v in part.members], where))
    by_label: dict[str, Shape] = {}
    for branch in branches:
        if by_label.setdefault(branch.label, branch).cls is not branch.cls:
            raise DeclarationError(f"{where}: two classes in the union are named {branch.label}. Rename one.")
    parts = [by_label[label] for label in sorted(by_label, key=lambda label: (label != "None", label))]
    return Shape("union", parts) if len(parts) > 1 else parts[0]
