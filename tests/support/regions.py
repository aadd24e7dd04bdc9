"""Real `streamshard run` processes, and what they committed.

    with Regions("bank:app", broker.address, tmp_path) as regions:      # bank.py is in tmp_path
        first = regions.start(state="a")
        regions.wait_until_hosted(app_name, first)
        first.kill()
        assert regions.start("--until-idle", state="a").wait() == 0

Leaving the block kills whatever still runs. If it is left by an error, each process's log is printed.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil

from streamshard.admin.cluster import ClusterView
from streamshard.clock import SystemClock
from streamshard.kafka import connect
from streamshard.kafka.scan import scan
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
PATIENCE_S = 120
_ASK_EVERY_S = 0.15


class Process:
    """Standard output and standard error both go to `log`."""

    def __init__(self, command, directory, env, log_path):
        self.command = command
        self.log_path = log_path
        self._descendants = set()
        with log_path.open("wb") as log:
            self.popen = subprocess.Popen(
                command, cwd=directory, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def is_running(self):
        return self.popen.poll() is None

    def workers(self):
        """The live child processes, as psutil has them."""
        if not self.is_running:
            return []
        children = [child for child in psutil.Process(self.pid).children() if is_alive(child)]
        self._descendants.update(children)
        return children

    def signal(self, number):
        self.workers()
        self.popen.send_signal(number)

    def wait(self, timeout_s=PATIENCE_S):
        return self.popen.wait(timeout_s)

    def stop(self):
        """Returns the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()

    def freeze(self):
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def wait_for_log(self, text):
        def is_logged():
            was_running = self.is_running
            assert text in self.log or was_running, f"It exited without logging {text!r}."
            return text in self.log

        wait_for(is_logged, PATIENCE_S, f"{text!r} in the log")

    def close(self):
        self.kill()
        for descendant in self._descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                descendant.kill()


class Regions:
    """`app` is importable from `directory`, or from the repository's root. `settings` go to each command."""

    def __init__(self, app, brokers, directory, *, env=None, settings=None):
        self.app = app
        self.brokers = brokers
        self.directory = Path(directory)
        self.processes = []
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("STREAMSHARD_")},
            **{f"STREAMSHARD_{name.upper()}": str(value) for name, value in (settings or {}).items()},
            "STREAMSHARD_BROKERS": brokers,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            **(env or {}),
        }
        self._opened = contextlib.ExitStack()
        self._kafka = None

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.close(show_logs=kind is not None)

    @property
    def kafka(self):
        if self._kafka is None:
            self._kafka = self._opened.enter_context(contextlib.closing(connect(self.brokers, {})))
        return self._kafka

    def start(self, *options, state=None, env=None):
        """`state` names a state directory under `directory`. By default it is a new one."""
        state_dir = self.directory / (state or f"state-{len(self.processes)}")
        return self.spawn("run", self.app, "--state-dir", state_dir, *options, env=env)

    def spawn(self, *words, env=None):
        """Any command, in the background."""
        log_path = self.directory / f"process-{len(self.processes)}.log"
        process = Process(_command(words), self.directory, {**self.env, **(env or {})}, log_path)
        self._opened.callback(process.close)
        self.processes.append(process)
        return process

    def command(self, *words, input=None):
        """Any command, to its end. Returns the `CompletedProcess`, with text."""
        options = {"cwd": self.directory, "env": self.env, "timeout": PATIENCE_S}
        return subprocess.run(_command(words), input=input or "", capture_output=True, text=True, **options)

    def wait_until_hosted(self, app_name, *processes):
        """Until every shard runs on one of these or their workers, fairly shared. Returns that status."""
        latest, views = [], []

        def hosted():
            for process in processes:
                assert process.is_running, f"Process {process.pid} exited with {process.popen.returncode}."
            # Asking makes two clients, which would take the processor from the regions.
            time.sleep(_ASK_EVERY_S)
            if not views and not _has_regions(self.kafka, app_name):
                return None
            views[:] = views or [ClusterView(self.kafka, SystemClock(), app_name)]
            status = views[0].status(timeout_s=1)
            latest[:] = [status]
            pids = {each.pid for process in processes for each in process.workers() or [process]}
            return status if _is_settled(status, pids) else None

        try:
            return wait_for(hosted, PATIENCE_S, "the shards to be hosted")
        except AssertionError as error:
            error.add_note(f"The last status: {latest}")
            raise

    def close(self, show_logs=True):
        """pytest shows what is printed only if the test fails."""
        self._opened.close()
        for process in self.processes if show_logs else ():
            print(f"--- {' '.join(process.command[3:])} (process {process.pid})\n{process.log[-8_000:]}")


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def committed(kafka, topic):
    """Each committed record of a topic, in order within its partition."""
    partitions = [(topic, number) for number in range(kafka.admin.describe([topic])[topic].partitions)]
    return [record for fetched in scan(kafka, SystemClock(), partitions) for record in fetched.records]


def outputs(kafka, topic):
    """The JSON values of a topic, as a list for each key."""
    by_key = defaultdict(list)
    for record in committed(kafka, topic):
        by_key[record.key().decode()].append(json.loads(record.value()))
    return dict(by_key)


def assert_exact(found, expected):
    """Both map keys to lists. It names the first output that is missing, repeated or out of order."""
    __tracebackhide__ = True
    assert expected, "Nothing was expected, so nothing would be checked."
    for key in sorted({*found, *expected}):
        ours, theirs = found.get(key, []), list(expected.get(key, []))
        if ours != theirs:
            pairs = enumerate(zip(ours, theirs, strict=False))
            at = next((index for index, (a, b) in pairs if a != b), min(len(ours), len(theirs)))
            raise AssertionError(
                f"{key!r} has {len(ours)} outputs, of {len(theirs)} expected. "
                f"From index {at} they are {ours[at : at + 5]}, and should be {theirs[at : at + 5]}."
            )


def _command(words):
    return [sys.executable, "-m", "streamshard", *map(str, words)]


def _is_settled(status, pids):
    ours = [region for region in status.regions if region.pid in pids and region.state == "ready"]
    if len(ours) < len(pids):
        return False
    for role in {region.role for region in ours}:
        homes = [
            shard.home if shard.state == "running" else None for shard in status.shards if shard.role == role
        ]
        shares = [homes.count(region.name) for region in ours if region.role == role]
        if sum(shares) < len(homes) or max(shares) - min(shares) > 1:
            return False
    return True


def _has_regions(kafka, app_name):
    """A region registers only once it has made every topic."""
    log = (f"{app_name}.coordinator", 0)
    return bool(kafka.admin.describe([log[0]])) and kafka.admin.end_offsets([log])[log] > 0
