"""Finds the message, hook or background task that kills or hangs its process, and blames no other.

- A shard whose last host died is *watched* until it has done again what that host may have been doing. It
  names each piece of work, and runs it under the region's recorder. Nothing waits for that.
- The recorder leaves notes in Kafka, and the next owner weighs the last. Work that was only awaiting when the
  process died is not in it. Work is at fault once the evidence against it adds up to `_ENOUGH`.
- Work that was quietly running at several deaths is postponed, which holds back only its own key.
"""

import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from enum import IntEnum
from typing import Any, NoReturn, Protocol, TypeAlias, TypeVar

import msgspec

from streamshard.engine.effects import Task
from streamshard.engine.environment import USER_ERRORS
from streamshard.errors import StreamshardError, TryLater
from streamshard.wire.messages import Failure
from streamshard.wire.stored import Probation

T = TypeVar("T")


class Evidence(IntEnum):
    """Each is also its weight."""

    NEAR = 0
    """It, or work soon after it, may have been running."""
    QUIET = 1
    """It had been running for a while, with no sign of trouble."""
    SUDDEN = 4
    """It had only just been entered, or its memory was growing."""
    FATAL = 6
    """It ended the process, met a fault signal, or hung."""


Note: TypeAlias = Mapping[str, Evidence]

_ENOUGH = 12
_POSTPONED_FROM = 3
_LONGEST_POSTPONEMENT_MS = 60_000
_MOST_SUSPECTS = 256
_PIECES, _MOST_PIECES = 5_000, 80_000
_CAREFUL_PIECES, _MOST_CAREFUL_PIECES = 100, 1_600
_LEAST_MS = 1_000
"""Long enough for what the first work sends to come back through Kafka."""
_MEMORY_MS = 3_600_000
_HOOK = "!"

KILLED = Failure(
    "ProcessKilled",
    "This code crashed, hung or exhausted its process more than once, so it was not run again.",
)


class ProcessKilled(StreamshardError):
    """Raised in place of a hook or a background task that is at fault."""


def postpone(*_: object) -> NoReturn:
    """In place of users' code, which then waits as for a service that is away."""
    raise TryLater("The process died several times while this was running.")


class Suspect:
    """One piece of work, with the tasks that it started."""

    __slots__ = ("grown_bytes", "name", "watch")

    def __init__(self, watch: "Watch", name: str) -> None:
        self.watch = watch
        self.name = name
        """A digest, so that no note or checkpoint holds a key."""
        self.grown_bytes = 0


class CrashRecorder(Protocol):
    def run(self, suspect: Suspect, function: Callable[..., T], *arguments: Any) -> T: ...

    def run_task(self, suspect: Suspect, run: Callable[[], Awaitable[T]]) -> Awaitable[T]: ...

    def note_fatal(self) -> None:
        """What runs on this thread is about to end the process."""


class TaskQueue(Protocol):
    new_tasks: list[Task]


class _History(msgspec.Struct):
    version: int = 1
    deaths: int = 0
    """With no proof of progress between them."""
    died_ms: int = 0
    weights: dict[str, int] = {}
    quiet: dict[str, int] = {}
    """How often each was found so."""
    near: list[str] = []


class Watch:
    def __init__(
        self,
        recorder: CrashRecorder,
        shard: int,
        epoch: int,
        history: _History,
        wall_ms: int,
        queue: TaskQueue,
    ) -> None:
        self.shard, self.epoch = shard, epoch
        self.is_open = True
        """Every piece of work is named. Afterwards only the tasks that began meanwhile stay watched."""
        self.is_over = False
        self.wall_ms = wall_ms
        self._recorder = recorder
        self._queue = queue
        self._history = history
        self._opened_ms = wall_ms
        self._tasks: set[Task] = set()
        deaths = min(history.deaths, 16)
        self._pieces = min(_PIECES << max(deaths - 1, 0), _MOST_PIECES)
        self._allowance = min(_CAREFUL_PIECES << max(deaths - 2, 0), _MOST_CAREFUL_PIECES)
        self._careful = self._allowance if deaths > 2 else 0
        self._near = set(history.near)
        self._least_ms = _LEAST_MS + 2 * max(map(self._postponement_ms, history.quiet), default=0)

    @classmethod
    def resume(
        cls,
        recorder: CrashRecorder,
        shard: int,
        epoch: int,
        stored: Probation | None,
        death: Note | None,
        wall_ms: int,
        queue: TaskQueue,
    ) -> "Watch | None":
        """`death` is the last host's last note, or None if that host did not die."""
        history = _decode(stored)
        if death is None and (stored is None or abs(wall_ms - history.died_ms) > _MEMORY_MS):
            return None
        if death is not None:
            history.deaths, history.died_ms = history.deaths + 1, wall_ms
            weights = history.weights
            weights |= {name: weights.get(name, 0) + found for name, found in death.items() if found}
            history.weights = dict(sorted(weights.items(), key=lambda each: -each[1])[:_MOST_SUSPECTS])
            quiet = Counter(history.quiet) + Counter(
                n for n, found in death.items() if found is Evidence.QUIET
            )
            history.quiet = {name: count for name, count in quiet.items() if name in history.weights}
            history.near = [name for name, found in death.items() if not found]
        return cls(recorder, shard, epoch, history, wall_ms, queue)

    @property
    def stored(self) -> Probation:
        """In a form that the first release takes for its own lowest level."""
        return Probation(level=1, suspect=msgspec.json.encode(self._history).decode())

    def suspect(self, work_id: str, *, is_hook: bool = False) -> Suspect:
        digest = hashlib.blake2b(work_id.encode(), digest_size=8).hexdigest()
        return Suspect(self, _HOOK + digest if is_hook else digest)

    def is_at_fault(self, suspect: Suspect) -> bool:
        return self._history.weights.get(suspect.name, 0) >= _ENOUGH

    def is_postponed(self, suspect: Suspect) -> bool:
        return 0 <= self.wall_ms - self._opened_ms < self._postponement_ms(suspect.name)

    def needs_care(self, suspect: Suspect) -> bool:
        """Whether Kafka must have the note before it runs, for a death that runs no exit hook."""
        if suspect.name in self._near:
            self._near.discard(suspect.name)
            self._history.weights.setdefault(suspect.name, 0)
            self._careful = self._allowance
        if suspect.name in self._history.weights:
            return True
        self._careful -= 1
        return self._careful >= 0

    def run(self, suspect: Suspect, function: Callable[..., T], *arguments: Any) -> T:
        """For the engine's own functions. The tasks that it starts count as the same work."""
        self._pieces -= 1
        before = len(self._queue.new_tasks)
        result: T = self._recorder.run(suspect, self._attempt, (StreamshardError,), function, arguments)
        for task in self._queue.new_tasks[before:]:
            self.adopt(task, suspect)
        return result

    def run_hook(self, work_id: str, function: Callable[..., object], *arguments: Any) -> None:
        """Raises `ProcessKilled` or `TryLater` in its place, if it must not run."""
        self._check(suspect := self.suspect(work_id, is_hook=True))
        if self.is_open:
            self._recorder.run(suspect, self._attempt, USER_ERRORS, function, arguments)
        else:
            function(*arguments)

    def adopt(self, task: Task, suspect: Suspect) -> None:
        """Counts the task as that work, with what follows from its outcome."""
        if task in self._tasks or not (self.is_open or suspect.name in self._history.weights):
            return
        run, done = task.run, task.done

        def watched_run() -> Awaitable[Any]:
            if suspect.name.startswith(_HOOK) or self.is_postponed(suspect):
                self._check(suspect)
            return self._recorder.run_task(suspect, run)

        def watched_done(result: Any, error: BaseException | None) -> None:
            self._tasks.discard(task)
            if suspect.name.startswith(_HOOK):
                return done(result, error)
            return self.run(suspect, done, result, error)

        task.run, task.done = watched_run, watched_done
        self._tasks.add(task)

    def review(self, *, is_caught_up: bool) -> bool:
        """Returns whether it has closed or ended. Input that came after the death cannot have caused it."""
        history, was_open = self._history, self.is_open
        if was_open and (is_caught_up or self._pieces <= 0):
            self.is_open = 0 <= self.wall_ms - self._opened_ms < self._least_ms
            if not self.is_open:
                history.deaths = min(history.deaths, 2)
        if not self.is_open:
            has_hook_at_fault = any(n.startswith(_HOOK) and w >= _ENOUGH for n, w in history.weights.items())
            is_old = abs(self.wall_ms - history.died_ms) > _MEMORY_MS
            self.is_over = is_old or not (self._tasks or has_hook_at_fault)
        return self.is_over or self.is_open != was_open

    def _attempt(
        self, handled: tuple[type[BaseException], ...], function: Callable[..., T], arguments: Any
    ) -> T:
        try:
            return function(*arguments)
        except BaseException as error:
            if not isinstance(error, (*handled, TryLater)):
                self._recorder.note_fatal()
            raise

    def _check(self, suspect: Suspect) -> None:
        if self.is_at_fault(suspect):
            raise ProcessKilled(KILLED.message)
        if self.is_postponed(suspect):
            postpone()

    def _postponement_ms(self, name: str) -> int:
        doublings = self._history.quiet.get(name, 0) - _POSTPONED_FROM
        if doublings < 0 or self._history.weights.get(name, 0) >= _ENOUGH:
            return 0
        return min(1_000 << doublings, _LONGEST_POSTPONEMENT_MS)


def _decode(stored: Probation | None) -> _History:
    """The first release kept a message's position there, which counts for nothing."""
    try:
        return msgspec.json.decode(stored.suspect if stored else "", type=_History)
    except msgspec.DecodeError:
        return _History()
