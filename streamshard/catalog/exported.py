"""An app's releases as files, so that a change can be checked with no broker.

An export only adds files: state of every schema that was ever deployed may still be stored.
"""

import json
from pathlib import Path

import msgspec

from streamshard.catalog import entries
from streamshard.catalog.entries import Entry, Lineup, Release
from streamshard.catalog.releases import entries_of
from streamshard.codec import Schema
from streamshard.errors import ConfigurationError, InvalidData
from streamshard.model.app import App


class Exported:
    """A `History` in which `app` is the newest code, even if it was exported before."""

    def __init__(self, directory: Path, app: App) -> None:
        self.schemas: dict[bytes, Schema] = {}
        self.releases: list[Release] = []
        self.lineups: list[Lineup] = []
        self._directory = directory
        self._name = app.name
        self._own = dict.fromkeys(entry for role in app.roles for entry in entries_of(app, role))
        self._log = directory / f"{app.name}.releases.jsonl"
        for path in sorted(directory.glob(f"{app.name}.*.avsc")):
            self._read(path)
        if self._log.exists():
            self._read(self._log)

    def order(self, entry: Entry) -> int:
        return int(entry in self._own or (isinstance(entry, Lineup) and entry not in self.lineups))

    def add_own(self) -> dict[Path, bool]:
        """Writes what is missing. Returns each file of this code, and whether it changed."""
        written = {}
        known = {*self.releases, *self.lineups}
        lines = [_line(entry) for entry in self._own if not isinstance(entry, Schema) and entry not in known]
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            for schema in (entry for entry in self._own if isinstance(entry, Schema)):
                path = self._path(schema)
                written[path] = not path.exists()
                if written[path]:
                    _replace(path, json.dumps(schema.definition, indent=2).encode() + b"\n")
            if lines:
                before = self._log.read_bytes().splitlines() if self._log.exists() else []
                _replace(self._log, b"\n".join([*before, *lines, b""]))
        except OSError as error:
            raise ConfigurationError(f"Cannot write to {self._directory}: {error.strerror}.") from None
        return written | {self._log: bool(lines)}

    def _path(self, schema: Schema) -> Path:
        about = schema.about
        parts = [self._name, about.get("type"), about.get("name"), about["kind"], schema.fingerprint.hex()]
        return self._directory / ".".join([*filter(None, parts), "avsc"])

    def _read(self, path: Path) -> None:
        try:
            if path.suffix == ".avsc":
                schema = Schema.parse(path.read_bytes())
                self.schemas[schema.fingerprint] = schema
                return
            for line in filter(bytes.strip, path.read_bytes().splitlines()):
                for kind, value in msgspec.json.decode(line, type=dict[str, msgspec.Raw]).items():
                    entry = entries.decode(kind.encode(), bytes(value))
                    if isinstance(entry, Release):
                        self.releases.append(entry)
                    elif isinstance(entry, Lineup):
                        self.lineups.append(entry)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise InvalidData(f"{path} cannot be read: {error}. Restore it from version control.") from None


def _line(entry: Entry) -> bytes:
    return msgspec.json.encode({type(entry).__name__.lower(): entry})


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_bytes(content)
    draft.replace(path)
