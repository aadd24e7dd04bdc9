"""What a shard asks of the host of each type, and the work that those hosts have asked to do next."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Protocol

from streamshard.engine.crash_watch import Watch
from streamshard.engine.effects import Task
from streamshard.wire.messages import Failure
from streamshard.wire.records import Incoming
from streamshard.wire.stored import Timer


class Receiver(Protocol):
    def receive(self, topic: str, partition: int, records: Sequence[Incoming]) -> int:
        """Takes records in order, and returns how many.

        It stops early once `budget.halt` is set, or if it has stalled the topic.
        """

    def fail_unrun(self, topic: str, partition: int, record: Incoming, fail_with: Failure) -> bool:
        """Fails a record, and runs none of its code. False if it has stalled the topic instead."""


class TimerTarget(Protocol):
    def fire(self, timer: Timer, due_ms: int, timer_id: str, fail_with: Failure | None = None) -> None:
        """Given `fail_with`, what was due fails with it, and none of its code runs."""


class Host(Receiver, TimerTarget, Protocol):
    """All the entities or workflows of one type in one shard."""

    def resume(self, key: bytes, fail_with: Failure | None = None) -> None:
        """Does one piece of work for a key that was made ready, and makes it ready again if it has more."""

    def use_permit(self, key: bytes, step: str) -> None:
        """Starts the attempt that waited for the permit on offer, if it still does."""

    def next_id(self, key: bytes) -> str:
        """Names what `resume` would run, the same way in every process."""

    def recover(self) -> Iterator[bool]:
        """Makes ready what the last owner left unfinished. Each item is one step; True asks for a pause."""

    def sweep(self) -> None:
        """Frees the memory of those that have been idle. Called about once a second."""

    def flush(self) -> None:
        """Writes what has changed in memory to the open batch."""

    def stop(self) -> None:
        """Stops everyone in good order, for a handoff. Called again as tasks end."""

    def close(self) -> None:
        """Drops everything, and runs no hook."""

    def active_keys(self) -> list[str]: ...

    def put(self, key: str, state: bytes) -> None:
        """Replaces an entity's state."""


class WorkQueue:
    def __init__(self) -> None:
        self.ready: deque[tuple[Host, bytes]] = deque()
        """Keys whose mailbox can move, each at most once."""
        self.running: dict[Task, None] = {}
        self.new_tasks: list[Task] = []
        """Those of `running` that the open batch asks for."""
        self.is_stopping = False
        self.watch: Watch | None = None
        """Set for a while after the shard's host has died."""
        self._is_ready: set[tuple[Host, bytes]] = set()

    @property
    def is_watched(self) -> bool:
        """Each piece of work must then have a name that is the same in the next process."""
        return self.watch is not None and self.watch.is_open

    def make_ready(self, host: Host, key: bytes) -> None:
        if (host, key) not in self._is_ready:
            self._is_ready.add((host, key))
            self.ready.append((host, key))

    def pop_ready(self) -> tuple[Host, bytes]:
        entry = self.ready.popleft()
        self._is_ready.remove(entry)
        return entry

    def start(self, task: Task) -> None:
        task.running = self.running
        self.running[task] = None
        self.new_tasks.append(task)
