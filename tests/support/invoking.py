"""The command line, run in this process."""

import json
import logging
import os
import sys
from contextlib import contextmanager
from typing import NamedTuple

from click.testing import CliRunner

from streamshard.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.code == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]


def invoke(*words, brokers="memory://commands", env=None):
    """An exception that would reach the user as a traceback is raised."""
    environ = {name: None for name in os.environ if name.startswith("STREAMSHARD_")}
    environ |= {"STREAMSHARD_BROKERS": brokers, **(env or {})}
    with _process_kept():
        result = CliRunner().invoke(main, list(map(str, words)), env=environ, catch_exceptions=False)
    return Ran(result.exit_code, result.stdout, result.stderr)


@contextmanager
def _process_kept():
    """A command sets up logging and the import path for a process of its own."""
    root, ours = logging.getLogger(), logging.getLogger("streamshard")
    handlers, levels, path = root.handlers[:], (root.level, ours.level), sys.path[:]
    own_handlers, basic_config = ours.handlers[:], logging.basicConfig
    try:
        yield
    finally:
        ours.handlers, logging.basicConfig = own_handlers, basic_config
        root.handlers, sys.path[:] = handlers, path
        root.setLevel(levels[0])
        ours.setLevel(levels[1])
        logging.captureWarnings(False)
