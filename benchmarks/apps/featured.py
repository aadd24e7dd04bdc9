"""The plain app, and beside its `Account` a type that uses every feature that a type can have."""

import asyncio
from collections.abc import Iterator
from datetime import timedelta

from benchmarks.apps.plain import app
from streamshard import Entity, Retry, op

__all__ = ["app"]

DAY = timedelta(days=1)


@app.resource
def latency_s() -> Iterator[float]:
    yield 0.01


@app.entity(remember=True, ttl=DAY)
class Sensor(Entity):
    readings: int = 0

    def on_start(self) -> None:
        self._latency_s = latency_s()

    async def background(self) -> None:
        await asyncio.sleep(DAY.total_seconds())

    @op
    def deposit(self, amount: int) -> None:
        """Leaves a repeating timer. With an amount of 2 or more, also a mailbox that waits for a retry."""
        self.ctx.send(Sensor.measure(self.ctx.key), every=1)
        if amount > 1:
            self.ctx.send(Sensor.stall(self.ctx.key), id="stall")

    @op(timeout=10)
    async def measure(self) -> None:
        await asyncio.sleep(self._latency_s)
        self.readings += 1

    @op(retry=Retry(backoff=DAY, max_backoff=DAY))
    def stall(self) -> None:
        raise OSError("The service is down.")
