"""Merges the sources of settings, and remembers where each value came from."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from streamshard.config.fields import SETTINGS, Setting, as_text, suggestion
from streamshard.config.variables import FILE_VARIABLE, read_variables
from streamshard.errors import ConfigurationError
from streamshard.kafka.credentials import CALLBACK, HIDDEN, redact
from streamshard.kafka.properties import check_properties
from streamshard.settings import Settings

FilePath: TypeAlias = str | os.PathLike[str]

_FILE_BYTES = 1 << 20
_LOGIN = re.compile(r"(^|(?<=://))(?!\w+://).+(?=@)", re.DOTALL)


@dataclass(frozen=True)
class Resolved:
    settings: Settings
    origins: Mapping[str, str]
    """The file, variable or flag behind each value that is not a default. A property is `kafka.NAME`."""

    def rows(self) -> Iterator[tuple[str, Any, str]]:
        """Each name, value and origin, with secrets hidden."""
        for name, setting in SETTINGS.items():
            value = getattr(self.settings, name)
            if setting.is_table:
                shown = {f"{name}.{key}": text for key, text in sorted(redact(value).items())}
            else:
                shown = {name: HIDDEN if setting.is_secret and value else value}
            for label, each in shown.items():
                if isinstance(each, str) and label.endswith(("url", "brokers", "proxy")):
                    each = _LOGIN.sub(HIDDEN, each)
                yield label, each, self.origins.get(label, "default")


def load_settings(
    file: FilePath | None = None,
    flags: Mapping[str, object] | None = None,
    properties: Mapping[str, object] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """`flags` are settings by name, where None means not given. `properties` are Kafka's, as from `-X`."""
    return resolve(file, flags, properties, environ).settings


def resolve(
    file: FilePath | None = None,
    flags: Mapping[str, object] | None = None,
    properties: Mapping[str, object] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Resolved:
    merged = _Merged()
    if path := file or environ.get(FILE_VARIABLE):
        for name, value in _read_file(path).items():
            merged.add(name, value, os.fspath(path))
    for name, value, variable in read_variables(environ):
        merged.add(name, value, variable)
    for name, value in (flags or {}).items():
        if value is not None:
            merged.add(name, value, "flag")
    merged.add("kafka", properties or {}, "-X")
    settings = Settings(**merged.values)
    for name, text in settings.kafka.items():
        try:
            check_properties({name: text})
        except ConfigurationError as error:
            raise ConfigurationError(f"{error} (from {merged.origins[f'kafka.{name}']})") from None
    return Resolved(settings, merged.origins)


class _Merged:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.origins: dict[str, str] = {}

    def add(self, name: str, value: object, origin: str) -> None:
        table, dot, key = name.partition(".")
        if dot and table in SETTINGS and SETTINGS[table].is_table:
            name, value = table, {key: value}
        setting = SETTINGS.get(name.replace("-", "_"))
        if setting is None:
            hint = " A Kafka property goes in the kafka table, or after -X." if "." in name else ""
            hint = hint or suggestion(name, SETTINGS) or " `streamshard config show` lists them."
            raise ConfigurationError(f"There is no setting {name}{_source(origin)}.{hint}")
        if setting.is_table:
            for key, text in _properties(setting.name, value, origin):
                self.values.setdefault(setting.name, {})[key] = text
                self.origins[f"{setting.name}.{key}"] = origin
        else:
            self.values[setting.name] = _parse(setting, value, origin)
            self.origins[setting.name] = origin


def _source(origin: str) -> str:
    return "" if origin == "flag" else f" (from {origin})"


def _parse(setting: Setting, value: object, origin: str) -> Any:
    try:
        return setting.parse(value)
    except ValueError as expected:
        is_shown = not setting.is_secret and isinstance(value, str | int | float)
        given = f", not {repr(value)[:60]}" if is_shown else ""
        raise ConfigurationError(
            f"The setting {setting.name}{_source(origin)} must be {expected}{given}."
        ) from None


def _properties(table: str, value: object, origin: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted dotted name as nested tables."""
    if not isinstance(value, Mapping):
        raise ConfigurationError(f"The setting {table}{_source(origin)} must be a table of properties.")
    for key, part in value.items():
        if isinstance(part, Mapping):
            yield from _properties(table, part, origin, f"{prefix}{key}.")
        elif table == "kafka" and f"{prefix}{key}" in (CALLBACK, "oauth.cb"):
            yield CALLBACK, part  # A variable's name spells it with a dot.
        elif isinstance(part, str | int | float):
            yield f"{prefix}{key}", as_text(part)
        else:
            raise ConfigurationError(
                f"The property {table}.{prefix}{key}{_source(origin)} must be text, a number or a boolean."
            )


def _read_file(path: FilePath) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            data = file.read(_FILE_BYTES + 1)
        if len(data) <= _FILE_BYTES:
            return tomllib.loads(data.decode("utf-8-sig"))
        reason = "it is larger than 1 MB"
    except OSError as error:
        reason = error.strerror or type(error).__name__
    except UnicodeDecodeError:
        reason = "it is not UTF-8 text"
    except (ValueError, RecursionError) as error:
        reason = f"it is not valid TOML: {error}"
    raise ConfigurationError(f"The settings file {os.fspath(path)} cannot be read: {reason}.")
