"""The codecs of a single value, of a list of named values, and of a dataclass."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from streamshard.codec.avro.avsc import definition_of
from streamshard.codec.avro.binary import PREFIX_SIZE
from streamshard.codec.avro.codegen import CodeBuilder, Lines, as_tuple, attempt, under
from streamshard.codec.avro.decoders import Decoders, guarded
from streamshard.codec.avro.encoders import Encoders
from streamshard.codec.avro.evolution import Evolution
from streamshard.codec.avro.schema import NO_SCHEMAS, Schema, Schemas, writer_of
from streamshard.codec.avro.trees import read_tree, tree_to_json
from streamshard.codec.json import openapi
from streamshard.codec.json.fromjson import FromJson, UnknownField
from streamshard.codec.types.constraints import Constraint
from streamshard.codec.types.faults import Fault, show
from streamshard.codec.types.hints import shape_of, shape_of_fields
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import MISSING, Field, Shape, rebuild
from streamshard.errors import DeclarationError, InvalidData, InvalidValue, NeedsNewerCode, StreamshardError

T = TypeVar("T")


class UnknownArgument(InvalidValue):
    """JSON gives an argument that the operation does not have."""

    def __init__(self, message: str, operation: str = "", name: str = "") -> None:
        super().__init__(message)
        self.operation = operation
        self.name = name


def encoding(prefix: bytes, body: Lines, where: str) -> Lines:
    """The body of a function that returns what `body` writes."""
    checked = attempt(body, "Fault as fault", f"raise fault.invalid({where!r}) from None")
    # Adding converts between the two types in half the time of their constructors.
    return [f"out = EMPTY_BYTEARRAY + {prefix!r}", *checked, "return b'' + out"]


def cannot_keep(text: str, writer: Schema, own: Schema, schemas: Schemas) -> StreamshardError:
    if schemas.is_newer(writer, own):
        return NeedsNewerCode(f"{text}. A newer release wrote it, so it waits for that release.")
    return InvalidData(f"{text}. `streamshard schemas check` says how to declare the change.")


def _without(builtins: Any, path: Sequence[str]) -> Any:
    if isinstance(builtins, list):
        return [_without(item, path) for item in builtins]
    if not isinstance(builtins, dict) or path[0] not in builtins:
        return builtins
    rest = {name: item for name, item in builtins.items() if name != path[0]}
    return rest | {path[0]: _without(builtins[path[0]], path[1:])} if path[1:] else rest


class ValueCodec:
    """One value with no header. Both sides must have the same type."""

    def __init__(self, hint: Any, where: str) -> None:
        self.shape = hint if isinstance(hint, Shape) else shape_of(hint, where)
        self.where = where
        self._runs_users_code = any(
            part.kind == "record" or part.constraints for part in self.shape.reachable()
        )

    @cached_property
    def encode(self) -> Callable[[Any], bytes]:
        source = CodeBuilder(self.where)
        body = encoding(b"", Encoders(source).write(self.shape, "value"), self.where)
        encode: Callable[[Any], bytes] = source.function("encode", "value", body)
        return encode

    @cached_property
    def check(self) -> Callable[[Any], object] | None:
        """Refuses a value that breaks a constraint. `encode` does not, as what was stored must stay valid."""
        if not self.shape.has_constraints:
            return None
        source = CodeBuilder(self.where)
        body = encoding(b"", Encoders(source, lambda _: True).write(self.shape, "value"), self.where)
        check: Callable[[Any], object] = source.function("check", "value", body)
        return check

    @cached_property
    def decode(self) -> Callable[[bytes], Any]:
        source = CodeBuilder(self.where)
        body = guarded(Decoders(source).read(self.shape, "value"), self.where)
        decode: Callable[[bytes], Any] = source.function("decode", "data", ["at = 0", *body, "return value"])
        return decode

    def copy(self, value: Any) -> Any:
        """The value as it would read back."""
        return self.decode(self.encode(value))

    def to_json(self, value: Any) -> Any:
        scalar = SCALARS.get(self.shape.kind)
        if scalar is None:
            return tree_to_json(
                self.shape, read_tree(self.shape, self.encode(value), self.where, at=0, depth=0)
            )
        try:
            return scalar.to_json(scalar.check(value))
        except Fault as fault:
            raise fault.invalid(self.where) from None

    def from_json(self, builtins: Any, *, is_stored: bool = False) -> Any:
        try:
            return self.checked(FromJson(is_stored=is_stored).convert(self.shape, builtins))
        except Fault as fault:
            raise fault.invalid(self.where) from None

    def checked(self, converted: Any) -> Any:
        """A class's constructor or defaults may have put anything into a value made from JSON."""
        return self.copy(converted) if self._runs_users_code else converted

    def json_schema(self) -> dict[str, Any]:
        return openapi.json_schema(self.shape)

    def default_maker(self, field: Field) -> Callable[[], Any]:
        """Checks a field's default. Each call of the result gives a value that nothing else shares."""
        factory = field.default_factory
        if factory is not None:
            return lambda: self.copy(factory())
        try:
            body = self.encode(field.default)
        except InvalidValue as error:
            raise DeclarationError(f"{error}. Change the default or the type.") from None
        value = self.decode(body)
        return (lambda: value) if self.shape.is_atom else (lambda: self.decode(body))


class RecordCodec:
    """Named values as a single object: an operation's arguments, a result or an event."""

    encode: Callable[[tuple[Any, ...]], bytes]
    encode_stored: Callable[[tuple[Any, ...]], bytes]
    """`encode` without the constraints."""
    decode: Callable[[bytes, Schemas], tuple[Any, ...]]
    decode_own: Callable[[bytes], tuple[Any, ...]]
    """For data that is known to start with our own prefix."""
    decode_new: Callable[[bytes], tuple[Any, ...]]
    """`decode_own`, and then `rechecked`."""

    def __init__(
        self,
        name: str,
        fields: Sequence[Field],
        about: Mapping[str, str],
        where: str,
        dropped: Sequence[str] = (),
    ) -> None:
        """`dropped` are dotted paths of fields that are ignored wherever they are read."""
        self.name = name
        self.fields = tuple(fields)
        self.where = where
        self.shape = shape_of_fields(name, self.fields, where)
        self.schema = Schema(definition_of(self.shape, about))
        self.codecs = {f.name: ValueCodec(part, f"{where}.{f.name}") for f, part in self.shape.named_parts()}
        self.defaults = {f.name: self.codecs[f.name].default_maker(f) for f in self.fields if not f.required}
        self._dropped = [path.split(".") for path in dropped]
        is_arguments = about.get("kind") == "operation"
        self._evolution = Evolution(self.shape, where, dropped=dropped, is_arguments=is_arguments)
        source = CodeBuilder(where)
        self.encode = self.encode_stored = self._encoder(lambda _: False)
        read = [
            f"at = {PREFIX_SIZE}",
            *guarded(Decoders(source).body(self.shape, "0"), where),
            "return value",
        ]
        self.decode_own = source.function("decode_own", "data", read)
        self.decode_new = self.decode_own
        self._recheck = None
        if self.shape.has_constraints:
            self.encode = self._encoder(lambda _: True)
            self._recheck = self._encoder(lambda constraint: constraint.is_repeatable)
            self.decode_new = lambda data: self.rechecked(self.decode_own(data))
        other = f"{source.constant(self._decode_other)}(data, schemas)"
        check = f"if data[:{PREFIX_SIZE}] != {self.schema.prefix!r}: return {other}"
        self.decode = source.function(
            "decode", f"data, schemas={source.constant(NO_SCHEMAS)}", [check, *read]
        )

    def rechecked(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """Constraints are no part of a schema, so a sender may have had none."""
        if self._recheck is not None:
            self._recheck(values)
        return values

    def _encoder(self, enforces: Callable[[Constraint], bool]) -> Any:
        source = CodeBuilder(self.where)
        encoders = Encoders(source, enforces)
        names = [f"item{index}" for index in range(len(self.fields))]
        refusal = f"raise wrong('{len(names)} values', values)"
        lines = attempt([f"{as_tuple(names)} = values"], "ValueError", refusal)
        for name, (field, part) in zip(names, self.shape.named_parts(), strict=True):
            lines += under(encoders.write(part, name), f".{field.name}")
        quick = [] if names else [f"if values == (): return {self.schema.prefix!r}"]
        return source.function("encode", "values", quick + encoding(self.schema.prefix, lines, self.where))

    def _decode_other(self, data: bytes, schemas: Schemas) -> tuple[Any, ...]:
        return self.decode_from(writer_of(data, schemas, self.where), data, schemas)

    def decode_from(self, writer: Schema, data: bytes, schemas: Schemas) -> tuple[Any, ...]:
        tree = read_tree(writer.shape, data, self.where)
        try:
            values = tuple(self._evolution.read(writer.shape, tree).values())
        except Fault as fault:
            raise cannot_keep(fault.describe(self.where), writer, self.schema, schemas) from None
        try:
            return self.decode_own(self.encode_stored(values))
        except InvalidValue as error:
            raise InvalidData(str(error)) from None

    def from_json(self, obj: dict[str, Any], *, is_stored: bool = False) -> tuple[Any, ...]:
        for path in self._dropped:
            obj = _without(obj, path)
        try:
            given = FromJson(is_stored=is_stored).fields(self.shape, obj)
        except Fault as fault:
            if isinstance(fault, UnknownField) and not fault.path:
                known = ", ".join(self.codecs) or "none"
                text = f"{self.where}: unknown argument {show(fault.name)}; the known ones are: {known}"
                raise UnknownArgument(text, self.schema.about.get("name", self.name), fault.name) from None
            raise fault.invalid(self.where) from None
        return tuple(
            codec.checked(given[name]) if name in given else self.defaults[name]()
            for name, codec in self.codecs.items()
        )

    def to_json(self, values: Sequence[Any]) -> dict[str, Any]:
        if len(values) != len(self.fields):
            raise InvalidValue(f"{self.where}: expected {len(self.fields)} values, got {len(values)}")
        pairs = zip(self.codecs.items(), values, strict=True)
        return {name: codec.to_json(value) for (name, codec), value in pairs}

    def json_schema(self) -> dict[str, Any]:
        schema = openapi.json_schema(self.shape)
        for field in self.fields:
            if field.default is not MISSING:
                schema["properties"][field.name]["default"] = self.codecs[field.name].to_json(field.default)
        return schema

    def losses(self, stored: Schema) -> list[str]:
        """Each way in which data of that schema could not be read in full. Empty means safe."""
        return self._evolution.losses(stored.shape)


class ClassCodec(Generic[T]):
    """A dataclass as a single object."""

    def __init__(self, cls: type[T], about: Mapping[str, str]) -> None:
        self._where = where = cls.__name__
        self._shape = shape = shape_of(cls, where)
        if shape.kind != "record":
            raise DeclarationError(f"{where} is not a dataclass. Decorate it with @dataclass.")
        self.schema = Schema(definition_of(shape, about))
        self._evolution = Evolution(shape, where)
        source = CodeBuilder(where)
        write = encoding(self.schema.prefix, Encoders(source).body(shape, "0"), where)
        self.encode: Callable[[T], bytes] = source.function("encode", "value", write)
        other = f"{source.constant(self._decode_other)}(data, schemas)"
        read = [
            f"if data[:{PREFIX_SIZE}] != {self.schema.prefix!r}: return {other}",
            f"at = {PREFIX_SIZE}",
            *guarded(Decoders(source).body(shape, "0"), where),
            "return value",
        ]
        parameters = f"data, schemas={source.constant(NO_SCHEMAS)}"
        self.decode: Callable[..., T] = source.function("decode", parameters, read)

    def _decode_other(self, data: bytes, schemas: Schemas) -> T:
        writer = writer_of(data, schemas, self._where)
        tree = read_tree(writer.shape, data, self._where)
        try:
            instance = rebuild(self._shape.cls, self._evolution.read(writer.shape, tree))
        except Fault as fault:
            raise cannot_keep(fault.describe(self._where), writer, self.schema, schemas) from None
        try:
            return self.decode(self.encode(instance))
        except InvalidValue as error:
            raise InvalidData(str(error)) from None

    def losses(self, stored: Schema) -> list[str]:
        return self._evolution.losses(stored.shape)
