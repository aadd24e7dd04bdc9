"""Records of the schemas topic.

Compaction keeps a key's last record, but the first manifest must win. So each entry's key holds a hash
of its value, and an entry is never written again.
"""

import hashlib
from typing import TypeAlias

import msgspec

from streamshard.codec import Schema
from streamshard.model.app import AnyType, App
from streamshard.wire.pauses import Pause

FORMAT = 1
"""Of the entries other than the manifest, whose format is that of the whole app."""
BARRIER = "barrier"
"""Marks a schema that is there only to stop earlier code."""


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    shards: int
    incarnation: str = ""
    """Tells this app from an earlier one of its name. Empty if it was created in format 1."""


class Placement(msgspec.Struct, frozen=True):
    """Where an entity type, a workflow or a source lives. A source's name is its topic."""

    format: int
    name: str
    kind: str
    role: str


class Release(msgspec.Struct, frozen=True):
    """One version of a type's code. Its place in the topic tells older code from newer."""

    format: int
    name: str
    fingerprints: tuple[str, ...]
    dropped: tuple[str, ...]

    @classmethod
    def of(cls, declared: AnyType) -> "Release":
        fingerprints = sorted({schema.fingerprint.hex() for schema in declared.schemas()})
        return cls(
            FORMAT, declared.name, tuple(fingerprints), tuple(sorted(getattr(declared, "dropped", ())))
        )


class Lineup(msgspec.Struct, frozen=True):
    """The types that one version of the code gives to a role."""

    format: int
    role: str
    types: tuple[str, ...]

    @classmethod
    def of(cls, app: App, role: str) -> "Lineup":
        own: dict[str, AnyType] = {**app.own_entities, **app.workflows}
        return cls(FORMAT, role, tuple(sorted(name for name, each in own.items() if each.role == role)))


class Mark(msgspec.Struct, frozen=True):
    """Something that holds for the app from this place in the topic on."""

    format: int
    name: str


class Upgrade(msgspec.Struct, frozen=True, omit_defaults=True):
    """A step of the app's move to this format. Only the step `sealed` names shards."""

    format: int
    step: str
    role: str = ""
    shards: tuple[int, ...] = ()


class Outputs(msgspec.Struct, frozen=True):
    """The topics and tables that one version of the code declares it writes to."""

    format: int
    names: tuple[str, ...]

    @classmethod
    def of(cls, app: App) -> "Outputs":
        return cls(FORMAT, tuple(sorted({*app.topics, *(table.label for table in app.sql_tables)})))


class Reshard(msgspec.Struct, frozen=True):
    """A step, `begun` or `done`, of a change of the count of shards. Of two that begin, the first counts."""

    format: int
    before: int
    after: int
    step: str


class Restore(msgspec.Struct, frozen=True):
    """A step, `begun` or `done`, of making this app from a backup."""

    format: int
    step: str
    token: str
    """Stands for the backup and the options."""
    incarnation: str
    original: str
    outputs: tuple[tuple[str, str], ...]
    """Each with the topic or table that takes its place."""


_Struct: TypeAlias = (
    Manifest | Mark | Upgrade | Placement | Release | Lineup | Pause | Outputs | Reshard | Restore
)
Entry: TypeAlias = _Struct | Schema

_KINDS: dict[bytes, type[_Struct]] = {
    b"manifest": Manifest,
    b"upgrade": Upgrade,
    b"mark": Mark,
    b"placement": Placement,
    b"release": Release,
    b"lineup": Lineup,
    b"pause": Pause,
    b"outputs": Outputs,
    b"reshard": Reshard,
    b"restore": Restore,
}


def placements_of(app: App) -> list[Placement]:
    return [
        *(Placement(FORMAT, name, declared.kind, declared.role) for name, declared in app.types.items()),
        *(Placement(FORMAT, topic, "source", source.role) for topic, source in app.sources.items()),
    ]


def encode(entry: Entry) -> tuple[bytes, bytes]:
    """The record's key and value."""
    if isinstance(entry, Schema):
        return b"schema/" + entry.fingerprint.hex().encode(), entry.text.encode()
    value = msgspec.json.encode(entry)
    return f"{type(entry).__name__.lower()}/{hashlib.sha256(value).hexdigest()[:16]}".encode(), value


def decode(key: bytes, value: bytes) -> Entry | None:
    """None for a record of a kind that this code does not know. Raises `ValueError` for a damaged one."""
    kind = key.partition(b"/")[0]
    if kind == b"schema":
        return Schema.parse(value.decode())
    if kind not in _KINDS:
        return None
    entry: Entry = msgspec.json.decode(value, type=_KINDS[kind])
    return entry
