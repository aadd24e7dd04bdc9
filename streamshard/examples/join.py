"""Joins each order to its first payment within 15 minutes, and reports what finds no partner.

The topics `placed-orders` and `order-payments` hold JSON with an `order` and an `at`.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from streamshard import App, Entity, SourceContext, op

app = App("join", topics=["paid-orders", "unpaid-orders", "stray-payments"])

PATIENCE = timedelta(minutes=15)
LATENESS = timedelta(minutes=5)


@dataclass
class Placed:
    order: str
    at: datetime


@dataclass
class Payment:
    id: str
    order: str
    at: datetime


# At equal times, `order-payments` sorts before `placed-orders`, so a payment must be later than its order.
@app.source("placed-orders", start="earliest", time="at", lateness=LATENESS)
def route_order(ctx: SourceContext, placed: Placed) -> None:
    ctx.send(Order.placed(placed.order))


@app.source("order-payments", start="earliest", time="at", lateness=LATENESS)
def route_payment(ctx: SourceContext, payment: Payment) -> None:
    ctx.send(Order.paid(payment.order, payment.id))


@app.entity
class Order(Entity):
    """It exists only while it waits for its payment."""

    is_waiting: bool = False

    @op(ordered=True)
    def placed(self) -> None:
        self.is_waiting = True
        self.ctx.send(
            Order.expire(self.ctx.key), event_at=self.ctx.message.timestamp + PATIENCE, name="expiry"
        )

    @op(ordered=True)
    def paid(self, payment: str) -> None:
        topic = "paid-orders" if self.is_waiting else "stray-payments"
        self.ctx.emit(topic, {"order": self.ctx.key, "payment": payment})
        self.ctx.delete()

    @op
    def expire(self) -> None:
        self.ctx.emit("unpaid-orders", {"order": self.ctx.key})
        self.ctx.delete()
