"""A collection as a field of an entity: its declaration, and the attribute that operations use."""

import dataclasses
import functools
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from streamshard.codec import Field, ValueCodec
from streamshard.codec.avro.binary import long_bytes, read_bytes, read_long
from streamshard.codec.state.compound import RESERVED, CompoundField, deleted
from streamshard.codec.state.working import NO_COPY
from streamshard.errors import DeclarationError, InvalidValue
from streamshard.model.collections.access import Access
from streamshard.model.collections.base import Collection
from streamshard.model.collections.items import ItemCodec, ItemMigration
from streamshard.model.collections.log import Log
from streamshard.model.collections.map import Map
from streamshard.wire.items import CollectionHeader, Segment

ACCESS = f"{RESERVED}access"
"""In an entity's dict, while an operation uses its collections."""

_CACHED_BYTES = 200
_SEGMENTS = ValueCodec(list[Segment], "The header of a collection")


@dataclasses.dataclass(frozen=True)
class CollectionDeclaration(Field):
    migrate: ItemMigration | None = None


def collection_class(hint: Any) -> Any:
    """`Map` or `Log`, if the hint is one of them."""
    hint = _bare(hint)
    cls = typing.get_origin(hint) or hint
    return cls if cls is Map or cls is Log else None


def close_collections(d: dict[str, Any]) -> None:
    """Drops what an operation did to the collections of the entity with this dict, and refuses any more."""
    if (access := d.pop(ACCESS, None)) is not None:
        access.is_open = False


def _bare(hint: Any) -> Any:
    if typing.get_origin(hint) is Annotated:
        return _bare(typing.get_args(hint)[0])
    return _bare(hint.__value__) if type(hint).__name__ == "TypeAliasType" else hint


class CollectionField:
    """A data descriptor. The header's bytes are in the entity's dict, as any compound field's are."""

    def __init__(self, field: CollectionDeclaration, about: dict[str, str], dropped: Sequence[str]) -> None:
        self.name = name = field.name
        self.cls: type[Collection] = collection_class(field.hint)
        where, hints = f"{about['type']}.{name}", typing.get_args(_bare(field.hint))
        if not hints:
            example = "Log[Order]" if self.cls is Log else "Map[str, int]"
            raise DeclarationError(f"{where}: say what the {self.cls.__name__} holds, as in {example}.")
        notes = typing.get_args(field.hint)[1:] if typing.get_origin(field.hint) is Annotated else ()
        if not all(isinstance(note, str) for note in notes):
            raise DeclarationError(
                f"{where}: a {self.cls.__name__} takes no constraints. Put them on its items."
            )
        within = [path.removeprefix(f"{name}.") for path in dropped if path.startswith(f"{name}.")]
        key_hint, value_hint = (int, *hints) if self.cls is Log else hints
        self.items = ItemCodec(about | {"name": name}, key_hint, value_hint, within, field.migrate)
        self.plain_class: Any = self.cls._plain_class
        plain_hint = self.plain_class[hints]
        header_class: Any = CollectionHeader
        self.plain = Field(name, plain_hint, default_factory=self.plain_class, was=field.was)
        """The field as a list or a dict, which is how conversions see it."""
        self.stored = Field(name, header_class[plain_hint], self.header_of(self.plain_class()), was=field.was)

    def attach(self, compound: CompoundField, codec: ValueCodec) -> None:
        self._bytes_key, self._copy_key, self._header_codec = compound.bytes_key, compound.copy_key, codec

    def header_of(self, plain: Any) -> CollectionHeader[Any]:
        """Of a collection that has these items in its entity's state."""
        return CollectionHeader(len(plain), len(plain) if self.cls is Log else 0, b"", [], plain)

    def __get__(self, entity: Any, owner: type | None = None) -> Any:
        if entity is None:
            return self.cls()
        d = entity.__dict__
        if (access := d.get(ACCESS)) is None:
            if self._bytes_key not in d:
                return d.setdefault(self.name, self.cls())
            if (records := d["ctx"].item_records()) is None:
                return self.without_items(read_long(d[self._bytes_key], 0)[0])
            access = d[ACCESS] = Access(records)
        if (used := access.collections.get(self)) is None:
            header, rest = self._header(d[self._bytes_key])
            used = access.collections[self] = self.cls._open(self.items, access, header), header, rest
        return used[0]

    def __set__(self, entity: Any, value: Any) -> None:
        """Replaces the items."""
        if value is (collection := self.__get__(entity)):
            return
        plain = self.as_plain(value)
        collection.clear()
        collection._fill(plain)

    def __delete__(self, entity: Any) -> None:
        raise deleted(self.items.where)

    def as_plain(self, value: Any) -> Any:
        accepted = Mapping if self.cls is Map else (Log, Sequence)
        if not isinstance(value, accepted) or isinstance(value, str | bytes):
            expected = f"a {self.cls.__name__} or a {self.plain_class.__name__}"
            raise InvalidValue(f"{self.items.where}: expected {expected}, got {type(value).__name__}")
        return dict(value.items()) if isinstance(value, Mapping) else list(value)

    def without_items(self, length: int) -> Collection:
        return self.cls._without_items(self.items, length)

    def _header(self, body: bytes) -> tuple[CollectionHeader[Any], bytes]:
        """Also gives its bytes from the segments on. Every operation pays for this, so it is read by hand."""
        length, at = read_long(body, 0)
        next_number, at = read_long(body, at)
        low, at = read_bytes(body, at)
        rest = body[at:]
        if len(rest) > _CACHED_BYTES or (segments := _segments_in(rest)) is None:
            return self._header_codec.decode(body), rest
        return CollectionHeader(length, next_number, low, segments, None), rest

    def finish(
        self, d: dict[str, Any], collection: Collection, old: CollectionHeader[Any], rest: bytes
    ) -> dict[bytes, bytes | None]:
        """Stores the header, and returns the records that the operation changed."""
        buffer = collection._buffer
        if old.inline and not buffer.is_changed and self._header_codec.encode(old) == d[self._bytes_key]:
            return {}
        changes = buffer.changes()
        length, low, segments = collection._length, collection._low, collection._segments
        if changes and (length != old.length or low != old.low or segments is not old.segments):
            if segments is not old.segments:
                rest = _SEGMENTS.encode(segments) + b"\0"
            parts = long_bytes(length), long_bytes(collection._next), long_bytes(len(low)), low, rest
            d[self._bytes_key], d[self._copy_key] = b"".join(parts), NO_COPY
        return changes


@functools.lru_cache(maxsize=1_000)
def _segments_in(rest: bytes) -> list[Segment] | None:
    """From the end of a header. None if it has inline items, which it has only with no segments."""
    if rest.startswith(b"\0"):
        return [] if rest == b"\0\0" else None
    segments: list[Segment] = _SEGMENTS.decode(rest[:-1])
    return segments
