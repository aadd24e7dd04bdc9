"""Ties a connection to its client and its process, so that whichever ends first flushes what was queued."""

import ctypes
import os
import signal
import sys
import threading
import weakref
from typing import Any

from streamshard.client.tracker import FLUSH_TIMEOUT_S, Tracker

_TERMINATED_FLUSH_S = 10.0

_queuing: weakref.WeakSet[Tracker[Any]] = weakref.WeakSet()
"""Those of this process, if `multiprocessing` started it, that were given a signal with `wait=False`."""


class Lifetime:
    def __init__(self, client: object, tracker: Tracker[Any]) -> None:
        self.pid = os.getpid()
        self._tracker = tracker
        weakref.finalize(client, self.end)

    def end(self, flush_timeout_s: float = FLUSH_TIMEOUT_S) -> None:
        if self.pid == os.getpid():
            self._tracker.close(flush_timeout_s)
        else:
            # A forked child has its parent's Kafka clients and none of their threads. Freeing one would
            # wait for those threads, so it is never freed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._tracker))

    def expect_unwaited(self) -> None:
        """A child of `multiprocessing` runs no exit handlers, and a `Pool` ends its workers by SIGTERM."""
        self._tracker.has_unwaited = True
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing is None or multiprocessing.parent_process() is None:
            return
        from multiprocessing.util import Finalize

        Finalize(self._tracker, _flush_all, exitpriority=0)
        _queuing.add(self._tracker)
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, _flush_and_terminate)


def _flush_all() -> None:
    for tracker in list(_queuing):
        if not tracker.is_closed:
            tracker.flush(FLUSH_TIMEOUT_S)


def _flush_and_terminate(number: int, _: object) -> None:
    # On a thread, since the code that was interrupted may hold a lock that flushing needs.
    flushing = threading.Thread(target=_flush_all, name="streamshard-flush", daemon=True)
    flushing.start()
    flushing.join(_TERMINATED_FLUSH_S)
    if flushing.is_alive():
        os.write(2, b"streamshard: this process was terminated before Kafka confirmed all that it sent.\n")
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_queuing.clear)
