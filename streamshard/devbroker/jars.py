"""Downloads Apache Kafka's jars once, into the user's cache directory."""

import logging
import os
import shutil
import sys
from pathlib import Path

from streamshard.devbroker import locks
from streamshard.errors import ConfigurationError, Unavailable

KAFKA_VERSION = "4.4.0"

_ARTIFACTS = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}+org.slf4j:slf4j-simple:1.7.36"
_DOWNLOAD_TIMEOUT_S = 900

log = logging.getLogger("streamshard.devbroker")


def classpath() -> str:
    """The broker's jars, Kafka's Java client among them, as a value for `java -cp`."""
    home = _cache_dir() / "streamshard" / f"kafka-{KAFKA_VERSION}"
    jars = _cached(home)
    if not jars:
        held = f"Another process is stuck downloading Apache Kafka to {home}. End it, and try again."
        release = locks.acquire(home / "lock", _DOWNLOAD_TIMEOUT_S, held)
        try:
            jars = _cached(home) or _download(home)
        finally:
            release()
    return os.pathsep.join(map(str, jars))


def _cache_dir() -> Path:
    if chosen := os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen).absolute()
    if sys.platform == "win32":
        return Path.home() / "AppData" / "Local"
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")


def _cached(home: Path) -> list[Path]:
    try:
        jars = [home / name for name in (home / "classpath-v1.txt").read_text("utf-8").splitlines()]
    except (OSError, ValueError):
        return []
    return jars if all(jar.is_file() for jar in jars) else []


def _download(home: Path) -> list[Path]:
    try:
        import jgo
    except ImportError:
        raise ConfigurationError(locks.MISSING_EXTRA) from None
    log.info("Downloading Apache Kafka %s to %s. This happens once.", KAFKA_VERSION, home)
    shutil.rmtree(home / "jgo", ignore_errors=True)
    try:
        jars = [Path(jar) for jar in jgo.build(_ARTIFACTS, cache_dir=home / "jgo").all_jars]
    except Exception as error:
        raise Unavailable(
            f"Could not download Apache Kafka {KAFKA_VERSION}: {error}\nCheck the network, and try again."
        ) from error
    # The list appears whole or not at all, since it is read without the lock.
    draft = home / "classpath.tmp"
    draft.write_text("\n".join(os.path.relpath(jar, home) for jar in jars), "utf-8")
    draft.replace(home / "classpath-v1.txt")
    return jars
