"""A count and a sum for each account and minute, from payments that are keyed by their ids."""

import os
from dataclasses import dataclass
from datetime import datetime, timedelta

from benchmarks.harness.region import app_name
from streamshard import App, Entity, SourceContext, Tumbling, op

LEDGER = f"{app_name()}-ledger"
LATENESS = timedelta(minutes=int(os.environ.get("BENCH_LATENESS", "0")))

app = App(app_name(), topics=[LEDGER])


@dataclass
class Payment:
    id: str
    account: str
    amount: int
    at: datetime


@app.source(os.environ.get("BENCH_PAYMENTS", "payments"), start="earliest", time="at", lateness=LATENESS)
def route(ctx: SourceContext, payment: Payment) -> None:
    ctx.send(Minute.add(payment.account, payment.amount))


@app.entity(window=Tumbling(timedelta(minutes=1)))
class Minute(Entity):
    count: int = 0
    total: int = 0

    @op
    def add(self, amount: int) -> None:
        self.count += 1
        self.total += amount

    def on_close(self) -> None:
        start_ms = int(self.ctx.window.start.timestamp()) * 1000
        row = {"account": self.ctx.key, "start": start_ms, "count": self.count, "total": self.total}
        self.ctx.emit(LEDGER, row)
