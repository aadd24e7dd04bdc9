"""A schema that a Schema Registry holds, in any of its three formats."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from streamshard.codec.foreign import protobuf
from streamshard.codec.foreign.avro_direct import direct_reader
from streamshard.codec.foreign.avro_reader import AvroReader
from streamshard.codec.foreign.convert import FromForeignAvro, converter
from streamshard.errors import InvalidData

_MAX_CLASSES = 64
_READ_WITH = {
    "AVRO": "record.avro",
    "JSON": "record.json",
    "PROTOBUF": "record.protobuf and its message class",
}


class WriterSchema:
    """`references` are the schemas that define names for this one, each after those that it needs."""

    def __init__(self, format: str, text: str, references: Sequence[str], where: str) -> None:
        self.format = format
        self._text = text
        self._references = references
        self._where = where
        self._direct: dict[Any, Callable[[bytes], Any] | None] = {}

    def read_avro(self, body: bytes, into: Any) -> Any:
        if (direct := self._direct.get(into)) is not None:
            try:
                return direct(body)
            except Exception:
                pass
        reader = self._avro
        if into not in self._direct and len(self._direct) < _MAX_CLASSES:
            self._direct[into] = direct_reader(json.loads(self._text), into)
        return converter(FromForeignAvro, into)(reader.read(body))

    @cached_property
    def _avro(self) -> AvroReader:
        self._expect("AVRO", "Avro")
        try:
            definition, *references = map(json.loads, (self._text, *self._references))
        except (ValueError, RecursionError):
            raise InvalidData(f"{self._where} is not valid JSON.") from None
        return AvroReader(definition, references, self._where)

    @cached_property
    def protobuf_names(self) -> protobuf.Names:
        self._expect("PROTOBUF", "Protobuf")
        return protobuf.names_in_schema(self._text, self._where)

    def _expect(self, format: str, name: str) -> None:
        if self.format != format:
            advice = _READ_WITH.get(self.format, "your own code, from `record.value`")
            raise InvalidData(f"{self._where} is {self.format}, not {name}. Read the record with {advice}.")
