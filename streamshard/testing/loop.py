"""An asyncio loop on virtual time, which runs only when its driver steps it."""

import asyncio
import contextlib
import selectors
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from streamshard.clock import SystemClock
from streamshard.errors import Unavailable
from streamshard.testing.clock import VirtualClock

T = TypeVar("T")

PATIENCE_S = 10.0
_PASSES = 1_000
_RUN_LIMIT_S = 3_600
_REAL = SystemClock()


class _Loop(asyncio.SelectorEventLoop):
    _ready: Any
    _scheduled: list[asyncio.TimerHandle]

    def __init__(self, clock: VirtualClock, selector: selectors.BaseSelector) -> None:
        super().__init__(selector)
        self._clock = clock
        # A float cannot hold nanoseconds once years have passed.
        self._clock_resolution = 1e-6
        self.jobs: list[tuple[Future[Any], asyncio.Future[Any]]] = []
        """What runs on real threads, oldest first."""

    def time(self) -> float:
        return self._clock.monotonic_s()

    @property
    def has_ready(self) -> bool:
        deadline_s = self.next_deadline_s
        return bool(self._ready) or (deadline_s is not None and deadline_s < self.time() + 1e-6)

    @property
    def next_deadline_s(self) -> float | None:
        if self._scheduled and not self._scheduled[0].cancelled():
            return self._scheduled[0].when()
        return min((timer.when() for timer in self._scheduled if not timer.cancelled()), default=None)

    def run_in_executor(  # type: ignore[override]
        self, executor: Executor | None, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        job = _on_thread(func, args) if executor is None else executor.submit(func, *args)
        waiter: asyncio.Future[T] = self.create_future()
        self.jobs.append((job, waiter))
        job.add_done_callback(lambda _: self.soon(lambda: None))
        return waiter

    def soon(self, function: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop is closed.
            self.call_soon_threadsafe(function)


class VirtualLoop:
    """A region's `EventLoop`. Real threads and sockets get up to `patience_s` of real time, during which
    virtual time stands still. It also works on a thread that is running another loop.
    """

    def __init__(self, clock: VirtualClock, patience_s: float = PATIENCE_S) -> None:
        self._clock = clock
        self._patience_s = patience_s
        self._selector = selectors.DefaultSelector()
        self._loop = _Loop(clock, self._selector)
        self._own_sockets = len(self._selector.get_map())
        self._given_up: set[Future[Any]] = set()

    @property
    def next_deadline_s(self) -> float | None:
        """When its next sleep or timeout ends, on the scale of `clock.monotonic_s()`."""
        return self._loop.next_deadline_s

    def call(self, function: Callable[[], object]) -> None:
        self._loop.soon(function)

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Moves the clock as far as the coroutine needs."""
        task, limit_s = self._loop.create_task(coroutine), self._clock.monotonic_s() + _RUN_LIMIT_S
        while not task.done():
            deadline_s = self.next_deadline_s
            if self.run_ready() or self.wait_for_sockets():
                continue
            if deadline_s is None or deadline_s > limit_s:
                task.cancel()
                self.run_ready()
                raise Unavailable(f"{coroutine!r} waits for something that does not come.")
            self._clock.advance(max(deadline_s - self._clock.monotonic_s(), 0))
        return task.result()

    def run_ready(self) -> bool:
        """Runs what can run while the clock stands still, and says whether there was any."""
        loop = self._loop
        if loop.is_running() or not (loop.has_ready or loop.jobs or self._has_sockets):
            return False
        passes = 0
        with _outer_loop_set_aside():
            while passes < _PASSES and (loop.has_ready or self._is_readable(0) or self._join_threads()):
                loop.stop()
                loop.run_forever()
                passes += 1
        return passes > 0

    def wait_for_sockets(self) -> bool:
        """For a driver that is about to move the clock. Says whether `run_ready` now has work.

        An idle connection looks like one that is owed an answer, so the next deadline bounds the wait too.
        """
        if not self._has_sockets:
            return False
        deadline_s = self.next_deadline_s
        left_s = self._patience_s if deadline_s is None else deadline_s - self._clock.monotonic_s()
        return self._is_readable(min(left_s, self._patience_s))

    def close(self) -> None:
        """Cancels what still runs, and lets no time pass."""
        if self._loop.is_closed():
            return
        self._given_up.update(job for job, _ in self._loop.jobs)
        self.run_ready()
        for task in sorted(asyncio.all_tasks(self._loop), key=asyncio.Task.get_name):
            task.cancel()
        self._loop.create_task(self._loop.shutdown_asyncgens())
        self.run_ready()
        self._loop.close()

    @property
    def _has_sockets(self) -> bool:
        return len(self._selector.get_map()) > self._own_sockets

    def _is_readable(self, timeout_s: float) -> bool:
        return self._has_sockets and bool(self._selector.select(timeout_s))

    def _join_threads(self) -> bool:
        """Results are handed over together and in the order of their starts, so that runs repeat exactly."""
        loop, deadline_s = self._loop, _REAL.monotonic_s() + self._patience_s
        while running := [job for job, _ in loop.jobs if not job.done() and job not in self._given_up]:
            if (left_s := deadline_s - _REAL.monotonic_s()) <= 0:
                self._given_up.update(running)
            elif self._selector.select(left_s):
                return True
        ended = [entry for entry in loop.jobs if entry[0].done()]
        for job, waiter in ended:
            loop.jobs.remove((job, waiter))
            self._given_up.discard(job)
            _hand_over(job, waiter)
        return bool(ended)


def _on_thread(function: Callable[..., T], arguments: tuple[Any, ...]) -> Future[T]:
    job: Future[T] = Future()

    def work() -> None:
        try:
            job.set_result(function(*arguments))
        except BaseException as error:
            job.set_exception(error)

    threading.Thread(target=work, name="streamshard-test", daemon=True).start()
    return job


def _hand_over(job: Future[T], waiter: asyncio.Future[T]) -> None:
    if waiter.done():
        return
    if job.cancelled():
        waiter.cancel()
    elif (error := job.exception()) is None:
        waiter.set_result(job.result())
    else:
        # A future refuses to hold a StopIteration.
        waiter.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)


@contextlib.contextmanager
def _outer_loop_set_aside() -> Iterator[None]:
    """asyncio allows one running loop on a thread and, from Python 3.14, one current task."""
    outer = asyncio._get_running_loop()
    task = asyncio.current_task() if outer is not None and sys.version_info >= (3, 14) else None
    if outer is not None and task is not None:
        asyncio._leave_task(outer, task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(outer)
        if outer is not None and task is not None:
            asyncio._enter_task(outer, task)
