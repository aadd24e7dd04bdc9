"""An app that declares nothing but one entity type with one plain operation."""

from benchmarks.harness.region import app_name
from streamshard import App, Entity, op

LEDGER = f"{app_name()}-ledger"

app = App(app_name(), shards=12, topics=[LEDGER])


@app.entity
class Account(Entity):
    balance: int = 0
    count: int = 0

    @op
    def deposit(self, amount: int) -> None:
        self.balance += amount
        self.count += 1
        self.ctx.emit(LEDGER, {"account": self.ctx.key, "balance": self.balance, "count": self.count})
