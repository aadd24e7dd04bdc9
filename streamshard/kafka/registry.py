"""The client of Confluent's Schema Registry.

A request runs on a thread of its own, so a registry that is slow or away never holds up a region.
"""

import json
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, wait
from functools import lru_cache, partial
from typing import Any, TypeVar
from uuid import UUID

from streamshard.codec.foreign.avro_writer import ForeignWriter
from streamshard.codec.foreign.framing import HEADER
from streamshard.codec.foreign.schemas import WriterSchema
from streamshard.errors import ConfigurationError, InvalidData, InvalidValue, StreamshardError, TryLater
from streamshard.model.source import Registered, Registry
from streamshard.settings import Settings
from streamshard.wire.records import Headers

T = TypeVar("T")

_WAIT_S = 0.25
_KEEP_OUTAGE_S = 0.5
_KEEP_REFUSAL_S = 5
_MAX_REQUESTS = 8
_MAX_ANSWERS = 2_000
_MAX_REFERENCES = 200
_DEFAULTS = {"timeout": 10, "max.retries": 0}
_NUMBERS = {*_DEFAULTS, "cache.capacity", "cache.latest.ttl.sec", "retries.wait.ms", "retries.max.wait.ms"}
_NO_SUCH_SCHEMA = (40401, 40402, 40403)

_writer = lru_cache(maxsize=256)(ForeignWriter)


def open_registry(settings: Settings) -> Registry:
    """Sends no request. Raises `ConfigurationError` for properties that the client refuses."""
    return _SchemaRegistry(settings.schema_registry) if settings.schema_registry else _NoRegistry()


class _NoRegistry:
    _TEXT = "No Schema Registry is configured. Set `url` under [schema_registry] in the configuration file."
    is_configured = False

    def writer(self, topic: str, schema_id: bytes) -> WriterSchema:
        raise ConfigurationError(self._TEXT)

    def encode(self, topic: str, registered: Registered) -> tuple[bytes, Headers]:
        raise ConfigurationError(self._TEXT)


class _SchemaRegistry:
    is_configured = True

    def __init__(self, properties: Mapping[str, str]) -> None:
        try:
            from confluent_kafka import schema_registry
        except ImportError:
            raise ConfigurationError(
                "A Schema Registry needs an extra: pip install 'streamshard[registry]'"
            ) from None
        self._library: Any = schema_registry
        if not all(
            url.strip().startswith(("http://", "https://")) for url in properties.get("url", "").split(",")
        ):
            raise ConfigurationError("schema_registry needs a `url` that starts with http:// or https://.")
        try:
            given = {name: float(text) if name in _NUMBERS else text for name, text in properties.items()}
            self._client = self._library.SchemaRegistryClient(_DEFAULTS | given)
        except (ValueError, TypeError, OSError) as error:
            raise ConfigurationError(f"The schema_registry settings are wrong: {error}") from None
        self._answers = _Answers(self._judge)
        self._writers: dict[tuple[str, bytes], WriterSchema] = {}
        """Spares each record the locks of a future."""

    def writer(self, topic: str, schema_id: bytes) -> WriterSchema:
        # Each context of a registry numbers its own schemas, and the subject says which context is meant.
        key = topic, schema_id
        if (known := self._writers.get(key)) is None:
            known = self._answers.get(key, partial(self._fetch, f"{topic}-value", schema_id))
            if len(self._writers) >= _MAX_ANSWERS:
                self._writers.clear()
            self._writers[key] = known
        return known

    def encode(self, topic: str, registered: Registered) -> tuple[bytes, Headers]:
        cls: Any = type(registered.value)
        subject, writer = registered.subject or f"{topic}-value", _writer(cls)
        body = writer.encode(registered.value)
        by_id, by_guid = self._answers.get((subject, cls), partial(self._register, subject, writer))
        return (body, [(HEADER, by_guid or by_id)]) if registered.in_header else (by_id + body, [])

    def _fetch(self, subject: str, schema_id: bytes) -> WriterSchema:
        name = UUID(bytes=schema_id[1:]) if schema_id[0] else int.from_bytes(schema_id[1:])
        where, references = f"Schema {name} of the registry", dict[Any, str]()
        if isinstance(name, UUID):
            schema = self._client.get_schema_by_guid(str(name))
        elif name >> 31:
            raise InvalidData(f"The record names schema {name}, which is more than any schema's id.")
        else:
            schema = self._client.get_schema(name, subject)
        format = schema.schema_type or "AVRO"
        if format == "AVRO":  # The other formats can be read without what they refer to.
            self._add_references(schema, references, where)
        return WriterSchema(format, schema.schema_str, list(references.values()), where)

    def _add_references(self, schema: Any, references: dict[Any, str], where: str, depth: int = 0) -> None:
        if max(depth, len(references)) > _MAX_REFERENCES:
            raise InvalidData(f"{where} refers to more than {_MAX_REFERENCES} others.")
        for reference in schema.references or ():
            if (key := (reference.subject, reference.version)) not in references:
                other = self._client.get_version(*key, True).schema
                self._add_references(other, references, where, depth + 1)
                references[key] = other.schema_str

    def _register(self, subject: str, writer: ForeignWriter) -> tuple[bytes, bytes | None]:
        schema = self._library.Schema(json.dumps(writer.definition), "AVRO")
        try:
            found = self._client.register_schema_full_response(subject, schema)
        except self._library.SchemaRegistryError as error:
            if error.http_status_code in (409, 422):
                raise InvalidValue(
                    f"The Schema Registry refuses {writer.definition['name']} under the subject {subject}: "
                    f"{str(error.error_message)[:1000]}"
                ) from None
            if error.http_status_code != 403:
                raise
            # An account that may only read can still use a schema that someone else registered.
            try:
                found = self._client.lookup_schema(subject, schema)
            except self._library.SchemaRegistryError:
                raise error from None
        return b"\0" + found.schema_id.to_bytes(4), found.guid and b"\1" + UUID(found.guid).bytes

    def _judge(self, error: Exception) -> BaseException:
        """Only the registry's own word that a schema does not exist is the record's fault."""
        if isinstance(error, StreamshardError):
            return error
        if not isinstance(error, self._library.SchemaRegistryError):
            # The text of another error may hold the URL, with a password in it.
            return TryLater(f"The Schema Registry cannot be reached ({type(error).__name__}).")
        if error.error_code in _NO_SUCH_SCHEMA:
            return InvalidData(
                f"The Schema Registry lacks the record's schema: {str(error.error_message)[:200]}"
            )
        advice = " Check its credentials." if error.http_status_code in (401, 403) else ""
        return TryLater(f"The Schema Registry answers with HTTP status {error.http_status_code}.{advice}")


class _Answers:
    """Asks each question once. A failure is repeated for a while, and then asked about again."""

    def __init__(self, judge: Callable[[Exception], BaseException]) -> None:
        self._judge = judge
        self._lock = threading.Lock()
        self._room = threading.Semaphore(_MAX_REQUESTS)
        self._futures: dict[Hashable, Future[Any]] = {}
        self._is_slow = False

    def get(self, key: Hashable, ask: Callable[[], T]) -> T:
        future = self._futures.get(key) or self._start(key, ask)
        if not future.done():
            raise TryLater("The Schema Registry has not answered yet.")
        answer: T
        answer, failure, until_s = future.result()
        if failure is None:
            return answer
        if time.monotonic() > until_s:
            with self._lock:
                self._futures.pop(key, None)
            return self.get(key, ask)
        raise type(failure)(*failure.args)

    def _start(self, key: Hashable, ask: Callable[[], Any]) -> Future[Any]:
        if not self._room.acquire(blocking=False):
            raise TryLater("The Schema Registry has not answered yet.")
        future: Future[Any] = Future()
        with self._lock:
            if len(self._futures) >= _MAX_ANSWERS:
                del self._futures[next(iter(self._futures))]
            self._futures[key] = future
        threading.Thread(target=self._run, args=(future, ask), name="schema-registry", daemon=True).start()
        if not self._is_slow:
            self._is_slow = bool(wait([future], _WAIT_S).not_done)
        return future

    def _run(self, future: Future[Any], ask: Callable[[], Any]) -> None:
        try:
            future.set_result((ask(), None, 0.0))
            self._is_slow = False
        except Exception as error:
            failure = self._judge(error)
            is_outage = self._is_slow = isinstance(failure, TryLater)
            future.set_result(
                (None, failure, time.monotonic() + (_KEEP_OUTAGE_S if is_outage else _KEEP_REFUSAL_S))
            )
        finally:
            self._room.release()
