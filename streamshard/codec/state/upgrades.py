"""Converts state that another release stored, and says beforehand what that would lose."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from streamshard.codec.avro.evolution import Evolution
from streamshard.codec.avro.schema import Schema, Schemas
from streamshard.codec.avro.trees import tree_to_plain
from streamshard.codec.json.fromjson import with_defaults
from streamshard.codec.json.fromplain import FromPlain
from streamshard.codec.records import RecordCodec, cannot_keep
from streamshard.codec.types.faults import Fault
from streamshard.codec.types.shapes import Shape
from streamshard.errors import DeclarationError, InvalidData, InvalidValue

Migration: TypeAlias = Callable[[dict[str, Any], int], dict[str, Any]]

EMPTY_FACTORIES = (list, dict, set, tuple, frozenset)


class Upgrades:
    def __init__(self, record: RecordCodec, own: Schema, dropped: Sequence[str]) -> None:
        """`own` stands for this release, among the schemas that were published."""
        self._record = record
        self._own = own
        self._where = record.where
        self._version = self.version_of(own)
        self._evolution = Evolution(record.shape, record.where, dropped=dropped, is_state=True)
        self._dropped_fields = {pair for path in dropped for pair in self._locate(path)}
        self.factory_runs = 0
        """It grows when a `default_factory` fills a field, whose value may then differ the next time."""
        for shape in record.shape.reachable():
            for index, field in enumerate(shape.fields):
                if field.default_factory not in (None, *EMPTY_FACTORIES):
                    counted = partial(self._run_factory, field.default_factory)
                    shape.fields[index] = replace(field, default_factory=counted)

    def _run_factory(self, factory: Any) -> Any:
        self.factory_runs += 1
        return factory()

    def _locate(self, path: str) -> list[tuple[Shape, str]]:
        """The records from which a dotted name was dropped."""
        *outer, last = path.split(".")
        records = [self._record.shape]
        for name in outer:
            parts = [part for record in records for f, part in record.named_parts() if f.name == name]
            records = [record for part in parts for record in _records_in(part)]
        if records and all(any(last == field.name for field in record.fields) for record in records):
            raise DeclarationError(
                f"{self._where}.{path} is both a field and dropped. Remove one of the two."
            )
        return [(record, last) for record in records]

    def version_of(self, writer: Schema) -> int:
        version, kind = writer.about.get("version", "1"), self._own.about["kind"]
        if writer.about.get("kind") not in ("state", kind) or not version.isdecimal() or len(version) > 20:
            raise InvalidData(
                f"{self._where}: the data is not an entity's {kind}. It is about {writer.about}."
            )
        return int(version)

    def check_version(self, writer: Schema, schemas: Schemas) -> int:
        if (version := self.version_of(writer)) > self._version:
            text = f"{self._where}: the state has version {version}, and the code has version {self._version}"
            raise cannot_keep(text, writer, self._own, schemas)
        return version

    def convert(
        self, writer: Schema, stored: Shape, tree: Any, migrate: Migration | None, schemas: Schemas
    ) -> bytes:
        """A tree of the stored shape, in our own schema. `migrate` takes it if its version is earlier."""
        version = self.check_version(writer, schemas)
        if version < self._version and migrate is not None:
            return self._migrated(migrate, stored, tree, version)
        try:
            return self._record.encode_stored(tuple(self._evolution.read(stored, tree).values()))
        except Fault as fault:
            raise cannot_keep(fault.describe(self._where), writer, self._own, schemas) from None
        except InvalidValue as error:
            raise InvalidData(str(error)) from None

    def _migrated(self, migrate: Migration, stored: Shape, tree: Any, version: int) -> bytes:
        shape, step = self._record.shape, f"migrate, from version {version}"
        try:
            new = migrate(tree_to_plain(stored, tree), version)
        except Exception as error:
            raise InvalidData(f"{self._where}: {step}, raised {type(error).__name__}: {error}") from error
        try:
            values = with_defaults(shape, FromPlain(self._dropped_fields).fields(shape, new))
            return self._record.encode_stored(tuple(values.values()))
        except Fault as fault:
            raise InvalidData(f"{fault.describe(self._where)} (in the result of {step})") from None
        except InvalidValue as error:
            raise InvalidData(f"{error} (in the result of {step})") from None

    def losses(self, stored: Shape, version: int, *, migrates: bool) -> list[str]:
        if version > self._version:
            return [
                f"{self._where} is stored at version {version}, but the code has version {self._version}. "
                f"Declare version={version + 1}, with a `migrate` that converts it."
            ]
        return [] if version < self._version and migrates else self._evolution.losses(stored)


def _records_in(shape: Shape) -> list[Shape]:
    return (
        [shape] if shape.kind == "record" else [found for part in shape.parts for found in _records_in(part)]
    )
