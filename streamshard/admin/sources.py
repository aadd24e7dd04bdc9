"""Where the shards are in other programs' topics, and moving them."""

from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from typing import Literal

import msgspec

from streamshard.admin.positions import last_value
from streamshard.catalog.setup import open_by_name
from streamshard.client.core import Core
from streamshard.clock import Clock
from streamshard.config.fields import suggestion
from streamshard.errors import ConfigurationError, StreamshardError
from streamshard.kafka.protocol import Kafka
from streamshard.kafka.scan import scan_between
from streamshard.model.durations import due_ms, to_datetime
from streamshard.wire import event_time, keys, stored
from streamshard.wire.event_time import SOURCES, EventProgress
from streamshard.wire.records import Outgoing, Partition
from streamshard.wire.stored import Checkpoint

_LOOK_BACK = 16
"""Offsets, of which some may be markers."""
_TRANSACTION_TIMEOUT_S = 30.0


class Position(msgspec.Struct):
    topic: str
    partition: int
    shard: int
    position: int | None
    """The next offset to read. None until its shard has run with this source."""
    end: int
    lag: int | None
    time: datetime | None = None
    """The latest event's, or for a source with no `time`, Kafka's timestamp of the last record read."""
    watermark: datetime | None = None
    """Whatever it brings from before this is late."""


class Sources:
    """It needs none of the app's code, and no region."""

    def __init__(self, kafka: Kafka, clock: Clock, app_name: str) -> None:
        self._kafka, self._clock = kafka, clock
        self._catalog = open_by_name(kafka, clock, app_name)
        self._topics, self._shards = (
            self._catalog.topics,
            Core(self._catalog, kafka.partition_for, None).shards,
        )
        self._has_event_time = bool(kafka.admin.describe([self._topics.event_time]))

    def positions(self) -> list[Position]:
        """As of each shard's last commit."""
        return [row for topic in sorted(self._catalog.source_placements) for row in self._positions(topic)]

    def seek(self, topic: str, to: Literal["earliest", "latest"] | datetime) -> list[Position]:
        """Moves every partition or none. A time goes by Kafka's timestamps. Returns the new positions."""
        admin, partitions = self._kafka.admin, self._partitions(topic)
        if not partitions:
            raise ConfigurationError(f"The source {topic} does not exist.")
        self._refuse_if_running(topic)
        if isinstance(to, datetime):
            offsets = admin.offsets_at(partitions, due_ms(0, None, to) or 0)
        else:
            offsets = admin.first_offsets(partitions) if to == "earliest" else admin.end_offsets(partitions)
        name = f"{self._topics.app}.seek"
        with closing(self._kafka.transactor(name, _TRANSACTION_TIMEOUT_S)) as transactor:
            shards = sorted({number % self._shards for _, number in partitions})
            records = [record for shard in shards for record in self._moved(topic, shard, offsets)]
            self._refuse_if_running(topic)
            transactor.begin()
            transactor.write(records)
            transactor.commit()
        return self._positions(topic)

    def _partitions(self, topic: str) -> list[Partition]:
        if topic not in (known := self._catalog.source_placements):
            hint = suggestion(topic, known) or f" It has: {', '.join(sorted(known)) or 'none'}."
            raise ConfigurationError(f"{self._topics.app} has no source for {topic!r}.{hint}")
        found = self._kafka.admin.describe([topic])
        return [(topic, number) for number in range(found[topic].partitions)] if found else []

    def _positions(self, topic: str) -> list[Position]:
        partitions, rows = self._partitions(topic), dict[Partition, Position]()
        firsts, ends = self._kafka.admin.first_offsets(partitions), self._kafka.admin.end_offsets(partitions)
        for shard in range(min(self._shards, len(partitions))):
            checkpoint, progress = self._checkpoint(topic, shard), self._progress(topic, shard)
            for partition in partitions[shard :: self._shards]:
                name, end = f"{topic}:{partition[1]}", ends[partition]
                position = None if checkpoint is None else checkpoint.next_offsets.get(name, 0)
                lag = None if position is None else max(end - max(position, firsts[partition]), 0)
                row = rows[partition] = Position(*partition, shard, position, end, lag)
                if progress is not None and (latest_ms := progress.latest_ms.get(name)) is not None:
                    watermark_ms = progress.watermarks_ms.get(SOURCES)
                    row.time = to_datetime(latest_ms) if latest_ms else None
                    row.watermark = to_datetime(watermark_ms) if watermark_ms else None
                    firsts[partition] = end
        stops = {p: min(row.position, row.end) for p, row in rows.items() if row.position}
        starts = {p: max(stop - _LOOK_BACK, firsts[p]) for p, stop in stops.items() if stop > firsts[p]}
        for fetched in scan_between(self._kafka, self._clock, starts, {p: stops[p] for p in starts}):
            if (timestamp_ms := fetched.records[-1].timestamp()[1]) >= 0:
                rows[fetched.topic, fetched.partition].time = to_datetime(timestamp_ms)
        return [rows[partition] for partition in partitions]

    def _moved(self, topic: str, shard: int, offsets: dict[Partition, int]) -> Iterator[Outgoing]:
        engine, format = self._engine(topic), self._catalog.format
        checkpoint, progress = self._checkpoint(topic, shard), self._progress(topic, shard)
        data = last_value(self._kafka, self._clock, (engine, shard), keys.ORIGINS)
        if checkpoint is None or data is None:
            raise StreamshardError(
                f"Shard {shard} has never run, so `start` says where it will read {topic}."
            )
        origins = stored.ORIGINS.decode(data)
        origins.topic_ids[topic] = self._kafka.admin.describe([topic])[topic].id
        for (_, number), offset in offsets.items():
            if number % self._shards == shard:
                checkpoint.next_offsets[f"{topic}:{number}"] = offset
                if progress is not None and f"{topic}:{number}" in progress.latest_ms:
                    progress.latest_ms[f"{topic}:{number}"] = 0
        yield engine, stored.ORIGINS.encode(origins, origins.format), keys.ORIGINS, shard, None
        if progress is not None:
            yield engine, event_time.PROGRESS.encode(progress, format), keys.EVENT_PROGRESS, shard, None
        yield engine, stored.CHECKPOINT.encode(checkpoint, format), keys.CHECKPOINT, shard, None

    def _engine(self, topic: str) -> str:
        return self._topics.engine(self._catalog.source_placements[topic].role)

    def _checkpoint(self, topic: str, shard: int) -> Checkpoint | None:
        data = last_value(self._kafka, self._clock, (self._engine(topic), shard), keys.CHECKPOINT)
        return None if data is None else stored.CHECKPOINT.decode(data)

    def _progress(self, topic: str, shard: int) -> EventProgress | None:
        if not self._has_event_time:
            return None
        data = last_value(self._kafka, self._clock, (self._engine(topic), shard), keys.EVENT_PROGRESS)
        return None if data is None else event_time.PROGRESS.decode(data)

    def _refuse_if_running(self, topic: str) -> None:
        self._catalog.refresh()
        if not self._catalog.is_settled_at(self._shards):
            raise StreamshardError(
                f"{self._topics.app} is being resharded. Run this again once that is done."
            )
        group = self._topics.group(self._catalog.source_placements[topic].role)
        if self._kafka.admin.group_members(group):
            raise StreamshardError(
                f"Regions of the group {group} are reading {topic}. Stop them first. "
                "One that was killed counts until its session times out."
            )
