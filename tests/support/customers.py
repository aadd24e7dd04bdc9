"""The app that the tests of pausing, repairs and erasure operate."""

import asyncio
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated

import msgspec

from streamshard import (
    App,
    Context,
    Entity,
    Event,
    Log,
    Map,
    OperationError,
    Record,
    Retry,
    SourceContext,
    op,
)

NAME = "customers"
app = App(NAME, shards=2)
ORDERS = f"{NAME}-orders"
Go = Event("go", None)
steps: list[str] = []


class Declined(OperationError):
    pass


@dataclass
class Address:
    city: str = ""


@app.entity
class Customer(Entity):
    email: str = ""
    balance: Annotated[int, msgspec.Meta(ge=-1_000)] = 0
    rate: Decimal = Decimal(0)
    born: date | None = None
    address: Address | None = None
    notes: Log[str]
    prices: Map[str, int]

    @op
    def register(self, email: str) -> str:
        self.email = email
        self.notes.append(email)
        return email

    @op
    def deposit(self, amount: int, memo: str = "") -> int:
        if amount < 0:
            raise Declined(f"{amount} is negative: {memo}")
        self.balance += amount
        return self.balance

    @op
    def remind(self, text: str, after_s: int) -> None:
        self.ctx.send(Customer.deposit(self.ctx.key, 1, text), delay=after_s, name="reminder")

    @op
    def pay(self, till: str, amount: int) -> None:
        self.ctx.send(Till.add(till, amount))

    @op(retry=Retry(attempts=1_000, backoff=3_600, max_backoff=3_600))
    def stuck(self) -> None:
        raise ConnectionError("away")

    @op(timeout=600)
    async def slow(self, seconds: int) -> None:
        steps.append(f"slow {self.ctx.key}")
        await asyncio.sleep(seconds)
        self.balance += 100

    @op
    def close(self) -> str:
        self.ctx.erase()
        return self.email


@app.entity
class Till(Entity):
    total: int = 0

    @op
    def add(self, amount: int) -> int:
        self.total += amount
        return self.total

    @op
    def add_later(self, amount: int, after_s: int) -> None:
        self.ctx.send(Till.add(self.ctx.key, amount), delay=after_s, name="later")


@app.source(ORDERS, start="earliest")
def orders(ctx: SourceContext, record: Record) -> None:
    ctx.send(Till.add("shop", record.json()["amount"]))


async def wait_for_courier(id: str) -> None:
    steps.append(f"courier {id}")
    await asyncio.sleep(20)


@app.workflow
async def ship(ctx: Context) -> str:
    await ctx.run(wait_for_courier, ctx.id)
    return "shipped"


@app.workflow
async def hold(ctx: Context, key: str) -> int:
    async with ctx.transaction((Customer, key)):
        balance = await ctx.call(Customer.deposit(key, 7))
        await ctx.wait_for(Go)
    return balance
