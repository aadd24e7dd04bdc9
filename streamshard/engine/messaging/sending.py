"""Turns users' sends and emits into records, and refuses any that Kafka would not take."""

from collections.abc import Mapping
from typing import Any

from streamshard.codec import dump_json
from streamshard.engine.environment import Environment
from streamshard.errors import InvalidValue
from streamshard.model.call import Call
from streamshard.model.context import UserHeaders
from streamshard.model.source import Registered
from streamshard.wire.limits import RECORD_BYTES, encode_key, encode_text, record_size, too_large
from streamshard.wire.options import Options
from streamshard.wire.records import BY_KEY, Headers, Outgoing
from streamshard.wire.stored import Send


def message_for(env: Environment, call: Call[Any], options: Options) -> Outgoing:
    if not isinstance(call, Call):
        raise InvalidValue(
            f"Expected a call such as Account.deposit(key, 5), not {type(call).__name__}. "
            "Build it on the class: on self, an operation is an ordinary method."
        )
    value, name = call.encode(), call.type_name
    if name not in env.app.entities and name not in env.app.workflows:
        if env.directory.kind_of(name) is None:
            raise InvalidValue(f"{env.app.name} has no entity type or workflow named {name!r}.")
        if call.signature is not None:
            env.new_schemas.append(call.signature.arguments.schema)
    key, headers = encode_key(call.key), options.headers()
    if len(value) > RECORD_BYTES // 2 and (size := record_size(key, value, headers)) > RECORD_BYTES:
        raise too_large(f"The message {name}.{call.operation}", size, RECORD_BYTES)
    return env.topics.inbox(name), value, key, env.partition_for(call.key, env.app.shards), headers


def output_for(
    env: Environment, topic: str, value: Any, key: str | bytes | None, headers: UserHeaders | None
) -> Outgoing:
    if not isinstance(topic, str):
        raise InvalidValue(f"The topic must be text, not {type(topic).__name__}.")
    if topic not in env.checked_outputs or key is None:
        env.directory.check_output(topic, key is not None)
        env.checked_outputs.add(topic)
    if headers is None and type(value) is dict and type(key) is bytes:
        return _sized(topic, dump_json(value), key, None)
    encoded = _headers(headers)
    if isinstance(value, Registered):
        data, framing = env.registry.encode(topic, value)
        return _sized(topic, data, _bytes(key, "The key"), encoded + framing)
    is_raw = value is None or isinstance(value, bytes | bytearray | memoryview)
    return _sized(topic, _bytes(value, "") if is_raw else dump_json(value), _bytes(key, "The key"), encoded)


def to_send(record: Outgoing) -> Send:
    topic, value, key, partition, headers = record
    return Send(topic, value, key, partition, headers or [])


def from_send(send: Send) -> Outgoing:
    return send.topic, send.value, send.key, send.partition, send.headers or None


def _sized(topic: str, value: bytes | None, key: bytes | None, headers: Headers | None) -> Outgoing:
    if (size := record_size(key, value, headers)) > RECORD_BYTES:
        raise too_large(f"The record for {topic}", size, RECORD_BYTES)
    return topic, value, key, BY_KEY, headers or None


def _bytes(value: object, what: str) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise InvalidValue(f"{what} must be text or bytes, not {type(value).__name__}.")
    return encode_text(value, what, RECORD_BYTES) if value else b""


def _headers(headers: UserHeaders | None) -> Headers:
    if headers is None:
        return []
    if not isinstance(headers, Mapping):
        raise InvalidValue(f"headers must be a dict, not {type(headers).__name__}.")
    for name in headers:
        if b"\0" in encode_text(name, "A header's name", 1_024):
            raise InvalidValue(f"The header name {name!r} contains a NUL character.")
    return [(str(name), _bytes(value, f"The header {name}")) for name, value in headers.items()]
