"""Tells one deploy's code from another's, the same way in every process that runs it."""

import contextlib
import functools
import hashlib
import inspect
import os
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

_STANDARD = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib"))
_PACKAGES = ("site-packages", "dist-packages")
_definitions: Counter[tuple[str, int]] = Counter()


def definition_of(function: Callable[..., Any]) -> str:
    """A `def` that one process runs again, as in a test that builds two releases, counts as other code."""
    function = inspect.unwrap(function)
    place = function.__code__.co_filename, function.__code__.co_firstlineno
    _definitions[place] += 1
    return f"{function.__qualname__}:{place[1]}:{_definitions[place]}"


def code_version(definition: str, module_name: str) -> bytes:
    """Covers the source of every loaded module that is the app's own, and the versions of all libraries."""
    package = module_name.partition(".")[0]
    parts = {definition.encode(), _libraries()}
    for name, module in list(sys.modules.items()):
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            top = name.partition(".")[0]
            is_own = name == module_name if top in ("streamshard", "__main__") else top == package
            if is_own or (top not in ("streamshard", "__main__") and not _is_library(file)):
                parts.add(_source(file))
    return hashlib.sha256(b"".join(sorted(parts))).digest()[:8]


@functools.cache
def _is_library(file: str) -> bool:
    return file.startswith(_STANDARD) or any(part in _PACKAGES for part in file.split(os.sep))


@functools.cache
def _source(file: str) -> bytes:
    """Read once, as the app starts: a deploy may replace the file under a process that runs the old one."""
    with contextlib.suppress(OSError):
        return hashlib.sha256(Path(file).read_bytes()).digest()
    return b""


@functools.cache
def _libraries() -> bytes:
    folders = [Path(entry) for entry in sys.path if entry.endswith(_PACKAGES)]
    return " ".join(sorted(found.name for folder in folders for found in folder.glob("*.dist-info"))).encode()
