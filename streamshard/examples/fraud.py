"""Scores card payments from another team's topic, over a sliding window on the records' own time.

A backlog, or a replay next month, gives the same alerts as live traffic, because no clock is read.

streamshard run streamshard.examples.fraud:app
streamshard state get streamshard.examples.fraud:app Card 4242
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

from streamshard import App, Entity, Record, SourceContext, op

WINDOW = timedelta(minutes=10)
LATENESS = timedelta(hours=1)
"""A payment this far behind its card's latest one still finds its whole window."""
KEPT = 1_000
ALERT_SCORE = 60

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


@app.entity(ttl=timedelta(days=30))
class Card(Entity):
    recent: list[Use] = []
    alerts: int = 0

    @op
    def seen(self, payment: Payment) -> None:
        at = self.ctx.message.timestamp
        uses = sorted([*self.recent, Use(at, payment.amount, payment.country)], key=lambda use: use.at)
        self.recent = [use for use in uses[-KEPT:] if uses[-1].at - use.at < WINDOW + LATENESS]
        points = score([use for use in uses if at - WINDOW < use.at <= at])
        if points >= ALERT_SCORE:
            self.alerts += 1
            self.ctx.emit("fraud-alerts", {"payment": payment.id, "card": self.ctx.key, "score": points})


def score(window: list[Use]) -> int:
    """From 0 to 100: many payments, several countries, and a large total."""
    countries = {use.country for use in window}
    total = sum(use.amount for use in window)
    return min(100, 10 * (len(window) - 1) + 40 * (len(countries) - 1) + (30 if total > 1_000 else 0))
