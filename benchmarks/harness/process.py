"""A contender's process: its log, its memory, and an end that leaves nothing behind."""

from __future__ import annotations

import os
import pickle
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar, cast

import psutil  # type: ignore[import-untyped]

from benchmarks.harness import checkout
from benchmarks.harness.workload import RunFailed

T = TypeVar("T")


class Process:
    """Runs a command in the measured checkout, in a process group of its own, until the block ends."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
        grace_s: float = 15,
    ) -> None:
        self.log = log
        self._grace_s = grace_s
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                command,
                cwd=checkout.current().root,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.pid = self._child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def require_running(self) -> None:
        if self._child.poll() is not None:
            raise self.failure(f"exited with code {self._child.returncode}")

    def failure(self, cause: str) -> RunFailed:
        tail = self.log.read_text(errors="replace").splitlines()[-25:]
        return RunFailed("\n    ".join([f"{self.log.stem} {cause}. Its log ends:", *tail]))

    def wait_until(self, condition: Callable[[], object], what: str, timeout_s: float = 90) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition():
            self.require_running()
            if time.monotonic() > deadline:
                raise self.failure(f"waited {timeout_s:g} s for {what}")
            time.sleep(0.05)

    def finish(self, timeout_s: float) -> None:
        """Waits for a command that ends by itself, and requires that it succeeds."""
        try:
            code = self._child.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not end within {timeout_s:g} s") from None
        if code:
            raise self.failure(f"exited with code {code}")

    def stop(self) -> None:
        if self._child.poll() is None:
            self._child.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(self._grace_s)
        self.kill()

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()

    def peak_memory_mb(self) -> float:
        """The sum of the resident peaks of the process and its descendants. Ask before it ends."""
        return sum(_peak_bytes(member) for member in self._tree()) / 1e6

    def cpu_s(self) -> float:
        return float(sum(sum(member.cpu_times()[:2]) for member in self._tree()))

    def require_loopback(self) -> None:
        for member in self._tree():
            for connection in member.net_connections("inet"):
                if connection.status == psutil.CONN_LISTEN and connection.laddr[0] != "127.0.0.1":
                    raise self.failure(f"listens on {connection.laddr}, which is not loopback")

    def _tree(self) -> list[psutil.Process]:
        self.require_running()
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]


def stop_all(processes: Sequence[Process], peaks_mb: list[float]) -> None:
    """Notes their memory, and stops them at once, so that none takes over another's work first."""
    peaks_mb += [process.peak_memory_mb() for process in processes]
    with ThreadPoolExecutor(len(processes)) as pool:
        list(pool.map(Process.stop, processes))


def _peak_bytes(process: psutil.Process) -> int:
    """Linux keeps the peak, so nothing has to sample it. Elsewhere this is the present size."""
    with suppress(FileNotFoundError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return int(process.memory_info().rss)


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def in_child(
    function: Callable[..., T], *args: object, env: Mapping[str, str] | None = None, timeout_s: float = 300
) -> T:
    """Calls a module-level function in a fresh interpreter, so that no client inherits another's heap."""
    with tempfile.TemporaryDirectory(prefix="streamshard-bench-") as directory:
        file = Path(directory, "call")
        file.write_bytes(pickle.dumps((function, args)))
        command: tuple[str | Path, ...] = (checkout.current().python, "-m", "benchmarks.harness.child", file)
        with Process(command, Path(directory, "client.log"), env, grace_s=0) as child:
            child.finish(timeout_s)
        outcome = pickle.loads(file.read_bytes())
    if isinstance(outcome, RunFailed):
        raise outcome
    return cast(T, outcome)
