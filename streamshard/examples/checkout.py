"""A checkout: it reserves stock, pays through an outside provider, waits for its webhook, and compensates.

streamshard run streamshard.examples.checkout:app
streamshard call shop Stock add book '{"count": 10}'
streamshard workflow start shop checkout order-1 '{"items": {"book": 2}, "cents": 2400}'
streamshard workflow notify shop checkout order-1 settled '{"approved": true}'
streamshard workflow show shop checkout order-1
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from streamshard import App, Context, Entity, Event, OperationError, Retry, op, step

app = App("shop", topics=["shipments"])
log = logging.getLogger("shop")

PATIENCE = timedelta(minutes=30)


class SoldOut(OperationError): ...


class NotPaid(OperationError): ...


@dataclass
class Settlement:
    approved: bool
    reason: str = ""


Settled = Event("settled", Settlement)


class Provider:
    """Only logs. Put your provider's client here, and have its webhook `notify` the checkout."""

    async def charge(self, order: str, cents: int) -> None:
        log.warning("Charging %d cents for %s. Send it the event `settled`.", cents, order)

    async def void(self, order: str) -> None:
        log.warning("Voiding any charge for %s.", order)


@app.resource
def provider() -> Iterator[Provider]:
    yield Provider()


# A step can run twice, so the order's id goes to the provider as its idempotency key.
@step(timeout=10)
async def charge(order: str, cents: int) -> None:
    await provider().charge(order, cents)


@step(retry=Retry(attempts=50, max_backoff=600))
async def void(order: str) -> None:
    await provider().void(order)


@app.entity
class Stock(Entity):
    count: int = 0

    @op
    def add(self, count: int) -> int:
        self.count += count
        return self.count

    @op
    def take(self, count: int) -> None:
        if not 0 < count <= self.count:
            raise SoldOut(f"{count} of {self.ctx.key} wanted, and {self.count} in stock")
        self.count -= count


@app.workflow
async def checkout(ctx: Context, items: dict[str, int], cents: int) -> str:
    # On a refusal, a timeout, a provider that stays down or a cancel, the undos run in reverse order.
    async with ctx.saga() as saga:
        # Every item or none. The locks end here, so no other order waits for this one's payment.
        async with ctx.transaction(*((Stock, item) for item in items)):
            await ctx.gather(*(ctx.call(Stock.take(item, count)) for item, count in items.items()))
        for item, count in items.items():
            saga.undo(Stock.add(item, count))
        saga.undo(void, ctx.id)  # Before the charge: one that times out may still have been made.
        await ctx.run(charge, ctx.id, cents)
        settlement = await ctx.wait_for(Settled, timeout=PATIENCE)
        if not settlement.approved:
            raise NotPaid(settlement.reason or "the payment was declined")
    ctx.emit("shipments", {"order": ctx.id, "items": items})
    return "shipped"
