"""A backlog of deposits: what is in it, and how it is loaded."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaError, Producer

from benchmarks.harness.checks import Entry, LedgerCheck
from benchmarks.harness.lab import client_config
from benchmarks.harness.workload import RunFailed
from benchmarks.peers.streams import PRODUCER_TUNING

Row = tuple[str, bytes, list[tuple[str, Any]] | None]
"""A record's key, value and headers."""

_LOAD_LINGER_MS = 100
"""For both formats, since a backlog in small batches is slower to read."""


@dataclass(frozen=True)
class Backlog:
    """Each round gives every key one deposit, in a new order, so that no cache sees a cycle."""

    keys: int
    rounds: int
    entry: type[Entry] = Entry

    @property
    def total(self) -> int:
        return self.keys * self.rounds

    def accounts(self) -> list[str]:
        return [f"a{number}" for number in range(self.keys)]

    def amounts(self) -> list[int]:
        return [1 + number % 9 for number in range(self.rounds)]

    def check(self) -> LedgerCheck:
        return LedgerCheck(dict.fromkeys(self.accounts(), self.rounds), self.amounts(), self.entry)

    def each_round(self) -> Iterator[tuple[list[str], int]]:
        shuffle, accounts = random.Random(0).shuffle, self.accounts()
        for amount in self.amounts():
            shuffle(accounts)
            yield accounts.copy(), amount


def deposit_json(amount: int) -> bytes:
    return b'{"op":"deposit","args":{"amount":%d}}' % amount


class JsonSender:
    """A plain producer, as a program in any language would use."""

    def __init__(self, brokers: str, topic: str, linger_ms: int, transaction: str = "") -> None:
        self._topic = topic
        self._errors: list[KafkaError] = []
        self._producer = Producer(
            {
                **PRODUCER_TUNING,
                **client_config(brokers),
                "enable.idempotence": True,
                "linger.ms": linger_ms,
                "queue.buffering.max.messages": 0,  # Only the queue's bytes are bounded.
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: self._errors.append(error),
                **({"transactional.id": transaction} if transaction else {}),
            }
        )
        if transaction:
            self._producer.init_transactions(60)
            self._producer.begin_transaction()

    def send(self, accounts: list[str], amount: int) -> None:
        self.send_value(accounts, deposit_json(amount))

    def send_value(self, keys: list[str], value: bytes) -> None:
        produce, topic = self._producer.produce, self._topic
        for key in keys:
            produce(topic, value, key)

    def send_rows(self, rows: Iterable[Row]) -> None:
        produce, topic = self._producer.produce, self._topic
        for key, value, headers in rows:
            produce(topic, value, key, headers=headers)

    def commit(self) -> None:
        self._producer.commit_transaction(60)

    def flush(self) -> None:
        if self._producer.flush(120) or self._errors:
            raise RunFailed(f"Could not send to {self._topic}: {self._errors[:1] or 'timed out'}")


def load_json(backlog: Backlog, brokers: str, topic: str) -> None:
    sender = JsonSender(brokers, topic, linger_ms=_LOAD_LINGER_MS)
    for accounts, amount in backlog.each_round():
        sender.send(accounts, amount)
    sender.flush()


def load_avro(backlog: Backlog, brokers: str) -> None:
    """Call it in a child that has the deployment's environment."""
    from benchmarks.apps.bank import Account, app
    from streamshard import Client

    with Client(app, brokers, config={"kafka": {"linger.ms": _LOAD_LINGER_MS}}) as client:
        for accounts, amount in backlog.each_round():
            for account in accounts:
                client.send(Account.deposit(account, amount), wait=False)
        client.flush()
