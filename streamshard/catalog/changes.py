"""Judges code against the releases that came before it and after it.

Only what a region published counts as a release. A client publishes the schemas of its messages, perhaps
long before or after any region has that code, so those never stop a region from starting.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from streamshard.catalog.entries import FORMAT, Entry, Lineup, Mark, Release
from streamshard.codec import Schema
from streamshard.codec.types.shapes import Shape
from streamshard.model.app import AnyType, App
from streamshard.model.entity_type import EntityType
from streamshard.model.signature import Signature

ARGUMENTS_CHECKED = Mark(FORMAT, "arguments checked")
"""Releases that came before it could change their arguments with only a warning."""


class History(Protocol):
    @property
    def schemas(self) -> Mapping[bytes, Schema]: ...

    @property
    def releases(self) -> Sequence[Release]: ...

    @property
    def lineups(self) -> Sequence[Lineup]: ...

    def order(self, entry: Entry) -> int:
        """Lower for what came first. What the history lacks comes last."""


@dataclass(frozen=True)
class Finding:
    """An error loses data or stored messages. A warning is about what would wait, or fail in plain sight."""

    level: Literal["error", "warning"]
    type_name: str
    text: str
    is_lasting: bool = False
    """It holds for as long as this code runs, and not only around its first deploy."""


def review(history: History, app: App, role: str) -> list[Finding]:
    found = list(_missing_types(history, app, role))
    for declared in app.types.values():
        if declared.role == role:
            found += _messages(history, declared)
            if isinstance(declared, EntityType):
                found += _state(history, declared)
    return list(dict.fromkeys(found))


def signatures(declared: AnyType) -> dict[str, Signature]:
    """By present and former names."""
    if isinstance(declared, EntityType):
        return {name: method.signature for name, method in declared.by_any_name.items()}
    return {declared.signature.name: declared.signature}


def of_earlier_releases(history: History, declared: AnyType) -> list[Schema]:
    own = history.order(Release.of(declared))
    earlier = [each for each in history.releases if each.name == declared.name and history.order(each) < own]
    return list(dict.fromkeys(schema for each in earlier for schema in _schemas_of(history, each)))


def _schemas_of(history: History, release: Release) -> list[Schema]:
    return [schema for key, schema in history.schemas.items() if key.hex() in release.fingerprints]


def _missing_types(history: History, app: App, role: str) -> Iterator[Finding]:
    own = history.order(Lineup.of(app, role))
    for lineup in history.lineups:
        if lineup.role == role and history.order(lineup) < own:
            for name in sorted(set(lineup.types) - app.types.keys() - set(app.dropped)):
                yield Finding(
                    "error",
                    name,
                    f"{name} is stored, but the code no longer has it. If it was renamed, keep its stored "
                    f'name with name="{name}". Otherwise declare App(..., dropped=["{name}"]).',
                )


def _messages(history: History, declared: AnyType) -> Iterator[Finding]:
    known, where = signatures(declared), declared.name
    served = _still_served(history, declared)
    for schema in of_earlier_releases(history, declared):
        kind, name = schema.about.get("kind"), schema.about.get("name", "")
        if kind == "operation" and name not in known and name not in getattr(declared, "dropped", ()):
            yield Finding(
                "error",
                where,
                f"{where}.{name} may have messages on their way, but the code no longer has it. If it was "
                f'renamed, declare @op(was="{name}"). Otherwise declare dropped=["{name}"], which makes '
                "them dead letters.",
            )
        elif kind == "operation" and name in known:
            outcome = "fail" if isinstance(declared, EntityType) else "fail, and its runs would be suspended"
            for loss in known[name].arguments.losses(schema):
                text = f"{loss} Stored messages and timers in the old form would {outcome}."
                yield Finding("error" if schema in served else "warning", where, text)
        elif kind == "result" and name in known:
            for loss in known[name].result.losses(schema):
                yield Finding("warning", where, f"{loss} A result in the old form is unreadable.")


def _still_served(history: History, declared: AnyType) -> set[Schema]:
    """Without those that an unchecked release may have given up already, which must not stop an upgrade."""
    releases = [each for each in history.releases if each.name == declared.name]
    checked_from = history.order(ARGUMENTS_CHECKED)
    first = max((order for order in map(history.order, releases) if order < checked_from), default=0)
    return {s for each in releases if history.order(each) >= first for s in _schemas_of(history, each)}


def _state(history: History, declared: EntityType) -> Iterator[Finding]:
    state, where = declared.state, declared.name
    own = history.order(state.schema)
    for schema in history.schemas.values():
        if schema.about.get("kind") != "state" or schema.about.get("type") != where or schema == state.schema:
            continue
        if (before := schema.about.get("window")) != (now := state.schema.about.get("window")):
            yield Finding(
                "error",
                where,
                f"{where} is stored with {before or 'no window'}, but the code has {now or 'no window'}. Its "
                "state would mean something else. Declare a type of another name, and drop this one once "
                "its windows have closed.",
            )
        elif history.order(schema) < own:
            for loss in (*state.losses(schema), *_reused_names(declared, schema)):
                yield Finding("error", where, loss)
        elif losses := state.losses(schema):
            yield Finding(
                "warning",
                where,
                f"This is old code for {where}: entities that a later release wrote wait for that release. "
                f"To make the rollback final: {' '.join(losses)}",
                is_lasting=True,
            )
    for release in history.releases:
        if release.name == where:
            yield from _revived(history, declared, release)


def _reused_names(declared: EntityType, stored: Schema) -> Iterator[str]:
    """State from before a rename would give its value to a new field of the old name."""
    if _version(stored) < declared.version and declared.migrate is not None:
        return
    owners = {name: field.name for field in declared.state.fields for name in (*field.was, field.name)}
    for field in stored.definition["fields"]:
        for former in field.get("aliases", ()):
            if former in owners and owners.get(field["name"]) != owners[former]:
                yield (
                    f"{declared.name}.{former} is the former name of {field['name']}, and state may still "
                    "be stored under it. Give the new field another name."
                )


def _revived(history: History, declared: EntityType, release: Release) -> Iterator[Finding]:
    """Some entities have lost a dropped field and others have not, so its value means nothing."""
    versions = [_version(each) for each in _schemas_of(history, release) if each.about.get("kind") == "state"]
    if declared.migrate is not None and declared.version > max(versions, default=1):
        return
    for path in release.dropped:
        if path not in declared.dropped and _has(declared.state.shape, path.split(".")):
            yield Finding(
                "error",
                declared.name,
                f"{declared.name}.{path} was declared dropped, which is final: some entities have lost its "
                "value. Deploy code without it, give it a new name, or raise `version` and set it in "
                "`migrate`.",
            )


def _version(state: Schema) -> int:
    version = state.about.get("version", "")
    return int(version) if version.isdecimal() else 1


def _has(shape: Shape, path: Sequence[str]) -> bool:
    if not path:
        return True
    if shape.kind != "record":
        return any(_has(part, path) for part in shape.parts)
    return any(
        path[0] in (field.name, *field.was) and _has(part, path[1:]) for field, part in shape.named_parts()
    )
