"""The app that wrote this directory's files. It never changes."""

import asyncio
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, Flag
from typing import Literal
from uuid import UUID

from streamshard import App, Context, Entity, Event, Json, OperationError, Retry, op

app = App("v1", shards=2, topics=["log"])
Approved = Event("approved", int)
GIFTS = 30
PATIENT = Retry(attempts=100, backoff=600, max_backoff=600)


@app.resource
def is_repaired():
    """False while the files were written, so that work is left in the middle."""
    yield True


class Overdrawn(OperationError):
    pass


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Right(Flag):
    READ = 1
    WRITE = 2


@dataclass
class Values:
    flag: bool
    count: int
    ratio: float
    text: str
    data: bytes
    amount: Decimal
    id: UUID
    day: date
    at: datetime
    span: timedelta
    colour: Colour
    rights: Right
    size: Literal["S", "XL", 3]
    extra: Json
    pair: tuple[int, str]
    tags: set[str]
    by_name: dict[str, int]
    by_number: dict[int, list[str]]
    either: Decimal | str | None


@app.entity(ttl=timedelta(days=1))
class Sample(Entity):
    values: Values | None = None

    @op
    def keep(self, values: Values) -> None:
        self.values = values


@app.entity
class Account(Entity):
    balance: int = 0

    @op
    def deposit(self, amount: int) -> int:
        self.balance += amount
        return self.balance

    @op
    def withdraw(self, amount: int) -> int:
        if amount > self.balance:
            raise Overdrawn("insufficient funds")
        self.balance -= amount
        self.ctx.emit("log", f"withdrew {amount} from {self.ctx.key}")
        self.ctx.send(Account.deposit("fees", 1), delay=60, name="fee")
        return self.balance

    @op
    def earn(self, amount: int) -> None:
        self.ctx.send(Account.deposit(self.ctx.key, amount), every=3600, name="interest")

    @op(retry=PATIENT)
    async def double(self) -> int:
        if not is_repaired():
            raise OSError("away")
        self.balance *= 2
        return self.balance


@app.entity(remember=True)
class Watcher(Entity):
    @op
    def watch(self) -> None:
        pass


@app.source("payments", start="earliest")
def route(ctx, record):
    if record.key == b"hard" and not is_repaired():
        raise KeyError("not yet")
    ctx.send(Account.deposit("shop", record.json(int)))


@app.workflow
async def transfer(ctx: Context, source: str, target: str) -> int:
    async with ctx.transaction((Account, source), (Account, target)):
        await ctx.call(Account.withdraw(source, 30))
        ctx.emit("log", "transferred")
        bonus = await ctx.wait_for(Approved)
        return await ctx.call(Account.deposit(target, 30 + bonus))


@app.workflow
async def audit(ctx: Context, key: str) -> int:
    async with ctx.lock((Account, key)):
        return await ctx.call(Account.double(key))


def quote() -> int:
    if not is_repaired():
        raise OSError("away")
    return 7


@app.workflow
async def saga(ctx: Context, steps: int) -> str:
    token = str(ctx.uuid())
    ctx.emit("log", token)
    for _ in range(steps):
        await ctx.call(Account.deposit(ctx.id, 1))
    if steps:
        await ctx.sleep(600)
    return token


@app.workflow
async def parent(ctx: Context) -> str:
    return await ctx.call(saga("long", 0))


@app.workflow
async def priced(ctx: Context) -> int:
    return await ctx.run(quote) + await ctx.wait_for(Approved)


async def haggle() -> int:
    if not is_repaired():
        await asyncio.sleep(3600)
    return 3


@app.workflow
async def bargain(ctx: Context) -> int:
    return await ctx.run(haggle)


@app.workflow
async def gift(ctx: Context) -> int:
    async with ctx.transaction((Account, f"{ctx.id}-a"), (Account, f"{ctx.id}-b")):
        await ctx.call(Account.deposit(f"{ctx.id}-a", 1))
        return await ctx.call(Account.deposit(f"{ctx.id}-b", 2))
