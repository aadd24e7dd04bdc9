"""Answers the engine's questions about schemas, types and topics."""

from collections.abc import Iterable

from streamshard.catalog import Catalog, fitting, releases
from streamshard.catalog.topics import own_specs
from streamshard.codec import Schema
from streamshard.errors import InvalidValue, StreamshardError, TryLater
from streamshard.kafka.protocol import Admin, UnknownTopic
from streamshard.model.app import App
from streamshard.model.names import check_topic_name
from streamshard.region.commit.screen import Screen
from streamshard.wire.records import Outgoing


class KafkaDirectory:
    """What it does not know, it asks Kafka: once for each poll, which is after the record was written."""

    def __init__(
        self, app: App, admin: Admin, catalog: Catalog, screen: Screen, in_use: list[Schema]
    ) -> None:
        self._app = app
        self._admin = admin
        self._catalog = catalog
        self._in_use = in_use
        self._screen = screen
        self._unpublished: dict[bytes, Schema] = {}
        self._own = {spec.name for spec in own_specs(app)} - {catalog.topics.inbox(n) for n in app.types}
        self._redirects = catalog.redirects
        self._is_fresh = False
        self._outage: StreamshardError | None = None
        self._compacted: dict[str, bool] = {}
        self._refused: dict[str, str] = {}

    def expire(self) -> None:
        self._is_fresh, self._outage = False, None
        if self._refused:
            self._refused = {}

    def forget_outputs(self) -> None:
        self._compacted = {}

    def take_unpublished(self) -> list[Schema]:
        """The schemas that the open batch uses, and that Kafka may not have."""
        schemas = self._learn(self._in_use)
        self._in_use.clear()
        return schemas

    def get(self, fingerprint: bytes) -> Schema | None:
        if (schema := self._catalog.schemas.get(fingerprint)) is not None:
            return schema
        self._learn(self._in_use)
        if fingerprint not in self._unpublished:
            self._refresh()
        return self._catalog.schemas.get(fingerprint) or self._unpublished.get(fingerprint)

    def is_newer(self, writer: Schema, own: Schema) -> bool:
        return self._catalog.is_newer(writer, own)

    def awaits_newer_code(self, type_name: str, operation: str, argument: str | None = None) -> bool:
        self._refresh()
        return releases.awaits_newer_code(self._catalog, self._app, type_name, operation, argument)

    def kind_of(self, type_name: str) -> str | None:
        if type_name not in self._catalog.placements:
            self._refresh()
        placement = self._catalog.placements.get(type_name)
        return None if placement is None else placement.kind

    def check_output(self, topic: str, has_key: bool) -> bool:
        topic = self._redirects.get(topic, topic)
        if topic not in self._compacted and topic not in self._refused:
            self._look_up(topic)
        if refusal := self._refused.get(topic):
            raise InvalidValue(refusal)
        if self._compacted.get(topic) and not has_key:
            raise InvalidValue(f"Topic {topic} is compacted, so a record for it needs a key.")
        return not self._screen.is_wary_of(topic)

    def check_record(self, record: Outgoing) -> None:
        self._screen.check((self._redirects.get(record[0], record[0]), *record[1:]))

    def _learn(self, schemas: Iterable[Schema]) -> list[Schema]:
        new = {s.fingerprint: s for s in schemas if s.fingerprint not in self._catalog.schemas}
        self._unpublished |= new
        return list(new.values())

    def _refresh(self) -> None:
        if not self._is_fresh:
            try:
                self._catalog.refresh()
            except StreamshardError as error:
                self._outage = error
            self._is_fresh = True
        if self._outage is not None:
            raise TryLater(str(self._outage))

    def _look_up(self, topic: str) -> None:
        try:
            check_topic_name(topic)
        except StreamshardError as error:
            raise InvalidValue(str(error)) from None
        if topic in self._own or (topic.startswith(f"{self._app.name}.") and topic.endswith(".changelog")):
            raise InvalidValue(f"Topic {topic} is one of streamshard's own. Emit to another.")
        if refusal := fitting.forbidden(self._catalog, self._app, topic):
            raise InvalidValue(refusal)
        if self._outage is not None:
            raise TryLater(str(self._outage))
        try:
            config = self._admin.configs([topic])[topic] if self._admin.describe([topic]) else None
        except UnknownTopic:
            config = None
        except StreamshardError as error:
            self._outage = error
            raise TryLater(str(error)) from None
        if config is None:
            self._refused[topic] = f"Topic {topic} does not exist. Create it, or add it to App(topics=[...])."
        else:
            self._screen.note_config(topic, config)
            self._compacted[topic] = "compact" in config.get("cleanup.policy", "")
