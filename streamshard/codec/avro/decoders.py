"""Generates the code that reads a value of our own schema from `data` at the position `at`.

It leaves most bounds to Python, so whoever runs it turns every exception into InvalidData.
"""

from decimal import Context, Decimal
from typing import Any

from streamshard.codec.avro.binary import read_time
from streamshard.codec.avro.codegen import CodeBuilder, Lines, as_tuple, attempt, indent
from streamshard.codec.avro.encoders import is_attribute_name
from streamshard.codec.types.faults import MAX_DEPTH
from streamshard.codec.types.scalars import SCALARS, USUAL
from streamshard.codec.types.shapes import CHOICES, Shape

_FINISH = {
    "list": "items",
    "dict": "items",
    "tuple": "tuple(items)",
    "set": "StableSet(items)",
    "frozenset": "StableFrozenSet(items)",
    "deque": "deque(items, None if maxlen < 0 else maxlen)",
}


def guarded(body: Lines, where: str) -> Lines:
    """Wraps lines that read all the rest of `data`."""
    body = [*body, "if at != len(data): check_end(data, at)"]
    return attempt(body, "Exception as error", f"raise unreadable({where!r}, error) from None")


def _long(target: str) -> Lines:
    return [
        "byte = data[at]",
        "if byte < 128:",
        f"    {target} = ONE_BYTE_LONGS[byte]; at += 1",
        "elif (second := data[at + 1]) < 128:",
        f"    {target} = ONE_BYTE_LONGS[byte - 128] + (-64 if byte & 1 else 64) * second; at += 2",
        "else:",
        f"    {target}, at = read_long(data, at)",
    ]


def _sized(target: str, template: str) -> Lines:
    return [
        "size = data[at]",
        "if size & 129:",
        "    size, start = read_size(data, at); at = start + size",
        "else:",
        "    start = at + 1; at = start + (size >> 1)",
        f"{target} = {template.format('data[start:at]')}",
    ]


def _index(count: int) -> Lines:
    return [
        "index = data[at]",
        f"if index & 1 or index >= {min(2 * count, 128)}:",
        f"    index, at = read_index(data, at, {count})",
        "else:",
        "    index >>= 1; at += 1",
    ]


class Decoders:
    def __init__(self, source: CodeBuilder) -> None:
        self._source = source
        self._functions: dict[Shape, str] = {}

    def read(self, shape: Shape, target: str, depth: str = "0") -> Lines:
        kind, constant = shape.kind, self._source.constant
        if kind in ("None", "absent"):
            return [f"{target} = {'None' if kind == 'None' else 'ABSENT'}"]
        if kind == "datetime":
            return [f"{target}, at = {constant(read_time)}(data, at)"]
        if kind == "Decimal":
            usual = USUAL[kind].format(target)
            return [
                *_sized(target, f"{constant(Decimal)}({{}}.decode(), {constant(Context(traps=[]))})"),
                f"if not ({usual}): {constant(SCALARS[kind].from_avro)}(data[start:at].decode())",
            ]
        if kind == "int":
            return _long(target)
        if kind == "bool":
            return ["if (byte := data[at]) > 1: read_bool(data, at)", f"{target} = byte == 1; at += 1"]
        if kind == "float":
            return [f"{target}, at = read_double(data, at)"]
        if kind in ("str", "bytes"):
            return _sized(target, "{}.decode()" if kind == "str" else "{}")
        if kind == "Json":
            return _sized(target, f"json_from_avro({{}}, {depth})")
        if kind in CHOICES:
            return [*_index(len(shape.members)), f"{target} = {constant(shape.members)}[index]"]
        if kind in SCALARS and SCALARS[kind].avro == "string":
            return _sized(target, constant(SCALARS[kind].from_avro) + "({}.decode())")
        if kind in SCALARS or kind == "flag":
            convert = constant(shape.cls or SCALARS[kind].from_avro)
            return [f"{target}, at = read_long(data, at)", f"{target} = {convert}({target})"]
        if kind == "union":
            lines = _index(len(shape.parts))
            for index, part in enumerate(shape.parts):
                lines += [
                    f"{'elif' if index else 'if'} index == {index}:",
                    *indent(self.read(part, target, depth)),
                ]
            return lines
        return [f"{target}, at = {self._function(shape)}(data, at, {depth})"]

    def _function(self, shape: Shape) -> str:
        if shape not in self._functions:
            name = self._functions[shape] = self._source.name("read")
            body = [f"if depth >= {MAX_DEPTH}: raise too_deep()", *self.body(shape, "depth + 1")]
            self._source.define(name, "data, at, depth", [*body, "return value, at"])
        return self._functions[shape]

    def body(self, shape: Shape, depth: str) -> Lines:
        """Reads a container or a record, whose parts are at `depth`, into `value`."""
        if shape.kind in _FINISH:
            return self._blocks(shape, depth)
        names = [f"item{index}" for index in range(len(shape.parts))]
        lines = [line for pair in zip(shape.parts, names, strict=True) for line in self.read(*pair, depth)]
        if shape.cls is None:
            return [*lines, f"value = {as_tuple(names)}"]
        if shape.tracks_unset:
            lines += _sized("unset", f"unset_names({{}}, {self._source.constant(shape.names)})")
        return lines + instance(self._source, shape, dict(zip(shape.names, names, strict=True)))

    def _blocks(self, shape: Shape, depth: str) -> Lines:
        step = self.read(shape.parts[-1], "item", depth)
        if shape.kind == "dict":
            step = [*self.read(shape.parts[0], "key", depth), *step, "items[key] = item"]
        else:
            step.append("items.append(item)")
        finish = f"make_dict({self._source.constant(shape)}, items)" if shape.flavor else _FINISH[shape.kind]
        return [
            *(["maxlen, at = read_long(data, at)"] if shape.kind == "deque" else []),
            "items = {}" if shape.kind == "dict" else "items = []",
            "while count := data[at]:",
            "    if count & 129 or count >> 1 >= len(data) - at:",
            "        count, at = read_count(data, at)",
            "    else:",
            "        count >>= 1; at += 1",
            "    for _ in range(count):",
            *indent(indent(step)),
            "at += 1",
            f"value = {finish}",
        ]


def instance(source: CodeBuilder, shape: Shape, variables: dict[str, str]) -> Lines:
    """Does what `rebuild` does, inline where that is simple, and leaves the result in `value`."""
    cls = source.constant(shape.cls)
    values = ", ".join(f"{name!r}: {variable}" for name, variable in variables.items())
    if shape.flavor or hasattr(shape.cls, "__post_init__"):
        return [f"value = rebuild({cls}, {{{values}}}, {'unset' if shape.tracks_unset else '()'})"]
    lines = [f"value = new_object({cls})"]
    slots: dict[str, Any] = {name: getattr(shape.cls, name, None) for name in variables}
    is_guarded = shape.cls.__setattr__ is not object.__setattr__
    if is_guarded and variables and not any(hasattr(slot, "__set__") for slot in slots.values()):
        return [*lines, f"set_attribute(value, '__dict__', {{{values}}})"]
    for name, variable in variables.items():
        if not is_guarded and is_attribute_name(name):
            lines.append(f"value.{name} = {variable}")
        elif type(slots[name]).__name__ == "member_descriptor":
            lines.append(f"{source.constant(slots[name].__set__)}(value, {variable})")
        else:
            lines.append(f"set_attribute(value, {name!r}, {variable})")
    return lines
