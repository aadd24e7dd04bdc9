"""What can be wrong with a row, and how it is told."""

from typing import NamedTuple

from streamshard.errors import InvalidData

_SHOWN_CHARS = 60


class Unreadable(Exception):
    """A row or a cell cannot be read. The rows after it can."""


class FileChanged(InvalidData):
    """A file no longer holds the bytes that were checked."""


class Fault(NamedTuple):
    place: str
    """Such as `line 7`, or `record 7` in a file that has no lines."""
    column: str | None
    cause: str

    def __str__(self) -> str:
        column = "" if self.column is None else f", column {shown(self.column)}"
        return f"{self.place}{column}: {self.cause}"


def shown(value: object) -> str:
    """A value from a file, short and with nothing in it that a terminal would act on."""
    text = value if isinstance(value, str) else str(value)
    return repr(text[:_SHOWN_CHARS]) + ("..." if len(text) > _SHOWN_CHARS else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
