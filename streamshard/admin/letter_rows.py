"""A dead letter in the JSON form, for the command line and HTTP."""

import base64
from typing import Any

from streamshard.admin.dead_letters import Letter, source_of
from streamshard.catalog import Catalog
from streamshard.codec import decode_to_json, parse_json
from streamshard.errors import InvalidData, NeedsNewerCode
from streamshard.model.durations import to_datetime
from streamshard.wire.messages import AVRO, PREFIX_BYTES


def identity(letter: Letter) -> dict[str, Any]:
    dead = letter.dead
    return {
        "position": "{}:{}".format(*dead.position),
        "type": letter.type_name or dead.topic,
        "key": _text(dead.key),
    }


def row(letter: Letter, catalog: Catalog) -> dict[str, Any]:
    dead = letter.dead
    message = _message(dead.value or b"", catalog)
    operation = message.get("op") if letter.type_name and isinstance(message, dict) else None
    return {
        **identity(letter),
        "failed_at": to_datetime(dead.failed_ms).isoformat(timespec="seconds").replace("+00:00", "Z"),
        "operation": operation if isinstance(operation, str) else None,
        "error": dead.type_name,
        "cause": dead.cause,
        "source": source_of(dead),
        "redriven": letter.is_redriven,
        "truncated": dead.truncated,
        "message": message,
        "value_base64": None if dead.value is None else base64.b64encode(dead.value).decode(),
        "headers": [[name, _text(value)] for name, value in dead.headers],
        "traceback": dead.traceback,
    }


def _message(value: bytes, catalog: Catalog) -> Any:
    """The JSON form, if it has one."""
    try:
        if not value.startswith(AVRO):
            return parse_json(value)
        schema = catalog.schemas.get(value[2:PREFIX_BYTES])
        return schema and {"op": schema.about.get("name"), "args": decode_to_json(value, catalog)}
    except (InvalidData, NeedsNewerCode):
        return None


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")
