"""The bank that the shared workloads run."""

import os
from typing import Any

from benchmarks.harness.region import app_name
from streamshard import App, Context, Entity, OperationError, op

LEDGER = f"{app_name()}-ledger"
CREDIT = 1_000_000  # Accounts open at 0 and may overdraw, so that no run has to fund them first.
OPTIONS: dict[str, Any] = {"history": 0} if os.environ.get("BENCH_NO_HISTORY") else {}

app = App(app_name(), shards=12, topics=[LEDGER])


class Overdrawn(OperationError): ...


@app.entity
class Account(Entity):
    balance: int = 0
    count: int = 0

    @op
    def deposit(self, amount: int) -> int:
        self.balance += amount
        self.count += 1
        self.ctx.emit(LEDGER, {"account": self.ctx.key, "balance": self.balance, "count": self.count})
        return self.balance

    @op
    def withdraw(self, amount: int) -> int:
        self.balance -= amount
        if self.balance < -CREDIT:
            raise Overdrawn("insufficient funds")
        return self.balance


@app.workflow(**OPTIONS)
async def transfer(ctx: Context, source: str, target: str, amount: int) -> int:
    async with ctx.transaction((Account, source), (Account, target)):
        left = await ctx.call(Account.withdraw(source, amount))
        await ctx.call(Account.deposit(target, amount))
    return left
