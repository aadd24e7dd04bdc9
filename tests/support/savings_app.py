"""The app of the clients' and the commands' tests. `savings.install` gives a test its own copy."""

import asyncio
from decimal import Decimal

from streamshard import App, Entity, OperationError, op

app = App(__name__.rpartition(".")[2], shards=2, topics=[f"{__name__}-ledger"])


class Overdrawn(OperationError): ...


@app.entity
class Account(Entity):
    balance: int = 0
    rate: Decimal = Decimal("0")
    note: str = ""

    @op
    def deposit(self, amount: int) -> int:
        self.balance += amount
        return self.balance

    @op
    def withdraw(self, amount: int) -> int:
        if amount > self.balance:
            raise Overdrawn("insufficient funds")
        self.balance -= amount
        self.ctx.emit(app.topics[0], {"amount": amount})
        return self.balance

    @op
    def describe(self, note: str, rate: Decimal = Decimal("0")) -> Decimal:
        self.note, self.rate = note, rate
        return rate

    @op
    def share(self, ways: int) -> int:
        return self.balance // ways

    @op(timeout=3_600)
    async def stall(self) -> None:
        await asyncio.sleep(3_600)

    @op
    def close(self) -> None:
        self.ctx.delete()
