"""`streamshard run` processes, which never outlive this one."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from streamshard.devbroker import warden

ROOT = Path(__file__).resolve().parents[1]
SESSION_S = 4

_STOP_TIMEOUT_S = 120
_SETTINGS = {"SESSION_TIMEOUT": str(SESSION_S), "TRANSACTION_TIMEOUT": "15", "SNAPSHOT_EVERY": "50"}


class RegionProcess:
    def __init__(self, name: str, directory: Path, brokers: str) -> None:
        self.name = name
        self.state_dir = directory / name
        self.log_path = directory / f"{name}.log"
        self._brokers = brokers
        self._warden: subprocess.Popen[bytes] | None = None
        self._pid = 0

    @property
    def exit_code(self) -> int | None:
        """Of a process that ended unasked."""
        return None if self._warden is None else self._warden.poll()

    def start(self) -> None:
        command = [sys.executable, "-m", "streamshard", "run", "chaos.bank:app", "--brokers", self._brokers]
        env = {name: value for name, value in os.environ.items() if not name.startswith("STREAMSHARD_")}
        with self.log_path.open("ab") as log:
            self._warden = subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    warden.__file__,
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
        self._pid = int(self._warden.stdout.readline()) if self._warden.stdout else 0

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def ask_to_stop(self) -> None:
        self._signal(signal.SIGTERM)

    def wait(self) -> int | None:
        """Returns the exit code. If it takes too long, kills the process and returns None."""
        try:
            return self._warden.wait(_STOP_TIMEOUT_S) if self._warden else None
        except subprocess.TimeoutExpired:
            return None
        finally:
            self.kill()

    def kill(self) -> None:
        child, self._warden = self._warden, None
        if child is not None:
            child.communicate()  # The warden kills its command when its input closes.

    def lose_stores(self) -> None:
        """Its identity stays."""
        for stores in self.state_dir.glob("*/*/stores"):
            shutil.rmtree(stores)

    def _signal(self, number: int) -> None:
        if self._warden is not None and self._warden.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, number)
