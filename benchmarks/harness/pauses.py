"""A steady load on every shard, and the longest wait for each shard's committed output."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Collection
from typing import Self

from benchmarks.apps.backlog import Backlog, JsonSender
from benchmarks.harness.lab import PARTITIONS, Lab
from benchmarks.harness.ledger import Ledger
from benchmarks.harness.workload import RunFailed

KEYS = 240
ROUND_S = 0.05
PATIENCE_S = 90
_MOST_ROUNDS = 20_000


class Steady:
    """One thread sends every key a deposit each round. Another notes when each shard's output arrives."""

    def __init__(self, lab: Lab, source: str, ledger: str) -> None:
        self._lab = lab
        self._topic = ledger
        self._sender = JsonSender(lab.brokers, source, linger_ms=5)
        self._rounds = 0
        self._arrivals: list[list[float]] = [[] for _ in range(PARTITIONS)]
        self._errors: list[Exception] = []
        self._is_over = threading.Event()
        self._threads = [threading.Thread(target=self._guarded, args=(f,)) for f in (self._send, self._read)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._is_over.set()
        for thread in self._threads:
            thread.join()

    def await_flow(self, for_s: float = 1) -> None:
        """Until every shard has put out something, twice, that much time apart."""
        for pause_s in (for_s, 0):
            since_s = time.monotonic()
            while not all(times and times[-1] > since_s for times in self._arrivals):
                if self._errors:
                    raise self._errors[0]
                if time.monotonic() > since_s + PATIENCE_S:
                    raise RunFailed(f"A shard committed nothing for {PATIENCE_S} s.")
                time.sleep(0.02)
            time.sleep(pause_s)

    def longest_pause_s(self, shards: Collection[int], since_s: float) -> float:
        if not shards:
            raise RunFailed("The event left no shard to measure.")
        gaps = (gap for shard in shards for gap in itertools.pairwise(list(self._arrivals[shard])))
        return max(end_s - start_s for start_s, end_s in gaps if end_s > since_s)

    def finish(self) -> None:
        """Ends the load, and requires one output for each deposit. The regions must still run."""
        self.__exit__()
        if self._errors:
            raise self._errors[0]
        with Ledger(self._lab, self._topic, Backlog(KEYS, self._rounds).check()) as ledger:
            ledger.read_until()
            ledger.finish()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._errors.append(error)

    def _send(self) -> None:
        for accounts, amount in Backlog(KEYS, _MOST_ROUNDS).each_round():
            if self._is_over.wait(ROUND_S):
                break
            self._sender.send(accounts, amount)
            self._rounds += 1
        self._sender.flush()

    def _read(self) -> None:
        with Ledger(self._lab, self._topic, Backlog(KEYS, _MOST_ROUNDS).check()) as ledger:
            while not self._is_over.is_set():
                for shard in ledger.arrivals():
                    self._arrivals[shard].append(time.monotonic())
