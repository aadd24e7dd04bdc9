"""Finds a Java that can run the broker."""

import functools
import os
import re
import shutil
import subprocess

from streamshard.errors import ConfigurationError

LEAST_VERSION = 17

_HOW_TO_GET = (
    "Install it with `apt install default-jre-headless`, `brew install openjdk` or "
    "`winget install Microsoft.OpenJDK.21`, and put it on PATH or set JAVA_HOME."
)


def java() -> str:
    """The path of the first Java that is new enough: JAVA_HOME's, then PATH's."""
    home = os.environ.get("JAVA_HOME")
    candidates = [
        shutil.which("java", path=os.path.join(home, "bin")) if home else None,
        shutil.which("java"),
    ]
    problem = "none was found"
    for path in filter(None, candidates):
        version = _version(path)
        if version is not None and version >= LEAST_VERSION:
            return path
        problem = f"{path} does not run" if version is None else f"{path} is Java {version}"
    raise ConfigurationError(
        f"Apache Kafka needs Java {LEAST_VERSION} or later, but {problem}. {_HOW_TO_GET}"
    )


def java_problem() -> str | None:
    """Why no broker can run on this machine's Java, and what to do about it. None if one can."""
    try:
        java()
    except ConfigurationError as error:
        return str(error)
    return None


@functools.lru_cache(maxsize=8)
def _version(path: str) -> int | None:
    try:
        answer = subprocess.run(
            [path, "-version"], capture_output=True, text=True, errors="replace", timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    # Java 8 calls itself 1.8.
    match = re.search(r'version "(?:1\.)?(\d+)', answer.stderr + answer.stdout)
    return int(match[1]) if match and answer.returncode == 0 else None
