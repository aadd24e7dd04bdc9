"""`streamshard run` processes, which never outlive this one."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from streamshard.devbroker import launcher
from streamshard.errors import Unavailable

ROOT = Path(__file__).resolve().parents[1]
SESSION_S = 4

_START_TIMEOUT_S = _STOP_TIMEOUT_S = 120
_SIGNALLED = 128
_SETTINGS = {"SESSION_TIMEOUT": str(SESSION_S), "TRANSACTION_TIMEOUT": "15", "SNAPSHOT_EVERY": "50"}


class RegionProcess:
    def __init__(self, name: str, directory: Path, brokers: str) -> None:
        self.name = name
        self.state_dir = directory / name
        self.log_path = directory / f"{name}.log"
        self._brokers = brokers
        self._launcher: subprocess.Popen[bytes] | None = None
        self._pid = 0

    @property
    def exit_code(self) -> int | None:
        """Of a process that ended unasked."""
        return None if self._launcher is None else self._launcher.poll()

    def start(self) -> None:
        """Returns once it runs. One that finds no broker exits, and is started again, as by a supervisor."""
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        logged = self.log_path.stat().st_size if self.log_path.exists() else 0
        self._launch()
        while b"has started." not in self.log_path.read_bytes()[logged:]:
            if time.monotonic() > deadline_s:
                raise Unavailable(f"Region {self.name} did not start. See {self.log_path}.")
            if (code := self.exit_code) is not None:
                if code > _SIGNALLED:
                    raise Unavailable(f"Region {self.name} crashed with {code}. See {self.log_path}.")
                self.kill()
                self._launch()
            time.sleep(0.1)

    def _launch(self) -> None:
        command = [sys.executable, "-m", "streamshard", "run", "chaos.bank:app", "--brokers", self._brokers]
        env = {name: value for name, value in os.environ.items() if not name.startswith("STREAMSHARD_")}
        env["PYTHONFAULTHANDLER"] = "1"
        with self.log_path.open("ab") as log:
            self._launcher = subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    launcher.__file__,
                    str(os.getpid()),
                    "",
                    *command,
                    "--state-dir",
                    self.state_dir,
                ],
                cwd=ROOT,
                env=env | {f"STREAMSHARD_{name}": value for name, value in _SETTINGS.items()},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._pid = int(self._launcher.stdout.readline()) if self._launcher.stdout else 0

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def ask_to_stop(self) -> None:
        self._signal(signal.SIGTERM)

    def wait(self) -> int | None:
        """Returns the exit code. If it takes too long, kills the process and returns None."""
        try:
            return self._launcher.wait(_STOP_TIMEOUT_S) if self._launcher else None
        except subprocess.TimeoutExpired:
            return None
        finally:
            self.kill()

    def kill(self) -> None:
        child, self._launcher = self._launcher, None
        if child is not None:
            child.communicate()  # The launcher kills its command when its input closes.

    def lose_stores(self) -> None:
        """Its identity stays."""
        for stores in self.state_dir.glob("*/*/stores"):
            shutil.rmtree(stores)

    def _signal(self, number: int) -> None:
        if self._launcher is not None and self._launcher.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, number)
