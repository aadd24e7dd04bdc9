"""Saves bad rows where they can be corrected and loaded.

An existing file is never replaced: it may hold somebody's corrections.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamshard.errors import ConfigurationError
from streamshard.files.source import Source
from streamshard.files.table import Table

_MAX_NAMES = 1000


class Rejects:
    """Collects rows in a temporary file, so that a check that fails leaves nothing behind."""

    def __init__(self, source: Source, table: Table) -> None:
        self._stem = Path(source.path.removesuffix(".gz")).stem if source.path else "stdin"
        self._suffix = table.rejects_suffix
        with _explained("a temporary file"):
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self.add(table.rejects_header())

    def add(self, row: str) -> None:
        try:
            data = row.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            data = row.encode(errors="backslashreplace")
        with _explained("a temporary file"):
            self._spool.write(data)

    def save(self, path: Path | None) -> Path:
        """To the path, or else under a free name in the working directory. On disk when it returns."""
        for candidate in [path] if path else self._names():
            with _explained(str(candidate)):
                if self._is_saved_at(candidate) or self._create(candidate):
                    return candidate
        raise ConfigurationError(f"{candidate} exists, and holds other rows. Name a new file with --rejects.")

    def close(self) -> None:
        self._spool.close()

    def _names(self) -> Iterator[Path]:
        for number in range(1, _MAX_NAMES):
            yield Path(f"{self._stem}.rejects{f'-{number}' if number > 1 else ''}{self._suffix}")

    def _is_saved_at(self, path: Path) -> bool:
        if not path.is_file():
            return False
        self._spool.seek(0)
        with path.open("rb") as file:
            saved = hashlib.file_digest(file, "sha256").digest()
        return saved == hashlib.file_digest(self._spool, "sha256").digest()

    def _create(self, path: Path) -> bool:
        try:
            file = path.open("xb")
        except FileExistsError:
            return False
        try:
            with file:
                self._spool.seek(0)
                shutil.copyfileobj(self._spool, file)
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            path.unlink()
            raise
        return True


@contextmanager
def _explained(where: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigurationError(
            f"Cannot save the bad rows to {where}: {error.strerror}. Nothing was sent. "
            "Name a place for them with --rejects, or for temporary files with TMPDIR."
        ) from None
