"""Turns users' sends and emits into records, and refuses any that Kafka would not take."""

from collections.abc import Mapping
from typing import Any

from streamshard.codec import dump_json
from streamshard.engine.environment import RECORD_OVERHEAD_BYTES, Environment
from streamshard.engine.messaging.signals import Signal
from streamshard.engine.state.write_set import WriteSet
from streamshard.errors import InvalidValue
from streamshard.model.call import Call
from streamshard.model.context import UserHeaders
from streamshard.model.source import Registered
from streamshard.wire.limits import (
    NAME_BYTES,
    OPERATION_OUTPUT_BYTES,
    RECORD_BYTES,
    encode_key,
    encode_text,
    record_size,
    too_large,
)
from streamshard.wire.options import NO_OPTIONS, Options
from streamshard.wire.records import BY_KEY, Headers, Outgoing, Partition
from streamshard.wire.stored import Send

_NOT_JSON = (Registered, bytes, bytearray, memoryview, type(None))
_SURELY_FITS = RECORD_BYTES // 2
_MOST_ROUTES = 4_096


class Sender:
    """What the contexts of entities and of sources share. It only adds to a write set."""

    __slots__ = ("_env", "_outputs", "key_bytes", "writes")

    def __init__(self, env: Environment) -> None:
        self.writes = WriteSet()
        self.key_bytes: bytes | None = None
        """The key of an emit that names none."""
        self._env = env
        self._outputs = env.checked_outputs

    def emit(
        self, topic: str, value: Any, key: str | bytes | None = None, headers: UserHeaders | None = None
    ) -> None:
        # It has no keyword-only parameters, because Python calls such functions more slowly.
        writes = self.writes
        if (
            key is None
            and headers is None
            and topic in self._outputs
            and (key := self.key_bytes) is not None
            and (type(value) is dict or not isinstance(value, _NOT_JSON))
            and (size := len(data := dump_json(value))) + len(key) <= RECORD_BYTES
        ):
            writes.records.append((topic, data, key, BY_KEY, None))
        else:
            record = output_for(self._env, topic, value, self.key_bytes if key is None else key, headers)
            size = record_size(record[2], record[1], record[4])
            writes.records.append(record)
        writes.size = size = writes.size + size + RECORD_OVERHEAD_BYTES
        if size > OPERATION_OUTPUT_BYTES:
            raise self._too_much()

    def _send(self, call: Call[Any], options: Options, cause: str) -> None:
        env, writes = self._env, self.writes
        target, key, value = _checked(env, call, options)
        if call.type_name in env.entity_topics:
            signals = writes.signals
            signals.append(Signal(target, key, value, options, cause, len(signals)))
        else:
            writes.records.append((target[0], value, key, target[1], options.headers()))
        writes.size = size = writes.size + len(value) + RECORD_OVERHEAD_BYTES
        if size > OPERATION_OUTPUT_BYTES:
            raise self._too_much()

    def _too_much(self) -> InvalidValue:
        return too_large("What was sent for this one message", self.writes.size, OPERATION_OUTPUT_BYTES)


def message_for(env: Environment, call: Call[Any], options: Options) -> Outgoing:
    (topic, partition), key, value = _checked(env, call, options)
    return topic, value, key, partition, options.headers()


def send_for(env: Environment, call: Call[Any], options: Options) -> Send:
    """A message to store, for a timer."""
    (topic, partition), key, value = _checked(env, call, options)
    return Send(topic, value, key, partition, [] if options is NO_OPTIONS else options.headers() or [])


def _checked(env: Environment, call: Call[Any], options: Options) -> tuple[Partition, bytes, bytes]:
    """Where a call goes, its key, and its value with the arguments as they are now."""
    if not isinstance(call, Call):
        raise InvalidValue(
            f"Expected a call such as Account.deposit(key, 5), not {type(call).__name__}. "
            "Build it on the class: on self, an operation is an ordinary method."
        )
    value, text, id = call.encode(), call.key, options.id
    routes = env.routes.get(call.type_name) if type(text) is str else None
    target, key = (routes and routes.get(text)) or _route(env, call, routes)
    # Short ASCII text is sure to pass, and is spared the call.
    if id is not None and not (type(id) is str and 0 < len(id) <= NAME_BYTES and id.isascii()):
        encode_text(id, "The message id", NAME_BYTES)
    if len(value) > _SURELY_FITS and (size := record_size(key, value, options.headers())) > RECORD_BYTES:
        raise too_large(f"The message {call.type_name}.{call.operation}", size, RECORD_BYTES)
    if env.limits:
        env.directory.check_record((target[0], value, key, BY_KEY, options.headers()))
    return target, key, value


def _route(
    env: Environment, call: Call[Any], routes: dict[str, tuple[Partition, bytes]] | None
) -> tuple[Partition, bytes]:
    name, text = call.type_name, call.key
    if (topic := env.entity_topics.get(name)) is None:
        topic = env.topics.inbox(name)
        if name not in env.app.workflows:
            if env.directory.kind_of(name) is None:
                raise InvalidValue(f"{env.app.name} has no entity type or workflow named {name!r}.")
            if call.signature is not None:
                env.new_schemas.append(call.signature.arguments.schema)
    key = encode_key(text)
    route = (topic, env.partition_for(text, env.app.shards)), key
    if routes is not None:
        if len(routes) >= _MOST_ROUTES:
            routes.clear()
        routes[text] = route
    return route


def output_for(
    env: Environment, topic: str, value: Any, key: str | bytes | None, headers: UserHeaders | None
) -> Outgoing:
    if not isinstance(topic, str):
        raise InvalidValue(f"The topic must be text, not {type(topic).__name__}.")
    if topic not in env.checked_outputs or key is None:
        if not env.directory.check_output(topic, key is not None):
            env.directory.check_record(record := _output(env, topic, value, key, headers))
            return record
        env.checked_outputs.add(topic)
    return _output(env, topic, value, key, headers)


def _output(
    env: Environment, topic: str, value: Any, key: str | bytes | None, headers: UserHeaders | None
) -> Outgoing:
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
