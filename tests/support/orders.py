"""An app with a mirror and a sink. Processes take its name and its database from the environment."""

import os
from dataclasses import dataclass

from streamshard import App, Entity, Secret, op
from streamshard.testing import Cluster


@dataclass
class Step:
    order: str
    total: int


def declare(to, name="shop", *, mirror=True, sink=False, key=(), shards=3):
    app = App(name, shards=shards, topics=[f"{name}-steps"])

    @app.entity(ttl=30 * 86_400)
    class Order(Entity):
        total: int = 0
        note: str = ""

        @op
        def add(self, amount: int, note: str = "") -> int:
            self.total += amount
            self.note = note
            self.ctx.emit(f"{name}-steps", Step(self.ctx.key, self.total))
            return self.total

        @op
        def fail(self) -> None:
            self.total = -1
            raise ValueError("no")

        @op
        def cancel(self) -> None:
            self.ctx.delete()

    if mirror:
        app.mirror(Order, to=to, table="orders")
    if sink:
        app.sink(f"{name}-steps", Step, to=to, table="steps", key=key)
    return app, Order


def start(app, **options):
    return Cluster(app, real_databases=True, **options)


app, _ = declare(Secret("ORDERS_URL"), os.environ.get("ORDERS_APP", "shop"), sink=True, shards=4)
