"""Runs the shards' tasks on the event loop, and brings their outcomes back to the polling thread."""

import asyncio
import contextvars
import functools
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from streamshard.clock import Clock
from streamshard.engine.effects import Task
from streamshard.engine.state.write_set import WriteSet
from streamshard.region.world import EventLoop
from streamshard.settings import Settings

log = logging.getLogger("streamshard.region")

Owner = TypeVar("Owner")

_GRACE_S = 5.0
"""How long a task that was cancelled may take to end. Then it is left to itself."""
_MOST_POSTED = 100_000
_DECODED_RATIO = 3
_STARTED_TOGETHER = 64
"""Between them the loop runs, so the size of quick results is known before more are asked for."""


class Tasks(Generic[Owner]):
    def __init__(
        self,
        loop: EventLoop,
        clock: Clock,
        user_context: Callable[[], contextvars.Context],
        settings: Settings,
    ) -> None:
        self.count = 0
        """Those that are running or queued, apart from background tasks."""
        self.background = 0
        self._loop = loop
        self._clock = clock
        self._settings = settings
        self._size = self._taken_size = 0
        """Of the tasks in `count`, and of all the results that the polling thread has ever taken."""
        self._user_context = user_context
        self._posted: deque[tuple[Owner, Callable[[], None]]] = deque()
        # The rest belongs to the loop's thread.
        self._runs: dict[Task, _Run] = {}
        self._running: Counter[str] = Counter()
        self._queued: dict[str, deque[tuple[Owner, Task]]] = {}
        """Those that wait for others of their name."""
        self._held: deque[tuple[Owner, Task]] = deque()
        """Those that wait for room for their results."""
        self._early: dict[Task, tuple[Owner, asyncio.TimerHandle]] = {}
        """Those that wait for their time."""
        self._is_admitting = False
        self._result_sizes: dict[str, int] = {}
        """The latest, by name."""
        self._promised_size = 0
        """Of all the results so far, and of those that are expected of running tasks."""

    @property
    def has_outcomes(self) -> bool:
        return bool(self._posted)

    @property
    def room(self) -> int:
        """How many more may be asked for."""
        is_full = self._size * _DECODED_RATIO >= self._settings.task_bytes
        return 0 if is_full else self._settings.max_tasks - self.count

    def start(self, owner: Owner, tasks: list[Task]) -> None:
        post, interrupt = functools.partial(self._post, owner), self._interrupt
        for task in tasks:
            self._count(task, 1)
            task.post, task.interrupt = post, interrupt
        self._loop.call(lambda: self._hold(owner, tasks))

    def admit_held(self) -> None:
        """After taking outcomes."""
        if self._held:
            self._loop.call(self._admit_some)

    def outcomes(self) -> Iterator[tuple[Owner, Callable[[], None]]]:
        """Functions to call, unless their owner has closed."""
        for _ in range(len(self._posted)):
            owner, function = self._posted.popleft()
            if isinstance(function, _Outcome):
                self._count(function.task, -1)
                self._taken_size += function.size
            yield owner, function

    def _count(self, task: Task, change: int) -> None:
        if task.timeout_ms is None:
            self.background += change
        else:
            self.count += change
            self._size += change * task.size

    def _post(self, owner: Owner, function: Callable[[], None]) -> None:
        if len(self._posted) >= _MOST_POSTED + self.count:
            raise OverflowError("Background tasks send faster than the region commits. Have them await.")
        self._posted.append((owner, function))

    def _interrupt(self, task: Task) -> None:
        self._loop.call(functools.partial(self._cancel, task))

    def _hold(self, owner: Owner, tasks: Iterable[Task]) -> None:
        self._held.extend((owner, task) for task in tasks)
        self._admit_some()

    def _admit_some(self, is_continued: bool = False) -> None:
        if self._is_admitting and not is_continued:
            return
        loop, deadlines = asyncio.get_running_loop(), dict[int | None, _Deadline]()
        self._is_admitting = False
        for _ in range(_STARTED_TOGETHER):
            awaited_size = self._promised_size - self._taken_size
            if not self._held or awaited_size * _DECODED_RATIO >= self._settings.task_bytes:
                return
            owner, task = self._held.popleft()
            if task.cancelled:
                self._posted.append((owner, _Outcome(task, None, asyncio.CancelledError())))
                self._release_next(task.name)
            elif task.start_ms is not None and task.now_ms is None:
                task.now_ms = self._clock.now_ms
                if not self._put_off(owner, task, task.start_ms):
                    self._held.appendleft((owner, task))
            elif task.concurrency is not None and self._running[task.name] >= task.concurrency:
                self._queued.setdefault(task.name, deque()).append((owner, task))
            else:
                self._running[task.name] += 1
                self._promised_size += (expected := self._result_sizes.get(task.name, 0))
                if task.timeout_ms not in deadlines:
                    deadlines[task.timeout_ms] = _Deadline(loop, task.timeout_ms)
                ended = functools.partial(self._ended, owner, expected)
                self._runs[task] = _Run(task, deadlines[task.timeout_ms], self._user_context(), ended)
        self._is_admitting = True
        loop.call_soon(self._admit_some, True)

    def _cancel(self, task: Task) -> None:
        if (run := self._runs.get(task)) is not None:
            run.cancel(asyncio.CancelledError())
        elif (early := self._early.pop(task, None)) is not None:
            early[1].cancel()
            self._hold(early[0], [task])

    def _put_off(self, owner: Owner, task: Task, most_ms: int) -> bool:
        """The loop's timers may be early, so it looks again. A clock that was set back prolongs nothing."""
        if not 0 < (wait_ms := (task.start_ms or 0) - self._clock.now_ms()) <= most_ms:
            return False

        def look_again() -> None:
            del self._early[task]
            if not self._put_off(owner, task, wait_ms):
                self._hold(owner, [task])

        self._early[task] = owner, asyncio.get_running_loop().call_later(wait_ms / 1000, look_again)
        return True

    def _ended(self, owner: Owner, expected_size: int, outcome: "_Outcome") -> None:
        task = outcome.task
        del self._runs[task]
        self._result_sizes[task.name] = outcome.size
        self._promised_size += outcome.size - expected_size
        self._posted.append((owner, outcome))
        self._running[task.name] -= 1
        if self._queued and self._release_next(task.name):
            self._admit_some()

    def _release_next(self, name: str) -> bool:
        queued = self._queued.get(name)
        if not queued or self._running[name] >= (queued[0][1].concurrency or 1):
            return False
        self._held.appendleft(queued.popleft())
        return True


class _Outcome:
    __slots__ = ("error", "result", "size", "task")

    def __init__(self, task: Task, result: Any, error: BaseException | None) -> None:
        self.task, self.result, self.error = task, result, error
        if type(result) is WriteSet:
            self.size = result.size + len(result.state or b"") + len(result.result or b"")
        else:
            self.size = len(result) if type(result) is bytes else 0

    def __call__(self) -> None:
        self.task.end(self.result, self.error)


class _Deadline:
    """One timer for all the tasks that start together with the same timeout."""

    def __init__(self, loop: asyncio.AbstractEventLoop, timeout_ms: int | None) -> None:
        self.loop = loop
        self.runs: dict[_Run, None] = {}
        self._timer = None if timeout_ms is None else loop.call_later(timeout_ms / 1000, self._expire)

    def remove(self, run: "_Run") -> None:
        del self.runs[run]
        if not self.runs and self._timer is not None:
            self._timer.cancel()

    def _expire(self) -> None:
        for run in list(self.runs):
            run.time_out()


class _Run:
    """One task on the loop. It ends exactly once, whatever its code does with a cancellation."""

    __slots__ = ("_deadline", "_ended", "_grace", "_reason", "_running", "_task")

    def __init__(
        self, task: Task, deadline: _Deadline, context: contextvars.Context, ended: Callable[[_Outcome], None]
    ) -> None:
        self._task = task
        self._deadline = deadline
        self._ended: Callable[[_Outcome], None] | None = ended
        self._reason: BaseException | None = None
        self._grace: asyncio.TimerHandle | None = None
        self._running = deadline.loop.create_task(self._run(), name=task.name, context=context)
        deadline.runs[self] = None

    def cancel(self, reason: BaseException) -> None:
        if self._reason is None:
            self._reason = reason
            self._running.add_done_callback(self._done)
            self._running.cancel()
            self._grace = self._deadline.loop.call_later(_GRACE_S, self._give_up)

    def time_out(self) -> None:
        seconds = (self._task.timeout_ms or 0) / 1000
        self.cancel(TimeoutError(f"{self._task.name} did not end within its timeout of {seconds:g} s."))

    async def _run(self) -> None:
        # `SystemExit` and `KeyboardInterrupt` would stop the loop if they left a task.
        try:
            result = await self._task.run()
        except asyncio.CancelledError as error:
            self._end(None, self._reason or error)
        except BaseException as error:
            self._end(None, error)
        else:
            self._end(result, None)

    def _done(self, _: object) -> None:
        """Matters only for one that was cancelled before its first step."""
        if self._ended is not None:
            self._end(None, self._reason or asyncio.CancelledError())

    def _give_up(self) -> None:
        log.warning("%s ignored its cancellation. It runs on, and has no further effect.", self._task.name)
        self._end(None, self._reason)

    def _end(self, result: Any, error: BaseException | None) -> None:
        ended, self._ended = self._ended, None
        if ended is not None:
            self._deadline.remove(self)
            if self._grace is not None:
                self._grace.cancel()
            ended(_Outcome(self._task, result, error))
