"""What a process does before it touches an app: checks it, and creates what is missing."""

import hashlib

from streamshard.catalog import safety, topics
from streamshard.catalog.catalog import Catalog
from streamshard.catalog.creation import create_topics
from streamshard.catalog.entries import Manifest, placements_of
from streamshard.catalog.fitting import fitted
from streamshard.clock import Clock
from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka.protocol import Kafka, TopicSpec
from streamshard.model.app import App
from streamshard.settings import Settings
from streamshard.wire import formats
from streamshard.wire.topics import BUILT_IN, Topics


def open_app(kafka: Kafka, clock: Clock, app: App, settings: Settings) -> Catalog:
    """Raises `ConfigurationError`, before it changes anything, if the app disagrees with what is there."""
    app.prepare()
    _ensure(kafka, settings, topics.first_specs(app.name, settings.replication))
    catalog = Catalog(kafka, clock, app.name)
    catalog.refresh()
    _refuse(disagreements(catalog, app))
    if topics.problems(kafka.admin, fitted(app, catalog), with_missing=False):
        catalog.refresh()  # A reshard may have added partitions just now.
        if catalog.resharding is None:
            _refuse(topics.problems(kafka.admin, fitted(app, catalog), with_missing=False))
    if catalog.resharding is not None:
        if not all(map(catalog.has, placements_of(app))):
            raise Unavailable(
                f"{app.name} is being resharded, and can gain no type or source until that is done."
            )
        return catalog
    if catalog.manifest is None:
        incarnation = new_incarnation(kafka, clock, catalog) if settings.max_format > formats.FIRST else ""
        catalog.publish([Manifest(settings.max_format, app.shards, incarnation)])
    # Another process may have published first, in the meantime.
    _refuse(disagreements(catalog, app))
    app = fitted(app, catalog)
    specs = topics.own_specs(app, settings.replication) + topics.output_specs(app, settings.replication)
    safety.mark_new_topics(kafka.admin, catalog, app)
    _ensure(kafka, settings, specs)
    catalog.publish(placements_of(app))
    _refuse(disagreements(catalog, app))
    return catalog


def open_by_name(kafka: Kafka, clock: Clock, app_name: str) -> Catalog:
    """For a process that does not have the app's code, or must create nothing. The manifest is there."""
    catalog = Catalog(kafka, clock, app_name)
    if kafka.admin.describe([Topics(app_name).schemas]):
        catalog.refresh()
    _refuse(_unfinished_restore(catalog))
    if catalog.manifest is None:
        raise ConfigurationError(
            f"This cluster has no app named {app_name}. Run it once, or use `streamshard topics create`."
        )
    _refuse(_format_problems(catalog))
    return catalog


def disagreements(catalog: Catalog, app: App) -> list[str]:
    """Where built-in types live is not the code's to say, so the app first takes that from the catalog."""
    if catalog.manifest is None or catalog.restoring is not None:
        return _unfinished_restore(catalog)
    app.keep_built_ins({name: each.role for name, each in catalog.placements.items() if name in BUILT_IN})
    said = _format_problems(catalog)
    if (shards := catalog.shards) != app.shards and catalog.reshard is None and catalog.restored is None:
        said.append(
            f"{app.name} was created with {shards} shards, but this code declares {app.shards}. Keys would "
            f"move away from their state. Declare shards={shards}, or change the count with "
            "`streamshard reshard`."
        )
    for ours in placements_of(app):
        known = catalog.source_placements if ours.kind == "source" else catalog.placements
        theirs = known.get(ours.name, ours)
        if theirs.kind != ours.kind:
            said.append(f"{ours.name} was created as a {theirs.kind}, not a {ours.kind}. Give it a new name.")
        elif theirs.role != ours.role:
            said.append(
                f"{ours.name} was created in {_role(theirs.role)}, but this code puts it in "
                f"{_role(ours.role)}. Its offsets, timers and mail would stay behind. "
                "Keep its role, or give it a new name."
            )
    return said


def new_incarnation(kafka: Kafka, clock: Clock, catalog: Catalog) -> str:
    """As random as the id that Kafka gave the new topic, so a simulated cluster repeats it."""
    found = kafka.admin.describe([catalog.topics.schemas])
    seed = " ".join([*(topic.id for topic in found.values()), str(clock.now_ms())])
    return hashlib.sha256(seed.encode()).hexdigest()[:12]


def _unfinished_restore(catalog: Catalog) -> list[str]:
    if catalog.restoring is None:
        return []
    return [f"The restore of {catalog.topics.app} has not finished. If it was interrupted, run it again."]


def _format_problems(catalog: Catalog) -> list[str]:
    """A move to a later format counts from its first step."""
    name, newest = catalog.topics.app, max([catalog.format, *(each.format for each in catalog.upgrades)])
    if newest <= formats.LATEST:
        return []
    return [f"{name} is stored in format {newest}; this release reads {formats.LATEST}. Upgrade it."]


def _role(role: str) -> str:
    return f"the role {role}" if role else "the default role"


def _ensure(kafka: Kafka, settings: Settings, specs: list[TopicSpec]) -> None:
    found = kafka.admin.describe([spec.name for spec in specs])
    missing = [spec for spec in specs if spec.name not in found]
    if missing and not settings.create_topics:
        raise ConfigurationError(
            f"These topics do not exist, and create_topics is off: {', '.join(s.name for s in missing)}. "
            "Create them with `streamshard topics create`."
        )
    if missing:
        create_topics(kafka.admin, specs)


def _refuse(reasons: list[str]) -> None:
    if reasons:
        raise ConfigurationError("\n".join(reasons))
