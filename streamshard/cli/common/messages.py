"""A message from a command's arguments, checked before anything connects."""

from typing import Any

from streamshard.client import UnknownType
from streamshard.codec import NO_SCHEMAS, dump_json, parse_json
from streamshard.config.fields import suggestion
from streamshard.errors import ConfigurationError, InvalidData, InvalidValue
from streamshard.model.app import AnyType, App
from streamshard.wire.limits import encode_key, encode_text


def declared_type(app: App, type_name: str) -> AnyType:
    if type_name not in (known := app.types):
        hint = suggestion(type_name, known) or f" It has: {', '.join(known) or 'none'}."
        raise UnknownType(f"{app.name} has no type named {type_name!r}.{hint}")
    return known[type_name]


def check_key(key: str) -> None:
    try:
        encode_key(key)
    except InvalidValue as error:
        raise ConfigurationError(str(error)) from None


def json_message(app: App | str, type_name: str, operation: str, arguments: str) -> bytes:
    """The arguments go as they were typed, so a number keeps every digit."""
    try:
        text = arguments.encode(errors="surrogateescape")
        if not isinstance(parse_json(text), dict):
            raise InvalidData("It is not an object.")
    except InvalidData as error:
        raise ConfigurationError(
            f"""The arguments must be one JSON object, such as '{{"amount": 5}}'. {error}"""
        ) from None
    try:
        encode_text(operation, "The operation's name", 1_000)
        value = b'{"op":%b,"args":%b}' % (dump_json(operation), text)
        if isinstance(app, App):
            declared_type(app, type_name).decoder.decode(value, NO_SCHEMAS)
    except (InvalidData, InvalidValue) as error:
        raise ConfigurationError(str(error)) from None
    return value


def json_object(what: str, text: str) -> dict[str, Any]:
    try:
        if isinstance(value := parse_json(text.encode(errors="surrogateescape")), dict) and value:
            return value
        cause = ""
    except InvalidData as error:
        cause = f" {error}"
    raise ConfigurationError(
        f"""{what} must be a JSON object with at least one name, such as '{{"balance": 5}}'.{cause}"""
    )
