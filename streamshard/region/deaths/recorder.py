"""Knows which watched work each thread is inside, and keeps each shard's last note true.

A task is inside its code only for each step between two awaits, and while a thread runs a call for it.
"""

import asyncio
import contextvars
import threading
import types
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from streamshard.clock import Clock
from streamshard.engine.crash_watch import Evidence, Suspect, Watch
from streamshard.region.deaths.notes import Notes

T = TypeVar("T")

_NOTE_TIMEOUT_S = 1.0
_UNANSWERED_REST_S = 10.0
_NEAR_ENTRIES = 32
_NEAR_S, _LASTING_NEAR_S = 0.005, 0.1
_QUIET_S = 0.01
_GROWN_BYTES = 64 << 20
_GROWING_S = 0.5

_task_of: contextvars.ContextVar["tuple[CrashRecorder, Suspect] | None"] = contextvars.ContextVar(
    "task", default=None
)


@dataclass(slots=True)
class _Visit:
    suspect: Suspect
    since_s: float
    evidence: Evidence | None = None


@dataclass(slots=True)
class _Noted:
    """For one shard."""

    near: str = ""
    near_s: float = 0.0
    entries: int = _NEAR_ENTRIES
    growing: dict[str, float] = field(default_factory=dict)
    """When each last grew."""


class CrashRecorder:
    """For any thread."""

    def __init__(self, clock: Clock, notes: Notes) -> None:
        self.on_first_use: Callable[[], None] | None = None
        self.peak_memory_bytes: Callable[[], int] = lambda: 0
        self._clock = clock
        self._notes = notes
        self._lock = threading.RLock()
        self._visits: dict[int, _Visit] = {}
        """The innermost of each thread."""
        self._noted: weakref.WeakKeyDictionary[Watch, _Noted] = weakref.WeakKeyDictionary()
        self._peak_bytes = 0
        self._rest_until_s = 0.0
        self._is_dying = False

    @property
    def is_in_use(self) -> bool:
        with self._lock:
            return any(not watch.is_over for watch in self._noted)

    def run(self, suspect: Suspect, function: Callable[..., T], *arguments: Any) -> T:
        if suspect.watch.is_over:
            return function(*arguments)
        thread = threading.get_ident()
        outer = self._visits.get(thread)
        try:
            self._enter(thread, suspect)
            return function(*arguments)
        finally:
            self._leave(thread, outer)

    async def run_task(self, suspect: Suspect, run: Callable[[], Awaitable[T]]) -> T:
        _task_of.set((self, suspect))
        if (loop := asyncio.get_running_loop()).get_task_factory() is None:
            loop.set_task_factory(_make_task)
        return await self._step_through(suspect, run())

    def note_fatal(self, thread: int | None = None) -> None:
        """What that thread is inside, by default this one, is about to end the process."""
        with self._lock:
            if (visit := self._visits.get(thread or threading.get_ident())) is None or self._is_dying:
                return
            self._is_dying, watch = True, visit.suspect.watch
            for other in list(self._noted):
                if other is not watch:
                    self._notes.write(other.shard, other.epoch, {})
            settled = self._notes.write(watch.shard, watch.epoch, {visit.suspect.name: Evidence.FATAL})
        settled.wait(_NOTE_TIMEOUT_S)

    def sample(self) -> None:
        """From a thread of its own, every few milliseconds: says what is running with no sign of trouble."""
        now_s = self._clock.monotonic_s()
        with self._lock:
            changed = self._measure(now_s)
            for visit in self._visits.values():
                if visit.evidence is not Evidence.QUIET and now_s - visit.since_s >= _QUIET_S:
                    visit.evidence = Evidence.QUIET
                    changed.add(visit.suspect.watch)
            for watch, noted in self._noted.items():
                for name in [name for name, at_s in noted.growing.items() if now_s - at_s > _GROWING_S]:
                    del noted.growing[name]
                    changed.add(watch)
            for watch in changed:
                self._write(watch)

    def _enter(self, thread: int, suspect: Suspect) -> None:
        now_s, watch = self._clock.monotonic_s(), suspect.watch
        with self._lock:
            if (arm := self.on_first_use) is not None:
                self.on_first_use = None
                arm()
            for changed in self._measure(now_s):
                self._write(changed)
            if (noted := self._noted.get(watch)) is None:
                noted = self._noted[watch] = _Noted()
            visit = self._visits[thread] = _Visit(suspect, now_s)
            noted.entries += 1
            if not watch.needs_care(suspect) or now_s < self._rest_until_s:
                is_due = now_s - noted.near_s >= (_NEAR_S if watch.is_open else _LASTING_NEAR_S)
                if is_due or (noted.entries >= _NEAR_ENTRIES and watch.is_open):
                    noted.near, noted.near_s, noted.entries = suspect.name, now_s, 0
                    self._write(watch)
                return
            visit.evidence, visit.since_s = Evidence.SUDDEN, float("inf")
            settled = self._write(watch)
        if not settled.wait(_NOTE_TIMEOUT_S):
            self._rest_until_s = now_s + _UNANSWERED_REST_S
        visit.since_s = self._clock.monotonic_s()

    def _leave(self, thread: int, outer: _Visit | None) -> None:
        with self._lock:
            changed = self._measure(self._clock.monotonic_s())
            if (visit := self._visits.pop(thread, None)) is not None and visit.evidence is not None:
                changed.add(visit.suspect.watch)
            if outer is not None:
                self._visits[thread] = outer
            for watch in changed:
                self._write(watch)

    def _measure(self, now_s: float) -> set[Watch]:
        """Counts new peak memory against the running work, if only one is. Returns whose note changes."""
        before, self._peak_bytes = self._peak_bytes, self.peak_memory_bytes()
        if self._peak_bytes == before or len(self._visits) != 1:
            return set()
        [visit] = self._visits.values()
        suspect, growing = visit.suspect, self._noted[visit.suspect.watch].growing
        suspect.grown_bytes += self._peak_bytes - before
        if suspect.grown_bytes < _GROWN_BYTES:
            return set()
        is_news, growing[suspect.name] = suspect.name not in growing, now_s
        return {suspect.watch} if is_news else set()

    def _write(self, watch: Watch) -> threading.Event:
        noted = self._noted[watch]
        note = {noted.near: Evidence.NEAR} if noted.near else {}
        for visit in self._visits.values():
            if visit.suspect.watch is watch and visit.evidence is not None:
                note[visit.suspect.name] = visit.evidence
        note |= dict.fromkeys(noted.growing, Evidence.SUDDEN)
        if self._is_dying:
            (unsent := threading.Event()).set()
            return unsent
        return self._notes.write(watch.shard, watch.epoch, note)

    @types.coroutine
    def _step_through(self, suspect: Suspect, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
        steps = awaitable.__await__()
        resume: Callable[[Any], Any] = steps.send
        argument = None
        while True:
            try:
                awaited = self.run(suspect, resume, argument)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            try:
                resume, argument = steps.send, (yield awaited)
            except BaseException as error:
                resume, argument = steps.throw, error


def for_thread(function: Callable[[], T]) -> Callable[[], T]:
    """Counts a call that another thread will make as part of the task that asks for it."""
    watched = _task_of.get()
    return function if watched is None else partial(watched[0].run, watched[1], function)


def _make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    """The tasks that a watched task starts are watched too."""
    context = options.get("context")
    if (watched := _task_of.get() if context is None else context.get(_task_of)) is None:
        return asyncio.Task(coroutine, loop=loop, **options)
    inner: Coroutine[Any, Any, Any] = coroutine
    task = asyncio.Task(watched[0].run_task(watched[1], lambda: inner), loop=loop, **options)
    # One that is cancelled before its first step would otherwise be reported as never awaited.
    task.add_done_callback(lambda _: inner.close())
    return task
