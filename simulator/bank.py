"""The app under test. Every effect leaves an entry in the ledger, under an id that the checkers expect."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from streamshard import App, Entity, OperationError, Record, Retry, SourceContext, op

LEDGER = "ledger"
PAYMENTS = "payments"
MEMORY = timedelta(days=30)
"""How long ids and workflows' results are kept: longer than any run with faults, leaps of time included."""

app = App(
    "bank",
    shards=3,
    topics=[LEDGER],
    deduplicate_for=MEMORY,
    include=["simulator.shelves", "simulator.ticks", "simulator.workflows"],
)

# A freeze can time out an attempt, so the policy must outlast every freeze of a run.
PATIENT = Retry(attempts=1_000, backoff=0.05, max_backoff=0.4)


class Overdrawn(OperationError):
    """Its message is the id of the effect that was refused."""


@app.resource
def fuse() -> Iterator[Callable[[], None]]:
    """The simulator puts a function that kills the process in its place."""
    yield lambda: None


@app.entity(idle_timeout=2)
class Account(Entity):
    balance: int = 0
    entries: int = 0
    last: str = ""
    rings_left: int = 0

    @op
    def deposit(self, id: str, amount: int, due_ms: int = 0) -> str:
        return self._book(id, "deposit", amount, due_ms)

    @op
    def withdraw(self, id: str, amount: int) -> str:
        receipt = self._book(id, "withdraw", -amount)
        self._refuse_debt(id)
        return receipt

    @op
    def pay(self, id: str, target: str, amount: int, delay_ms: int) -> str:
        receipt = self._book(id, "pay", -amount)
        if delay_ms:
            credit = Account.deposit(target, f"{id}/credit", amount, to_ms(self.ctx.now) + delay_ms)
            self.ctx.send(credit, delay=delay_ms / 1000)
        else:
            self.ctx.send(Account.deposit(target, f"{id}/credit", amount))
        self._refuse_debt(id)
        return receipt

    @op
    def close(self, id: str, heir: str) -> str:
        self.ctx.send(Account.deposit(heir, f"{id}/credit", self.balance))
        self.ctx.delete()
        return self._book(id, "close", -self.balance)

    @op(retry=PATIENT)
    def flaky(self, id: str, amount: int, failures: int) -> str:
        receipt = self._book(id, "deposit", amount)
        if self.ctx.message.attempt <= failures:
            raise ConnectionError(id)
        return receipt

    @op(retry=Retry(attempts=2, backoff=0.05))
    def broken(self, id: str) -> str:
        self._book(id, "deposit", 1)
        raise ConnectionError(id)

    @op(retry=Retry(attempts=2, backoff=0.3))
    def deposit_from(self, id: str, from_ms: int, stamp: int) -> str:
        """Stands for a bug that is fixed at that time."""
        if to_ms(self.ctx.now) < from_ms:
            raise NotImplementedError(stamp)
        return self._book(id, "deposit", 0, stamp)

    @op(retry=PATIENT, timeout=5, concurrency=2)
    async def settle(self, id: str, amount: int, wait_ms: int, failures: int) -> str:
        receipt = self._book(id, "deposit", amount)
        await asyncio.sleep(wait_ms / 1000)
        if self.ctx.message.attempt <= failures:
            raise ConnectionError(id)
        return receipt

    @op
    def arm(self, id: str, every_ms: int, rings: int) -> str:
        """Replaces the alarm. With no rings, cancels it."""
        self.rings_left, due_ms = rings, to_ms(self.ctx.now) + every_ms
        if rings == 0:
            self.ctx.cancel_timer("alarm")
        elif rings == 1:
            self.ctx.send(Account.ring(self.ctx.key, id, due_ms), delay=every_ms / 1000, name="alarm")
        else:
            self.ctx.send(Account.ring(self.ctx.key, id, due_ms), every=every_ms / 1000, name="alarm")
        return self._book(id, "arm", 0)

    @op
    def ring(self, id: str, due_ms: int) -> None:
        self.rings_left -= 1
        if self.rings_left <= 0:
            self.ctx.cancel_timer("alarm")
        self._book(f"{id}/ring{self.rings_left}", "ring", 0, due_ms)

    @op
    def poison(self, id: str) -> None:
        fuse()()

    def _refuse_debt(self, id: str) -> None:
        if self.balance < 0:
            raise Overdrawn(id)

    def _book(self, id: str, kind: str, amount: int, due_ms: int = 0) -> str:
        self.balance += amount
        self.entries += 1
        self.last = id
        entry = {"id": id, "kind": kind, "amount": amount, "balance": self.balance, "number": self.entries}
        self.ctx.emit(LEDGER, {**entry, "now_ms": to_ms(self.ctx.now), "due_ms": due_ms})
        return receipt(id, self.balance)


@dataclass
class Payment:
    id: str
    account: str
    amount: int


@app.entity(remember=True)
class Vault(Entity):
    """Holds payments until its background task ships them, so they arrive only if it is remembered."""

    held: list[Payment] = []

    @op
    def hold(self, payment: Payment) -> None:
        self.held.append(payment)

    @op
    def ship(self) -> None:
        for payment in self.held:
            self.ctx.send(Account.deposit(payment.account, payment.id, payment.amount))
        self.ctx.delete()

    async def background(self) -> None:
        await asyncio.sleep(0.5)
        self.ctx.send(Vault.ship(self.ctx.key))


@app.source(PAYMENTS, start="earliest")
def route(ctx: SourceContext, record: Record) -> None:
    payment = record.json(Payment)
    ctx.send(Account.deposit(payment.account, payment.id, payment.amount), id=payment.id)


def receipt(id: str, balance: int) -> str:
    return f"{id} left {balance}"


def to_ms(time: datetime) -> int:
    return round(time.timestamp() * 1000)
