"""The codec of an entity that has collections. Other entities pay nothing for them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamshard.codec import Field, RecordCodec, Schema, Schemas, StateCodec
from streamshard.codec.avro.schema import writer_of
from streamshard.codec.avro.trees import COLLECTIONS_KEY, read_tree
from streamshard.codec.records import cannot_keep
from streamshard.codec.state.upgrades import Migration, Upgrades
from streamshard.codec.types.shapes import Shape
from streamshard.model.collections.fields import (
    ACCESS,
    CollectionDeclaration,
    CollectionField,
    close_collections,
)
from streamshard.model.collections.stored import StoredCollection, collections_in
from streamshard.wire.items import CollectionHeader

_LENGTH = {"type": "object", "properties": {"length": {"type": "integer"}}, "required": ["length"]}


class CollectionsCodec(StateCodec):
    def __init__(
        self,
        cls: type,
        name: str,
        fields: Sequence[Field],
        *,
        version: int,
        dropped: Collection[str],
        migrate: Migration | None,
        about: Mapping[str, str] | None = None,
    ) -> None:
        given, about, dropped = about or {}, {"type": name, "version": str(version)}, tuple(dropped)
        self.collections = own = {
            field.name: CollectionField(field, about, dropped)
            for field in fields
            if isinstance(field, CollectionDeclaration)
        }
        kinds = {COLLECTIONS_KEY: " ".join(f"{name}:{each.cls.__name__}" for name, each in own.items())}
        stored = [own[field.name].stored if field.name in own else field for field in fields]
        outside = [path for path in dropped if path in own or path.partition(".")[0] not in own]
        super().__init__(
            cls, name, stored, version=version, dropped=outside, migrate=migrate, about={**given, **kinds}
        )
        plain = [own[field.name].plain if field.name in own else field for field in self.fields]
        self.plain = RecordCodec(name, plain, self.schema.about, name)
        self._upgrades = Upgrades(self.plain, self.schema, dropped)
        for each in own.values():
            each.attach(self._compound[each.name], self._record.codecs[each.name])
            setattr(cls, each.name, each)
        self._settle_fields, self._undo_fields = self.settle, self.undo
        self.settle, self.undo = self._settle, self._undo

    def _settle(self, d: dict[str, Any], before: dict[str, Any], limit: int) -> bool:
        if (access := d.pop(ACCESS, None)) is None:
            return self._settle_fields(d, before, limit)
        changes = None
        if access.is_open:
            access.close()
            for field, collection in access.used.items():
                own = field.finish(d, collection)
                changes = changes | own if changes else own
        is_changed = self._settle_fields(d, before, limit)
        if changes:
            if access.has_abandoned:  # Only then can a header have grown by much.
                self._code.size_check(d, limit)
            access.stage(changes)
        d[ACCESS] = access
        return is_changed or bool(changes)

    def _undo(self, d: dict[str, Any], before: dict[str, Any]) -> None:
        close_collections(d)
        self._undo_fields(d, before)
        close_collections(d)

    @property
    def _factory_runs(self) -> int:
        return super()._factory_runs + sum(each.items.factory_runs for each in self.collections.values())

    def _upgrade(self, data: bytes, schemas: Schemas) -> bytes:
        """Collections stand aside while the other fields are converted. A list or a dict is taken in."""
        writer = writer_of(data, schemas, self.name)
        version = self._upgrades.check_version(writer, schemas)
        tree = read_tree(writer.shape, data, self.name)
        stored = collections_in(writer, tree)
        kept, migrate = self._pair(stored), None
        aside = {each.name for each in kept.values()}
        if (own_migrate := self._migrate) is not None and version < self.version:

            def migrate(old: dict[str, Any], version: int) -> Any:
                return self._set_aside(own_migrate(old | stored, version), kept)

        shape, indexes = _without(writer.shape, aside)
        converted = self._upgrades.convert(writer, shape, [tree[at] for at in indexes], migrate, schemas)
        values = dict(zip(self.plain.codecs, self.plain.decode_own(converted), strict=True))
        for name, field in self.collections.items():
            if name not in kept:
                values[name] = field.header_of(values[name])
            elif mismatch := self._mismatch(field, kept[name]):
                raise cannot_keep(mismatch, writer, self.schema, schemas)
            else:
                values[name] = _carried(field, kept[name], writer, schemas)
        return self._record.encode_stored(tuple(values.values()))

    def _pair(self, stored: dict[str, StoredCollection]) -> dict[str, StoredCollection]:
        """The stored collection that each of ours takes over."""
        names = {each.name: (*each.plain.was[::-1], each.name) for each in self.collections.values()}
        return {own: stored[name] for own, known in names.items() for name in known if name in stored}

    def _set_aside(self, new: Any, kept: dict[str, StoredCollection]) -> Any:
        """Has `kept` say where `migrate` put each collection. One that it left out stays where it is."""
        if not isinstance(new, dict):
            return new
        new, owners = (
            dict(new),
            {n: f.name for f in self.collections.values() for n in (*f.plain.was, f.name)},
        )
        placed = {
            owners[name]: new.pop(name) for name in list(new) if name in owners and _is_stored(new[name])
        }
        if len({each.name for each in placed.values()}) < len(placed):
            raise ValueError("one collection cannot be the value of two fields")
        given = {owners[name] for name in new if name in owners}
        for name in [name for name, each in kept.items() if name in given or each in placed.values()]:
            del kept[name]
        kept |= placed
        return new

    def _mismatch(self, field: CollectionField, stored: StoredCollection) -> str | None:
        """Items stay where they are stored, so their keys cannot change."""
        key = field.items.key_shape
        if stored.kind == field.cls.__name__ and _kinds(stored.item_shape.parts[0]) == _kinds(key):
            return None
        own = "a Log" if field.cls.__name__ == "Log" else f"a Map by {key.label}"
        return f"{field.items.where} is stored as {stored.label}, but is now {own}"

    def losses(self, stored: Schema) -> list[str]:
        version, kept = self._upgrades.version_of(stored), self._pair(collections_in(stored))
        shape, _ = _without(stored.shape, {each.name for each in kept.values()})
        found = self._upgrades.losses(shape, version, migrates=self._migrate is not None)
        for name, each in kept.items() if version <= self.version else ():
            if mismatch := self._mismatch(self.collections[name], each):
                found.append(f"{mismatch}. Keep its kind and its key, or give the new one another name.")
            else:
                found += self.collections[name].items.losses(each.item_shape, version)
        return found

    def detach(self, data: bytes, schemas: Schemas) -> Any:
        entity = super().detach(data, schemas)
        for name, field in self.collections.items():
            vars(entity)[name] = field.without_items(vars(entity)[name].length)
        return entity

    def adopt(self, entity: Any) -> bytes:
        values = self._values(entity)
        return self._record.encode_stored(
            tuple(self._header(*pair) for pair in zip(self.fields, values, strict=True))
        )

    def _header(self, field: Field, value: Any) -> Any:
        if (own := self.collections.get(field.name)) is None or isinstance(value, CollectionHeader):
            return value
        return own.header_of(own.as_plain(value))

    def to_json(self, entity: Any) -> dict[str, Any]:
        pairs = zip(self._record.codecs.items(), self._values(entity), strict=True)
        return {
            name: {"length": len(getattr(entity, name))} if name in self.collections else codec.to_json(value)
            for (name, codec), value in pairs
        }

    def json_schema(self) -> dict[str, Any]:
        others = [field for field in self.fields if field.name not in self.collections]
        schema = RecordCodec(self.name, others, self.schema.about, self.name).json_schema()
        schema["properties"] |= dict.fromkeys(self.collections, _LENGTH)
        return schema


def _is_stored(value: Any) -> bool:
    return isinstance(value, StoredCollection)


def _kinds(key: Shape) -> list[str]:
    return (
        [part.kind for part in key.parts or [key]]
        + ["..."] * (key.kind == "tuple")
        + ["()"] * bool(key.parts)
    )


def _without(record: Shape, names: set[str]) -> tuple[Shape, list[int]]:
    """The record without these fields, and the positions of the others."""
    indexes = [at for at, field in enumerate(record.fields) if field.name not in names]
    fields, parts = [record.fields[at] for at in indexes], [record.parts[at] for at in indexes]
    return replace(record, fields=fields, parts=parts), indexes


def _carried(
    field: CollectionField, stored: StoredCollection, writer: Schema, schemas: Schemas
) -> CollectionHeader[Any]:
    codec = field.items
    pairs = [
        codec.decode_own(codec.convert(writer, stored.item_shape, tree, schemas))
        for tree in stored.header.inline
    ]
    return replace(stored.header, inline=dict(pairs) if stored.kind == "Map" else [item for _, item in pairs])  # type: ignore[arg-type]
