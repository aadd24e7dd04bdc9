"""Calls as records, and replies as results. It sends nothing, waits for nothing and starts no thread.

Its only I/O is the catalog's, the first time that it meets a type or a schema. `is_ready` and `can_decode`
say beforehand whether there will be any.
"""

import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeAlias

from streamshard.catalog import Catalog
from streamshard.clock import Clock
from streamshard.codec import decode_to_json
from streamshard.config.fields import suggestion
from streamshard.errors import ConfigurationError, InvalidValue
from streamshard.model.app import App
from streamshard.model.call import Call
from streamshard.model.durations import Duration, due_ms
from streamshard.model.entity import Entity
from streamshard.model.entity_type import type_of
from streamshard.model.signature import Signature
from streamshard.wire import messages, replies
from streamshard.wire.limits import RECORD_BYTES, encode_key, record_size, too_large
from streamshard.wire.options import Options, trace_headers
from streamshard.wire.records import Outgoing

EntityRef: TypeAlias = type[Entity] | str

READ = messages.named(messages.READ, {"avro": True})
START = messages.named(messages.START)
STATUS = messages.named(messages.STATUS)


class UnknownType(ConfigurationError):
    """The app has no entity type or workflow of that name."""


class Core:
    """Safe across threads. Without `app`, it knows only what the catalog says."""

    def __init__(self, catalog: Catalog, partition_for: Callable[[str, int], int], app: App | None) -> None:
        if catalog.manifest is None:
            raise ConfigurationError(f"The app {catalog.topics.app} has no manifest.")
        self.catalog = catalog
        self.topics = catalog.topics
        self._first_shards = catalog.shards
        """Records are made for this count, even after a reshard. `Rerouter` says why."""
        self.app = app
        self._partition_for = partition_for
        self._inboxes = {name: self.topics.inbox(name) for name in catalog.placements}
        self._published: set[Signature | None] = {None}

    @property
    def shards(self) -> int:
        """As of the last time that the catalog was read."""
        return self.catalog.shards

    def record(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options | None,
        signature: Signature | None = None,
        reply_header: tuple[str, bytes] | None = None,
    ) -> Outgoing:
        """A checked record. With a `signature`, its schema is published first."""
        key_bytes, headers = encode_key(key), None if options is None else options.headers()
        if reply_header is not None:
            headers = [*headers, reply_header] if headers else [reply_header]
        could_be_large = options is not None or len(value) > RECORD_BYTES // 2
        if could_be_large and (size := record_size(key_bytes, value, headers)) > RECORD_BYTES:
            raise too_large(f"The message to {type_name} {key[:40]!r}", size, RECORD_BYTES)
        if type_name not in self._inboxes or signature not in self._published:
            self.make_ready(type_name, signature)
        return (
            self._inboxes[type_name],
            value,
            key_bytes,
            self._partition_for(key, self._first_shards),
            headers,
        )

    def is_ready(self, type_name: str, signature: Signature | None = None) -> bool:
        return type_name in self._inboxes and signature in self._published

    def make_ready(self, type_name: str, signature: Signature | None = None) -> None:
        if type_name not in self._inboxes:
            if type_name not in self.catalog.placements:
                self.catalog.refresh()
            if type_name not in (known := self.catalog.placements):
                hint = suggestion(type_name, known) or f" It has: {', '.join(sorted(known)) or 'none'}."
                raise UnknownType(f"{self.topics.app} has no type named {type_name[:100]!r}.{hint}")
            self._inboxes[type_name] = self.topics.inbox(type_name)
        if signature is not None and signature not in self._published:
            # One publication takes as long as many. State and results are left to regions, since
            # the order of those schemas tells them which code is older.
            signatures = [signature, *self._signatures()]
            self.catalog.publish(each.arguments.schema for each in signatures)
            self._published.update(signatures)

    def shard_of(self, key: str) -> int:
        encode_key(key)
        return self._partition_for(key, self.shards)

    def role_of_entity(self, type_name: str) -> str:
        self.make_ready(type_name)
        placement = self.catalog.placements[type_name]
        if placement.kind != "entity":
            raise UnknownType(f"{type_name} is a {placement.kind}, not an entity type.")
        return placement.role

    def check_workflow(self, type_name: str) -> None:
        self.make_ready(type_name)
        if self.catalog.placements[type_name].kind != "workflow":
            raise UnknownType(f"{type_name} is an entity type, not a workflow.")

    def can_decode(self, value: bytes) -> bool:
        return value[:2] != messages.AVRO or value[2 : messages.PREFIX_BYTES] in self.catalog.schemas

    def result(self, signature: Signature | None, reply: bytes) -> Any:
        """Without a signature, the result's JSON form. A repeated id can be answered in either form."""
        if reply[:2] == messages.AVRO:
            if signature is None:
                return decode_to_json(reply, self.catalog)["value"]
            return signature.result.decode(reply, self.catalog)[0]
        result = replies.parse(reply)
        return result if signature is None else signature.result.from_json({"value": result})[0]

    def state(self, entity: EntityRef, stored: bytes) -> Any:
        """An instance of the class, or for a type's name, its JSON form."""
        if isinstance(entity, str):
            return decode_to_json(stored, self.catalog)
        return type_of(entity).state.detach(stored, self.catalog)

    def state_in(self, entity: EntityRef, reply: bytes | None) -> Any:
        """From a reply to `READ`, or from a changelog."""
        if reply is None:
            return None
        return self.state(entity, reply) if reply[:2] == messages.AVRO else replies.parse(reply)

    def _signatures(self) -> list[Signature]:
        if self.app is None:
            return []
        methods = [method for each in self.app.entities.values() for method in each.operations.values()]
        return [each.signature for each in methods] + [each.signature for each in self.app.workflows.values()]


def encode(call: Call[Any]) -> bytes:
    if not isinstance(call, Call):
        raise InvalidValue(
            f"Expected a call such as Account.deposit('alice', 5), not {type(call).__name__}. "
            "Invoke the operation on the class, with the key first."
        )
    return call.encode()


def name_of(entity: EntityRef) -> str:
    return entity if isinstance(entity, str) else type_of(entity).name


def options_for(
    clock: Clock, id: str | None = None, delay: Duration | None = None, at: datetime | None = None
) -> Options | None:
    """None for a message that has none. In a program that uses OpenTelemetry, they hold the current span."""
    trace = None
    if "opentelemetry.trace" in sys.modules and (
        current_span := getattr(sys.modules["opentelemetry.trace"], "get_current_span", None)
    ):
        trace = trace_headers(current_span().get_span_context())
    if delay is not None or at is not None:
        return Options(id=id, at_ms=due_ms(clock.now_ms(), delay, at), trace=trace)
    return None if id is None and trace is None else Options(id=id, trace=trace)
