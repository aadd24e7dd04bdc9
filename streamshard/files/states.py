"""A file as repairs, each of which sets one entity's fields. It may be what `state list` printed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from streamshard.codec import RecordCodec
from streamshard.errors import ConfigurationError
from streamshard.files.faults import Unreadable
from streamshard.files.options import ReadOptions
from streamshard.files.reading import Reading, Target
from streamshard.files.source import Source
from streamshard.files.table import ABSENT, Row, Table
from streamshard.model.entity_type import EntityType
from streamshard.wire import messages
from streamshard.wire.repairs import REPAIR


def state_target(declared: EntityType, topic: str) -> Target:
    """Without its collections, of which `state list` gives only the lengths."""
    if declared.window is not None:
        raise ConfigurationError(f"{declared.name} has windows, whose state only their messages can set.")
    fields = [field for field in declared.state.fields if field.name not in declared.state.collections]
    codec = RecordCodec(declared.name, fields, {"kind": "load", "type": declared.name}, declared.name)
    return Target(declared.name, topic, codec, is_state=True)


class StateReading(Reading):
    def __init__(
        self, source: Source, target: Target, options: ReadOptions, declared: EntityType, by: str, file: str
    ) -> None:
        self._about = {"by": by[:200], "file": file[:200]}
        super().__init__(source, target, replace(options, is_guarded=options.key == "key"))
        self.mapping = replace(self.mapping, unmapped="as it is, or else its default")
        if target.arguments.fields and not any(self.mapping.args.values()):
            raise ConfigurationError(
                f"{source.name} has a column for no field of {target.name}: {', '.join(self.mapping.args)}. "
                "Say which to use with --field NAME=COLUMN."
            )
        self.table.warnings += [
            f"{target.name}.{name} is a collection, so its items are not loaded."
            for name in declared.state.collections
            if name in self.table.columns
        ]

    def _open_table(self) -> Table:
        table = super()._open_table()
        if set(table.columns) - {"streamshard_fault"} != {"key", "state"} or not table.is_typed:
            return table
        first = next(table.rows(["state"]), (0, [None], None))[1]
        state, names = None if isinstance(first, Unreadable) else first[0], self.target.arguments.codecs
        is_listing = isinstance(state, dict) and ("state" not in names or "state" in state)
        return _Listing(table, list(state or ())) if is_listing else table

    def _encode(self, values: tuple[Any, ...]) -> bytes:
        arguments, columns = self.target.arguments, self.mapping.args
        arguments.encode(values)  # It checks the constraints.
        pairs = zip(arguments.codecs.items(), values, strict=True)
        fields = {name: codec.to_json(value) for (name, codec), value in pairs if columns[name] is not None}
        return messages.named(REPAIR, {"set": fields, **self._about})


class _Listing:
    """The rows `{"key": ..., "state": {...}}`, with the fields of the first as columns."""

    def __init__(self, table: Table, fields: list[str]) -> None:
        self._table = table
        self._fields = set(fields)
        self.description, self.unit, self.is_typed = table.description, table.unit, table.is_typed
        self.implies_decimal_point, self.rejects_suffix = table.implies_decimal_point, table.rejects_suffix
        self.columns: Sequence[str] = ["key", *(name for name in fields if name != "key")]
        self.warnings = table.warnings
        self.rejects_header, self.reject = table.rejects_header, table.reject

    def rows(self, columns: Sequence[str]) -> Iterator[Row]:
        """The first of `columns` is the key's."""
        for number, cells, original in self._table.rows(["key", "state"]):
            if isinstance(cells, Unreadable):
                yield number, cells, original
            elif not isinstance(state := cells[1], dict) or not state.keys() <= self._fields:
                yield (
                    number,
                    Unreadable("its state is not an object with the fields of the first row."),
                    original,
                )
            else:
                yield number, [cells[0], *(state.get(name, ABSENT) for name in columns[1:])], original
