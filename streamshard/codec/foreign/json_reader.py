"""JSON as other programs write it: in the registry's framing, in Kafka Connect's envelope, or with a NaN."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from streamshard.codec.avro.codegen import CodeBuilder, attempt
from streamshard.codec.foreign import framing, protobuf, tagged
from streamshard.codec.foreign.convert import FromForeignJson, converter
from streamshard.codec.foreign.tagged import Logical
from streamshard.codec.json.structs import Structs
from streamshard.codec.json.text import parse_json, parse_number
from streamshard.codec.types.faults import MAX_DEPTH
from streamshard.codec.types.hints import shape_of
from streamshard.codec.types.shapes import Shape
from streamshard.errors import DeclarationError, InvalidData

_MAX_READERS = 1_024


class _Readers(dict[Any, Callable[[bytes], Any]]):
    """By type, or None for plain values. Raises `DeclarationError` for an unsupported type."""

    def __missing__(self, into: Any) -> Callable[[bytes], Any]:
        if len(self) >= _MAX_READERS:
            self.clear()
        if protobuf.is_message_type(into):
            return self.setdefault(into, protobuf.refuse_as_json)
        return self.setdefault(into, parse if into is None else _typed_reader(into))


JSON_READERS = _Readers()


def parse(data: bytes, errors: str = "strict") -> Any:
    try:
        return parse_json(data)
    except InvalidData as error:
        schema_id, body = framing.split(data, None)
        with suppress(ValueError, RecursionError):
            text = body.decode(json.detect_encoding(body), errors)
            return json.loads(text, parse_float=parse_number, parse_int=_parse_int, strict=False)
        if schema_id is None:
            raise error from None
        raise InvalidData(
            "The record has the Schema Registry's framing, but no JSON follows it. For Avro or Protobuf, "
            "set `url` under [schema_registry], and use record.avro, record.protobuf or a typed source."
        ) from None


def _parse_int(literal: str) -> Any:
    """Python refuses to parse thousands of digits, but they may be in a field that nobody wants."""
    return int(literal) if len(literal) < 4_000 else parse_number(literal)


def _typed_reader(into: Any) -> Callable[[bytes], Any]:
    convert = converter(FromForeignJson, into)
    shape = None
    with suppress(DeclarationError):
        shape = shape_of(into, "The record")
    unwraps = shape is not None and all(map(_lacks_envelope, shape.branches))

    def read(data: bytes) -> Any:
        # Bytes that are not UTF-8 become surrogates, which a field that is asked for refuses.
        value = parse(data, "surrogateescape")
        if unwraps and _is_envelope(value):
            value = _described(value["schema"], value["payload"], 0)
        return convert(value)

    if shape is None:
        return read
    source = CodeBuilder("The record")
    hint, lines = Structs(source, FromForeignJson, is_foreign=True).plan(
        shape, "parsed", 0, ["payload"] * unwraps
    )
    if hint is Any or (unwraps and shape.kind != "record"):
        return read
    decode = source.constant(msgspec.json.Decoder(hint, float_hook=parse_number).decode)
    fast = [f"parsed = {decode}(data if data[0] else data[5:])", *lines, "return parsed"]
    reader: Callable[[bytes], Any] = source.function(
        "read", "data", [*attempt(fast, "Exception", "pass"), f"return {source.constant(read)}(data)"]
    )
    return reader


def _lacks_envelope(shape: Shape) -> bool:
    """Whether the type is meant for what the envelope holds. A model's own validator may unwrap it."""
    validators = getattr(getattr(shape.cls, "__pydantic_decorators__", None), "model_validators", {})
    if any(each.info.mode != "after" for each in validators.values()):
        return False
    return shape.kind == "None" or (shape.kind == "record" and not {"schema", "payload"} & {*shape.names})


def _is_envelope(value: Any) -> bool:
    """Kafka Connect's JsonConverter writes one by default."""
    if type(value) is not dict or value.keys() != {"schema", "payload"}:
        return False
    return value["schema"] is None or (type(value["schema"]) is dict and "type" in value["schema"])


def _described(schema: Any, value: Any, depth: int) -> Any:
    """The value with what Kafka Connect's schema says about its parts."""
    if type(schema) is not dict or value is None or depth > MAX_DEPTH:
        return value
    name = str(schema.get("name"))
    if name in tagged.COUNTS and type(value) is int:
        return Logical(value, tagged.COUNTS[name])
    if name == tagged.CONNECT_DECIMAL and type(value) is str:
        return Logical(value, lambda text: _decimal(text, schema["parameters"]["scale"]))
    if name.rpartition(".")[2] == tagged.VARIABLE_DECIMAL:
        return Logical(value, lambda record: _decimal(record["value"], record["scale"]))
    if type(value) is list:
        return [_described(schema.get("items"), item, depth + 1) for item in value]
    if type(value) is dict:
        listed = schema["fields"] if type(schema.get("fields")) is list else []
        fields = {str(each.get("field")): each for each in listed if type(each) is dict}
        return {k: _described(fields.get(k, schema.get("values")), v, depth + 1) for k, v in value.items()}
    return value


def _decimal(text: str, scale: Any) -> Any:
    return tagged.decimal(base64.b64decode(text, validate=True), int(scale))
