"""A collection as a field of an entity: its declaration, and the attribute that operations use."""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from streamshard.codec import Field, ValueCodec
from streamshard.codec.avro.binary import long_bytes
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
"""In an entity's dict, once an operation has used its collections."""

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
        access.close()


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
        if (access := d.get(ACCESS)) is not None and access.is_open:
            if self in access.used:
                return access.used[self]
        elif self._bytes_key not in d:
            return d.setdefault(self.name, self.cls())
        elif (records := d["ctx"].item_records(access and access.records)) is None:
            return self.without_items(self._header_codec.decode(d[self._bytes_key]).length)
        elif access is None:
            access = d[ACCESS] = Access(records)
        else:
            access.reopen(records)
        body, collection = d[self._bytes_key], access.kept.get(self)
        if collection is None or collection._body is not body:
            header = d[self._copy_key].value or self._header_codec.decode(body)
            d[self._copy_key] = NO_COPY
            collection = access.kept[self] = self.cls._open(self.items, access, header, body)
        access.used[self], collection._buffer.is_open = collection, True
        return collection

    def __set__(self, entity: Any, value: Any) -> None:
        """Replaces the items."""
        if value is (collection := self.__get__(entity)):
            return
        plain = self.as_plain(value)
        collection.clear()
        (collection.update if self.cls is Map else collection.extend)(plain)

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

    def finish(self, d: dict[str, Any], collection: Collection) -> dict[bytes, bytes | None]:
        """Stores the header, and returns the records that the operation changed."""
        buffer, header, body = collection._buffer, collection._header, d[self._bytes_key]
        if header.inline and not buffer.is_changed and self._header_codec.encode(header) == body:
            collection._body = None
            return {}
        changes = buffer.take_changes()
        length, low, segments = collection._length, collection._low, collection._segments
        if changes and (length != header.length or low != header.low or segments is not header.segments):
            # Every append pays for this, so it is written by hand. Its last byte says that none is inline.
            if segments is not header.segments or not collection._tail:
                collection._tail = _SEGMENTS.encode(segments) + b"\0"
            parts = (
                long_bytes(length),
                long_bytes(collection._next),
                long_bytes(len(low)),
                low,
                collection._tail,
            )
            d[self._bytes_key] = collection._body = b"".join(parts)
            header.length, header.low, header.segments, header.inline = length, low, segments, None
        return changes
