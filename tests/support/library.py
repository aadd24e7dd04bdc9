"""An app with collections, for real regions. It takes its name from the environment."""

import asyncio
import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from streamshard import App, Entity, Log, Map, op

app = App(os.environ.get("LIBRARY_APP", "library"), shards=2)
START = datetime(2025, 1, 1, tzinfo=UTC)


@dataclass
class Loan:
    title: str
    fee: Decimal


@app.entity
class Reader(Entity):
    loans: Log[Loan]
    visits: Map[datetime, int]
    shelf: Map[tuple[str, int], str]

    @op
    def borrow(self, count: int, padding: int = 0) -> None:
        for _ in range(count):
            number = len(self.visits)
            self.loans.append(Loan(f"t{number}" + "." * padding, Decimal("0.50")))
            self.visits[START + timedelta(hours=number)] = number
            self.shelf["ab"[number % 2], number] = f"t{number}"

    @op
    async def forget(self, start: int, stop: int) -> int:
        await asyncio.sleep(0)
        self.loans.trim(len(self.loans) - start)
        return self.visits.delete_range(START + timedelta(hours=start), START + timedelta(hours=stop))

    @op(concurrency=1)
    def fees(self) -> Decimal:
        return sum((loan.fee for loan in self.loans), Decimal(0))
