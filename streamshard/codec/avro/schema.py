"""An Avro schema with its fingerprint, and the way to find the one that wrote some bytes."""

import json
from functools import cached_property, lru_cache
from typing import Any, Protocol

from fastavro.schema import fingerprint, to_parsing_canonical_form

from streamshard.codec.avro import avsc
from streamshard.codec.avro.binary import MARKER, PREFIX_SIZE
from streamshard.codec.types.faults import show
from streamshard.codec.types.shapes import Shape
from streamshard.errors import InvalidData, NeedsNewerCode


class Schema:
    def __init__(self, definition: dict[str, Any]) -> None:
        self.definition = definition
        self.text = json.dumps(definition, separators=(",", ":"))
        self.about: dict[str, str] = dict(definition.get(avsc.ABOUT, {}))
        self.fingerprint = bytes.fromhex(fingerprint(to_parsing_canonical_form(definition), "CRC-64-AVRO"))
        self.prefix = MARKER + self.fingerprint

    @classmethod
    @lru_cache(maxsize=512)
    def parse(cls, text: str | bytes) -> "Schema":
        """Cached, since a fingerprint is slow and every client and region of a process reads the same."""
        try:
            definition = json.loads(text)
            if not isinstance(definition, dict) or definition.get("type") != "record":
                raise ValueError("it is not a record")
            schema = cls(definition)
            if not all(isinstance(value, str) for value in schema.about.values()):
                raise ValueError(f"{avsc.ABOUT} holds more than text")
        except Exception as error:  # fastavro raises whatever a malformed schema leads it to.
            raise InvalidData(f"Not a valid Avro schema: {str(error)[:200]}") from None
        return schema

    @cached_property
    def shape(self) -> Shape:
        version = self.definition.get(avsc.FORMAT, avsc.FORMAT_VERSION)
        if version != avsc.FORMAT_VERSION:
            raise NeedsNewerCode(f"{self!r} has format {show(version)}. Upgrade streamshard to read it.")
        try:
            return avsc.shape_of_definition(self.definition, {})
        except (LookupError, TypeError, ValueError, RecursionError) as error:
            raise InvalidData(f"{self!r} uses a type that streamshard does not write: {error}") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and other.fingerprint == self.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"Schema({self.definition.get('name')}, {self.fingerprint.hex()})"


class Schemas(Protocol):
    """The schemas that an app has published."""

    def get(self, fingerprint: bytes) -> Schema | None: ...

    def is_newer(self, writer: Schema, own: Schema) -> bool:
        """Whether `writer` was first published after `own`."""


class _NoSchemas:
    def get(self, fingerprint: bytes) -> Schema | None:
        return None

    def is_newer(self, writer: Schema, own: Schema) -> bool:
        return False


NO_SCHEMAS: Schemas = _NoSchemas()


def writer_of(data: bytes, schemas: Schemas, where: str) -> Schema:
    if not data or len(data) < PREFIX_SIZE or data[:2] != MARKER:
        start = show(data[:PREFIX_SIZE]) if data else "nothing"
        raise InvalidData(f"{where}: expected Avro that starts with C3 01 and a fingerprint, got {start}")
    writer = schemas.get(data[2:PREFIX_SIZE])
    if writer is None:
        raise InvalidData(
            f"{where}: unknown schema fingerprint {data[2:PREFIX_SIZE].hex()}. "
            "A producer has to publish its schema before it uses it."
        )
    return writer
