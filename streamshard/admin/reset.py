"""Deleting an app from a cluster. The schemas topic goes last, so an interrupted reset can be run again."""

from contextlib import closing
from dataclasses import dataclass

from streamshard.catalog import Catalog
from streamshard.catalog.creation import create_topics
from streamshard.catalog.topics import COMPACTED, first_specs, own_specs
from streamshard.clock import Clock
from streamshard.errors import StreamshardError
from streamshard.kafka import Kafka, TopicSpec
from streamshard.model.app import App
from streamshard.wire.topics import Topics

_RECORD = b'{"version":1}'
_FLUSH_TIMEOUT_S = 30


@dataclass(frozen=True)
class Footprint:
    """What an app has on a cluster, apart from its outputs and sources."""

    topics: Topics
    topic_ids: dict[str, str]
    groups: list[str]


def snapshot(kafka: Kafka, clock: Clock, app: App | str) -> Footprint:
    """Goes by both the code and the catalog, and does not need them to agree."""
    app = App(app) if isinstance(app, str) else app
    topics, catalog = Topics(app.name), Catalog(kafka, clock, app.name)
    if kafka.admin.describe([topics.schemas]):
        catalog.refresh()
    former = {topics.engine(role) for role in catalog.roles}
    for name, placement in catalog.placements.items():
        former |= {topics.inbox(name), *([topics.changelog(name)] if placement.kind == "entity" else [])}
    former -= {*app.topics, *app.sources, *app.tables}
    found = kafka.admin.describe(
        sorted(
            {
                topics.redriven,
                topics.redriven_rows,
                topics.event_time,
                *(spec.name for spec in own_specs(app)),
                *former,
            }
        )
    )
    groups = [topics.group(role) for role in sorted({*app.roles, *catalog.roles})]
    return Footprint(topics, {name: found[name].id for name in sorted(found)}, groups)


def refuse_if_running(kafka: Kafka, footprint: Footprint) -> None:
    for group in footprint.groups:
        if count := len(kafka.admin.group_members(group)):
            raise StreamshardError(
                f"{footprint.topics.app} is running: the group {group} has {count} "
                f"{'region' if count == 1 else 'regions'}. Stop them first. "
                "One that was killed counts until its session times out."
            )


def reset(kafka: Kafka, footprint: Footprint, replication: int | None = None) -> None:
    refuse_if_running(kafka, footprint)
    topics = footprint.topics
    if footprint.topic_ids:
        existing = [each for each in first_specs(topics.app, replication) if each.name in footprint.topic_ids]
        create_topics(kafka.admin, [*existing, TopicSpec(topics.resets, 1, COMPACTED, replication)])
        with closing(kafka.producer()) as producer:
            for topic_id in footprint.topic_ids.values():
                producer.write((topics.resets, _RECORD, topic_id.encode(), 0, None))
            producer.flush(_FLUSH_TIMEOUT_S)
    # Kafka refuses this if a region has joined since the check, and then no topic is lost.
    for group in footprint.groups:
        kafka.admin.delete_group(group)
    if others := [name for name in footprint.topic_ids if name != topics.schemas]:
        kafka.admin.delete(others)
    if topics.schemas in footprint.topic_ids:
        kafka.admin.delete([topics.schemas])
