"""A progress line on standard error, drawn only on a terminal."""

import sys
from typing import TYPE_CHECKING, Self

from streamshard.cli.common.output import printable

if TYPE_CHECKING:
    import rich.progress


class Progress:
    """`with Progress("Sending", total=n, unit="rows") as progress: progress.advance(100)`

    Without a total it counts. It leaves nothing behind, and `close` may end it early, before data is printed.
    """

    def __init__(self, description: str, total: int | None = None, unit: str = "") -> None:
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


def _display(unit: str) -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn(f"{{task.completed:,.0f}} {unit}", markup=False),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True, markup=False, highlight=False, emoji=False),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
