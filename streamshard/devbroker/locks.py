"""Locks between processes, which the system releases when their holder dies."""

from collections.abc import Callable
from pathlib import Path

from streamshard.errors import ConfigurationError

MISSING_EXTRA = "Running a broker needs the extra `broker`: pip install 'streamshard[broker]'"


def acquire(path: Path, timeout_s: float, if_held: str) -> Callable[[], None]:
    """Takes the lock, and returns the function that releases it, from any thread."""
    try:
        import filelock
    except ImportError:
        raise ConfigurationError(MISSING_EXTRA) from None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path, thread_local=False)
        lock.acquire(timeout=timeout_s)
    except filelock.Timeout:
        raise ConfigurationError(if_held) from None
    except OSError as error:
        raise ConfigurationError(f"Cannot write to the directory {path.parent}: {error.strerror}.") from None
    return lock.release
