"""Errors as a short message and an exit code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamshard.cli.common.output import note
from streamshard.errors import ConfigurationError, OperationError, StreamshardError

FAILED = 1
MISUSED = 2
DEAD_LETTERS = 3
INTERRUPTED = 130
PIPE_CLOSED = 141


@contextmanager
def reported() -> Iterator[None]:
    """Any other exception is a fault in streamshard, and keeps its traceback."""
    try:
        yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None
    except BrokenPipeError:
        _discard_output()
        raise SystemExit(PIPE_CLOSED) from None
    except OperationError as error:
        note(f"Error: {error.type_name}: {error.message}")
        raise SystemExit(FAILED) from None
    except (StreamshardError, OSError) as error:
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        note(f"Error: {str(error) or type(error).__name__}")
        raise SystemExit(MISUSED if isinstance(error, ConfigurationError) else FAILED) from None


def _discard_output() -> None:
    """Python flushes standard output at exit, and would complain if that failed again."""
    with suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
