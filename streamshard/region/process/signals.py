"""SIGINT and SIGTERM stop the region, and keep their usual meaning in the children that an app forks."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_NUMBERS = (signal.SIGINT, signal.SIGTERM)

_replaced: dict[int, Any] = {}
_forking = threading.local()


@contextlib.contextmanager
def stop_on_signal(request_stop: Callable[[], None]) -> Iterator[None]:
    """The first asks for a handoff. The second exits at once, which is as safe as a crash."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    is_stopping = False

    def stop(first: int, _: object) -> None:
        nonlocal is_stopping
        if is_stopping:
            return
        is_stopping = True
        request_stop()
        # Has Python deal now with a signal that came together with this one. Once the handlers are gone,
        # it would print a traceback for it.
        signal.raise_signal(first)
        # The system's own action works even while this thread is deep in a library.
        for number in _NUMBERS:
            signal.signal(number, signal.SIG_DFL)

    _replaced.update({number: signal.signal(number, stop) for number in _NUMBERS})
    try:
        yield
    finally:
        _restore()


def _restore() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())


def _hold() -> None:
    # Python discards a signal that reaches a child before its handlers are restored.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _NUMBERS)


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _start_child() -> None:
    _restore()
    _release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_start_child)
