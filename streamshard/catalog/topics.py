"""The topics that an app needs, and what about those that it has would stop it from starting."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from streamshard.catalog.entries import Placement, placements_of
from streamshard.errors import ConfigurationError
from streamshard.kafka.protocol import NO_TOPIC_ID, Admin, KafkaFailure, TopicSpec
from streamshard.model.app import App
from streamshard.wire.limits import ENGINE_TOPIC_BYTES, RECORD_BYTES
from streamshard.wire.topics import Topics

REPLICAS = 3
FOREVER = {"retention.ms": "-1", "retention.bytes": "-1"}
TUNINGS = ("segment.bytes", "segment.ms", "message.timestamp.type", "retention.ms")
"""Settings on which no guarantee rests, the least missed first. A retention of -1 is not among them."""

_HOUR_MS = 3_600_000

# The active segment is never compacted, so a large one would slow every restore.
COMPACTED = {"cleanup.policy": "compact", "segment.bytes": str(32 << 20), "segment.ms": str(6 * _HOUR_MS)}
_DELETED = {"cleanup.policy": "delete"}
_SHORT = {**_DELETED, "retention.ms": str(_HOUR_MS), "segment.ms": str(_HOUR_MS)}
_LARGE = {"max.message.bytes": str(ENGINE_TOPIC_BYTES)}
_TRIMMED = {**_DELETED, **FOREVER}
_LETTERS_EXPIRY = {"retention.ms": str(90 * 24 * _HOUR_MS)}


@dataclass(frozen=True)
class TrimmedSpec(TopicSpec):
    """A topic whose records never expire, since regions delete those that are done with."""

    expiry: Mapping[str, str] = field(default_factory=dict)
    """Its retention where they may not. Empty takes the cluster's."""

    def expiring(self) -> TopicSpec:
        config = {name: value for name, value in self.config.items() if name not in FOREVER}
        return TopicSpec(self.name, self.partitions, {**config, **self.expiry}, self.replication)


class QueriesSpec(TopicSpec):
    """The one topic that holds nothing that lasts, and whose shape does not depend on the app."""


def first_specs(app_name: str, replication: int | None) -> list[TopicSpec]:
    """Those that can be created before anything is known of the app."""
    topics = Topics(app_name)
    # The broker's own timestamps let `topics check` compare clocks.
    queries = {**_SHORT, "message.timestamp.type": "LogAppendTime"}
    return [
        TopicSpec(topics.schemas, 1, COMPACTED, replication),
        QueriesSpec(topics.queries, 1, queries, replication),
    ]


def own_specs(app: App, replication: int | None = None) -> list[TopicSpec]:
    topics, shards = Topics(app.name), app.shards
    rows = TopicSpec(topics.redriven_rows, shards, {**_DELETED, **_LARGE}, replication)
    return [
        *placed_specs(app.name, shards, placements_of(app), replication, app.roles),
        *([rows] if app.sql_tables else []),
        *([TopicSpec(topics.event_time, 1, _SHORT, replication)] if app.uses_event_time else []),
    ]


def placed_specs(
    app_name: str,
    shards: int,
    placed: Collection[Placement],
    replication: int | None,
    roles: Collection[str] = (),
) -> list[TopicSpec]:
    """Those that can be told without the app's code, which are all that hold anything lasting."""
    topics, has_sources = Topics(app_name), any(each.kind == "source" for each in placed)
    layout: list[tuple[str, int, Mapping[str, str]]] = [
        (topics.shards, shards, _DELETED),
        (topics.coordinator, 1, {**_DELETED, "retention.ms": "-1"}),
        (topics.replies, shards, {**_SHORT, **_LARGE}),
        *(
            (topics.engine(role), shards, {**COMPACTED, **_LARGE})
            for role in sorted({*roles, *(each.role for each in placed)})
        ),
        *((topics.changelog(each.name), shards, COMPACTED) for each in placed if each.kind == "entity"),
    ]
    trimmed = [
        *(
            TrimmedSpec(topics.inbox(each.name), shards, _TRIMMED, replication)
            for each in placed
            if each.kind != "source"
        ),
        *([TrimmedSpec(topics.redriven, shards, {**_TRIMMED, **_LARGE}, replication)] if has_sources else []),
        TrimmedSpec(topics.dead_letters, shards, {**_TRIMMED, **_LARGE}, replication, _LETTERS_EXPIRY),
    ]
    return [*first_specs(app_name, replication), *trimmed, *(TopicSpec(*row, replication) for row in layout)]


def output_specs(app: App, replication: int | None = None) -> list[TopicSpec]:
    return [TopicSpec(topic, app.shards, {}, replication) for topic in app.topics]


def with_replicas(spec: TopicSpec, replicas: int) -> TopicSpec:
    """With that many, unless it has a count already, and with the settings that make them count."""
    replicas = spec.replication or replicas
    config = {**spec.config, "unclean.leader.election.enable": "false"}
    if replicas >= REPLICAS:
        config["min.insync.replicas"] = str(replicas // 2 + 1)
    return replace(spec, config=config, replication=replicas)


def is_as_safe(name: str, value: str | None, wanted: str) -> bool:
    """A setting that the cluster does not report is one that it does not have."""
    if value is None or value.lower() == wanted:
        return True
    if name == "min.insync.replicas":
        return int(value) >= 2
    if name == "max.message.bytes":
        return int(value) >= int(wanted)
    return name in FOREVER and int(value) < 0


def delete_refusal(admin: Admin, topic: str) -> str | None:
    """Why this account cannot delete the topic's records, found by deleting none."""
    try:
        admin.delete_before({(topic, 0): 0})
    except (ConfigurationError, KafkaFailure) as error:
        return str(error)
    return None


def problems(admin: Admin, app: App, *, with_missing: bool = True) -> list[str]:
    """Each thing about the app's topics that would break a guarantee, with the way out."""
    own = own_specs(app)
    needed = [*(spec.name for spec in own), *app.topics]
    found = admin.describe([*needed, *((*app.sources, *app.tables) if with_missing else ())])
    configs = admin.configs([spec.name for spec in own if spec.name in found])
    said = []
    if any(topic.id == NO_TOPIC_ID for topic in found.values()):
        said.append(
            "These brokers give topics no ids, so a topic that was deleted and made again would pass for "
            "the old one, and state would be wrong with no error. Upgrade them: topic ids came with Apache "
            "Kafka 2.8."
        )
    if with_missing:
        said += [
            f"Topic {name} does not exist. Create it with `streamshard topics create`."
            for name in needed
            if name not in found
        ]
        said += [f"The source topic {name} does not exist." for name in app.sources if name not in found]
        said += [f"The table's topic {name} does not exist." for name in app.tables if name not in found]
    for spec in own:
        if spec.name in found:
            said += _problems(app, spec, found[spec.name].partitions, configs[spec.name])
    return said


def _problems(app: App, spec: TopicSpec, partitions: int, config: Mapping[str, str]) -> Iterator[str]:
    if partitions != spec.partitions and spec.partitions == app.shards:
        yield (
            f"Topic {spec.name} has {partitions} partitions, but {app.name} has "
            f"{app.shards} shards. Keys would move away from their state. "
            f"Restore {app.shards} partitions, or start a new app name."
        )
    wanted, policy = spec.config["cleanup.policy"], config.get("cleanup.policy", "")
    if policy != wanted:
        loss = "Retention would delete state" if wanted == "compact" else "Compaction would drop messages"
        yield f"Topic {spec.name} has cleanup.policy={policy}. {loss}. Set cleanup.policy={wanted}."
    least = int(spec.config.get("max.message.bytes", RECORD_BYTES + 1_000))
    if (limit := int(config.get("max.message.bytes", least))) < least:
        yield (
            f"Topic {spec.name} has max.message.bytes={limit}, so one record could fail every commit. "
            f"Raise it to {least}."
        )
