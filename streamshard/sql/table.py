"""The user's table: making it fit the code, and writing rows to it. Nothing is ever dropped."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import sqlalchemy as sa

from streamshard.errors import ConfigurationError
from streamshard.model.sql import KEY, SqlTable
from streamshard.sql import columns
from streamshard.sql.columns import Column
from streamshard.sql.database import Database

Row = Sequence[Any]

_KEYS_AT_ONCE = 500


@dataclass(frozen=True)
class Encoded:
    parameters: list[tuple[Any, ...]]
    deleted: Sequence[str]
    count: int


@dataclass(frozen=True)
class _Found:
    type: Any
    type_text: str
    is_required: bool


class Table:
    """Making one creates or alters the table, or raises `ConfigurationError` for one that does not fit."""

    def __init__(
        self, database: Database, connection: sa.Connection, declared: SqlTable, schema: str | None
    ) -> None:
        self._database = database
        self._declared = declared
        self._schema = schema
        self._quoted = ".".join(database.quote(part) for part in filter(None, (schema, declared.name)))
        self._renames = _renames_table(schema)
        self._renames.create(connection, checkfirst=True)
        own = [
            columns.column_of(field, shape, declared.label, is_sqlite=database.is_sqlite)
            for field, shape in declared.fields()
        ]
        self.is_new = not sa.inspect(connection).has_table(declared.name, schema)
        if self.is_new:
            self._create(connection, own)
        self._compile(self._fit(connection, own))

    def encode(self, rows: Collection[Row], deleted: Sequence[str] = ()) -> Encoded:
        """For any thread. No two rows may have one key, and only a mirror deletes."""
        by_column: list[Any] = list(zip(*rows, strict=True))
        for index, step in self._steps if rows else ():
            by_column[index] = [None if value is None else step(value) for value in by_column[index]]
        if self._database.is_sqlite:
            return Encoded(list(zip(*by_column, strict=True)), deleted, len(rows) + len(deleted))
        texts = [(msgspec.json.encode(list(map(self._struct, *by_column))).decode(),)] if rows else []
        # PostgreSQL cannot hold a key with a NUL, or be asked for one.
        return Encoded(texts, [key for key in deleted if "\0" not in key], len(rows) + len(deleted))

    def write(self, connection: sa.Connection, encoded: Encoded) -> None:
        for start in range(0, len(encoded.deleted), _KEYS_AT_ONCE):
            chosen = self._keyed.c[KEY].in_(encoded.deleted[start : start + _KEYS_AT_ONCE])
            connection.execute(self._keyed.delete().where(chosen))
        if encoded.parameters:
            connection.exec_driver_sql(self._insert, encoded.parameters)

    def is_empty(self, connection: sa.Connection) -> bool:
        return connection.execute(sa.select(1).select_from(self._keyed).limit(1)).first() is None

    def keys(self, connection: sa.Connection, after: str | None, limit: int) -> Sequence[str]:
        """Of a mirror, in the database's own order."""
        key = self._keyed.c[KEY]
        query = sa.select(key).order_by(key).limit(limit)
        return connection.scalars(query if after is None else query.where(key > after)).all()

    def _create(self, connection: sa.Connection, own: list[Column]) -> None:
        declared = self._declared
        parts = [sa.Column(c.name, c.type, quote=True, autoincrement=False) for c in own]
        key = [sa.PrimaryKeyConstraint(*declared.key)] if declared.key else []
        table = sa.Table(declared.name, sa.MetaData(), *parts, *key, schema=self._schema, quote=True)
        table.create(connection)
        connection.execute(self._renames.delete().where(self._renames.c.table_name == declared.name))

    def _fit(self, connection: sa.Connection, own: list[Column]) -> list[Column]:
        """Returns the columns under the names that the table has for them."""
        found, quote, name = self._reflect(connection), self._database.quote, self._declared.name
        renames = self._renames
        query = sa.select(renames.c.was, renames.c.name).where(renames.c.table_name == name)
        later_names = dict(connection.execute(query).all())
        taken = {column.name for column in own}
        fitted = []
        for column in own:
            if column.name in found:
                pass
            elif former := next((was for was in column.was if was in found and was not in taken), None):
                self._alter(connection, f"RENAME COLUMN {quote(former)} TO {quote(column.name)}")
                of_table = renames.c.table_name == name
                connection.execute(renames.delete().where(of_table, renames.c.was.in_([former, column.name])))
                connection.execute(
                    renames.update().where(of_table, renames.c.name == former).values(name=column.name)
                )
                connection.execute(renames.insert().values(table_name=name, was=former, name=column.name))
            elif (later := later_names.get(column.name)) in found and later not in taken:
                # In a rolling deploy, older code goes on with the column that newer code has renamed.
                column = replace(column, name=later)
            else:
                type_text = column.type.compile(connection.dialect)
                self._alter(connection, f"ADD COLUMN {quote(column.name)} {type_text}")
            fitted.append(column)
        names = {before.name: after.name for before, after in zip(own, fitted, strict=True)}
        self._key = [names[part] for part in self._declared.key]
        found = self._reflect(connection)
        if misfits := list(self._misfits(connection, fitted, found)):
            raise ConfigurationError(" ".join(["The table does not fit.", *misfits]))
        for index, column in enumerate(fitted) if not self._database.is_sqlite else ():
            if guard := columns.rounding_guard(column, found[column.name].type):
                fitted[index] = replace(column, steps=(guard, *column.steps))
        return fitted

    def _misfits(
        self, connection: sa.Connection, own: list[Column], found: dict[str, _Found]
    ) -> Iterator[str]:
        for column in own:
            has = found[column.name]
            if not (
                columns.fits_sqlite(column, has.type_text)
                if self._database.is_sqlite
                else columns.fits_postgres(column, has.type)
            ):
                wanted = column.type.compile(connection.dialect)
                yield f"The column {column.name} is {has.type_text}, and must be {wanted}."
        for name in found.keys() - {column.name for column in own}:
            if found[name].is_required:
                yield f"The column {name} is NOT NULL, and no field fills it. Give it a default."
        if self._key and set(self._key) not in self._unique_keys(connection):
            yield f"It has no primary key or unique index on ({', '.join(self._key)}). Add one."

    def _reflect(self, connection: sa.Connection) -> dict[str, _Found]:
        name = self._declared.name
        if self._database.is_sqlite:
            # SQLAlchemy's reflection does not keep the declared type, from which the affinity follows.
            query = sa.text('SELECT name, type, "notnull", dflt_value, pk FROM pragma_table_info(:name)')
            return {
                column: _Found(None, text, not_null and default is None and not (pk and text == "INTEGER"))
                for column, text, not_null, default, pk in connection.execute(query, {"name": name})
            }
        return {
            each["name"]: _Found(
                each["type"],
                each["type"].compile(connection.dialect)
                if each["type"] is not sa.types.NULLTYPE
                else "unknown",
                not (each["nullable"] or each["default"] or "identity" in each or "computed" in each),
            )
            for each in sa.inspect(connection).get_columns(name, self._schema)
        }

    def _unique_keys(self, connection: sa.Connection) -> list[set[str | None]]:
        inspector, table = sa.inspect(connection), (self._declared.name, self._schema)
        whole = [
            index["column_names"]
            for index in inspector.get_indexes(*table, include_auto_indexes=True)
            if index["unique"]
            and not any(name.endswith("_where") for name in index.get("dialect_options", ()))
        ]
        return [{*inspector.get_pk_constraint(*table)["constrained_columns"]}, *map(set, whole)]

    def _alter(self, connection: sa.Connection, change: str) -> None:
        connection.exec_driver_sql(f"ALTER TABLE {self._quoted} {change}")

    def _compile(self, own: list[Column]) -> None:
        quote = self._database.quote
        names = ", ".join(quote(column.name) for column in own)
        rows = (
            f"VALUES ({', '.join('?' * len(own))})"
            if self._database.is_sqlite
            else f"SELECT {names} FROM json_populate_recordset(NULL::{self._quoted}, %s::json)"
        )
        self._insert = f"INSERT INTO {self._quoted} ({names}) {rows}"
        if self._key:
            rest = [quote(column.name) for column in own if column.name not in self._key]
            action = "UPDATE SET " + ", ".join(f"{n} = excluded.{n}" for n in rest) if rest else "NOTHING"
            self._insert += f" ON CONFLICT ({', '.join(map(quote, self._key))}) DO {action}"
        self._steps = [(index, step) for index, column in enumerate(own) for step in column.steps]
        attributes = {f"column{index}": column.name for index, column in enumerate(own)}
        self._struct = msgspec.defstruct("Row", list(attributes), rename=attributes, gc=False)
        name = sa.quoted_name(self._declared.name, True)
        self._keyed = sa.table(name, sa.column(sa.quoted_name(KEY, True)), schema=self._schema)


def _renames_table(schema: str | None) -> sa.Table:
    return sa.Table(
        "streamshard_renames",
        sa.MetaData(),
        sa.Column("table_name", sa.Text, primary_key=True),
        sa.Column("was", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        schema=schema,
    )
