"""Which column feeds which argument."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

from streamshard.codec import Field
from streamshard.errors import ConfigurationError
from streamshard.files.faults import shown
from streamshard.files.options import ReadOptions
from streamshard.files.table import FAULT_COLUMN, matching, plain_name

_LISTED_COLUMNS = 25


@dataclass(frozen=True)
class ColumnMapping:
    key: str
    args: dict[str, str | None]
    """For each argument in order, its column, or None if it takes its default."""
    ignored: list[str]
    time: str | None = None
    unmapped: str = "its default"

    @property
    def columns(self) -> list[str]:
        return [self.key, *(column for column in (*self.args.values(), self.time) if column is not None)]

    def describe(self) -> list[str]:
        feeds = [("(key)", shown(self.key))] + ([] if self.time is None else [("(time)", shown(self.time))])
        feeds += [(name, self.unmapped if at is None else shown(at)) for name, at in self.args.items()]
        width = max(len(name) for name, _ in feeds)
        lines = [f"{name:<{width}} <- {column}" for name, column in feeds]
        return lines + [f"ignored: {_listed(self.ignored)}"] * bool(self.ignored)


def wanted_names(fields: Sequence[Field], options: ReadOptions) -> list[str]:
    names = [field.name for field in fields]
    for name in options.args:
        if name not in names:
            raise ConfigurationError(
                f"--arg names {name!r}, which is not an argument. "
                f"The arguments are: {', '.join(names) or 'none'}."
            )
    return [options.key, *(options.args.get(name, name) for name in names), *filter(None, [options.time])]


def map_columns(
    file: str, columns: Sequence[str], fields: Sequence[Field], options: ReadOptions
) -> ColumnMapping:
    key = _find(file, options.key, columns)
    if key is None:
        advice = "Name the key's column with --key. If there is no header, name the columns with --columns"
        raise _missing(file, options.key, columns, advice + ", and an unusual delimiter with --delimiter.")
    args = {}
    for field in fields:
        name = options.args.get(field.name, field.name)
        args[field.name] = column = _find(file, name, columns)
        if column is None and (field.required or field.name in options.args):
            raise _missing(file, name, columns, f"Say which to use with --arg {field.name}=COLUMN.")
    time = None if options.time is None else _find(file, options.time, columns)
    if options.time is not None and time is None:
        raise _missing(file, options.time, columns, "Name the column of event times with --time.")
    used = {key, time, *args.values(), FAULT_COLUMN, ""}
    return ColumnMapping(key, args, [column for column in columns if column not in used], time)


def _find(file: str, name: str, columns: Sequence[str]) -> str | None:
    found = matching(name, columns)
    if len(found) > 1:
        raise ConfigurationError(
            f"{file} has more than one column that could be {name!r}: {_listed(found)}. "
            "Rename one, or give the exact name with --key or --arg."
        )
    return found[0] if found else None


def _missing(file: str, name: str, columns: Sequence[str], advice: str) -> ConfigurationError:
    plains = {plain_name(column): column for column in columns if len(column) < 100}
    close = difflib.get_close_matches(plain_name(name), plains, 1)
    guess = f" Did you mean {shown(plains[close[0]])}?" if close else ""
    return ConfigurationError(f"{file} has no column {name!r}.{guess} It has {_listed(columns)}. {advice}")


def _listed(columns: Sequence[str]) -> str:
    more = f" and {len(columns) - _LISTED_COLUMNS:,} more" if len(columns) > _LISTED_COLUMNS else ""
    return (", ".join(map(shown, columns[:_LISTED_COLUMNS])) or "no columns") + more
