"""Type hints to Avro and JSON. Every value reads back as it was written, or is refused."""

from streamshard.codec.faults import MAX_DEPTH
from streamshard.codec.jsontext import dump_json, parse_json
from streamshard.codec.messages import MessageDecoder, UnknownOperation
from streamshard.codec.records import ClassCodec, RecordCodec, UnknownArgument, ValueCodec
from streamshard.codec.schema import NO_SCHEMAS, Schema, Schemas
from streamshard.codec.shapes import MISSING, Field, Json
from streamshard.codec.state import StateCodec
from streamshard.codec.trees import decode_to_json

__all__ = [
    "MAX_DEPTH",
    "MISSING",
    "NO_SCHEMAS",
    "ClassCodec",
    "Field",
    "Json",
    "MessageDecoder",
    "RecordCodec",
    "Schema",
    "Schemas",
    "StateCodec",
    "UnknownArgument",
    "UnknownOperation",
    "ValueCodec",
    "decode_to_json",
    "dump_json",
    "parse_json",
]
