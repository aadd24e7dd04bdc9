"""JSON as other programs write it."""

from collections.abc import Callable
from typing import Any

from streamshard.codec.foreign import protobuf
from streamshard.codec.foreign.convert import from_foreign_json
from streamshard.codec.json.text import parse_json


class _Readers(dict[Any, Callable[[bytes], Any]]):
    def __missing__(self, into: Any) -> Callable[[bytes], Any]:
        if protobuf.is_message_type(into):
            return protobuf.refuse_as_json
        return parse_json if into is None else lambda data: from_foreign_json(parse_json(data), into)


JSON_READERS = _Readers()
