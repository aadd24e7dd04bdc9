"""What a shard asks the region to do."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from streamshard.engine.state.overlay import Changes
from streamshard.wire.notes import ShardNote
from streamshard.wire.records import Outgoing, Partition


@dataclass(eq=False, slots=True, repr=False)
class Task:
    """Users' code that runs on the event loop. It starts only once the batch that asked for it has
    committed, so nothing that it does in the outside world rests on a decision that could be undone.
    """

    name: str
    run: Callable[[], Awaitable[Any]]
    done: Callable[[Any, BaseException | None], None]
    """Called once on the polling thread with the result or the error, unless the shard has closed."""
    timeout_ms: int | None = None
    """None for a background task, which also does not count as work."""
    concurrency: int | None = None
    """A bound on the region's running tasks of this name."""
    size: int = 0
    """Of what it keeps in memory, encoded."""
    start_ms: int | None = None
    """It starts no earlier. Its timeout does not count that wait."""
    now_ms: Callable[[], int] | None = None
    """Set by the region, if it has a `start_ms`: its clock, for any thread."""
    cancelled: bool = False
    running: "dict[Task, None] | None" = None
    """Its shard's tasks, which it leaves as it ends."""
    interrupt: Callable[["Task"], None] | None = None
    """Set by the region once it runs."""
    post: Callable[[Callable[[], None]], None] | None = None
    """Set by the region: from any thread, has a function called on the polling thread, before `done`."""

    def cancel(self) -> None:
        """`done` is still called, with `asyncio.CancelledError` unless the task had ended."""
        if not self.cancelled:
            self.cancelled = True
            if self.interrupt is not None:
                self.interrupt(self)

    def end(self, result: Any, error: BaseException | None) -> None:
        done = self.done
        # `done` refers back to the task. Left as a cycle, each would wait for the garbage collector.
        del self.done
        if self.running is not None:
            del self.running[self]
        done(result, error)


@dataclass(slots=True)
class Effects:
    """One shard's part of a batch. All of it commits, or none."""

    shard: int
    records: list[Outgoing]
    """Sends, emits, replies and dead letters, in order."""
    changes: dict[str, Changes]
    """By compacted topic. The checkpoint is among them."""
    next_offsets: dict[Partition, int]
    """Of the inputs that moved."""
    note: ShardNote
    tasks: list[Task]
