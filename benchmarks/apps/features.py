"""The deposits, with the one feature that BENCH_FEATURE names. `everyday` has several at once."""

import os
from collections.abc import Generator
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from benchmarks.harness.region import app_name
from streamshard import App, Entity, Record, SourceContext, field, op

FEATURE = os.environ.get("BENCH_FEATURE", "plain")
PAYMENTS = os.environ.get("BENCH_PAYMENTS")
LEDGER = f"{app_name()}-ledger"
SHOPS = [f"shop-{number}" for number in range(100)]
SILENCE = timedelta(hours=1)

app = App(app_name(), shards=12, topics=[LEDGER])


@dataclass
class Payment:
    id: str
    account: str
    amount: int
    shop: str


@dataclass
class Entry:
    account: str
    balance: int
    count: int


@dataclass
class Order:
    note: str
    price: Decimal
    at: datetime
    items: list[int]


@dataclass
class Receipt(Entry):
    price: Decimal
    at: datetime


@dataclass
class Movement:
    number: int
    amount: int
    shop: str


class Totals(Entity):
    balance: int = 0
    count: int = 0


class Plain(Totals):
    @op
    def deposit(self, amount: int) -> None:
        self.balance += amount
        self.count += 1
        self.ctx.emit(LEDGER, {"account": self.ctx.key, "balance": self.balance, "count": self.count})


class Watched(Totals):
    @op
    def deposit(self, amount: int) -> None:
        self.balance += amount
        self.count += 1
        self.ctx.send(Account.fall_silent(self.ctx.key), delay=SILENCE, name="silence")
        self.ctx.emit(LEDGER, {"account": self.ctx.key, "balance": self.balance, "count": self.count})

    @op
    def fall_silent(self) -> None:
        self.ctx.emit(LEDGER, {"silent": self.ctx.key})


class Ordering(Totals):
    @op
    def deposit(self, order: Order) -> None:
        self.balance += order.items[0]
        self.count += 1
        self.ctx.emit(LEDGER, Receipt(self.ctx.key, self.balance, self.count, order.price, order.at))


class ByShop(Totals):
    shops: dict[str, int] = field(default_factory=lambda: dict.fromkeys(SHOPS, 0))

    @op
    def deposit(self, amount: int) -> None:
        self.shops[SHOPS[self.count % 100]] += amount
        self.balance += amount
        self.count += 1
        self.ctx.emit(LEDGER, {"account": self.ctx.key, "balance": self.balance, "count": self.count})


class Remembering(Totals):
    recent: list[Movement] = field(default_factory=lambda: [Movement(0, 0, shop) for shop in SHOPS])

    @op
    def deposit(self, amount: int) -> None:
        self.balance += amount
        self.count += 1
        self.recent.append(Movement(self.count, amount, "kiosk"))
        del self.recent[0]
        self.ctx.emit(LEDGER, {"account": self.ctx.key, "balance": self.balance, "count": self.count})


class Typed(Totals):
    @op
    def deposit(self, amount: int) -> None:
        self.balance += amount
        self.count += 1
        self.ctx.emit(LEDGER, Entry(self.ctx.key, self.balance, self.count))


def route(ctx: SourceContext, record: Record) -> None:
    payment = record.json(Payment)
    ctx.send(Account.deposit(payment.account, payment.amount))


def route_once(ctx: SourceContext, record: Record) -> None:
    payment = record.json(Payment)
    ctx.send(Account.deposit(payment.account, payment.amount), id=payment.id)


def passing(dispatch: object) -> Generator[None, Any, Any]:
    return (yield)


_BASES = {"timer": Watched, "dataclass": Ordering, "dict": ByShop, "list": Remembering, "everyday": Typed}

Account: Any = app.entity(ttl=timedelta(days=30) if FEATURE in ("ttl", "everyday") else None)(
    type("Account", (_BASES.get(FEATURE, Plain),), {})
)
if PAYMENTS:
    app.source(PAYMENTS, start="earliest")(route_once if FEATURE == "everyday" else route)
if FEATURE == "middleware":
    app.middleware(passing)
