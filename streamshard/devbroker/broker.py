"""One Apache Kafka broker on loopback."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from os import PathLike, getpid
from pathlib import Path
from typing import Self

from streamshard.clock import SystemClock
from streamshard.devbroker import locks
from streamshard.devbroker.java import java
from streamshard.devbroker.jvm import Jvm
from streamshard.devbroker.ports import HOST, check_free, free_port
from streamshard.devbroker.settings import Listener, Quorum, check_overrides, server_properties
from streamshard.errors import ConfigurationError

_START_TIMEOUT_S = 180
_STOP_TIMEOUT_S = 30
_READY = "Kafka Server started"


class Broker:
    """A real broker, which never outlives this process.

    Port 0 picks a free port. Without a `data_dir` the data is temporary: it survives `stop` and `kill`,
    and goes with `close` or the end of the `with` block. `port` and `properties` may change between runs.
    `listeners` adds listeners on free ports, as names and security protocols. Clients are sent to
    `advertised_port`, if there is one, so that a proxy can stand there. With `optimise` the JVM compiles as
    in production: it is slower at first, and about twice as fast after some minutes of work.
    """

    def __init__(
        self,
        port: int = 0,
        data_dir: str | PathLike[str] | None = None,
        properties: Mapping[str, str] | None = None,
        *,
        listeners: Mapping[str, str] | None = None,
        advertised_port: int | None = None,
        quorum: Quorum | None = None,
        node_id: int = 0,
        optimise: bool = False,
    ) -> None:
        if not 0 <= port <= 65535:
            raise ConfigurationError(f"The broker's port must be from 1 to 65535, or 0 for any, not {port}.")
        self.properties = dict(properties or {})
        check_overrides(self.properties)
        self.port = port or free_port()
        self.node_id = node_id
        self._advertised_port = advertised_port
        self._listeners = {name: Listener(kind, free_port()) for name, kind in (listeners or {}).items()}
        self._quorum = quorum
        self._optimise = optimise
        self._is_temporary = data_dir is None
        self.data_dir = Path(
            tempfile.mkdtemp(prefix="streamshard-") if data_dir is None else data_dir
        ).absolute()
        weakref.finalize(self, _remove, self.data_dir, self._is_temporary, getpid())
        self._jvm: Jvm | None = None
        self._unlock: Callable[[], None] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        """What clients connect to."""
        return f"{HOST}:{self._advertised_port or self.port}"

    def address_of(self, listener: str) -> str:
        return f"{HOST}:{self._listeners[listener].port}"

    @property
    def pid(self) -> int | None:
        """Java's process id, while it runs."""
        jvm = self._jvm
        return jvm.pid if jvm and jvm.wait(0) is None else None

    @property
    def log_path(self) -> Path:
        """The warnings and errors of the latest run."""
        return self.data_dir / "broker.log"

    def start(self) -> None:
        """Returns once clients can connect. Does nothing to a broker that runs."""
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        """The first half of `start`, for nodes that cannot become ready without each other."""
        if self.pid is not None:
            return
        self.kill()
        java()
        check_overrides(self.properties)
        if "," in str(self.data_dir):
            raise ConfigurationError(f"Kafka cannot use {self.data_dir}: choose a path with no comma in it.")
        in_use = f"Another broker is using the data directory {self.data_dir}. Stop it, or choose another."
        self._unlock = locks.acquire(self.data_dir / "broker.lock", 0, in_use)
        try:
            check_free(self.port)
            self._jvm = self._run("kafka.Kafka", self._prepare())
        except BaseException:
            self.kill()
            raise

    def wait_until_ready(self) -> None:
        """The second half of `start`."""
        jvm, clock = self._jvm, SystemClock()
        if jvm is None:
            raise ConfigurationError("The broker has not been launched.")
        deadline_s = clock.monotonic_s() + _START_TIMEOUT_S
        try:
            while not jvm.is_ready:
                if (code := jvm.wait(0.05)) is not None:
                    raise self._failure(jvm, f"exited with code {code} as it started")
                if clock.monotonic_s() > deadline_s:
                    raise self._failure(jvm, f"was not ready after {_START_TIMEOUT_S} s")
                jvm.is_ready = _READY in jvm.log_tail()
        except BaseException:
            self.kill()
            raise

    def wait(self, timeout_s: float | None = None) -> bool:
        """Waits for the broker to end, and says whether it has. Raises if it ended unasked."""
        jvm = self._jvm
        if jvm is None:
            return True
        code = jvm.wait(timeout_s)
        if code is not None and self._jvm is jvm:
            self.kill()
            raise self._failure(jvm, f"exited with code {code}")
        return code is not None

    def stop(self) -> None:
        """Shuts down cleanly, and keeps the data."""
        self._end(lambda jvm: jvm.stop(_STOP_TIMEOUT_S))

    def kill(self) -> None:
        """Ends the broker with SIGKILL, and keeps the data."""
        self._end(Jvm.kill)

    def close(self) -> None:
        """Ends the broker, and removes temporary data."""
        if self._is_temporary:
            self.kill()
            _remove(self.data_dir, True, getpid())
        else:
            self.stop()

    def _end(self, end: Callable[[Jvm], None]) -> None:
        jvm, self._jvm = self._jvm, None
        unlock, self._unlock = self._unlock, None
        try:
            if jvm:
                end(jvm)
        finally:
            if unlock:
                unlock()

    def _prepare(self) -> str:
        """Writes the settings, formats new storage, and returns the settings' path."""
        quorum = self._quorum or Quorum.of(1)
        listeners = {
            "PLAINTEXT": Listener("PLAINTEXT", self.port, self._advertised_port),
            "INTERNAL": Listener("PLAINTEXT", free_port()),
            **self._listeners,
        }
        logs, path = self.data_dir / "logs", self.data_dir / "server.properties"
        path.touch(0o600)
        path.write_text(server_properties(quorum, self.node_id, listeners, logs, self.properties), "ascii")
        if not (logs / "meta.properties").exists():
            tool = self._run("kafka.tools.StorageTool", "format", "-t", quorum.cluster_id, "-c", str(path))
            try:
                if tool.wait(_START_TIMEOUT_S) != 0:
                    raise self._failure(tool, "could not format its storage")
            finally:
                tool.kill()
        return str(path)

    def _run(self, *arguments: str) -> Jvm:
        temporary_dir = self.data_dir if self._is_temporary else None
        return Jvm(list(arguments), self.log_path, temporary_dir, optimise=self._optimise)

    def _failure(self, jvm: Jvm, what: str) -> ConfigurationError:
        where = "" if self._is_temporary else f"\nThe whole log is {self.log_path}."
        return ConfigurationError(
            f"The broker on port {self.port} {what}. Its log says:\n{jvm.cause()}{where}"
        )


def _remove(data_dir: Path, is_temporary: bool, owner_pid: int) -> None:
    # A forked child runs its parent's finalizers when it exits.
    if is_temporary and getpid() == owner_pid:
        shutil.rmtree(data_dir, ignore_errors=True)
