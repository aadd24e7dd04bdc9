"""Accounts, with a mirror of them or a sink of their entries if `BENCH_SQL` says so."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from benchmarks.harness.region import app_name
from streamshard import App, Entity, Secret, op

OPENED = datetime(2025, 1, 1, tzinfo=UTC)

app = App(app_name(), shards=12, topics=[f"{app_name()}-entries"])


@dataclass
class Entry:
    key: str
    balance: Decimal
    count: int
    changed: datetime


@app.entity
class Account(Entity):
    balance: Decimal = Decimal("0.00")
    count: int = 0
    changed: datetime = OPENED

    @op
    def deposit(self, amount: int) -> None:
        self.balance += amount
        self.count += 1
        self.changed = self.ctx.now
        self.ctx.emit(app.topics[0], Entry(self.ctx.key, self.balance, self.count, self.changed))


def declare(kind: str) -> None:
    if kind == "mirror":
        app.mirror(Account, to=Secret("BENCH_DATABASE"), table="accounts")
    elif kind == "sink":
        app.sink(app.topics[0], Entry, to=Secret("BENCH_DATABASE"), table="accounts")


declare(os.environ.get("BENCH_SQL", ""))
