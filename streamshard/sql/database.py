"""A connection to PostgreSQL or SQLite, and whose fault each of their errors is."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from streamshard.errors import ConfigurationError, InvalidData, Unavailable
from streamshard.model.sql import SqlTable

_EXAMPLES = "postgresql://user:password@host/database or sqlite:///file.db"
_POSTGRES_DEFAULTS = {
    "application_name": "streamshard",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# The first limit ends the transaction of a region that froze in it, whose locks its successor waits for.
_POSTGRES_LIMITS = (
    "SELECT set_config('idle_in_transaction_session_timeout', '10s', true), "
    "set_config('lock_timeout', '60s', true)"
)
_ROW_FAULTS = ("21", "22", "23", "44", "54", "P0")
"""SQLSTATE classes: cardinality, data, constraints, a view's check, size limits, a trigger's exception."""
_NO_PRIVILEGE = "42501"


class Database:
    """Safe across threads. No error that leaves it holds the password, or a statement's values."""

    def __init__(self, text: str, where: str) -> None:
        url = _parse(text, where)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._passwords = [each for each in (url.password, *url.normalized_query.get("password", ())) if each]
        if self.is_sqlite:
            # With no pool, a file that was deleted or replaced is noticed.
            options = {"isolation_level": None, "timeout": 5}
            self._engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
        else:
            url = url.set(drivername="postgresql+psycopg", query=_POSTGRES_DEFAULTS | dict(url.query))
            # A pooler in front of the server may not know prepared statements.
            self._engine = sa.create_engine(url, connect_args={"prepare_threshold": None})

    def quote(self, name: str) -> str:
        """For the text of a statement that is run with parameters."""
        return self._engine.dialect.identifier_preparer.quote_identifier(name)

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[sa.Connection]:
        """Raises `ConfigurationError` for a missing right, and `Unavailable` for any other failure."""
        try:
            with self._engine.begin() as connection:
                begin = "BEGIN IMMEDIATE" if writes else "BEGIN"
                connection.exec_driver_sql(begin if self.is_sqlite else _POSTGRES_LIMITS)
                yield connection
        except sa.exc.SQLAlchemyError as error:
            cause = getattr(error, "orig", None) or error
            if getattr(cause, "sqlstate", None) == _NO_PRIVILEGE:
                raise ConfigurationError(
                    f"The database says: {self._text(cause)}. Grant the right."
                ) from None
            raise Unavailable(f"The database failed: {self._text(cause)}") from None

    @contextmanager
    def attempt(self, connection: sa.Connection) -> Iterator[None]:
        """Raises `InvalidData` if the database refuses a row. The transaction goes on without them all."""
        try:
            with connection.begin_nested():
                yield
                if not self.is_sqlite:
                    connection.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE")
        except sa.exc.DBAPIError as error:
            cause: Any = error.orig
            is_refusal = isinstance(cause, sqlite3.IntegrityError | sqlite3.DataError)
            if not is_refusal and not (getattr(cause, "sqlstate", None) or "").startswith(_ROW_FAULTS):
                raise
            raise InvalidData(f"The database refuses the row: {self._text(cause)}") from None

    def schema_of(self, connection: sa.Connection, table: SqlTable) -> str | None:
        """SQLite has none."""
        return (
            None if self.is_sqlite else table.schema or connection.scalar(sa.select(sa.func.current_schema()))
        )

    def rows(self, table: SqlTable) -> list[dict[str, Any]]:
        with self.transaction(writes=False) as connection:
            source = sa.table(sa.quoted_name(table.name, True), schema=self.schema_of(connection, table))
            query = sa.select(sa.text("*")).select_from(source).order_by(*map(sa.column, table.key))
            return [dict(row) for row in connection.execute(query).mappings()]

    def close(self) -> None:
        self._engine.dispose()

    def _text(self, cause: Any) -> str:
        found = getattr(cause, "diag", None)
        parts = [found.message_primary, found.message_detail] if found and found.message_primary else [cause]
        text = ": ".join(str(part).strip().partition("\n")[0] for part in parts if part)
        for password in self._passwords:
            text = text.replace(password, "***")
        return text[:1_000]


def _parse(text: str, where: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigurationError(f"{where}: `to` is not a database URL. Write {_EXAMPLES}.") from None
    backend = url.get_backend_name()
    if backend not in ("postgresql", "postgres", "sqlite"):
        raise ConfigurationError(f"{where}: {backend} is not supported. Write {_EXAMPLES}.")
    if backend == "sqlite" and url.database in (None, "", ":memory:"):
        raise ConfigurationError(f"{where}: SQLite needs a file, as in sqlite:///file.db.")
    if backend != "sqlite" and "@" in f"{url.host} {url.database}":
        raise ConfigurationError(f"{where}: the URL has a second @. In a password, write it as %40.")
    return url.set(drivername="sqlite") if backend == "sqlite" else url
