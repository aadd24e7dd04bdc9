"""The codec of an entity's state, across releases."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from streamshard.codec.avro.schema import Schema, Schemas, writer_of
from streamshard.codec.avro.trees import read_tree
from streamshard.codec.records import RecordCodec
from streamshard.codec.state.compound import CompoundField
from streamshard.codec.state.generated import EntityCode, check_attributes
from streamshard.codec.state.upgrades import Migration, Upgrades
from streamshard.codec.types.shapes import Field
from streamshard.errors import DeclarationError, InvalidValue


class StateCodec:
    """Entities are plain instances with their state in `__dict__`. Run each operation as:

    d = entity.__dict__
    before = d.copy()
    try:
        operation(entity)
        changed = settle(d, before, limit)
    except BaseException:
        undo(d, before)
        raise

    `undo` also works after `settle`. `dump` gives the state as of the last `settle`.
    """

    collections: Mapping[str, Any] = MappingProxyType({})
    """The fields that are a `Map` or a `Log`. Only a subclass has any."""

    new: Callable[[Any], Any]
    load: Callable[[bytes, Any, Schemas], Any]
    dump: Callable[[Any], bytes]
    settle: Callable[[dict[str, Any], dict[str, Any], int], bool]
    undo: Callable[[dict[str, Any], dict[str, Any]], None]

    def __init__(
        self,
        cls: type,
        name: str,
        fields: Sequence[Field],
        *,
        version: int = 1,
        dropped: Collection[str] = (),
        migrate: Migration | None = None,
        about: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.version = version
        self.fields = tuple(_as_declared(cls, field) for field in fields)
        self._cls = cls
        self._migrate = migrate
        self._dropped = (dropped,) if isinstance(dropped, str) else tuple(dropped)
        self._check_declaration()
        about = {"type": name, "kind": "state", "version": str(version), **(about or {})}
        self._record = record = RecordCodec(name, self.fields, about, name)
        self.plain = record
        """The fields as users give them: a collection is a list or a dict here."""
        self.schema, self.shape = record.schema, record.shape
        self._check_factories()
        self._upgrades = Upgrades(record, record.schema, self._dropped)
        self._compound = {
            field: CompoundField(field, codec, record.defaults[field])
            for field, codec in record.codecs.items()
            if not codec.shape.is_atom
        }
        self._code = code = EntityCode(cls, record, self._compound)
        self.new, self.load, self.dump = code.new(), code.load(self._upgrade), code.dump()
        self.settle, self.undo = code.settle(), code.undo()
        for field, descriptor in self._compound.items():
            setattr(cls, field, descriptor)

    def _check_declaration(self) -> None:
        if type(self.version) is not int or self.version < 1:
            raise DeclarationError(f"{self.name}: version is {self.version!r}. Use a whole number from 1 up.")
        if self._migrate is not None and self.version == 1:
            raise DeclarationError(f"{self.name}: migrate would never run at version 1. Declare version=2.")
        for field in self.fields:
            where = f"{self.name}.{field.name}"
            if field.name == "ctx" or field.name.startswith("_"):
                raise DeclarationError(
                    f"{where} cannot be a field: ctx and _names are not stored. Rename it."
                )
            if field.required:
                raise DeclarationError(f"{where} has no default. Give it one: a new entity starts from it.")

    def _check_factories(self) -> None:
        for make in self._record.defaults.values():
            try:
                make()
            except InvalidValue as error:
                raise DeclarationError(f"{error}. Change the default or the type.") from None

    def upgrade(self, data: bytes, schemas: Schemas) -> tuple[bytes, bool]:
        """Stored state in our own schema, and whether a `default_factory` made part of it.

        Such a value may differ the next time, so it has to be stored before anything sees it.
        """
        if data.startswith(self.schema.prefix):
            return data, False
        runs = self._factory_runs
        return self._upgrade(data, schemas), self._factory_runs != runs

    @property
    def _factory_runs(self) -> int:
        return self._upgrades.factory_runs

    def _upgrade(self, data: bytes, schemas: Schemas) -> bytes:
        writer = writer_of(data, schemas, self.name)
        self._upgrades.check_version(writer, schemas)
        tree = read_tree(writer.shape, data, self.name)
        return self._upgrades.convert(writer, writer.shape, tree, self._migrate, schemas)

    def detach(self, data: bytes, schemas: Schemas) -> Any:
        """A plain instance, with every field in its dict and no `ctx`."""
        entity: Any = object.__new__(self._cls)
        vars(entity).update(zip(self._record.codecs, self.decode(data, schemas), strict=True))
        return entity

    def decode(self, data: bytes, schemas: Schemas) -> tuple[Any, ...]:
        """The stored value of each field of `shape`."""
        is_own = data.startswith(self.schema.prefix)
        return self._record.decode_own(data if is_own else self._upgrade(data, schemas))

    def adopt(self, entity: Any) -> bytes:
        """Checks and encodes a plain instance. A field that it lacks takes its default."""
        return self._record.encode_stored(self._values(entity))

    def to_json(self, entity: Any) -> dict[str, Any]:
        return self._record.to_json(self._values(entity))

    def _values(self, entity: Any) -> tuple[Any, ...]:
        if not isinstance(entity, self._cls):
            raise InvalidValue(f"{self.name}: expected {self._cls.__name__}, got {type(entity).__name__}")
        d = vars(entity)
        check_attributes(d, self._record)
        return tuple(d[name] if name in d else self._hidden(d, name) for name in self._record.codecs)

    def _hidden(self, d: dict[str, Any], name: str) -> Any:
        if name in self._compound and self._compound[name].bytes_key in d:
            return self._record.codecs[name].decode(d[self._compound[name].bytes_key])
        return self._record.defaults[name]()

    def json_schema(self) -> dict[str, Any]:
        return self._record.json_schema()

    def losses(self, stored: Schema) -> list[str]:
        """Each way in which state of that schema could not be read in full. Empty means safe."""
        version = self._upgrades.version_of(stored)
        return self._upgrades.losses(stored.shape, version, migrates=self._migrate is not None)


def _as_declared(cls: type, field: Field) -> Field:
    """A default taken from a class's dict may be the descriptor that an earlier codec put in its place."""
    if isinstance(field.default, CompoundField):
        return replace(field, default=getattr(cls, field.name))
    return field
