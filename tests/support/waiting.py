"""Waiting for a condition, with a deadline."""

import time


def wait_for(condition, timeout_s=60, what=""):
    """Calls `condition` until it returns something truthy, and returns that."""
    __tracebackhide__ = True
    deadline_s = time.monotonic() + timeout_s
    pause_s = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline_s:
            what = what or getattr(condition, "__qualname__", "a condition")
            raise AssertionError(f"Waited {timeout_s} s for {what}; the last value was {value!r}.")
        time.sleep(pause_s)
        pause_s = min(pause_s * 2, 0.05)
    return value
