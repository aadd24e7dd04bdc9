"""Decodes a message, in JSON or Avro, into its operation and arguments.

`decode` and the shortcuts accept only what `decode_exactly` would accept with the same result, and hand
over everything else, errors included.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, Union

import msgspec

from streamshard.codec.avro.binary import MARKER, MAX_INT, MIN_INT, PREFIX_SIZE
from streamshard.codec.avro.codegen import CodeBuilder, as_tuple
from streamshard.codec.avro.schema import Schema, Schemas, writer_of
from streamshard.codec.json.text import parse_json, parse_number
from streamshard.codec.records import RecordCodec
from streamshard.codec.state.codec import Runner
from streamshard.codec.types.faults import show
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import MISSING, Shape
from streamshard.errors import InvalidData

T = TypeVar("T")

_FORM = '{"op": "name", "args": {...}}'

# Types that msgspec checks exactly as we do. Within these bounds every int is exact as a float.
_NATIVE: dict[str, Any] = {
    "None": None,
    "bool": bool,
    "str": str,
    "int": Annotated[int, msgspec.Meta(ge=MIN_INT, le=MAX_INT)],
    "float": Annotated[float, msgspec.Meta(gt=-(2.0**53), lt=2.0**53)],
}


class UnknownOperation(InvalidData):
    """A well-formed message names an operation that is not declared.

    `arguments` is the JSON object, or None for Avro. `writer` is the Avro schema, or None for JSON.
    """

    def __init__(
        self,
        message: str,
        name: str = "",
        arguments: dict[str, Any] | None = None,
        writer: Schema | None = None,
    ) -> None:
        self.args = (message,)
        self.name = name
        self.arguments = arguments
        self.writer = writer


class Shortcuts(NamedTuple, Generic[T]):
    """`decode` in pieces, for a loop that cannot afford the call. Whatever fails in them goes to `decode`.

    Each entry has the operation, the function that reads its arguments, and the one that runs it on them.
    """

    parse: Callable[[bytes], Any]
    by_struct: dict[type, tuple[T, Any, Runner]]
    """By the type that `parse` returns. With nothing to read them, its `args` are given as they are."""
    by_prefix: dict[bytes, tuple[T, Any, Runner]]


class MessageDecoder(Generic[T]):
    decode: Callable[[bytes, Schemas], tuple[T, tuple[Any, ...]]]

    def __init__(self, operations: Mapping[str, tuple[RecordCodec, T]], where: str) -> None:
        self._operations = dict(operations)
        self._where = where
        self._known = ", ".join(sorted(operations)) or "none"
        self._types = {codec.schema.about.get("type") for codec, _ in operations.values()}
        self._by_prefix = {
            codec.schema.prefix: (target, codec.decode_own) for codec, target in operations.values()
        }
        self._by_struct: dict[type, tuple[T, Callable[[Any], tuple[Any, ...]]]] = {}
        self._parse: Callable[[bytes], Any] = parse_json
        self.decode = self._fast_decoder() if operations else self.decode_exactly

    def shortcuts(self, runner: Callable[[T, list[str]], Runner | None]) -> Shortcuts[T]:
        """`runner` is given expressions for an operation's arguments, and may decline it."""
        found = Shortcuts[T](self._parse, {}, {})
        for (struct, (target, finish)), (codec, _) in zip(
            self._by_struct.items(), self._operations.values(), strict=True
        ):
            numbers = range(len(codec.fields))
            if (run := runner(target, [f"given[{n}]" for n in numbers])) is not None:
                found.by_prefix[codec.schema.prefix] = target, codec.decode_own, run
                is_native = finish is msgspec.structs.astuple
                direct = runner(target, [f"given.item{n}" for n in numbers]) if is_native else None
                found.by_struct[struct] = (target, None, direct) if direct else (target, finish, run)
        return found

    def _fast_decoder(self) -> Callable[[bytes, Schemas], tuple[T, tuple[Any, ...]]]:
        by_struct = self._by_struct
        for name, (codec, target) in self._operations.items():
            struct, finish = _message_struct(name, codec)
            by_struct[struct] = (target, finish)
        # msgspec insists on the tag only in a union, so there is always a second member.
        other = msgspec.defstruct("Other", [], tag_field="op", tag="?" + max(self._operations, key=len))
        union: Any = Union[(*by_struct, other)]
        parse = self._parse = msgspec.json.Decoder(union, float_hook=parse_number).decode
        by_prefix, exactly = self._by_prefix, self.decode_exactly

        def decode(value: bytes, schemas: Schemas) -> tuple[T, tuple[Any, ...]]:
            try:
                if value[0] == 0xC3:
                    target, read = by_prefix[value[:10]]
                    return target, read(value)
                message = parse(value)
                target, finish = by_struct[type(message)]
                return target, finish(message.args)
            except Exception:
                pass
            return exactly(value, schemas)

        return decode

    def decode_exactly(self, value: bytes | None, schemas: Schemas) -> tuple[T, tuple[Any, ...]]:
        if not value:
            raise InvalidData(f"{self._where}: the message is empty. Send JSON such as {_FORM}, or Avro.")
        if value[:2] == MARKER:
            return self._decode_avro(value, schemas)
        try:
            message = parse_json(value)
        except InvalidData as error:
            raise InvalidData(f"{self._where}: {error}") from None
        if type(message) is not dict or type(message.get("op")) is not str:
            raise InvalidData(f"{self._where}: expected a message such as {_FORM}, got {show(message)}")
        name, arguments = message.pop("op"), message.pop("args", {})
        if message:
            raise InvalidData(f"{self._where}: unknown key {show(next(iter(message)))}; a message is {_FORM}")
        if type(arguments) is not dict:
            raise InvalidData(
                f'{self._where}: "args" must be an object of named arguments, got {show(arguments)}'
            )
        if name not in self._operations:
            raise self._unknown(name, arguments, None)
        codec, target = self._operations[name]
        return target, codec.from_json(arguments)

    def _decode_avro(self, value: bytes, schemas: Schemas) -> tuple[T, tuple[Any, ...]]:
        if value[:PREFIX_SIZE] in self._by_prefix:
            target, read = self._by_prefix[value[:PREFIX_SIZE]]
            return target, read(value)
        writer = writer_of(value, schemas, self._where)
        about, name = writer.about, writer.about.get("name", "")
        entry = self._operations.get(name)
        types = {entry[0].schema.about.get("type")} if entry else self._types
        if about.get("kind") != "operation" or (types and about.get("type") not in types):
            raise InvalidData(
                f"{self._where}: the message is not one of its operations. Its schema is about {show(about)}."
            )
        if entry is None:
            raise self._unknown(name, None, writer)
        return entry[1], entry[0].decode_from(writer, value, schemas)

    def _unknown(
        self, name: str, arguments: dict[str, Any] | None, writer: Schema | None
    ) -> UnknownOperation:
        text = f"{self._where}: unknown operation {name[:80]!r}; the known ones are: {self._known}"
        return UnknownOperation(text, name, arguments, writer)


def _native_type(shape: Shape) -> Any:
    kinds = [branch.kind for branch in shape.branches]
    if not all(kind in _NATIVE for kind in kinds) or ("float" in kinds and len(set(kinds) - {"None"}) > 1):
        return Any
    return Union[tuple(_NATIVE[kind] for kind in kinds)]  # noqa: UP007


def _message_struct(name: str, codec: RecordCodec) -> tuple[type, Callable[[Any], tuple[Any, ...]]]:
    """A struct for the whole message, and the function that turns its `args` into our tuple."""
    source = CodeBuilder(codec.where)
    specs: list[Any] = []
    values, plain = [], []
    for index, (field, shape) in enumerate(codec.shape.named_parts()):
        hint, default = _native_type(shape), MISSING
        plain.append(f"args.item{index}")
        value = plain[-1]
        if hint is Any:
            scalar = SCALARS.get(shape.kind)
            value = f"{source.constant((scalar or codec.codecs[field.name]).from_json)}({value})"
        if hint is not Any and field.default is not MISSING:
            default = codec.defaults[field.name]()
        elif not field.required:
            make = source.constant(codec.defaults[field.name])
            value = f"({make}() if {plain[-1]} is {source.constant(MISSING)} else {value})"
        spec = (
            msgspec.field(name=field.name)
            if field.required
            else msgspec.field(name=field.name, default=default)
        )
        specs.append((f"item{index}", hint, spec))
        values.append(value)
    arguments = msgspec.defstruct("Arguments", specs, kw_only=True, forbid_unknown_fields=True, gc=False)
    required = any(field.required for field in codec.fields)
    slot: Any = (
        ("args", arguments) if required else ("args", arguments, msgspec.field(default_factory=arguments))
    )
    struct = msgspec.defstruct(
        "Message", [slot], tag_field="op", tag=name, forbid_unknown_fields=True, gc=False
    )
    if values == plain:
        return struct, msgspec.structs.astuple
    return struct, source.function("finish", "args", [f"return {as_tuple(values)}"])
