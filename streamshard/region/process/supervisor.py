"""Keeps a worker process running in each of several slots.

A worker reads its order as one line of standard input, so no secret shows on a command line. The end of that
input asks it to stop. So one mechanism forwards a signal and ends the orphans of a killed supervisor, and a
worker that is also signalled directly, as by systemd, does not count two signals.
"""

import enum
import logging
import os
import selectors
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from streamshard.clock import SystemClock
from streamshard.errors import ConfigurationError
from streamshard.region.process.slots import Slot

log = logging.getLogger("streamshard.supervisor")

BACKOFF_S = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0)
"""Before each restart in a row. The first is immediate, so that the worker's session is still open."""
STEADY_S = 30.0
"""A worker that lived this long starts the series again."""
MOST_DEATHS = 20
"""In a row, for a run that is meant to end."""
STOP_TIMEOUT_S = 60.0
"""A worker that was asked to stop is killed after this."""


class Outcome(enum.IntEnum):
    """A worker's exit codes, the worst last. They are unusual, so an app's own `os._exit` is a crash."""

    DONE = 100
    DEAD_LETTERS = 101
    FAILED = 102
    """A restart cannot help: a person has to decide."""
    MISCONFIGURED = 103


@dataclass
class _Worker:
    slot: Slot
    process: subprocess.Popen[bytes] | None = None
    start_s: float = 0.0
    """When it started, or without a process, when it will."""
    deaths: int = 0


class Supervisor:
    """Each worker runs `command`, with its slot's lock and `shared_fds` open under the same numbers."""

    def __init__(
        self,
        command: Sequence[str],
        slots: Sequence[Slot],
        order_for: Callable[[Slot], bytes],
        *,
        until_idle: bool = False,
        shared_fds: Sequence[int] = (),
    ) -> None:
        if os.name != "posix":
            raise ConfigurationError("--workers needs Linux or macOS. Start `streamshard run` several times.")
        self._command = command
        self._order_for = order_for
        self._until_idle = until_idle
        self._shared_fds = shared_fds
        self._clock = SystemClock()
        self._workers = [_Worker(slot) for slot in slots]
        self._outcome = Outcome.DONE
        self._is_signalled = False
        self._stop_by_s: float | None = None

    def run(self) -> Outcome:
        """For the main thread. A second signal kills the workers and raises `SystemExit`."""
        try:
            with self._signals() as wait:
                while self._turn():
                    wait(self._wait_s())
        finally:
            for worker in self._workers:
                if worker.process is not None:
                    worker.process.kill()
                    worker.process.wait()
        return self._outcome

    def _turn(self) -> bool:
        if self._is_signalled and self._stop_by_s is None:
            log.info("Stopping the workers. A second signal ends them at once.")
            self._stop(Outcome.DONE)
        for worker in list(self._workers):
            if worker.process is not None and (code := worker.process.poll()) is not None:
                _hang_up(worker.process)
                worker.process = None
                self._ended(worker, code)
        now_s = self._clock.monotonic_s()
        if self._stop_by_s is None:
            for worker in self._workers:
                if worker.process is None and worker.start_s <= now_s:
                    self._start(worker)
            return bool(self._workers)
        self._workers = [worker for worker in self._workers if worker.process is not None]
        if self._workers and now_s >= self._stop_by_s:
            names = ", ".join(worker.slot.name for worker in self._workers)
            log.error("Killing the workers that did not stop within %g s: %s.", STOP_TIMEOUT_S, names)
            self._stop(Outcome.FAILED)
            return False
        return bool(self._workers)

    def _wait_s(self) -> float:
        now_s = self._clock.monotonic_s()
        return min([1.0, *(max(w.start_s - now_s, 0) for w in self._workers if w.process is None)])

    def _start(self, worker: _Worker) -> None:
        worker.start_s = self._clock.monotonic_s()
        try:
            # In a session of its own, a worker that is still importing is spared the terminal's Ctrl-C.
            worker.process = process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                pass_fds=[worker.slot.lock_fd, *self._shared_fds],
                start_new_session=True,
            )
        except OSError as error:
            self._restart(worker, f"could not be started ({error.strerror})")
            return
        log.info("Started worker %s as process %d.", worker.slot.name, process.pid)
        if process.stdin is not None:
            with suppress(BrokenPipeError):
                process.stdin.write(self._order_for(worker.slot) + b"\n")
                process.stdin.flush()

    def _ended(self, worker: _Worker, code: int) -> None:
        name, is_stopping = worker.slot.name, self._stop_by_s is not None
        if code in (Outcome.FAILED, Outcome.MISCONFIGURED):
            if not is_stopping:
                log.error("Worker %s met an error that no restart can cure, so all workers stop.", name)
            self._stop(Outcome(code))
        elif code in (Outcome.DONE, Outcome.DEAD_LETTERS):
            self._outcome = max(self._outcome, Outcome(code))
            if self._until_idle or is_stopping:
                self._workers.remove(worker)
            else:
                self._restart(worker, "stopped")
        elif not is_stopping:
            self._restart(worker, _fate(code))
        elif code != -signal.SIGTERM:
            log.error("Worker %s %s while it stopped.", name, _fate(code))
            self._stop(Outcome.FAILED)

    def _restart(self, worker: _Worker, fate: str) -> None:
        now_s = self._clock.monotonic_s()
        worker.deaths = 1 if now_s - worker.start_s >= STEADY_S else worker.deaths + 1
        if self._until_idle and worker.deaths >= MOST_DEATHS:
            log.error("Worker %s %s, %d times in a row. Giving up.", worker.slot.name, fate, worker.deaths)
            self._stop(Outcome.FAILED)
            return
        delay_s = BACKOFF_S[min(worker.deaths, len(BACKOFF_S)) - 1]
        worker.start_s = now_s + delay_s
        when = f"in {delay_s:g} s" if delay_s else "now"
        log.warning("Worker %s %s. It restarts in its slot %s.", worker.slot.name, fate, when)

    def _stop(self, outcome: Outcome) -> None:
        self._outcome = max(self._outcome, outcome)
        if self._stop_by_s is None:
            self._stop_by_s = self._clock.monotonic_s() + STOP_TIMEOUT_S
            for worker in self._workers:
                if worker.process is not None:
                    _hang_up(worker.process)

    def _on_signal(self, number: int, _: object) -> None:
        if self._is_signalled:
            raise SystemExit(128 + number)
        self._is_signalled = True

    @contextmanager
    def _signals(self) -> Iterator[Callable[[float], None]]:
        """Yields a sleep that a signal or a worker's death cuts short."""
        with ExitStack() as undo:
            ear, bell = map(undo.enter_context, socket.socketpair())
            bell.setblocking(False)
            selector = undo.enter_context(selectors.DefaultSelector())
            selector.register(ear, selectors.EVENT_READ)
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(bell.fileno()))
            undo.callback(signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, lambda *_: None))
            for number in (signal.SIGINT, signal.SIGTERM):
                undo.callback(signal.signal, number, signal.signal(number, self._on_signal))

            def wait(timeout_s: float) -> None:
                if selector.select(timeout_s):
                    ear.recv(4096)

            yield wait


def _hang_up(process: subprocess.Popen[bytes]) -> None:
    if process.stdin is not None:
        with suppress(BrokenPipeError):
            process.stdin.close()


def _fate(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
