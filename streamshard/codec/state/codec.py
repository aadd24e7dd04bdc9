"""The codec of an entity's state, across releases."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from streamshard.codec.avro.evolution import Evolution
from streamshard.codec.avro.schema import Schema, Schemas, writer_of
from streamshard.codec.avro.trees import read_tree, tree_to_plain
from streamshard.codec.json.fromjson import FromPlain, with_defaults
from streamshard.codec.records import RecordCodec, cannot_keep
from streamshard.codec.state.compound import CompoundField
from streamshard.codec.state.generated import EMPTY_FACTORIES, EntityCode, check_attributes
from streamshard.codec.types.faults import Fault
from streamshard.codec.types.shapes import Field, Shape
from streamshard.errors import DeclarationError, InvalidData, InvalidValue

Runner: TypeAlias = Callable[[Any, Any, Callable[[Any], None] | None], bool]
"""Takes `entity`, `given` and `answer`, and says whether the state changed. `answer` gets the result."""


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
        migrate: Callable[[dict[str, Any], int], dict[str, Any]] | None = None,
    ) -> None:
        self.name = name
        self.version = version
        self.fields = tuple(_as_declared(cls, field) for field in fields)
        self._cls = cls
        self._migrate = migrate
        self._dropped = (dropped,) if isinstance(dropped, str) else tuple(dropped)
        self._check_declaration()
        about = {"type": name, "kind": "state", "version": str(version)}
        self._record = record = RecordCodec(name, self.fields, about, name)
        self.schema, self.shape = record.schema, record.shape
        self._check_factories()
        self._evolution = Evolution(record.shape, name, dropped=self._dropped, is_state=True)
        self._factory_runs = 0
        self._count_factory_runs()
        self._dropped_fields = {pair for path in self._dropped for pair in self._locate(path)}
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

    def runner(self, function: Callable[..., Any], arguments: list[str], limit: int) -> Runner:
        """All of the above around one function. `arguments` are expressions that take them from `given`."""
        run: Runner = self._code.runner(function, arguments, self.undo, limit)
        return run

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

    def _locate(self, path: str) -> list[tuple[Shape, str]]:
        """The records from which a dotted name was dropped."""
        *outer, last = path.split(".")
        records = [self._record.shape]
        for name in outer:
            parts = [part for record in records for f, part in record.named_parts() if f.name == name]
            records = [record for part in parts for record in _records_in(part)]
        if records and all(any(last == field.name for field in record.fields) for record in records):
            raise DeclarationError(f"{self.name}.{path} is both a field and dropped. Remove one of the two.")
        return [(record, last) for record in records]

    def _count_factory_runs(self) -> None:
        def counted(factory: Callable[[], Any]) -> Any:
            self._factory_runs += 1
            return factory()

        for record in self.shape.reachable():
            for index, field in enumerate(record.fields):
                if field.default_factory not in (None, *EMPTY_FACTORIES):
                    record.fields[index] = replace(
                        field, default_factory=partial(counted, field.default_factory)
                    )

    def upgrade(self, data: bytes, schemas: Schemas) -> tuple[bytes, bool]:
        """Stored state in our own schema, and whether a `default_factory` made part of it.

        Such a value may differ the next time, so it has to be stored before anything sees it.
        """
        if data.startswith(self.schema.prefix):
            return data, False
        runs = self._factory_runs
        return self._upgrade(data, schemas), self._factory_runs != runs

    def _upgrade(self, data: bytes, schemas: Schemas) -> bytes:
        """State that another schema wrote, in our own."""
        writer = writer_of(data, schemas, self.name)
        version = self._version_of(writer)
        if version > self.version:
            text = f"{self.name}: the state has version {version}, and the code has version {self.version}"
            raise cannot_keep(text, writer, self.schema, schemas)
        tree = read_tree(writer.shape, data, self.name)
        if version < self.version and self._migrate is not None:
            return self._migrated(self._migrate, writer.shape, tree, version)
        try:
            return self._record.encode(tuple(self._evolution.read(writer.shape, tree).values()))
        except Fault as fault:
            raise cannot_keep(fault.describe(self.name), writer, self.schema, schemas) from None
        except InvalidValue as error:
            raise InvalidData(str(error)) from None

    def _version_of(self, writer: Schema) -> int:
        version = writer.about.get("version", "1")
        if writer.about.get("kind") != "state" or not version.isdecimal() or len(version) > 20:
            raise InvalidData(f"{self.name}: the data is not an entity's state. It is about {writer.about}.")
        return int(version)

    def _migrated(self, migrate: Callable[..., Any], stored: Shape, tree: Any, version: int) -> bytes:
        shape, step = self._record.shape, f"migrate, from version {version}"
        try:
            new = migrate(tree_to_plain(stored, tree), version)
        except Exception as error:
            raise InvalidData(f"{self.name}: {step}, raised {type(error).__name__}: {error}") from error
        try:
            values = with_defaults(shape, FromPlain(self._dropped_fields).fields(shape, new))
            return self._record.encode(tuple(values.values()))
        except Fault as fault:
            raise InvalidData(f"{fault.describe(self.name)} (in the result of {step})") from None
        except InvalidValue as error:
            raise InvalidData(f"{error} (in the result of {step})") from None

    def detach(self, data: bytes, schemas: Schemas) -> Any:
        """A plain instance, with every field in its dict and no `ctx`."""
        if not data.startswith(self.schema.prefix):
            data = self._upgrade(data, schemas)
        entity: Any = object.__new__(self._cls)
        vars(entity).update(zip(self._record.codecs, self._record.decode_own(data), strict=True))
        return entity

    def adopt(self, entity: Any) -> bytes:
        """Checks and encodes a plain instance. A field that it lacks takes its default."""
        return self._record.encode(self._values(entity))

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
        version = self._version_of(stored)
        if version > self.version:
            return [
                f"{self.name} is stored at version {version}, but the code has version {self.version}. "
                f"Declare version={version + 1}, with a `migrate` that converts it."
            ]
        if version < self.version and self._migrate is not None:
            return []
        return self._evolution.losses(stored.shape)


def _as_declared(cls: type, field: Field) -> Field:
    """A default taken from a class's dict may be the descriptor that an earlier codec put in its place."""
    if isinstance(field.default, CompoundField):
        return replace(field, default=getattr(cls, field.name))
    return field


def _records_in(shape: Shape) -> list[Shape]:
    return (
        [shape] if shape.kind == "record" else [found for part in shape.parts for found in _records_in(part)]
    )
