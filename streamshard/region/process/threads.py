"""The production `Runner` and `EventLoop`. Their threads are daemons: nothing on them can delay an exit."""

import asyncio
import concurrent.futures
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from streamshard.region.process.blocking import BlockingThreads
from streamshard.region.world import Job, finish

T = TypeVar("T")

_CLOSE_TIMEOUT_S = 2.0


class ThreadRunner:
    """A thread for each lane."""

    def __init__(self) -> None:
        self._lanes: dict[str, queue.SimpleQueue[tuple[Job[Any], Future[Any]] | None]] = {}
        self._threads: list[threading.Thread] = []
        self._is_closed = False

    def submit(self, lane: str, job: Job[T]) -> Future[T]:
        if lane not in self._lanes:
            self._lanes[lane] = queue.SimpleQueue()
            if self._is_closed:
                self._lanes[lane].put(None)
            thread = threading.Thread(
                target=self._serve, args=[lane], name=f"streamshard-{lane}", daemon=True
            )
            thread.start()
            self._threads.append(thread)
        future: Future[T] = Future()
        self._lanes[lane].put((job, future))
        return future

    def wait(self, future: Future[Any], timeout_s: float) -> None:
        try:
            future.exception(timeout_s)
        except concurrent.futures.TimeoutError:
            return

    def close(self) -> bool:
        """Returns whether every job has ended."""
        self._is_closed = True
        for jobs in list(self._lanes.values()):
            jobs.put(None)
        for thread in self._threads:
            thread.join(_CLOSE_TIMEOUT_S)
        return not any(thread.is_alive() for thread in self._threads)

    def _serve(self, lane: str) -> None:
        while (entry := self._lanes[lane].get()) is not None:
            finish(*entry)
            del entry


class ThreadLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(BlockingThreads())
        self.thread = threading.Thread(target=self._loop.run_forever, name="streamshard-async", daemon=True)
        self.thread.start()

    def call(self, function: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(function)

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def close(self) -> None:
        self.call(self._loop.stop)
        self.thread.join(_CLOSE_TIMEOUT_S)
        if not self.thread.is_alive():
            self._loop.close()
