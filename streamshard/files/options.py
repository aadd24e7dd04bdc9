"""What the user says about a file. Whatever is left out is worked out from its content."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo


@dataclass(frozen=True)
class ReadOptions:
    key: str
    """The column that holds the entity's key."""
    args: Mapping[str, str] = field(default_factory=dict)
    """Argument name to column name."""
    time: str | None = None
    """The column that holds each row's event time."""
    columns: tuple[str, ...] = ()
    """The names of the columns of a file that has no header."""
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    """A point or a comma."""
    date_order: str | None = None
    """dmy, mdy or ymd."""
    timezone: tzinfo | None = None
    epoch: str | None = None
    """What a number means as a time: s, ms, us or excel."""
    nulls: tuple[str, ...] = ()
    keep_totals: bool = False
    key_spaces: str | None = None
    """What to do with space around a key: trim or keep."""
    is_guarded: bool = False
    """Text that looks like a formula has an apostrophe before it, as in our own CSV."""
