"""Writes `schemas/`: an `.avsc` file for each record that streamshard itself stores or sends."""

import importlib
import json
import pkgutil
from collections.abc import Iterator
from pathlib import Path

from streamshard.codec import ClassCodec, RecordCodec, Schema, VersionedCodec

DIRECTORY = Path(__file__).resolve().parent.parent / "schemas"

_PACKAGES = ("catalog", "coordinator", "engine", "region", "wire")


def expected_files() -> dict[str, str]:
    """Each file's text, by its name. A later format's schema stands beside the first, as `Name.v2.avsc`."""
    files: dict[str, str] = {}
    for version, schema in _schemas():
        name = schema.about["name"] + (f".v{version}" if version > 1 else "") + ".avsc"
        text = json.dumps(schema.definition, indent=2) + "\n"
        if files.setdefault(name, text) != text:
            raise ValueError(f"Two different records would share the file {name}. Rename one.")
    return files


def _schemas() -> Iterator[tuple[int, Schema]]:
    """Codecs are searched for rather than listed, so that a new one cannot be left out."""
    for name in _PACKAGES:
        package = importlib.import_module(f"streamshard.{name}")
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            for value in vars(importlib.import_module(found.name)).values():
                members = value.values() if isinstance(value, dict) else value
                for each in members if isinstance(value, dict | list | tuple) else [value]:
                    if isinstance(each, ClassCodec | RecordCodec):
                        yield 1, each.schema
                    elif isinstance(each, VersionedCodec):
                        yield from each.schemas.items()


def main() -> None:
    files = expected_files()
    for path in DIRECTORY.glob("*.avsc"):
        if path.name not in files:
            path.unlink()
    for name, text in files.items():
        (DIRECTORY / name).write_text(text, "utf-8")
    print(f"Wrote {len(files)} schemas to {DIRECTORY.name}/.")


if __name__ == "__main__":
    main()
