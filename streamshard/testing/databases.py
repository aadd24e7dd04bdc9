"""Where the mirrors and sinks of a test's cluster write."""

import contextlib
import tempfile
from typing import Any

from streamshard.errors import ConfigurationError, InvalidValue
from streamshard.model.app import App
from streamshard.model.sql import SqlTable


class Databases:
    """A SQLite URL is used as it is. A temporary file stands in for any other database, unless `are_real`."""

    def __init__(self, *, are_real: bool) -> None:
        self._are_real = are_real
        self._directory: tempfile.TemporaryDirectory[str] | None = None
        self._numbers: dict[object, int] = {}

    def url_of(self, table: SqlTable) -> str:
        if self._are_real:
            return table.url()
        with contextlib.suppress(ConfigurationError):
            if (url := table.url()).startswith("sqlite"):
                return url
        self._directory = self._directory or tempfile.TemporaryDirectory(prefix="streamshard-sql-")
        number = self._numbers.setdefault((table.to, table.schema), len(self._numbers))
        return f"sqlite:///{self._directory.name}/{number}.db"

    def rows(self, app: App, name: str) -> list[dict[str, Any]]:
        from streamshard.sql.database import Database

        table = next((each for each in app.sql_tables if name in (each.label, each.name)), None)
        if table is None:
            known = ", ".join(each.label for each in app.sql_tables) or "none"
            raise InvalidValue(f"No mirror or sink of {app.name} has the table {name!r}. They have: {known}.")
        with contextlib.closing(Database(self.url_of(table), str(table))) as database:
            return database.rows(table)

    def close(self) -> None:
        if self._directory is not None:
            self._directory.cleanup()
