"""The threads on which users' blocking code runs."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, ParamSpec, TypeVar

from streamshard.region.deaths.recorder import for_thread

P = ParamSpec("P")
T = TypeVar("T")

_MOST_THREADS = 256


class BlockingThreads(ThreadPoolExecutor):
    """Python waits at exit for its own executor's threads, so one call that hung would keep a region that has
    stopped alive, with its state directory locked. These are daemons. asyncio demands the base class.
    """

    def __init__(self) -> None:
        super().__init__(1)
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._started = 0
        self._unfinished = 0

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self._started <= self._unfinished and self._started < _MOST_THREADS:
                threading.Thread(target=self._serve, name="streamshard-blocking", daemon=True).start()
                self._started += 1
            self._unfinished += 1
        self._jobs.put((future, for_thread(partial(fn, *args, **kwargs))))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Never waits."""
        for _ in range(self._started):
            self._jobs.put(None)

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            _run(*job)
            del job
            with self._lock:
                self._unfinished -= 1


def _run(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
