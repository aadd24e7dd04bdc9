"""Lets a region's code in, and tells a message of newer code from a mistaken one."""

import logging

from streamshard.catalog import changes
from streamshard.catalog.catalog import Catalog
from streamshard.catalog.entries import Entry, Lineup, Outputs, Release
from streamshard.codec import Schema
from streamshard.coordinator import encoding
from streamshard.errors import ConfigurationError
from streamshard.model.app import App
from streamshard.wire import event_time, items, journal, messages, moves, repairs, stored

log = logging.getLogger("streamshard.catalog")


def admit(catalog: Catalog, app: App, role: str) -> None:
    """Publishes this code as a release. Raises `ConfigurationError` instead if it would lose stored data."""
    catalog.refresh()
    _refuse(app, changes.review(catalog, app, role))
    is_new = any(not catalog.has(entry) for entry in entries_of(app, role))
    catalog.publish([changes.ARGUMENTS_CHECKED, *engine_schemas(), *entries_of(app, role), Outputs.of(app)])
    # Other new code may have been published first, in the meantime.
    findings = changes.review(catalog, app, role)
    _refuse(app, findings)
    for finding in findings:
        if is_new or finding.is_lasting:
            log.warning("%s", finding.text)


def entries_of(app: App, role: str) -> list[Entry]:
    """To the types of another role, a region is only a client. A release follows its schemas."""
    hosted = [declared for declared in app.types.values() if declared.role == role]
    schemas = [
        schema
        for declared in app.types.values()
        for schema in declared.schemas()
        if declared.role == role or schema.about.get("kind") not in ("state", "item")
    ]
    return [*schemas, *map(Release.of, hosted), Lineup.of(app, role)]


def engine_schemas() -> list[Schema]:
    """A later release reads today's records by these, once it has changed their form."""
    codecs = (
        *stored.CODECS,
        *journal.CODECS,
        *messages.CODECS,
        *items.CODECS,
        *moves.CODECS,
        *repairs.CODECS,
        *event_time.CODECS,
    )
    events = [codec.schema for codec in encoding.CODECS.values()]
    return [schema for codec in codecs for schema in codec.schemas.values()] + events


def awaits_newer_code(
    catalog: Catalog, app: App, type_name: str, operation: str, argument: str | None = None
) -> bool:
    """Whether a client or a region has published this operation, or argument, and we did not remove it."""
    declared = app.types.get(type_name)
    if declared is None:
        return type_name in catalog.placements and type_name not in app.dropped
    if operation in getattr(declared, "dropped", ()):
        return False
    known = changes.signatures(declared)
    names = {operation, *(name for name, each in known.items() if each is known.get(operation))}
    published = [
        schema
        for schema in catalog.schemas.values()
        if (about := schema.about).get("kind") == "operation"
        and about.get("type") == type_name
        and about.get("name") in names
        and (argument is None or any(field.name == argument for field in schema.shape.fields))
    ]
    return bool(published) and not set(published) <= set(changes.of_earlier_releases(catalog, declared))


def _refuse(app: App, findings: list[changes.Finding]) -> None:
    if errors := [finding.text for finding in findings if finding.level == "error"]:
        raise ConfigurationError(
            "\n".join([f"This code would lose data that {app.name} has stored.", *errors])
        )
