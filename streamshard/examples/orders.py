"""Orders behind a FastAPI front, which changes them through entities and searches them through a mirror.

pip install 'streamshard[sql]' fastapi uvicorn
export DATABASE_URL=sqlite:///orders.db        # or postgresql://...
streamshard run streamshard.examples.orders:app
uvicorn streamshard.examples.orders:api
curl localhost:8000/orders/o-1/lines --json '{"product": "tea", "price": "120.50"}'
curl 'localhost:8000/orders?over=100'
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import FastAPI, Header, HTTPException, Request

from streamshard import App, AsyncClient, Entity, OperationError, Secret, op

DATABASE = Secret("DATABASE_URL")

app = App("orders")


class Closed(OperationError):
    pass


@dataclass
class Line:
    product: str
    price: Decimal


@app.entity
class Order(Entity):
    lines: list[Line] = []
    total: Decimal = Decimal(0)
    is_open: bool = True

    @op
    def add(self, line: Line) -> Decimal:
        if not self.is_open:
            raise Closed(f"The order {self.ctx.key} is closed.")
        self.lines.append(line)
        self.total += line.price
        return self.total

    @op
    def close(self) -> None:
        self.is_open = False


app.mirror(Order, to=DATABASE, table="orders")


@asynccontextmanager
async def connections(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
    database = sa.create_engine(DATABASE.read())
    async with AsyncClient(app) as client:
        yield {"client": client, "database": database}
    database.dispose()


api = FastAPI(lifespan=connections)


@api.post("/orders/{order}/lines")
async def add_line(
    request: Request, order: str, line: Line, idempotency_key: Annotated[str | None, Header()] = None
) -> Decimal:
    """A request that is repeated with the same Idempotency-Key adds its line once."""
    client: AsyncClient = request.state.client
    try:
        return await client.call(Order.add(order, line), id=idempotency_key)
    except Closed as error:
        raise HTTPException(409, str(error)) from None


@api.post("/orders/{order}/close", status_code=202)
async def close(request: Request, order: str) -> None:
    await request.state.client.send(Order.close(order))


@api.get("/orders")
def open_orders(request: Request, over: float = 0) -> dict[str, str]:
    """The totals of the largest open orders, a moment behind the entities."""
    query = sa.text(
        'SELECT "key", total FROM orders WHERE is_open AND CAST(total AS NUMERIC) > :over '
        "ORDER BY CAST(total AS NUMERIC) DESC LIMIT 100"
    )
    with request.state.database.connect() as connection:
        return {key: str(total) for key, total in connection.execute(query, {"over": over})}
