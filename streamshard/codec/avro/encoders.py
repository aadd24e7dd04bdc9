"""Generates the code that checks a value and appends its Avro form to the bytearray `out`.

Scalars are written inline. Each container and record gets a function, which takes its depth.
"""

import keyword
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from streamshard.codec.avro.binary import long_bytes, time_bytes
from streamshard.codec.avro.codegen import CodeBuilder, Lines, as_tuple, attempt, indent, under
from streamshard.codec.types.branches import equal_value
from streamshard.codec.types.constraints import Constraint
from streamshard.codec.types.faults import MAX_DEPTH, Fault, show, wrong
from streamshard.codec.types.scalars import SCALARS, USUAL
from streamshard.codec.types.shapes import CHOICES, SEQUENCES, Shape

_CONTAINERS = {
    "list": "list",
    "tuple": "tuple",
    "row": "tuple",
    "set": "set",
    "frozenset": "frozenset",
    "dict": "dict",
    "deque": "deque",
}


def is_attribute_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _long(value: str) -> Lines:
    return [f"out += SMALL_LONGS[{value}] if -8192 <= {value} < 8192 else long_bytes({value})"]


def _size(value: str) -> Lines:
    return [f"size = len({value})", "out += SMALL_LONGS[size] if size < 8192 else long_bytes(size)"]


def _sized(value: str) -> Lines:
    return [*_size(value), f"out += {value}"]


def _pack_floats(out: bytearray, items: Any) -> bool:
    if list(map(type, items)).count(float) != len(items):
        return False
    out += struct.pack(f"<{len(items)}d", *items)
    return True


def _write_first_fit(out: bytearray, value: Any, depth: int, label: str, *branches: Any) -> None:
    """For branches that the value's own type cannot tell apart, such as list[int] | list[str]."""
    start = len(out)
    for write in branches:
        try:
            write(out, value, depth)
        except Fault:
            del out[start:]
        else:
            return
    raise wrong(label, value)


def _unknown_key(value: dict[Any, Any], shape: Shape) -> Fault:
    name = next(name for name in value if name not in shape.names)
    return Fault(f"{shape.title} has no key {show(name)}, so it would not be stored")


class Encoders:
    """`enforces` picks the constraints to check. By default there are none, as for what was stored."""

    def __init__(self, source: CodeBuilder, enforces: Callable[[Constraint], bool] = lambda _: False) -> None:
        self._source = source
        self._enforces = enforces
        self._functions: dict[Shape, str] = {}
        self._exact: Encoders | None = None
        """A twin that converts no value, so that [1.0] stays what it is in list[int] | list[float]."""

    def write(self, shape: Shape, value: str, depth: str = "0") -> Lines:
        """`value` is the name of a variable."""
        lines = []
        is_inline = shape.kind in ("int", "str", "bytes", "bool", "None", "flag", *CHOICES)
        if is_inline or (self._exact is self and shape.kind in SCALARS):
            lines = [self._convert(shape, value)]
        return lines + self._write_branch(shape, value, depth)

    def _convert(self, shape: Shape, value: str) -> str:
        return f"if not ({self._test(shape, value)}): {self._conversion(shape, value)}"

    def _conversion(self, shape: Shape, value: str) -> str:
        if self._exact is self:
            return f"raise wrong({shape.label!r}, {value})"
        return f"{value} = {self._source.constant(partial(equal_value, shape))}({value})"

    def _write_branch(self, shape: Shape, value: str, depth: str) -> Lines:
        checks = [self._source.constant(each.check) for each in shape.constraints if self._enforces(each)]
        lines = [f"{value} = {check}({value})" for check in checks]
        if lines and shape.kind != "Json" and shape.kind != "union":  # A validator may return anything.
            lines.append(self._convert(shape, value))
        return lines + (self._union if shape.kind == "union" else self._write_tested)(shape, value, depth)

    def _test(self, shape: Shape, value: str) -> str:
        """An expression that says whether the value belongs to this branch of a union."""
        constant = self._source.constant
        if shape.kind == "None":
            return f"{value} is None"
        if container := _container(shape):
            return f"isinstance({value}, {container})"
        if _goes_by_value(shape):
            types = constant(frozenset(map(type, shape.members)))
            return f"type({value}) in {types} and (type({value}), {value}) in {self._indexes(shape)}"
        return f"type({value}) is {constant(shape.cls or SCALARS[shape.kind].cls)}"

    def _indexes(self, shape: Shape) -> str:
        keys = [
            (type(member), member) if _goes_by_value(shape) else member._name_ for member in shape.members
        ]
        return self._source.constant({key: long_bytes(index) for index, key in enumerate(keys)})

    def _write_tested(self, shape: Shape, value: str, depth: str) -> Lines:
        kind = shape.kind
        if kind in ("None", "absent"):
            return []
        if kind == "bool":
            return [f"out.append({value})"]
        if kind == "int":
            return _long(value)
        if kind == "float":
            return [f"out += pack_double({value} if type({value}) is float else check_float({value}))"]
        if kind == "bytes":
            return _sized(value)
        if kind == "str":
            encode = [f"raw = {value}.encode()"]
            return attempt(encode, "UnicodeEncodeError", f"raise not_unicode({value})") + _sized("raw")
        if kind == "Json":
            return [f"raw = json_to_avro({value}, {depth})", *_sized("raw")]
        if kind == "flag":
            return [f"out += long_bytes({value}._value_)"]
        if kind in CHOICES:
            key = f"type({value}), {value}" if _goes_by_value(shape) else f"{value}._name_"
            lookup = [f"out += {self._indexes(shape)}[{key}]"]
            return attempt(lookup, "KeyError", f"raise wrong({'a member of ' + shape.label!r}, {value})")
        if kind in SCALARS:
            scalar, constant = SCALARS[kind], self._source.constant
            if kind in USUAL:
                usual = f"{self._test(shape, value)} and {USUAL[kind].format(value)}"
                check = f"if not ({usual}): {value} = {constant(scalar.check)}({value})"
                if kind == "datetime":
                    return [check, f"out += {constant(time_bytes)}({value})"]
                return [check, f"raw = str({value}).encode()", *_sized("raw")]
            raw = f"{constant(scalar.to_avro)}({constant(scalar.check)}({value}))"
            if scalar.avro == "string":
                return [f"raw = {raw}.encode()", *_sized("raw")]
            return [f"out += long_bytes({raw})"]
        return [f"{self._function(shape)}(out, {value}, {depth})"]

    def _union(self, shape: Shape, value: str, depth: str) -> Lines:
        groups: dict[Any, list[Shape]] = {}
        for part in sorted(shape.parts, key=_precedence):
            groups.setdefault(_container(part) or part.cls or part.kind, []).append(part)
        json = groups.pop("Json", None)
        cases = []
        for group in groups.values():
            body = self._branch(shape, group[0], value, depth)
            if len(group) > 1 or (json and _container(group[0]) in ("list", "dict")):
                body = self._first_fit(shape, group + (json or []), value, depth)
            cases.append((self._test(group[0], value), body))
        lines: Lines = []
        for test, body in cases:
            lines += [f"{'elif' if lines else 'if'} {test}:", *indent(body)]
        if json:
            otherwise = self._branch(shape, json[0], value, depth)
            return [*lines, "else:", *indent(otherwise)] if lines else otherwise
        again = [self._conversion(shape, value), "continue"]
        return ["while True:", *indent([*lines, "else:", *indent(again), "break"])]

    def _branch(self, union: Shape, part: Shape, value: str, depth: str) -> Lines:
        return [f"out += {long_bytes(union.parts.index(part))!r}", *self._write_branch(part, value, depth)]

    def _first_fit(self, union: Shape, parts: list[Shape], value: str, depth: str) -> Lines:
        if self._exact is None:
            self._exact = Encoders(self._source, self._enforces)
            self._exact._exact = self._exact
        names = []
        for encoders in dict.fromkeys((self._exact, self)):
            for part in parts:
                names.append(name := self._source.name("write_branch"))
                self._source.define(
                    name, "out, value, depth", encoders._branch(union, part, "value", "depth")
                )
        first_fit = self._source.constant(_write_first_fit)
        return [f"{first_fit}(out, {value}, {depth}, {union.label!r}, {', '.join(names)})"]

    def _function(self, shape: Shape) -> str:
        if shape not in self._functions:
            name = self._functions[shape] = self._source.name("write")
            body = [f"if depth >= {MAX_DEPTH}: raise too_deep()", *self.body(shape, "depth + 1")]
            self._source.define(name, "out, value, depth", body)
        return self._functions[shape]

    def body(self, shape: Shape, depth: str) -> Lines:
        """Writes the container or record in `value`, whose parts are at `depth`."""
        check = self._convert(shape, "value")
        if shape.kind == "dict":
            check = f"if type(value) is not dict: check_mapping({self._source.constant(shape)}, value)"
            return [check, "if value:", *indent(self._entries(shape, depth)), "out.append(0)"]
        if shape.kind in SEQUENCES or shape.kind == "deque":
            bound = ["out += long_bytes(-1 if value.maxlen is None else value.maxlen)"] * (
                shape.kind == "deque"
            )
            return [check, *bound, "if value:", *indent(self._items(shape, depth)), "out.append(0)"]
        return [check, *(self._row(shape, depth) if shape.kind == "row" else self._record(shape, depth))]

    def _items(self, shape: Shape, depth: str) -> Lines:
        lines = ["value = ordered(value)"] if shape.kind in ("set", "frozenset") else []
        loop = ["for item in value:", *indent(self.write(shape.parts[0], "item", depth))]
        loop = attempt(loop, "Fault as fault", "raise fault.under_item(value, item)")
        if shape.parts[0].kind == "float" and not shape.parts[0].constraints:
            loop = [
                f"if len(value) < 16 or not {self._source.constant(_pack_floats)}(out, value):",
                *indent(loop),
            ]
        return lines + _size("value") + loop

    def _entries(self, shape: Shape, depth: str) -> Lines:
        key = under(self.write(shape.parts[0], "key", depth), " (the key)")
        loop = ["for key, item in value.items():", *indent(key + self.write(shape.parts[1], "item", depth))]
        return _size("value") + attempt(loop, "Fault as fault", "raise fault.under_key(key)")

    def _row(self, shape: Shape, depth: str) -> Lines:
        names = [f"item{index}" for index in range(len(shape.parts))]
        lines = [f"if len(value) != {len(names)}: raise wrong({shape.label!r}, value)"]
        lines.append(f"{as_tuple(names)} = value")
        for index, part in enumerate(shape.parts):
            lines += under(self.write(part, names[index], depth), f"[{index}]")
        return lines

    def _record(self, shape: Shape, depth: str) -> Lines:
        constant = self._source.constant
        lines: Lines = []
        if shape.flavor == "TypedDict":
            refusal = f"raise {constant(_unknown_key)}(value, {constant(shape)})"
            lines.append(f"if not {constant(frozenset(shape.names))}.issuperset(value): {refusal}")
        elif shape.flavor == "emitted":
            lines.append(f"value = {constant(shape.detail)}(value)")
        for field, part in shape.named_parts():
            name = field.name
            get = f"value.{name}" if is_attribute_name(name) else f"getattr(value, {name!r})"
            if shape.flavor == "TypedDict":
                get = f"value[{name!r}]" if field.required else f"value.get({name!r}, ABSENT)"
            elif shape.flavor == "emitted":
                get = f"value[{name!r}]"
            fetch = attempt(
                [f"item = {get}"], "(AttributeError, KeyError)", "raise Fault('the field has no value')"
            )
            lines += under(fetch + self.write(part, "item", depth), f".{name}")
        if shape.tracks_unset:
            lines += [f"raw = unset_bits(value, {constant(shape.names)})", *_sized("raw")]
        return lines


def _container(shape: Shape) -> str | None:
    return "dict" if shape.flavor == "TypedDict" else _CONTAINERS.get(shape.kind)


def _goes_by_value(shape: Shape) -> bool:
    return shape.kind == "literal" or shape.flavor == "values"


def _precedence(branch: Shape) -> tuple[bool, bool, int]:
    """A literal before its base type, a NamedTuple before a tuple, and a TypedDict before a dict."""
    return not _goes_by_value(branch), branch.kind != "record", _loosens(branch)


def _loosens(shape: Shape) -> int:
    """How many of its parts also accept another type. The stricter branch is tried first."""
    return sum(part.kind in ("float", "Json") for part in shape.reachable())
