"""The topics that an app needs, and what is wrong with those that it has."""

from collections.abc import Iterator, Mapping

from streamshard.kafka.protocol import Admin, TopicSpec
from streamshard.model.app import App
from streamshard.wire.limits import ENGINE_TOPIC_BYTES, RECORD_BYTES
from streamshard.wire.topics import Topics

_HOUR_MS = 3_600_000

# The active segment is never compacted, so a large one would slow every restore.
COMPACTED = {"cleanup.policy": "compact", "segment.bytes": str(32 << 20), "segment.ms": str(6 * _HOUR_MS)}
_DELETED = {"cleanup.policy": "delete"}
_SHORT = {**_DELETED, "retention.ms": str(_HOUR_MS), "segment.ms": str(_HOUR_MS)}
_LARGE = {"max.message.bytes": str(ENGINE_TOPIC_BYTES)}


def schemas_spec(app_name: str, replication: int | None) -> TopicSpec:
    return TopicSpec(Topics(app_name).schemas, 1, COMPACTED, replication)


def own_specs(app: App, replication: int | None = None) -> list[TopicSpec]:
    topics, shards = Topics(app.name), app.shards
    layout: list[tuple[str, int, Mapping[str, str]]] = [
        (topics.shards, shards, _DELETED),
        (topics.coordinator, 1, {**_DELETED, "retention.ms": "-1"}),
        (topics.queries, 1, _SHORT),
        (topics.replies, shards, {**_SHORT, **_LARGE}),
        (topics.dead_letters, shards, {**_DELETED, **_LARGE, "retention.ms": str(90 * 24 * _HOUR_MS)}),
        *([(topics.redriven, shards, {**_DELETED, **_LARGE})] if app.sources else []),
        *((topics.engine(role), shards, {**COMPACTED, **_LARGE}) for role in app.roles),
        *((topics.inbox(name), shards, _DELETED) for name in app.types),
        *((topics.changelog(name), shards, COMPACTED) for name in app.entities),
    ]
    return [schemas_spec(app.name, replication), *(TopicSpec(*row, replication) for row in layout)]


def output_specs(app: App, replication: int | None = None) -> list[TopicSpec]:
    return [TopicSpec(topic, app.shards, {}, replication) for topic in app.topics]


def problems(admin: Admin, app: App, *, with_missing: bool = True) -> list[str]:
    """Each thing about the app's topics that would break a guarantee, with the way out."""
    own = own_specs(app)
    needed = [*(spec.name for spec in own), *app.topics]
    found = admin.describe([*needed, *(app.sources if with_missing else ())])
    configs = admin.configs([spec.name for spec in own if spec.name in found])
    said = []
    if with_missing:
        said += [
            f"Topic {name} does not exist. Create it with `streamshard topics create`."
            for name in needed
            if name not in found
        ]
        said += [f"The source topic {name} does not exist." for name in app.sources if name not in found]
    for spec in own:
        if spec.name in found:
            said += _problems(app, spec, found[spec.name].partitions, configs[spec.name])
    return said


def _problems(app: App, spec: TopicSpec, partitions: int, config: Mapping[str, str]) -> Iterator[str]:
    if partitions != spec.partitions and spec.partitions == app.shards:
        yield (
            f"Topic {spec.name} has {partitions} partitions, but {app.name} was created with "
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
