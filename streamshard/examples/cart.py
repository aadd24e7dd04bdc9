"""A shopping cart that reminds its owner after an hour, and expires a week after its last change.

streamshard run streamshard.examples.cart:app
streamshard call streamshard.examples.cart:app Cart add ann '{"product": "tea", "price": "4.50"}'
streamshard call streamshard.examples.cart:app Cart check_out ann
"""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from streamshard import App, Entity, OperationError, op

REMIND_AFTER = timedelta(hours=1)

app = App("shop", topics=["orders", "reminders"])


class Refused(OperationError):
    """A refusal undoes its operation, and the caller catches this same class."""


@dataclass
class Line:
    price: Decimal
    quantity: int = 0


@app.entity(ttl=timedelta(days=7))
class Cart(Entity):
    lines: dict[str, Line] = {}

    @op
    def add(self, product: str, price: Decimal, quantity: int = 1) -> Decimal:
        if quantity < 1:
            raise Refused("The quantity must be 1 or more.")
        self.lines.setdefault(product, Line(price)).quantity += quantity
        # A named timer replaces the last of its name, so each visit puts the reminder off.
        self.ctx.send(Cart.remind(self.ctx.key), delay=REMIND_AFTER, name="reminder")
        return self.total()

    @op(readonly=True)
    def total(self) -> Decimal:
        return sum((line.price * line.quantity for line in self.lines.values()), Decimal(0))

    @op
    def remind(self) -> None:
        self.ctx.emit("reminders", {"customer": self.ctx.key, "products": sorted(self.lines)})

    @op
    def check_out(self) -> Decimal:
        if not self.lines:
            raise Refused("The cart is empty.")
        self.ctx.emit("orders", {"customer": self.ctx.key, "lines": self.lines, "total": self.total()})
        self.ctx.delete()
        return self.total()
