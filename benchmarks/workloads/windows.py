"""Tumbling windows over a source with another key: their rate on a backlog, and how soon one closes."""

from __future__ import annotations

import hashlib
import random
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import msgspec
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from benchmarks.apps.backlog import Backlog, JsonSender, Row
from benchmarks.harness.checks import LedgerCheck, WrongOutput
from benchmarks.harness.lab import PARTITIONS, Lab
from benchmarks.harness.ledger import Ledger
from benchmarks.harness.load import percentiles_ms
from benchmarks.harness.process import Process
from benchmarks.harness.region import Deployment
from benchmarks.harness.watch import INTERVAL_S, STALL_S, watch
from benchmarks.harness.workload import Sample, Target, Workload
from benchmarks.peers import streams

APP = "benchmarks.apps.windows:app"
PER_WINDOW = 100
"""Payments to each account in a minute."""

_MINUTE_MS = 60_000
_LAST_ROUNDS = 5
"""Past the lateness, so that every partition and key has a record that closes the last window."""


class _Result(msgspec.Struct):
    account: str
    start: int
    count: int
    total: int


class WindowCheck(LedgerCheck):
    """Requires one final result for each account and minute."""

    def __init__(self, accounts: list[str], starts_ms: Iterable[int], count: int, total: int) -> None:
        self._due = {(account, start_ms) for start_ms in starts_ms for account in accounts}
        self._sums = count, total
        self.unseen = len(self._due)

    def add(self, records: Iterable[tuple[bytes | None, bytes | None]]) -> None:
        for _, value in records:
            result = msgspec.json.decode(value or b"", type=_Result)
            if (result.account, result.start) not in self._due:
                raise WrongOutput(f"{result} is repeated, or its window should not have closed.")
            if (result.count, result.total) != self._sums:
                raise WrongOutput(f"{result} should have the count and total {self._sums}.")
            self._due.remove((result.account, result.start))
            self.unseen -= 1

    def finish(self) -> None:
        if self._due:
            raise WrongOutput(f"Output is missing for {len(self._due):,} windows, such as {min(self._due)}.")


@dataclass(frozen=True)
class Minutes(Backlog):
    """Its `rounds` are the minutes that close, and its `total` their results."""

    lateness: int = 0
    first_ms: int = 0
    per_window: int = PER_WINDOW
    is_in_order: bool = False
    """All on one partition of the twelve."""

    @property
    def payment_rounds(self) -> int:
        return (self.rounds + self.lateness) * self.per_window + _LAST_ROUNDS

    def check(self) -> LedgerCheck:
        starts_ms = range(self.first_ms, self.first_ms + self.rounds * _MINUTE_MS, _MINUTE_MS)
        return WindowCheck(self.accounts(), starts_ms, self.per_window, sum(range(1, self.per_window + 1)))

    def payments(self, number: int) -> Iterator[Row]:
        """One for each account."""
        accounts, time_ms = self.accounts(), self.first_ms + number * _MINUTE_MS // self.per_window
        random.Random(number).shuffle(accounts)
        at = datetime.fromtimestamp(time_ms / 1000, UTC).isoformat(timespec="milliseconds")[:-6]
        rest = f'"amount":{number % self.per_window + 1},"at":"{at}Z"'
        for account in accounts:
            key = hashlib.md5(f"{account} {number}".encode()).hexdigest()
            value = f'{{"id":"{key}","account":"{account}",{rest}}}'.encode()
            yield "payments" if self.is_in_order else key, value, None


def _first_ms() -> int:
    """Recent, since the peers stamp their own records with event times, and retention goes by those."""
    return (int(time.time()) // 86_400 - 1) * 86_400_000


def _load(lab: Lab, minutes: Minutes) -> str:
    lab.create_topic(topic := lab.name("payments"))
    sender = JsonSender(lab.brokers, topic, linger_ms=100)
    for number in range(minutes.payment_rounds):
        sender.send_rows(minutes.payments(number))
    sender.flush()
    return topic


def _backlog(lab: Lab, size: Minutes) -> tuple[Minutes, str]:
    minutes = replace(size, rounds=lab.scaled(size.rounds, least=2), first_ms=_first_ms())
    return minutes, lab.once(minutes, partial(_load, lab, minutes))


def _await_first_commit(lab: Lab, process: Process, group: str, source: str) -> float:
    partitions = [TopicPartition(source, number) for number in range(PARTITIONS)]
    deadline_s = time.monotonic() + STALL_S
    while time.monotonic() < deadline_s:
        process.require_running()
        request = ConsumerGroupTopicPartitions(group, partitions)
        found = lab.admin.list_consumer_group_offsets([request])[group].result()
        if any(each.offset > 0 for each in found.topic_partitions):
            return time.monotonic()
        time.sleep(INTERVAL_S)
    raise process.failure(f"committed no offset of {source} in {STALL_S} s")


def _drain(lab: Lab, process: Process, group: str, source: str, minutes: Minutes) -> Sample:
    """Results say nothing of progress: when partitions drain unevenly, most windows close near the end."""
    topic = f"{group}-ledger"
    with process:
        start_s = _await_first_commit(lab, process, group, source)
        trace = watch(lab, process, topic, minutes.total)
        with Ledger(lab, topic, minutes.check()) as ledger:
            ledger.read_until()
            read_s, memory_mb = time.monotonic(), process.peak_memory_mb()
            process.stop()
            ledger.finish()
    # The looks count commit markers too, so they may have stopped before the last result.
    whole_s = [time_s for time_s, ends in trace.looks if ledger.count_below(ends) == minutes.total]
    return Sample(minutes.keys * minutes.payment_rounds / (min(whole_s, default=read_s) - start_s), memory_mb)


def run_streamshard(size: Minutes, lab: Lab) -> Sample:
    minutes, source = _backlog(lab, size)
    deployment = Deployment.create(
        lab, APP, {"BENCH_PAYMENTS": source, "BENCH_LATENESS": str(minutes.lateness)}
    )
    sample = _drain(lab, deployment.run(), deployment.name, source, minutes)
    deployment.forget()
    return sample


def run_peer(start: streams.Starter, size: Minutes, lab: Lab) -> Sample:
    (minutes, source), name = _backlog(lab, size), lab.name("peer")
    job = streams.Job(name, source, f"{name}-ledger", 1000, "windows", minutes.lateness)
    lab.create_topic(job.ledger)
    sample = _drain(lab, start(lab, job), name, source, minutes)
    streams.forget(lab, job)
    return sample


def close_live(workers: int, lab: Lab) -> Sample:
    """Each round of payments is a minute later than the last, and so completes its windows."""
    minutes = Minutes(200, lab.scaled(30, least=10), first_ms=_first_ms(), per_window=1)
    lab.create_topic(source := lab.name("payments"))
    deployment = Deployment.create(lab, APP, {"BENCH_PAYMENTS": source})
    options = ("--workers", str(workers), "--min-regions", str(workers)) if workers > 1 else ()
    latencies_s, pauses = [], random.Random(0)
    with (
        deployment.run(*options) as process,
        Ledger(lab, f"{deployment.name}-ledger", minutes.check()) as ledger,
    ):
        sender = JsonSender(lab.brokers, source, linger_ms=0)
        for number in range(minutes.rounds + 1):
            time.sleep(pauses.uniform(0, 0.1))
            payments, start_s = list(minutes.payments(number)), time.perf_counter()
            sender.send_rows(payments)
            ledger.read_until(unseen=(minutes.rounds - number) * minutes.keys)
            latencies_s.append(time.perf_counter() - start_s)
        process.stop()
        ledger.finish()
    deployment.forget()
    warm_s = latencies_s[3:]
    return Sample(percentiles_ms(warm_s)[0], details={"slowest ms": max(warm_s) * 1000})


_SIZE = Minutes(1000, 20, lateness=10)
_QUIX_SIZE = Minutes(100, 8, lateness=10, is_in_order=True)

WORKLOADS = [
    Workload(
        "windows",
        "A count and a sum for each of 1,000 accounts and each minute, from a topic with another key",
        "messages/s",
        {
            "streamshard": partial(run_streamshard, _SIZE),
            "kafka-streams": partial(run_peer, streams.kafka_streams, _SIZE),
            "quix": partial(run_peer, streams.quix, _QUIX_SIZE),
        },
        [
            Target("streamshard", ">=", 1, against=("kafka-streams",)),
            Target("streamshard", ">=", 3, against=("quix",)),
        ],
        note="Timed from the first commit of input to the last final result. All allow ten minutes of "
        "lateness, without which the peers drop payments that their repartitioning has reordered. "
        "Quix drops them even so, and gets 100 accounts' payments on one source partition.",
    ),
    Workload(
        "window-close",
        "From the payments that complete 200 windows to the last of their committed results",
        "ms",
        {"one-region": partial(close_live, 1), "two-regions": partial(close_live, 2)},
        [Target("one-region", "<", 1000), Target("two-regions", "<", 1000)],
        lower_is_better=True,
    ),
]
