"""One process's connection to one app. Both clients stand on it."""

import os
import threading
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from streamshard.catalog.setup import open_app, open_by_name
from streamshard.client import changelogs
from streamshard.client.core import Core, EntityRef, name_of
from streamshard.client.rerouting import Rerouter
from streamshard.clock import Clock, SystemClock
from streamshard.config import load_settings
from streamshard.errors import ConfigurationError, InvalidData, InvalidValue, NeedsNewerCode
from streamshard.kafka import Kafka, connect
from streamshard.model.app import App
from streamshard.model.names import check_name
from streamshard.settings import Settings
from streamshard.wire import windows
from streamshard.wire.records import Partition

Config: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Settings

LOOK_AGAIN_S = 1.0


@dataclass(frozen=True)
class Target:
    """What a client was asked to reach."""

    app: App | str
    settings: Settings
    kafka: Kafka | None
    clock: Clock

    @classmethod
    def of(
        cls,
        app: App | str,
        brokers: str | None,
        config: Config | None,
        kafka: Kafka | None,
        clock: Clock | None,
    ) -> "Target":
        if not isinstance(app, App):
            check_name(app, "The app's name")
        if isinstance(config, Settings):
            settings = config
        elif isinstance(config, Mapping):
            settings = load_settings(flags=config)
        else:
            settings = load_settings(config)
        if brokers is not None:
            if not isinstance(brokers, str):
                raise ConfigurationError("Give the brokers as one text: 'kafka-1:9092,kafka-2:9092'.")
            settings = replace(settings, brokers=brokers)
        return cls(app, settings, kafka, clock or SystemClock())


class Link:
    """Safe across threads. Opening it, and each method but `last_seen_hosted`, may wait for Kafka."""

    def __init__(self, target: Target) -> None:
        app, settings = target.app, target.settings
        self.clock = target.clock
        self.settings = settings
        self._lock = threading.Lock()
        self._hosted: dict[str, tuple[float, bool]] = {}
        with ExitStack() as opened:
            self.kafka = kafka = target.kafka or opened.enter_context(
                closing(connect(settings.brokers, settings.kafka))
            )
            if isinstance(app, App):
                self.core = Core(open_app(kafka, self.clock, app, settings), kafka.partition_for, app)
            else:
                self.core = Core(open_by_name(kafka, self.clock, app), kafka.partition_for, None)
            self.producer = opened.enter_context(closing(kafka.producer()))
            self.rerouter = Rerouter(kafka, self.clock, self.core.catalog, self.producer)
            if isinstance(self.clock, SystemClock):
                install = partial(setattr, self, "producer")
                watcher = threading.Thread(
                    target=self.rerouter.watch, args=[install], name="streamshard-shards", daemon=True
                )
                watcher.start()
                opened.callback(watcher.join, 1)
                opened.callback(self.rerouter.close)
            self._opened = opened.pop_all()

    def last_seen_hosted(self, type_name: str) -> bool | None:
        """None if the last answer is too old."""
        expires_s, is_hosted = self._hosted.get(type_name, (-1.0, False))
        return is_hosted if self.clock.monotonic_s() < expires_s else None

    def is_hosted(self, type_name: str) -> bool:
        """Whether a region of the entity type's role was running a moment ago."""
        with self._lock:
            if (is_hosted := self.last_seen_hosted(type_name)) is None:
                group = self.core.topics.group(self.core.role_of_entity(type_name))
                expires_s = self.clock.monotonic_s() + LOOK_AGAIN_S
                is_hosted = bool(self.kafka.admin.group_members(group))
                self._hosted[type_name] = expires_s, is_hosted
            return is_hosted

    def partitions(self, topic: str, key: str | None = None) -> list[Partition]:
        """Those of a compacted topic that hold a key, or every key. During a reshard, by both counts."""
        self.core.catalog.refresh()
        begun, count = self.core.catalog.resharding, self.core.shards
        numbers = {*range(count)} if key is None else {self.core.shard_of(key)}
        if begun is not None and self.kafka.admin.describe([topic])[topic].partitions >= begun.after:
            numbers |= {*range(begun.after)} if key is None else {self.kafka.partition_for(key, begun.after)}
        return [(topic, number) for number in sorted(numbers)]

    def key_of_window(self, entity: EntityRef, key: str) -> str | None:
        """The bare key, if this one names a window as `list` does."""
        if not isinstance(key, str) or not key.endswith("Z"):
            return None
        bare = windows.bare_key(key.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        return bare if bare != key and name_of(entity) in self.core.catalog.windowed else None

    def scan_for(self, entity: EntityRef, key: str) -> Any:
        name, bare = name_of(entity), self.key_of_window(entity, key)
        if bare is None and name in self.core.catalog.windowed:
            raise InvalidValue(windows.needs_a_window(name))
        partitions = self.partitions(self.core.topics.changelog(name), bare or key)
        return self.core.state_in(entity, changelogs.find(self.kafka, self.clock, partitions, key.encode()))

    def entities(
        self, entity: EntityRef, on_read: Callable[[int], None] | None = None
    ) -> Generator[tuple[str, Any], None, None]:
        type_name = name_of(entity)
        self.core.role_of_entity(type_name)
        partitions = self.partitions(self.core.topics.changelog(type_name))
        with closing(changelogs.table(self.kafka, self.clock, partitions, on_read)) as table:
            for key, stored in table:
                try:
                    state = self.core.state(entity, stored)
                except (InvalidData, NeedsNewerCode) as error:
                    raise type(error)(f"The state of {key!r} cannot be read. {error}") from None
                yield key, state

    def close(self) -> None:
        self._opened.close()
