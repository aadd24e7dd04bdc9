"""A progress line on standard error, drawn only on a terminal."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Self, TypeVar

from streamshard.cli.common.output import printable

if TYPE_CHECKING:
    import rich.progress

T = TypeVar("T")


class Progress:
    """`with Progress("Sending", total=n, unit="rows") as progress: progress.advance(100)`

    Without a total it counts. It leaves nothing behind, and `close` may end it early, before data is printed.
    With `unit=None` it shows only the time.
    """

    def __init__(self, description: str, total: int | None = None, unit: str | None = "") -> None:
        self._display = _display(unit) if sys.stderr.isatty() else None
        if self._display is not None:
            self._task = self._display.add_task(printable(description), total=total)

    def __enter__(self) -> Self:
        if self._display is not None:
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def advance(self, count: int = 1) -> None:
        if self._display is not None:
            self._display.advance(self._task, count)

    def update(
        self, completed: int | None = None, total: int | None = None, description: str | None = None
    ) -> None:
        if self._display is not None:
            description = description and printable(description)
            self._display.update(self._task, completed=completed, total=total, description=description)

    def close(self) -> None:
        display, self._display = self._display, None
        if display is not None:
            display.stop()


def with_progress(description: str, rows: Iterable[T], unit: str) -> Iterator[T]:
    """Counts rows that are about to be printed. On a terminal, they take the line's place once they come."""
    is_terminal = sys.stdout.isatty()
    with Progress(description, unit=unit) as progress:
        for row in rows:
            progress.close() if is_terminal else progress.advance()
            yield row


def _display(unit: str | None) -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("" if unit is None else f"{{task.completed:,.0f}} {unit}", markup=False),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True, markup=False, highlight=False, emoji=False),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
