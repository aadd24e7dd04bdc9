"""A Java process that cannot outlive this one."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from streamshard.devbroker.jars import classpath
from streamshard.devbroker.java import java

_FLAGS = (
    "-Xms256m",
    "-Xmx768m",
    "-XX:+UseSerialGC",
    # Only Kafka's own pinned jars are loaded, and verifying their bytecode takes a third of the start.
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.awt.headless=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
)
_QUICK_COMPILER = "-XX:TieredStopAtLevel=1"
"""For its first minutes on a small machine, the optimising compiler takes more time than it gives back."""
_TAIL_BYTES = 256 * 1024


class Jvm:
    """Runs under `launcher.py`, in a session of its own: a terminal's Ctrl-C reaches only this process,
    which can then stop its clients before their broker."""

    def __init__(
        self, arguments: list[str], log_path: Path, temporary_dir: Path | None, *, optimise: bool = False
    ) -> None:
        command = [java(), *_FLAGS, *([] if optimise else [_QUICK_COMPILER]), "-cp", classpath(), *arguments]
        launcher = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py"))]
        self._log_path = log_path
        self.is_ready = False
        with log_path.open("wb") as log:
            self._launcher = subprocess.Popen(
                [*launcher, str(os.getpid()), str(temporary_dir or ""), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        assert self._launcher.stdout is not None
        with self._launcher.stdout as answer:
            self.pid = int(answer.readline() or 0)

    def wait(self, timeout_s: float | None) -> int | None:
        """The exit code, or None if it still runs."""
        try:
            code = self._launcher.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return None
        assert self._launcher.stdin is not None
        if not self._launcher.stdin.closed:
            self._launcher.stdin.close()
            if code < 0:
                # The launcher itself was killed, so it left Java running in its process group.
                with contextlib.suppress(OSError):
                    os.killpg(self._launcher.pid, signal.SIGKILL)
        return code

    def stop(self, timeout_s: float) -> None:
        try:
            self._order(b"stop\n")
            self.wait(timeout_s)
        finally:
            self.kill()

    def kill(self) -> None:
        self._order(b"kill\n")
        self.wait(60)

    def log_tail(self) -> str:
        try:
            with self._log_path.open("rb") as log:
                log.seek(max(0, self._log_path.stat().st_size - _TAIL_BYTES))
                return log.read().decode(errors="replace")
        except OSError:
            return ""

    def cause(self) -> str:
        """The lines of the log that say why it failed, without their stack frames."""
        lines = [line.strip() for line in self.log_tail().splitlines() if line and not line[0].isspace()]
        causes = [line for line in lines if re.search(r"Exception|Error\b| ERROR ", line)] or lines
        return "\n".join(f"  {line[:400]}" for line in list(dict.fromkeys(causes))[-4:])

    def _order(self, line: bytes) -> None:
        assert self._launcher.stdin is not None
        with contextlib.suppress(OSError, ValueError):
            self._launcher.stdin.write(line)
