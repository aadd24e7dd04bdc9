"""Finds the settings of an app's topics under which Kafka could lose data, and mends those that it may.

A setting that a topic has of its own is an operator's choice. It is named, and never changed.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from streamshard.catalog.catalog import Catalog
from streamshard.catalog.entries import FORMAT, Mark
from streamshard.catalog.topics import (
    FOREVER,
    REPLICAS,
    TrimmedSpec,
    delete_refusal,
    is_as_safe,
    output_specs,
    own_specs,
    with_replicas,
)
from streamshard.errors import ConfigurationError
from streamshard.kafka.protocol import Admin, KafkaFailure, TopicSpec
from streamshard.model.app import App
from streamshard.settings import Settings

log = logging.getLogger("streamshard.catalog")

_RISKS = {
    "min.insync.replicas": "a commit can count while only one broker has it",
    "unclean.leader.election.enable": "a replica that lacks commits can become the leader",
    "retention.ms": "a message or a dead letter that nobody has dealt with can expire",
    "retention.bytes": "a message or a dead letter that nobody has dealt with can be pushed out",
}


@dataclass(frozen=True)
class _Weakness:
    topic: str
    text: str
    """Follows the names of the topics that have it."""
    remedy: tuple[str, str] | None = None
    """A setting that streamshard may change by itself."""


def weaknesses(admin: Admin, catalog: Catalog, app: App, settings: Settings) -> list[str]:
    """Each with the way out. It changes nothing."""
    return _worded(list(_find(admin, catalog, app, settings)))


def make_safe(
    admin: Admin, catalog: Catalog, app: App, settings: Settings, *, trim_all: bool = False
) -> None:
    """Sets what the account may set, and warns of the rest. `trim_all` is the flag `--trim`."""
    if not catalog.incarnation:
        configs = admin.configs([spec.name for spec in own_specs(app) if isinstance(spec, TrimmedSpec)])
        catalog.publish(
            _mark(catalog, name) for name in configs if trim_all or not _is_endless(configs[name])
        )
    left = []
    for weakness in list(_find(admin, catalog, app, settings)):
        if weakness.remedy is None or not _mend(admin, weakness.topic, *weakness.remedy):
            left.append(weakness)
    for text in _worded(left):
        log.warning("%s", text)


def mark_new_topics(admin: Admin, catalog: Catalog, app: App) -> None:
    """Before their types are placed. No operator can have meant to keep all of these."""
    if not catalog.incarnation:
        names = [spec.name for spec in own_specs(app) if isinstance(spec, TrimmedSpec)]
        placed = {catalog.topics.dead_letters, *map(catalog.topics.inbox, catalog.placements)}
        placed |= {catalog.topics.redriven} if catalog.source_placements else set()
        old = placed & admin.describe(names).keys()
        catalog.publish(_mark(catalog, name) for name in names if name not in old)


def is_trimmed(catalog: Catalog, topic: str, config: Mapping[str, str]) -> bool:
    """Whether regions delete from it."""
    return _is_endless(config) and (bool(catalog.incarnation) or catalog.has(_mark(catalog, topic)))


def _is_endless(config: Mapping[str, str]) -> bool:
    return config.get("retention.ms") == FOREVER["retention.ms"]


def _mark(catalog: Catalog, topic: str) -> Mark:
    """For an app of format 1, where an operator who turned retention off meant to keep everything."""
    return Mark(FORMAT, f"trimmed {topic.removeprefix(f'{catalog.topics.app}.')}")


def _mend(admin: Admin, topic: str, name: str, value: str) -> bool:
    try:
        admin.set_config(topic, {name: value})
    except (ConfigurationError, KafkaFailure) as error:
        log.debug("%s", error)
        return False
    log.info("Topic %s now has %s=%s.", topic, name, value)
    return True


def _find(admin: Admin, catalog: Catalog, app: App, settings: Settings) -> Iterator[_Weakness]:
    own, outputs = own_specs(app), output_specs(app)
    found = admin.describe([spec.name for spec in (*own, *outputs)])
    replicas = settings.replication or min(REPLICAS, admin.broker_count())
    for name, topic in found.items():
        if topic.replicas < replicas:
            yield _Weakness(
                name,
                f"only {topic.replicas} of {replicas} replicas, so a lost broker can lose commits. Add "
                "replicas with kafka-reassign-partitions.sh, or accept it with the setting "
                f"replication={topic.replicas}.",
            )
    for specs in (own, *([output] for output in outputs)):
        names = [spec.name for spec in specs if spec.name in found]
        try:
            configs, overrides = admin.configs(names), admin.overrides(names)
        except ConfigurationError:
            if specs is own:
                raise
            continue  # Whatever emits to it says so.
        for spec in specs:
            if spec.name in found:
                wanted = with_replicas(spec, found[spec.name].replicas)
                yield from _of_topic(admin, catalog, wanted, configs[spec.name], overrides[spec.name])


def _of_topic(
    admin: Admin, catalog: Catalog, spec: TopicSpec, config: Mapping[str, str], overrides: Mapping[str, str]
) -> Iterator[_Weakness]:
    names = ["min.insync.replicas", "unclean.leader.election.enable"]
    chosen = set(overrides)
    if isinstance(spec, TrimmedSpec):
        chosen -= {name for name, value in spec.expiry.items() if overrides.get(name) == value}
        is_growing = is_trimmed(catalog, spec.name, config)
        if _is_endless(config) and not is_growing:
            yield _Weakness(
                spec.name,
                "retention.ms=-1 from before regions deleted old records, so it is kept whole and grows for "
                "ever. To have them delete what is done with, run `streamshard topics create --trim`.",
            )
        elif (is_growing or "retention.ms" not in chosen) and (refusal := delete_refusal(admin, spec.name)):
            risk = (
                "so it grows for ever" if is_growing else "so it keeps a retention, and what waits can expire"
            )
            yield _Weakness(spec.name, f"records that this account cannot delete, {risk}. {refusal}")
        else:
            names += FOREVER
    for name in names:
        if name in spec.config and not is_as_safe(name, config.get(name), wanted := spec.config[name]):
            way_out = f"Set {name}={wanted}"
            if name not in chosen:
                way_out += ", or run `streamshard topics create` with the ACL AlterConfigs"
            text = f"{name}={config[name]}, so {_RISKS[name]}. {way_out}."
            yield _Weakness(spec.name, text, None if name in chosen else (name, wanted))


def _worded(found: list[_Weakness]) -> list[str]:
    """One line for all the topics that have the same weakness."""
    topics: dict[str, list[str]] = {}
    for weakness in found:
        topics.setdefault(weakness.text, []).append(weakness.topic)
    return [
        f"Topic {names[0]} has {text}"
        if len(names) == 1
        else f"The topics {', '.join(names)} each have {text}"
        for text, names in topics.items()
    ]
