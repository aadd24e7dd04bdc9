"""Simulated threads, of which one runs at a time. The seed picks which, and how long each step takes.

Each is a greenlet, so production code blocks, and is preempted, in the middle of an ordinary call.
"""

import contextvars
import math
from collections.abc import Callable
from random import Random

from greenlet import getcurrent, greenlet

from streamshard.testing.clock import VirtualClock
from streamshard.testing.kafka import Crashed

_TICK_S = 1e-6


class Thread:
    def __init__(self, name: str, body: Callable[[], None], weight: float) -> None:
        self.name = name
        self.weight = weight
        self.wake_s = 0.0
        self.until: Callable[[], object] | None = None
        self.held_until_s = 0.0
        """Until then it does not run, whatever it waits for."""
        self.greenlet = greenlet(body)
        self.greenlet.gr_context = contextvars.Context()


class Scheduler:
    def __init__(self, random: Random) -> None:
        self.clock = VirtualClock()
        self.clock.on_sleep = self.sleep
        self.now_s = 0.0
        self.steps = 0
        self.current: Thread | None = None
        self.step_s = random.choice([0.0002, 0.002, 0.01])
        self.next_deadline_ms: Callable[[], int | None] = lambda: None
        """When something outside the threads next happens by itself, by the clock's wall time."""
        self._random = random
        self._threads: list[Thread] = []
        self._main = getcurrent()

    def spawn(self, name: str, body: Callable[[], None], weight: float = 1) -> Thread:
        thread = Thread(name, body, weight)
        thread.greenlet.parent = self._main
        self._threads.append(thread)
        return thread

    def wait(self, until: Callable[[], object] | None, timeout_s: float = math.inf) -> None:
        """Gives way, until the condition holds or the time has passed."""
        if self.current is None:
            raise Crashed("A thread that was killed tried to wait.")
        self.current.until, self.current.wake_s = until, self.now_s + timeout_s
        self._main.switch()

    def sleep(self, duration_s: float = 0) -> None:
        self.wait(None, duration_s)

    def advance(self, duration_s: float) -> None:
        self.clock.advance(duration_s)
        self.now_s = self.clock.monotonic_s()

    def kill(self, thread: Thread) -> None:
        """It never runs again. Its stack is unwound by `close`."""
        thread.held_until_s = math.inf
        if thread in self._threads:
            self._threads.remove(thread)

    def run(self, is_over: Callable[[], bool]) -> None:
        """An error that ends a thread is raised here."""
        random = self._random.random
        while not is_over():
            now_s = self.now_s
            ready = [
                thread
                for thread in self._threads
                if thread.held_until_s <= now_s
                and (thread.wake_s <= now_s or (thread.until and thread.until()))
            ]
            if not ready:
                self._skip_idle_time()
                continue
            chosen = ready[0] if len(ready) == 1 else max(ready, key=lambda each: each.weight * random())
            self.steps += 1
            self.advance(self.step_s * random())
            self.current = chosen
            try:
                chosen.greenlet.switch()
            finally:
                self.current = None
            if chosen.greenlet.dead:
                self.kill(chosen)

    def unwind(self, thread: Thread) -> None:
        """For a thread that was killed. Whatever it does on its way out is of no account."""
        while thread.greenlet:
            try:
                thread.greenlet.throw(Crashed(f"{thread.name} was killed."))
            except (Crashed, Exception):
                return

    def _skip_idle_time(self) -> None:
        now_s = self.now_s
        times = [t.held_until_s if t.held_until_s > now_s else t.wake_s for t in self._threads]
        if (deadline_ms := self.next_deadline_ms()) is not None:
            times.append(now_s + (deadline_ms - self.clock.now_ms()) / 1000)
        self.advance(max(min(times) - now_s, 0) + _TICK_S)
        self.next_deadline_ms()
