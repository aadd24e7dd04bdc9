"""Generates the code that checks a value and appends its Avro form to the bytearray `out`.

Scalars are written inline. Each container and record gets a function, which takes its depth.
"""

import keyword
import struct
from typing import Any

from streamshard.codec.avro.binary import long_bytes
from streamshard.codec.avro.codegen import CodeBuilder, Lines, as_tuple, attempt, indent, under
from streamshard.codec.types.faults import MAX_DEPTH, Fault, wrong
from streamshard.codec.types.scalars import SCALARS, Number
from streamshard.codec.types.shapes import CHOICES, SEQUENCES, Shape

_CONTAINERS = {
    "list": "list",
    "tuple": "tuple",
    "row": "tuple",
    "set": "set",
    "frozenset": "frozenset",
    "dict": "dict",
}


def is_attribute_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _long(value: str) -> Lines:
    return [f"out += SMALL_LONGS[{value}] if 0 <= {value} < 8192 else long_bytes({value})"]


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


class Encoders:
    def __init__(self, source: CodeBuilder) -> None:
        self._source = source
        self._functions: dict[Shape, str] = {}

    def write(self, shape: Shape, value: str, depth: str = "0") -> Lines:
        """`value` is the name of a variable."""
        kind = shape.kind
        if kind == "union":
            return self._union(shape, value, depth)
        if kind in ("int", "str", "bytes", "bool", "None", "flag", *CHOICES):
            refusal = f"if not ({self._test(shape, value)}): raise wrong({shape.label!r}, {value})"
            return [refusal, *self._write_tested(shape, value, depth)]
        return self._write_tested(shape, value, depth)

    def _test(self, shape: Shape, value: str) -> str:
        """An expression that says whether the value belongs to this branch of a union."""
        constant = self._source.constant
        if shape.kind == "None":
            return f"{value} is None"
        if shape.kind in _CONTAINERS:
            return f"isinstance({value}, {_CONTAINERS[shape.kind]})"
        if shape.kind == "literal":
            types = constant(frozenset(map(type, shape.members)))
            return f"type({value}) in {types} and (type({value}), {value}) in {self._indexes(shape)}"
        return f"type({value}) is {constant(shape.cls or SCALARS[shape.kind].cls)}"

    def _indexes(self, shape: Shape) -> str:
        keys = [member._name_ if shape.cls else (type(member), member) for member in shape.members]
        return self._source.constant({key: long_bytes(index) for index, key in enumerate(keys)})

    def _write_tested(self, shape: Shape, value: str, depth: str) -> Lines:
        kind = shape.kind
        if kind == "None":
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
            key = f"{value}._name_" if shape.cls else f"type({value}), {value}"
            lookup = [f"out += {self._indexes(shape)}[{key}]"]
            return attempt(lookup, "KeyError", f"raise wrong({'a member of ' + shape.label!r}, {value})")
        if kind in SCALARS:
            scalar, constant = SCALARS[kind], self._source.constant
            raw = f"{constant(scalar.to_avro)}({constant(scalar.check)}({value}))"
            if scalar.avro == "string":
                return [f"raw = {raw}.encode()", *_sized("raw")]
            return [f"out += long_bytes({raw})"]
        return [f"{self._function(shape)}(out, {value}, {depth})"]

    def _union(self, shape: Shape, value: str, depth: str) -> Lines:
        def branch(part: Shape, name: str = value, at: str = depth) -> Lines:
            index = long_bytes(shape.parts.index(part))
            return [f"out += {index!r}", *self._write_tested(part, name, at)]

        groups: dict[Any, list[Shape]] = {}
        for part in sorted(shape.parts, key=lambda part: (part.kind != "literal", _loosens(part))):
            groups.setdefault(_CONTAINERS.get(part.kind) or part.cls or part.kind, []).append(part)
        json = groups.pop("Json", None)
        cases = []
        for group in groups.values():
            body = branch(group[0])
            if len(group) > 1 or (json and group[0].kind in ("list", "dict")):
                names = []
                for part in group + (json or []):
                    names.append(self._source.name("write_branch"))
                    self._source.define(names[-1], "out, value, depth", branch(part, "value", "depth"))
                first_fit = self._source.constant(_write_first_fit)
                body = [f"{first_fit}(out, {value}, {depth}, {shape.label!r}, {', '.join(names)})"]
            cases.append((self._test(group[0], value), body))
        if "float" in groups and not json:
            test = f"type({value}) in {self._source.constant((int, Number))}"
            cases.append((test, branch(groups["float"][0])))
        lines: Lines = []
        for test, body in cases:
            lines += [f"{'elif' if lines else 'if'} {test}:", *indent(body)]
        return [
            *lines,
            "else:",
            *indent(branch(json[0]) if json else [f"raise wrong({shape.label!r}, {value})"]),
        ]

    def _function(self, shape: Shape) -> str:
        if shape not in self._functions:
            name = self._functions[shape] = self._source.name("write")
            body = [f"if depth >= {MAX_DEPTH}: raise too_deep()", *self.body(shape, "depth + 1")]
            self._source.define(name, "out, value, depth", body)
        return self._functions[shape]

    def body(self, shape: Shape, depth: str) -> Lines:
        """Writes the container or record in `value`, whose parts are at `depth`."""
        check = f"if not {self._test(shape, 'value')}: raise wrong({shape.label!r}, value)"
        if shape.kind in SEQUENCES:
            return [check, "if value:", *indent(self._items(shape, depth)), "out.append(0)"]
        if shape.kind == "dict":
            return [check, "if value:", *indent(self._entries(shape, depth)), "out.append(0)"]
        return [check, *(self._row(shape, depth) if shape.kind == "row" else self._record(shape, depth))]

    def _items(self, shape: Shape, depth: str) -> Lines:
        lines = ["value = ordered(value)"] if shape.kind in ("set", "frozenset") else []
        loop = ["for item in value:", *indent(self.write(shape.parts[0], "item", depth))]
        loop = attempt(loop, "Fault as fault", "raise fault.under_item(value, item)")
        if shape.parts[0].kind == "float":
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
        lines: Lines = []
        for field, part in shape.named_parts():
            name = field.name
            get = f"value.{name}" if is_attribute_name(name) else f"getattr(value, {name!r})"
            fetch = attempt([f"item = {get}"], "AttributeError", "raise Fault('the field has no value')")
            lines += under(fetch + self.write(part, "item", depth), f".{name}")
        return lines


def _loosens(shape: Shape) -> int:
    """How many of its parts also accept another type. The stricter branch is tried first."""
    return sum(part.kind in ("float", "Json") for part in shape.reachable())
