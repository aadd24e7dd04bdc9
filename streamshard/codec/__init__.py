"""Type hints to Avro and JSON. Every value reads back as it was written, or is refused."""

from streamshard.codec.avro.schema import NO_SCHEMAS, Schema, Schemas
from streamshard.codec.avro.trees import decode_to_json
from streamshard.codec.json.dumping import dump_arguments, dump_json
from streamshard.codec.json.text import parse_json
from streamshard.codec.messages import MessageDecoder, UnknownOperation
from streamshard.codec.records import ClassCodec, RecordCodec, UnknownArgument, ValueCodec
from streamshard.codec.state.codec import StateCodec
from streamshard.codec.types.faults import MAX_DEPTH
from streamshard.codec.types.shapes import MISSING, Field, Json
from streamshard.codec.versioned import VersionedCodec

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
    "VersionedCodec",
    "decode_to_json",
    "dump_arguments",
    "dump_json",
    "parse_json",
]
