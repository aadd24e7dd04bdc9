"""Decodes a message, in JSON or Avro, into its operation and arguments.

`decode` accepts only what `decode_exactly` would accept with the same result, and hands
over everything else, errors included.
"""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, Union

import msgspec

from streamshard.codec.avro.binary import MARKER
from streamshard.codec.avro.codegen import CodeBuilder, as_tuple
from streamshard.codec.avro.schema import Schema, Schemas, writer_of
from streamshard.codec.json.fromjson import FromJson
from streamshard.codec.json.structs import Structs
from streamshard.codec.json.text import parse_json, parse_number
from streamshard.codec.records import RecordCodec
from streamshard.codec.types.faults import show
from streamshard.errors import InvalidData, InvalidValue

T = TypeVar("T")

_FORM = '{"op": "name", "args": {...}}'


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


class MessageDecoder(Generic[T]):
    """`parse`, `by_struct` and `by_prefix` are the quick part of `decode`, for the loop over records."""

    def __init__(self, operations: Mapping[str, tuple[RecordCodec, T]], where: str) -> None:
        self._operations = dict(operations)
        self._where = where
        self._known = ", ".join(sorted(operations)) or "none"
        self._types = {codec.schema.about.get("type") for codec, _ in operations.values()}
        self.by_prefix = {
            codec.schema.prefix: (target, codec.decode_new) for codec, target in operations.values()
        }
        self.by_struct: dict[type, tuple[T, Callable[[Any], tuple[Any, ...]]]] = {}
        for name, (codec, target) in operations.items():
            struct, finish = _message_struct(name, codec)
            self.by_struct[struct] = (target, finish)
        # msgspec insists on the tag only in a union, so there is always a second member.
        other = msgspec.defstruct("Other", [], tag_field="op", tag="?" + max(operations, key=len, default=""))
        union: Any = Union[(*self.by_struct, other)]
        self.parse: Callable[[bytes], Any] = msgspec.json.Decoder(union, float_hook=parse_number).decode

    def decode(self, value: bytes, schemas: Schemas) -> tuple[T, tuple[Any, ...]]:
        try:
            if value[0] == 0xC3:
                target, read = self.by_prefix[value[:10]]
                return target, read(value)
            message = self.parse(value)
            target, finish = self.by_struct[type(message)]
            return target, finish(message.args)
        except Exception:
            pass
        return self.decode_exactly(value, schemas)

    def decode_stored(self, value: bytes, schemas: Schemas) -> tuple[T, tuple[Any, ...]]:
        """For a message that was accepted once, which a constraint that came later must not refuse."""
        try:
            return self.decode(value, schemas)
        except InvalidValue:
            return self.decode_exactly(value, schemas, is_stored=True)

    def decode_exactly(
        self, value: bytes | None, schemas: Schemas, *, is_stored: bool = False
    ) -> tuple[T, tuple[Any, ...]]:
        if not value:
            raise InvalidData(f"{self._where}: the message is empty. Send JSON such as {_FORM}, or Avro.")
        if value[:2] == MARKER:
            codec, target, values = self._decode_avro(value, schemas)
            return target, values if is_stored else codec.rechecked(values)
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
        return target, codec.from_json(arguments, is_stored=is_stored)

    def _decode_avro(self, value: bytes, schemas: Schemas) -> tuple[RecordCodec, T, tuple[Any, ...]]:
        for codec, target in self._operations.values():
            if value.startswith(codec.schema.prefix):
                return codec, target, codec.decode_own(value)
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
        return *entry, entry[0].decode_from(writer, value, schemas)

    def _unknown(
        self, name: str, arguments: dict[str, Any] | None, writer: Schema | None
    ) -> UnknownOperation:
        text = f"{self._where}: unknown operation {name[:80]!r}; the known ones are: {self._known}"
        return UnknownOperation(text, name, arguments, writer)


def _message_struct(name: str, codec: RecordCodec) -> tuple[type, Callable[[Any], tuple[Any, ...]]]:
    """A struct for the whole message, and the function that turns its `args` into our tuple."""
    source = CodeBuilder(codec.where)
    arguments, lines, values = Structs(source, FromJson).fields(codec.shape, "args", codec.defaults)
    required = any(field.required for field in codec.fields)
    slot: Any = (
        ("args", arguments) if required else ("args", arguments, msgspec.field(default_factory=arguments))
    )
    struct = msgspec.defstruct(
        "Message", [slot], tag_field="op", tag=name, forbid_unknown_fields=True, gc=False
    )
    if not lines:
        return struct, msgspec.structs.astuple
    return struct, source.function("finish", "args", [*lines, f"return {as_tuple(values.values())}"])
