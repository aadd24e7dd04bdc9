"""Decodes JSON in C, as far as msgspec checks a type just as `FromJson` does, and generates the rest.

Whatever this path accepts, `FromJson` accepts with the same result. It may raise anything, and its callers
then ask `FromJson`, which accepts more and words the errors.
"""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Union
from uuid import UUID

import msgspec

from streamshard.codec.avro.binary import MAX_INT, MIN_INT
from streamshard.codec.avro.codegen import CodeBuilder, Lines, indent
from streamshard.codec.avro.decoders import instance
from streamshard.codec.json.fromjson import FromJson
from streamshard.codec.records import ValueCodec
from streamshard.codec.types.scalars import SCALARS, USUAL
from streamshard.codec.types.shapes import CHOICES, MISSING, Shape
from streamshard.errors import DeclarationError

_EXACT: dict[str, Any] = {
    "None": None,
    "bool": bool,
    "str": str,
    "int": Annotated[int, msgspec.Meta(ge=MIN_INT, le=MAX_INT)],
    "float": Annotated[float, msgspec.Meta(gt=-(2.0**53), lt=2.0**53)],  # There every int is exact.
}
_PARSED = {"UUID": UUID, "date": date, "datetime": datetime, "Decimal": Decimal}
_NEVER: Any = Literal["\0"]
_MAX_DEPTH = 8


class Structs:
    def __init__(self, source: CodeBuilder, converter: type[FromJson], *, is_foreign: bool = False) -> None:
        self._source = source
        self._converter = converter
        self._is_foreign = is_foreign

    def plan(
        self, shape: Shape, name: str, depth: int = 0, unexpected: Sequence[str] = ()
    ) -> tuple[Any, Lines]:
        """The type to decode, and the lines that turn the variable `name` from that into the value.

        `unexpected` are keys of a record that the careful path must see, although unknown ones are ignored.
        """
        constant = self._source.constant
        if depth < _MAX_DEPTH and all(
            each.parse is None and each.is_repeatable for each in shape.constraints
        ):
            hint, lines = self._native(shape, name, depth, unexpected)
            if hint is not Any:
                return hint, lines + [
                    f"{name} = {constant(each.check)}({name})" for each in shape.constraints
                ]
        converter, checked = self._converter, ValueCodec(shape, self._source.where).checked
        return Any, [
            f"{name} = {constant(lambda value: checked(converter().convert(shape, value, depth)))}({name})"
        ]

    def _native(self, shape: Shape, name: str, depth: int, unexpected: Sequence[str]) -> tuple[Any, Lines]:
        kind, constant = shape.kind, self._source.constant
        if kind in _EXACT:
            return _EXACT[kind], []
        if kind in _PARSED:
            hint, usual = _PARSED[kind], USUAL.get(kind)
            check = f"{name} = {constant(SCALARS[kind].check)}({name})"
            return hint, [f"if not ({usual.format(name)}): {check}"] if usual else []
        if kind in CHOICES and all(type(form) is str for form in shape.json_values):
            members = dict(zip(reversed(shape.json_values), reversed(shape.members), strict=True))
            return str, [f"{name} = {constant(members)}[{name}]"]
        if kind == "union":
            return self._union(shape, name, depth)
        if kind in ("list", "tuple") or (
            kind == "dict" and not shape.flavor and _is_any_text(shape.parts[0])
        ):
            return self._container(shape, name, depth)
        if kind == "record" and only_assigns(shape):
            return self._record(shape, name, depth, unexpected)
        return Any, []

    def _union(self, shape: Shape, name: str, depth: int) -> tuple[Any, Lines]:
        others = [part for part in shape.parts if part.kind != "None"]
        if len(others) == 1 and len(shape.parts) == 2 and not shape.constraints:
            hint, lines = self.plan(others[0], name, depth)
            if hint is not Any:
                return Union[hint, None], [f"if {name} is not None:", *indent(lines)] if lines else []  # noqa: UP007
        elif all(part.kind in ("bool", "int", "str") and not part.constraints for part in others):
            return Union[tuple(_EXACT[part.kind] for part in shape.parts)], []  # noqa: UP007
        return Any, []

    def _container(self, shape: Shape, name: str, depth: int) -> tuple[Any, Lines]:
        item, key = self._source.name("item"), self._source.name("key")
        hint, lines = self.plan(shape.parts[-1], item, depth + 1)
        pairs = f"{name}.items()" if shape.kind == "dict" else f"enumerate({name})"
        if lines:
            lines = [f"for {key}, {item} in {pairs}:", *indent([*lines, f"{name}[{key}] = {item}"])]
        if shape.kind == "tuple":
            lines.append(f"{name} = tuple({name})")
        return dict[str, hint] if shape.kind == "dict" else list[hint], lines  # type: ignore[valid-type]

    def _record(self, shape: Shape, name: str, depth: int, unexpected: Sequence[str]) -> tuple[Any, Lines]:
        try:
            defaults = {
                field.name: ValueCodec(part, field.name).default_maker(field)
                for field, part in shape.named_parts()
                if not field.required
            }
        except DeclarationError:
            return Any, []
        struct, lines, variables = self.fields(shape, name, defaults, depth + 1, unexpected)
        return struct, [*lines, *instance(self._source, shape, variables), f"{name} = value"]

    def fields(
        self,
        record: Shape,
        name: str,
        defaults: dict[str, Callable[[], Any]],
        depth: int = 0,
        unexpected: Sequence[str] = (),
    ) -> tuple[type, Lines, dict[str, str]]:
        """A struct, the lines to run on the one in the variable `name`, and an expression for each field."""
        specs: list[Any] = []
        lines: Lines = []
        values = {}
        for index, (field, part) in enumerate(record.named_parts()):
            item, slot = self._source.name("item"), f"item{index}"
            hint, steps = self.plan(part, item, depth)
            default: Any = msgspec.NODEFAULT
            if field.default is not MISSING and part.is_atom and not steps:
                default = defaults[field.name]()
            elif not field.required:
                default, make = MISSING, self._source.constant(defaults[field.name])
                test = f"if {item} is {self._source.constant(MISSING)}: {item} = {make}()"
                steps = [test, *(["else:", *indent(steps)] if steps else [])]
            specs.append((slot, hint, msgspec.field(name=field.name, default=default)))
            lines += [f"{item} = {name}.{slot}", *steps] if steps else []
            values[field.name] = item if steps else f"{name}.{slot}"
        if self._is_foreign:
            watched = {*unexpected, *(former for field in record.fields for former in field.was)}
            for index, key in enumerate(sorted(watched - values.keys())):
                specs.append((f"other{index}", _NEVER, msgspec.field(name=key, default=None)))
        struct = msgspec.defstruct(
            "Fields", specs, kw_only=True, forbid_unknown_fields=not self._is_foreign, gc=False
        )
        return struct, lines, values


def _is_any_text(shape: Shape) -> bool:
    return shape.kind == "str" and not shape.constraints


def only_assigns(record: Shape) -> bool:
    """Whether it is a dataclass, not recursive, whose constructor only assigns its fields."""
    cls = record.cls
    return (
        not record.flavor
        and not hasattr(cls, "__post_init__")
        and getattr(getattr(cls.__init__, "__code__", None), "co_filename", "") == "<string>"
        and (cls.__setattr__ is object.__setattr__ or cls.__dataclass_params__.frozen)
        and cls.__new__ is object.__new__
        and all(field.init for field in cls.__dataclass_fields__.values())
        and all(name.isascii() and name.isidentifier() for name in record.names)
        and not any(part.cls is cls for field in record.parts for part in field.reachable())
    )
