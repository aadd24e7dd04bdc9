"""Has a real process tell its recorder how it ends, and how it fares meanwhile.

Nothing is installed until a shard is watched. A death that gets past all this is found by its silence.
"""

import ctypes
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from streamshard.region.deaths.recorder import CrashRecorder

_SAMPLE_S, _IDLE_S = 0.01, 0.25
_DEADLINE_S = 3


class ExitHooks:
    def __init__(self, recorder: CrashRecorder) -> None:
        self._recorder = recorder
        self._pid = os.getpid()
        self._undo = ExitStack()
        self._is_over = threading.Event()

    def __enter__(self) -> Self:
        self._recorder.on_first_use = self._install
        return self

    def __exit__(self, *_: object) -> None:
        self._recorder.on_first_use = None
        self._is_over.set()
        self._undo.close()

    def _install(self) -> None:
        threading.Thread(target=self._sample, name="streamshard-recorder", daemon=True).start()
        self._intercept(os, "_exit", lambda *_: True)
        if sys.platform != "win32":
            import resource

            unit = 1 if sys.platform == "darwin" else 1024
            self._recorder.peak_memory_bytes = lambda: (
                resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
            )
            self._intercept(os, "kill", lambda pid, number: (pid, number) == (self._pid, signal.SIGKILL))
            self._intercept(signal, "raise_signal", lambda number: number == signal.SIGKILL)
            self._catch_faults()

    def _sample(self) -> None:
        while not self._is_over.wait(_SAMPLE_S if self._recorder.is_in_use else _IDLE_S):
            self._recorder.sample()

    def _note_fatal(self) -> None:
        if os.getpid() == self._pid:
            self._recorder.note_fatal()

    def _intercept(self, module: object, name: str, is_fatal: Callable[..., bool]) -> None:
        real = getattr(module, name)

        @functools.wraps(real)
        def intercepted(*arguments: Any, **keywords: Any) -> Any:
            if is_fatal(*arguments):
                self._note_fatal()
            return real(*arguments, **keywords)

        setattr(module, name, intercepted)
        self._undo.callback(setattr, module, name, real)

    def _catch_faults(self) -> None:
        """Python's own handlers run too late for a fault. This one runs at once, on the same thread."""
        libc = ctypes.CDLL(None)
        libc.signal.argtypes, libc.signal.restype = [ctypes.c_int, ctypes.c_void_p], ctypes.c_void_p

        @ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
        def on_fault(number: int) -> None:
            libc.signal(number, None)
            # The fault may have left a lock held.
            libc.signal(signal.SIGALRM, None)
            libc.alarm(_DEADLINE_S)
            self._note_fatal()
            getattr(libc, "raise")(number)

        self._on_fault = on_fault
        for number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT):
            # A handler that is there already, such as an embedded JVM's, may be needed in normal running.
            if _has_default_action(libc, number):
                libc.signal(number, on_fault)
                self._undo.callback(libc.signal, number, None)


def _has_default_action(libc: ctypes.CDLL, number: int) -> bool:
    """The handler is the first member of `struct sigaction`."""
    action = (ctypes.c_void_p * 64)()
    return libc.sigaction(number, None, action) == 0 and not action[0]
