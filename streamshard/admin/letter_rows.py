"""A dead letter in the JSON form, for the command line and HTTP."""

import base64
from typing import Any

from streamshard.admin.dead_letters import Letter, Mend, source_of
from streamshard.catalog import Catalog
from streamshard.codec import NO_SCHEMAS, decode_to_json, dump_arguments, parse_json
from streamshard.config.fields import suggestion
from streamshard.errors import InvalidData, InvalidValue, NeedsNewerCode
from streamshard.model.app import App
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
        "redriven": letter.fate == "redriven",
        "discarded": letter.fate == "discarded",
        "truncated": dead.truncated,
        "message": message,
        "value_base64": None if dead.value is None else base64.b64encode(dead.value).decode(),
        "headers": [[name, _text(value)] for name, value in dead.headers],
        "traceback": dead.traceback,
    }


def mending(arguments: dict[str, Any], catalog: Catalog, app: App | None) -> Mend:
    """These replace a letter's own arguments of the same names, or the fields of a source's JSON record.

    One of its own that its operation has never had is left out. With the app's code, the result is checked.
    """

    def mend(letter: Letter) -> bytes:
        value = letter.dead.value or b""
        message, name = _message(value, catalog), letter.type_name
        if name is None and isinstance(message, dict) and not value.startswith(AVRO):
            return dump_arguments(message | arguments)
        if (
            name is None
            or not isinstance(message, dict)
            or not isinstance(operation := message.get("op"), str)
        ):
            raise InvalidValue("It is neither a message that names its operation nor a JSON object.")
        about, own = {"kind": "operation", "type": name, "name": operation}.items(), message.get("args")
        known = [each.shape.fields for each in catalog.schemas.values() if about <= each.about.items()]
        names = {field.name for fields in known for field in fields}
        if known and (unknown := sorted(arguments.keys() - names)):
            raise InvalidValue(
                f"{name}.{operation} has no argument {unknown[0]!r}.{suggestion(unknown[0], sorted(names))}"
            )
        kept = {k: v for k, v in own.items() if k in names or not known} if isinstance(own, dict) else {}
        mended = dump_arguments({"op": operation, "args": kept | arguments})
        if app is not None and name in app.types and known:
            app.types[name].decoder.decode(mended, NO_SCHEMAS)
        return mended

    return mend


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
