"""The demo's steps on Apache Kafka. Each is a `streamshard` command, shown as it runs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from demo.flights import DemoFailed, Fleet

APP = "streamshard.examples.flights:app"
_STREAMSHARD = [sys.executable, "-m", "streamshard"]
_COMMAND_TIMEOUT_S = 900
_STOP_TIMEOUT_S = 60


class OnKafka:
    def __init__(self, address: str, directory: Path) -> None:
        self._directory = directory
        self._environment = {**_environment(), "STREAMSHARD_BROKERS": address}

    def send(self, path: Path) -> None:
        name = os.path.relpath(path, self._directory)
        self._run("produce", APP, "Aircraft", "fly", "--file", name, "--key", "tailnum")

    def process(self) -> None:
        self._run("run", APP, "--state-dir", "state", "--until-idle")

    def fleet(self) -> Fleet:
        rows = map(json.loads, self._run("state", "list", APP, "Aircraft", "--json").splitlines())
        return {row["key"]: row["state"] for row in rows}

    def rebuild(self) -> None:
        print("$ rm -r state", flush=True)
        shutil.rmtree(self._directory / "state")
        self._run("replay", APP, "--state-dir", "state")
        # `state list` reads Kafka, so it takes this to show that the new local stores hold the same.
        self._run("replay", APP, "--state-dir", "state", "--verify")

    def _run(self, *words: str) -> str:
        print(f"$ streamshard {shlex.join(words)}", flush=True)
        try:
            done = subprocess.run(
                [*_STREAMSHARD, *words],
                cwd=self._directory,
                env=self._environment,
                stdout=subprocess.PIPE,
                encoding="utf-8",
                timeout=_COMMAND_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise DemoFailed(f"`streamshard {words[0]}` took more than {_COMMAND_TIMEOUT_S} s.") from None
        if done.returncode:
            raise DemoFailed(f"{done.stdout}`streamshard {words[0]}` exited with code {done.returncode}.")
        return done.stdout


@contextmanager
def with_broker(directory: Path) -> Iterator[OnKafka]:
    print("$ streamshard broker --port 0 &", flush=True)
    command = [*_STREAMSHARD, "broker", "--port", "0"]
    with subprocess.Popen(
        command, cwd=directory, env=_environment(), stdout=subprocess.PIPE, text=True
    ) as broker:
        try:
            if broker.stdout is None or not (address := broker.stdout.readline().strip()):
                raise DemoFailed("The broker did not start.")
            yield OnKafka(address, directory)
        finally:
            broker.terminate()
            try:
                broker.wait(_STOP_TIMEOUT_S)
            finally:
                broker.kill()


def _environment() -> dict[str, str]:
    """The user's own settings are left out: they may be a real cluster's."""
    return {name: value for name, value in os.environ.items() if not name.startswith("STREAMSHARD_")}
