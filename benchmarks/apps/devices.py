"""An app for waiting: on I/O, on a retry and on timers. Its `Account` is the bank's, with 100 ms of I/O."""

import asyncio
from datetime import timedelta

from benchmarks.harness.region import app_name
from streamshard import App, Entity, Retry, op

LEDGER = f"{app_name()}-ledger"
DAY = timedelta(days=1)

app = App(app_name(), shards=12, topics=[LEDGER])


@app.entity
class Account(Entity):
    balance: int = 0
    count: int = 0

    @op
    async def deposit(self, amount: int) -> None:
        await asyncio.sleep(0.1)
        self.balance += amount
        self.count += 1
        self.ctx.emit(LEDGER, {"account": self.ctx.key, "balance": self.balance, "count": self.count})


@app.entity
class Device(Entity):
    balance: int = 0

    @op
    def deposit(self, amount: int) -> int:
        self.balance += amount
        return self.balance

    @op(retry=Retry(backoff=DAY, max_backoff=DAY))
    def stall(self) -> None:
        raise OSError("The service is down.")

    @op
    def arm(self) -> None:
        self.ctx.send(Device.deposit(self.ctx.key, 1), delay=DAY, name="silence")

    @op
    def ring(self) -> None:
        self.ctx.emit(LEDGER, {"account": self.ctx.key, "balance": 1, "count": 1})
