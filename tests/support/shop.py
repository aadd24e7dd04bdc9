"""The app that the tests of the HTTP port serve. It takes its name from the environment."""

import os
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from streamshard import App, Context, Entity, Event, OperationError, op

app = App(os.environ.get("SHOP_APP", "shop"), shards=4)


class Overdrawn(OperationError):
    def __init__(self, short: int) -> None:
        super().__init__("insufficient funds")
        self.short = short


@dataclass
class Approval:
    by: str


Approved = Event("approved", Approval)


@app.entity
class Account(Entity):
    balance: int = 0
    note: str = ""
    rate: Decimal = Decimal(0)

    @op
    def deposit(self, amount: int) -> int:
        """Adds to the balance."""
        self.balance += amount
        return self.balance

    @op
    def withdraw(self, amount: int) -> int:
        self.balance -= amount
        if self.balance < 0:
            raise Overdrawn(-self.balance)
        return self.balance

    @op
    def describe(self, note: str, rate: Decimal = Decimal(0)) -> Decimal:
        self.note, self.rate = note, rate
        return rate

    @op
    def remind(self) -> None:
        self.ctx.send(Account.deposit(self.ctx.key, 1), delay=86_400, name="interest")

    @op
    def import_from(self, path: str) -> None:
        self.balance += int(Path(path).read_text())


@app.workflow
async def transfer(ctx: Context, source: str, target: str, amount: int, reviewed: bool = False) -> int:
    async with ctx.transaction((Account, source), (Account, target)):
        left = await ctx.call(Account.withdraw(source, amount))
        if reviewed:
            await ctx.wait_for(Approved, timeout=86_400)
        await ctx.call(Account.deposit(target, amount))
    return left
