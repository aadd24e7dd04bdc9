"""What whole columns show about their notation.

This takes a pass of its own, made only when a cell first needs it, so a clean file never pays for it.
"""

from collections.abc import Callable
from typing import TypeAlias

from streamshard.files.faults import Unreadable, shown
from streamshard.files.table import Table

Witness: TypeAlias = Callable[[str], str | None]
"""The notation that a cell proves, if any."""


class Evidence:
    def __init__(self, table: Table, key: str) -> None:
        self._table = table
        self._key = key
        self._watched: list[tuple[str, str, Witness, dict[str, str]]] = []
        self._is_gathered = False

    def about(self, column: str, flag: str, witness: Witness) -> Callable[[], dict[str, str]]:
        """A function that gives the column's notations, each with the first place that shows it."""
        found: dict[str, str] = {}
        self._watched.append((column, flag, witness, found))

        def notations() -> dict[str, str]:
            if not self._is_gathered:
                self._gather()
            return found

        return notations

    def describe(self) -> list[str]:
        return [
            f"Column {shown(column)} is read as with {flag} {notation} because of {place}."
            for column, flag, _, found in self._watched
            for notation, place in found.items()
            if len(found) == 1
        ]

    def flags(self) -> list[str]:
        """What a part of the file needs in order to be read as the whole was."""
        settled = (f"{flag} {next(iter(found))}" for _, flag, _, found in self._watched if len(found) == 1)
        return list(dict.fromkeys(settled))

    def _gather(self) -> None:
        self._is_gathered = True
        for number, cells, _ in self._table.rows([self._key, *(column for column, *_ in self._watched)]):
            if isinstance(cells, Unreadable):
                continue
            for cell, (_, _, witness, found) in zip(cells[1:], self._watched, strict=True):
                if isinstance(cell, str) and (notation := witness(cell)) and notation not in found:
                    found[notation] = f"{self._table.unit} {number} ({shown(cell)})"
