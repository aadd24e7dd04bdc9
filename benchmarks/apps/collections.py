"""Deposits that each use a collection, in the way that `BENCH_USE` names."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.harness.region import app_name
from streamshard import App, Entity, Log, Map, op

LEDGER = f"{app_name()}-ledger"
SHOPS = [f"shop-{number}" for number in range(100)]
SCANNED = 200

app = App(app_name(), shards=12, topics=[LEDGER])


@dataclass
class Movement:
    number: int
    amount: int
    shop: str


@app.entity
class Account(Entity):
    balance: int = 0
    count: int = 0
    size: int = 0
    recent: Log[Movement]
    shops: Map[str, int]
    movements: Map[int, Movement]

    @op
    def fill(self, field: str, count: int) -> None:
        for number in range(self.size, self.size + count):
            if field == "recent":
                self.recent.append(Movement(0, 0, "kiosk"))
            else:
                self.movements[number] = Movement(number, 0, "kiosk")
        self.size += count

    @op
    def deposit(self, amount: int) -> None:
        self.balance += amount
        self.count += 1
        USE(self, amount)
        self.ctx.emit(LEDGER, {"account": self.ctx.key, "balance": self.balance, "count": self.count})


def _anywhere(account: Account) -> int:
    """A key that is far from the last one, so that no cache is flattered."""
    return account.count * 2_654_435_761 % account.size


def append(account: Account, amount: int) -> None:
    """It keeps as many as the log was filled with."""
    account.recent.append(Movement(account.count, amount, "kiosk"))
    account.recent.trim(account.size)


def update(account: Account, amount: int) -> None:
    shop = SHOPS[(account.count - 1) % 100]
    account.shops[shop] = account.shops.get(shop, 0) + amount


def put(account: Account, amount: int) -> None:
    number = _anywhere(account)
    account.movements[number] = Movement(number, amount, "kiosk")


def get(account: Account, amount: int) -> None:
    if account.movements[number := _anywhere(account)].number != number:
        raise ValueError(f"The item {number} is another's.")


def scan(account: Account, amount: int) -> None:
    if sum(movement.number for movement in account.movements.values()) != sum(range(SCANNED)):
        raise ValueError("The scan missed an item.")


USES: dict[str, Callable[[Account, int], None]] = {
    use.__name__: use for use in (append, update, put, get, scan)
}
USE = USES[os.environ.get("BENCH_USE", "append")]
