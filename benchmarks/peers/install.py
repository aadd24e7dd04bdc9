"""Installs each peer from its registry, at a pinned version, on first use."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness.workload import Unavailable

VERSIONS = {
    "quixstreams": "3.28.1",
    "kafka-streams": "4.4.0",
    "restate-server": "1.8.1",
    "restate-sdk": "1.5.5",
    "granian": "2.8.10",
    "uvloop": "0.24.0",
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "streamshard" / "bench"
SOURCES = Path(__file__).parent


def python() -> Path:
    """The interpreter of the Python peers. Quix needs an older confluent-kafka than streamshard does."""
    pins = [f"{name}=={VERSIONS[name]}" for name in ("quixstreams", "restate-sdk", "granian", "uvloop")]

    def build(directory: Path) -> None:
        _run(sys.executable, "-m", "venv", directory)
        _run(directory / "bin" / "python", "-m", "pip", "install", *pins)

    return _installed("python", f"{sys.version} {pins}", build) / "bin" / "python"


def kafka_streams_classpath() -> str:
    endpoint = f"org.apache.kafka:kafka-streams:{VERSIONS['kafka-streams']}+org.slf4j:slf4j-simple:1.7.36"
    sources = sorted(SOURCES.glob("*.java"))

    def fetch(directory: Path) -> None:
        try:
            import jgo

            jars = jgo.build(endpoint, cache_dir=directory / "jgo").all_jars
        except Exception as error:
            raise Unavailable(f"jgo could not fetch {endpoint}: {error!r}") from error
        for jar in jars:
            shutil.copy(jar, directory)

    def build(directory: Path) -> None:
        _run("javac", "-cp", library, "-d", directory, *sources)

    library = _installed("kafka-streams", endpoint, fetch) / "*"
    classes = _installed("classes", endpoint + "".join(each.read_text() for each in sources), build)
    return os.pathsep.join([str(classes), str(library)])


def restate_server() -> Path:
    package = f"@restatedev/restate-server@{VERSIONS['restate-server']}"

    def build(directory: Path) -> None:
        _run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", directory, package)

    directory = _installed("restate", package, build)
    for binary in directory.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"):
        return binary
    raise Unavailable(f"{package} has no server for this platform.")


def _installed(name: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """Builds again when the recipe changed, or the last attempt did not finish."""
    directory = CACHE / name
    stamp = directory / f"installed-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}"
    if not stamp.exists():
        print(f"Installing {directory}", file=sys.stderr)
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        build(directory)
        stamp.touch()
    return directory


def _run(*command: str | Path) -> None:
    try:
        subprocess.run(command, check=True, capture_output=True, text=True, timeout=600)
    except FileNotFoundError:
        raise Unavailable(f"It needs {command[0]}, which is not on the PATH.") from None
    except subprocess.TimeoutExpired as error:
        raise Unavailable(f"Installing it took too long: {error}") from None
    except subprocess.CalledProcessError as error:
        raise Unavailable(f"Installing it failed: {error}\n{error.stderr[-2000:]}") from None
