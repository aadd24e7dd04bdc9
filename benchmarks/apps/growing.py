"""The deposits, with as many shards, entity types and list items as the environment says."""

import os

from benchmarks.harness.region import app_name
from streamshard import App, Entity, field, op

LEDGER = f"{app_name()}-ledger"
ITEMS = int(os.environ.get("BENCH_ITEMS", "0"))

app = App(app_name(), shards=int(os.environ.get("BENCH_SHARDS", "12")), topics=[LEDGER])


class Account(Entity):
    balance: int = 0
    count: int = 0
    history: list[int] = field(default_factory=lambda: list(range(ITEMS)))

    @op
    def deposit(self, amount: int) -> int:
        self.balance += amount
        self.count += 1
        self.ctx.emit(LEDGER, {"account": self.ctx.key, "balance": self.balance, "count": self.count})
        return self.balance


for number in range(int(os.environ.get("BENCH_TYPES", "1"))):
    app.entity(type(f"Account{number}", (Account,), {}))
