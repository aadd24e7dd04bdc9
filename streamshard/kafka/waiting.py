"""Waiting under gevent, where threads take turns and a wait inside librdkafka would stop them all."""

import sys

from streamshard.clock import SystemClock

_NAP_S = 0.002

_clock = SystemClock()


def are_threads_green() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def blocking_part(timeout_s: float) -> float:
    """How much of a wait to spend in librdkafka. Under gevent that is none, and this naps in its place."""
    if timeout_s > 0 and are_threads_green():
        _clock.sleep(min(timeout_s, _NAP_S))
        return 0
    return timeout_s
