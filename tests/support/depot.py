"""An app with one of everything that the dashboard shows. It takes its name from the environment."""

import os
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from streamshard import App, Context, Entity, Event, Log, Map, Retry, SourceContext, Tumbling, op, step

NAME = os.environ.get("DEPOT_APP", "depot")
app = App(NAME, shards=int(os.environ.get("DEPOT_SHARDS", "4")))

Signed = Event("signed", str)


@app.entity
class Parcel(Entity):
    grams: int = 0

    @op
    def weigh(self, seconds: float = 0, grams: int = 1) -> int:
        time.sleep(seconds)
        self.grams += grams
        return self.grams

    @op
    def label(self, path: str) -> None:
        self.grams += int(Path(path).read_text())


@app.entity
class Shelf(Entity):
    codes: list[int] = []
    depth: float = 1.0
    bins: dict[str, int] = {}
    moves: Log[str]
    stock: Map[str, int]

    @op
    def count(self, seconds: float) -> None:
        time.sleep(seconds)

    @op
    def fill(self, size: int) -> None:
        self.codes, self.bins = list(range(100 * size)), {"20": 1, "3": 2}
        for number in range(size):
            self.moves.append(f"move {number}")
            self.stock[f"item {number:03}"] = number
            self.ctx.send(Shelf.count(self.ctx.key, 0), delay=86_400 - number, name=f"check-{number:03}")


@app.entity(role="billing")
class Invoice(Entity):
    @op
    def issue(self) -> None: ...


@dataclass
class Scan:
    door: str
    at: datetime


@app.entity(window=Tumbling(3600))
class Hourly(Entity):
    scans: int = 0

    @op
    def add(self) -> None:
        self.scans += 1


@app.source(f"{NAME}-scans", start="earliest", time="at", lateness=86_400)
def scanned(ctx: SourceContext, scan: Scan) -> None:
    ctx.send(Hourly.add(scan.door))


app.mirror(Parcel, to=os.environ.get("DEPOT_DATABASE", "sqlite://"), table="parcels")


app.schedule("stocktake", "0 2 * * *", lambda due: Shelf.count("all", 0), tz="Europe/Berlin")
printer = app.limit("printer", rate=10, per=1, concurrency=2)


@step(retry=Retry(attempts=1), limit=printer)
async def stamp(path: str) -> str:
    return Path(path).read_text()


@app.workflow
async def ship(ctx: Context, parcel: str, path: str) -> str:
    async with ctx.transaction((Parcel, parcel)):
        await ctx.call(Parcel.weigh(parcel, grams=5))
        await ctx.race(soon=ctx.sleep(0.3), late=ctx.sleep(3600))
        return await ctx.run(stamp, path)


@app.workflow
async def inspect(ctx: Context, parcels: list[str], rounds: int = 0) -> str:
    async def weigh() -> None:
        for _ in range(rounds):
            await ctx.call(Parcel.weigh(parcels[0]))

    async with ctx.lock(*[(Parcel, each) for each in parcels]):
        signer, _ = await ctx.gather(ctx.wait_for(Signed), weigh())
    return signer
