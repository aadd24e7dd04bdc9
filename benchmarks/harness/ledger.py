"""Reads a contender's committed output, and passes every record through the check."""

from __future__ import annotations

import time
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from typing import Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition

from benchmarks.harness.checks import LedgerCheck
from benchmarks.harness.lab import PARTITIONS, Lab, client_config
from benchmarks.harness.workload import RunFailed

PATIENCE_S = 30


class Ledger:
    def __init__(self, lab: Lab, topic: str, check: LedgerCheck) -> None:
        lab.await_topic(topic)
        self._lab = lab
        self._topic = topic
        self._check = check
        self._offsets = [array("q") for _ in range(PARTITIONS)]
        self._ends = [0] * PARTITIONS
        self._consumer = Consumer(
            {
                **client_config(lab.brokers),
                "group.id": lab.name("check"),
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "fetch.queue.backoff.ms": 10,
                "fetch.wait.max.ms": 100,
            }
        )
        self._consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(PARTITIONS)])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._consumer.close()

    def read_until(self, unseen: int = 0) -> None:
        """Returns as soon as no more than `unseen` of the expected records are still to come."""
        deadline = time.monotonic() + PATIENCE_S
        while self._check.unseen > unseen:
            if self._read():
                deadline = time.monotonic() + PATIENCE_S
            elif time.monotonic() > deadline:
                raise RunFailed(f"Output is missing: {self._check.unseen - unseen:,} records never came.")

    def finish(self) -> None:
        """Call once the contender has stopped: a repeat may lie beyond the last expected record."""
        wanted = self._lab.end_offsets(self._topic)
        deadline = time.monotonic() + PATIENCE_S
        while any(end < want for end, want in zip(self._ends, wanted, strict=True)):
            if self._read():
                deadline = time.monotonic() + PATIENCE_S
            elif time.monotonic() > deadline:
                raise RunFailed(f"Could not read {self._topic} to its end.")
        self._check.finish()

    def arrivals(self) -> list[int]:
        """Reads for a moment, and returns the partitions that had committed records."""
        before = list(map(len, self._offsets))
        self._read()
        return [number for number, seen in enumerate(self._offsets) if len(seen) > before[number]]

    def count_below(self, offsets: Sequence[int]) -> int:
        """How many committed records lie before these offsets, which also count markers and aborts."""
        return sum(bisect_left(seen, end) for seen, end in zip(self._offsets, offsets, strict=True))

    def _read(self) -> int:
        first = self._consumer.poll(0.1)
        if first is None:
            return 0
        records = []
        offsets = self._offsets
        for message in (first, *self._consumer.consume(5000, 0)):
            if message.error() is None:
                offsets[message.partition() or 0].append(message.offset() or 0)
                records.append((message.key(), message.value()))
            else:
                self._note_end(message)
        self._check.add(records)
        return len(records)

    def _note_end(self, message: Message) -> None:
        error = message.error()
        if error is not None and error.code() != KafkaError._PARTITION_EOF:
            raise RunFailed(f"Could not read {self._topic}: {error}")
        self._ends[message.partition() or 0] = message.offset() or 0
