"""Watches a region from another thread: ends long rounds of work, names slow code, and exits on a hang."""

import faulthandler
import logging
import os
import sys
import threading
from pathlib import Path
from typing import Self

import streamshard
from streamshard.region.process.region import Region
from streamshard.region.process.threads import ThreadLoop

log = logging.getLogger("streamshard.region")

_TICK_S = 0.05
_PING_TICKS = 20
_REARM_TICKS = 100
_PACKAGE = str(Path(streamshard.__file__).parent)
_ENGINE, _EXAMPLES = os.path.join(_PACKAGE, "engine"), os.path.join(_PACKAGE, "examples")
_KAFKA = os.path.join(_PACKAGE, "kafka")


class Watchdog:
    """It counts its own ticks and not the time, so a process that was frozen does not seem to have hung."""

    def __init__(self, region: Region, loop: ThreadLoop) -> None:
        self._region = region
        self._loop = loop
        self._settings = region.env.settings
        self._polling_thread = threading.get_ident()
        self._unanswered_ticks = 0
        self._named: set[str] = set()
        self._running = threading.Lock()
        """Held until the end. A timed wait for it takes a third less CPU than one for an `Event`."""
        self._thread = threading.Thread(target=self._watch, name="streamshard-watchdog", daemon=True)

    def __enter__(self) -> Self:
        self._running.acquire()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.release()
        self._thread.join()
        faulthandler.cancel_dump_traceback_later()

    def _watch(self) -> None:
        region, ticks, stuck_ticks, last_turn_s = self._region, 0, 0, 0.0
        while not self._running.acquire(timeout=_TICK_S):
            if ticks % _REARM_TICKS == 0:
                # Code that hangs with the interpreter's lock held stops this thread too.
                patience_s = 2 * self._settings.hang_timeout + 2 * _REARM_TICKS * _TICK_S
                faulthandler.dump_traceback_later(patience_s, exit=True, file=2)
            if ticks % _PING_TICKS == 0:
                self._loop.call(self._pong)
            ticks += 1
            # Hooks also run in a handoff, where the rest of the time is spent waiting for Kafka.
            is_stuck = region.last_turn_s == last_turn_s and (
                region.is_working or _users_code(self._polling_thread) is not None
            )
            stuck_ticks, last_turn_s = stuck_ticks + 1 if is_stuck else 0, region.last_turn_s
            if is_stuck:
                region.env.budget.halt = True
            self._unanswered_ticks += 1
            self._judge(stuck_ticks, self._polling_thread, "every shard of this region")
            self._judge(self._unanswered_ticks - _PING_TICKS, self._loop.thread.ident, "all async work here")

    def _pong(self) -> None:
        self._unanswered_ticks = 0

    def _judge(self, ticks: int, thread: int | None, others: str) -> None:
        stuck_s, settings = ticks * _TICK_S, self._settings
        if stuck_s < min(settings.slow_operation, settings.hang_timeout):
            return
        running = _users_code(thread)
        if stuck_s >= settings.hang_timeout:
            log.critical(
                "%s has run for %g s, so this region exits. If one message causes it, that message becomes "
                "a dead letter after a few restarts. For code that takes this long, raise hang_timeout.",
                *(running or "One piece of work", settings.hang_timeout),
            )
            self._region.crash_recorder.note_fatal(thread)
            os._exit(1)
        if running and running not in self._named:
            self._named.add(running)
            log.warning(
                "%s has run for over %g s, and holds up %s. Await its I/O in an async operation, or give a "
                "plain one a timeout, which moves it to a thread.",
                *(running, settings.slow_operation, others),
            )


def _users_code(thread: int | None) -> str | None:
    """The function that the engine called most recently."""
    frame, called = sys._current_frames().get(thread or 0), None
    while frame is not None:
        path = frame.f_code.co_filename
        if path.startswith(_ENGINE):
            return called
        if path.startswith(_KAFKA):
            called = None  # The engine waits for Kafka, in a library's code.
        elif not path.startswith((_PACKAGE, "<")) or path.startswith(_EXAMPLES):
            called = frame.f_code.co_qualname
        frame = frame.f_back
    return None
