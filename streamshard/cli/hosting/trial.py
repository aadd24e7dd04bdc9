"""Imports an app in a process of its own, so that `dev` never holds stale or broken code."""

import os
import subprocess
import sys

import msgspec

from streamshard.cli.common.apps import NoSuchModule, load_app
from streamshard.errors import ConfigurationError

_TIMEOUT_S = 120


class Trial(msgspec.Struct):
    name: str = ""
    roles: list[str] = []
    problem: str = ""
    is_missing: bool = False
    """The command's argument is wrong, and not the code."""


def try_app(spec: str) -> Trial:
    command = [sys.executable, "-m", __name__, spec]
    try:
        ended = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return Trial(problem=f"Importing {spec} did not end within {_TIMEOUT_S} s.")
    if not ended.stdout:
        return Trial(problem=f"Importing {spec} ended the process, with code {ended.returncode}.")
    return msgspec.json.decode(ended.stdout, type=Trial)


def _import(spec: str) -> Trial:
    try:
        app = load_app(spec)
    except ConfigurationError as error:
        problem = str(error).encode(errors="backslashreplace").decode()
        return Trial(problem=problem, is_missing=isinstance(error, NoSuchModule))
    if not app.roles:
        return Trial(problem=f"{app.name} declares no entity type, workflow or source to run.")
    return Trial(app.name, app.roles)


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as answer, open(os.devnull, "wb") as nothing:
        os.dup2(nothing.fileno(), 1)
        answer.write(msgspec.json.encode(_import(sys.argv[1])))
    # A thread that the app started must not keep this process.
    os._exit(0)
