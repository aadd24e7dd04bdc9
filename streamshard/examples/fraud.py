"""Scores card payments from another team's topic, over a sliding window on the records' own time.

A backlog, or a replay next month, gives the same alerts as live traffic, because no clock is read.

streamshard run streamshard.examples.fraud:app
streamshard state get streamshard.examples.fraud:app Card 4242
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from streamshard import App, Entity, Map, Record, SourceContext, op

WINDOW = timedelta(minutes=10)
LATENESS = timedelta(hours=1)
"""A payment this far behind its card's latest one still finds its whole window."""
MOST_SCORED = 1_000
ALERT_SCORE = 60
INSTANT = timedelta(microseconds=1)

app = App("fraud", shards=4, topics=["fraud-alerts"])


@dataclass
class Payment:
    id: str
    card: str
    amount: Decimal
    country: str


@dataclass(frozen=True)
class Use:
    at: datetime
    amount: Decimal
    country: str


@app.source("payments", start="earliest")
def route(ctx: SourceContext, record: Record) -> None:
    payment = record.json(Payment)
    # The id makes a payment count once, even if its producer wrote it twice.
    ctx.send(Card.seen(payment.card, payment), id=payment.id)


def from_a_list(old: dict[str, Any], version: int) -> dict[str, Any]:
    """Version 1 kept `recent` in a list."""
    return old | {"recent": {(use["at"], str(number)): use for number, use in enumerate(old["recent"])}}


@app.entity(ttl=timedelta(days=30), version=2, migrate=from_a_list)
class Card(Entity):
    recent: Map[tuple[datetime, str], Use]  # by time, and then by the payment's id
    alerts: int = 0

    @op
    def seen(self, payment: Payment) -> None:
        at = self.ctx.message.timestamp
        self.recent[at, payment.id] = Use(at, payment.amount, payment.country)
        window = self.recent.range((at - WINDOW + INSTANT,), (at + INSTANT,), reverse=True, limit=MOST_SCORED)
        points = score([use for _, use in window])
        self.recent.delete_range(stop=(at - WINDOW - LATENESS + INSTANT,))
        if points >= ALERT_SCORE:
            self.alerts += 1
            self.ctx.emit("fraud-alerts", {"payment": payment.id, "card": self.ctx.key, "score": points})


def score(window: list[Use]) -> int:
    """From 0 to 100: many payments, several countries, and a large total."""
    countries = {use.country for use in window}
    total = sum(use.amount for use in window)
    return min(100, 10 * (len(window) - 1) + 40 * (len(countries) - 1) + (30 if total > 1_000 else 0))
