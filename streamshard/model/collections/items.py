"""The codec of one collection's items, across releases."""

from collections.abc import Callable, Sequence
from typing import Any

from streamshard.codec import Field, RecordCodec, Schema, Schemas
from streamshard.codec.avro.schema import writer_of
from streamshard.codec.avro.trees import read_tree
from streamshard.codec.state.snapshots import is_immutable, snapshots_of
from streamshard.codec.state.upgrades import Migration, Upgrades
from streamshard.codec.types.shapes import Shape
from streamshard.model.collections.keys import key_encoder
from streamshard.wire.limits import RECORD_BYTES, too_large

ItemMigration = Callable[[Any, int], Any]


class ItemCodec:
    """An item is stored as a record of its key and its value. A log's key is the item's number."""

    def __init__(
        self,
        about: dict[str, str],
        key_hint: Any,
        value_hint: Any,
        dropped: Sequence[str],
        migrate: ItemMigration | None,
    ) -> None:
        """`about` has the entity's type and version, and the field. `dropped` starts within an item."""
        self.where = where = f"{about['type']}.{about['name']}"
        fields = [Field("key", key_hint), Field("value", value_hint)]
        self.record = record = RecordCodec("Item", fields, about | {"kind": "item"}, where)
        self.schema, self.prefix, self.decode_own = record.schema, record.schema.prefix, record.decode_own
        self.key_shape, self.value_shape = record.shape.parts
        self.encode_key = key_encoder(self.key_shape, where)
        self.encode_bound = key_encoder(self.key_shape, where, is_bound=True)
        self.snapshots = None if is_immutable(self.value_shape) else snapshots_of(self.value_shape, where)
        """None if an item cannot be changed in place."""
        self._upgrades = Upgrades(record, record.schema, [f"value.{path}" for path in dropped])
        self._migrate: Migration | None = None
        if migrate is not None:
            self._migrate = lambda old, version: {"key": old["key"], "value": migrate(old["value"], version)}

    def encode(self, key: Any, value: Any) -> bytes:
        data = self.record.encode((key, value))
        if len(data) > RECORD_BYTES:
            raise too_large(f"An item of {self.where}", len(data), RECORD_BYTES)
        return data

    def upgrade(self, data: bytes, schemas: Schemas) -> tuple[bytes, bool]:
        """A stored item in our own schema, and whether a `default_factory` made part of it."""
        if data.startswith(self.prefix):
            return data, False
        writer, runs = writer_of(data, schemas, self.where), self._upgrades.factory_runs
        tree = read_tree(writer.shape, data, self.where)
        return self.convert(writer, writer.shape, tree, schemas), self._upgrades.factory_runs != runs

    def convert(self, writer: Schema, stored: Shape, tree: Any, schemas: Schemas) -> bytes:
        return self._upgrades.convert(writer, stored, tree, self._migrate, schemas)

    @property
    def factory_runs(self) -> int:
        return self._upgrades.factory_runs

    def losses(self, stored: Shape, version: int) -> list[str]:
        found = self._upgrades.losses(stored, version, migrates=self._migrate is not None)
        name = self.where.rpartition(".")[2]
        # To users, the field and its items are one, and each item has its own `migrate`.
        return [
            loss.replace(f"{self.where}.value", self.where)
            .replace('["value.', f'["{name}.')
            .replace("in `migrate`", f"in `{name} = field(migrate=...)`")
            for loss in found
        ]
