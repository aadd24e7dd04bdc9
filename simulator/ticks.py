"""The part of the app that goes by event time. Each tick takes a chain of signals to its windows."""

import asyncio
from dataclasses import dataclass
from datetime import datetime, timedelta

from simulator.bank import PATIENT, app, to_ms
from streamshard import Entity, Hopping, Session, SourceContext, Tumbling, field, op
from streamshard.model.durations import to_datetime

TICKS, RESULTS = "ticks", "tick-results"
TICK_PARTITIONS = 3
LATENESS_MS, SHORT_MS, LONG_MS, STEP_MS, GAP_MS, ECHO_MS = 2_000, 1_000, 6_000, 3_000, 700, 450


@dataclass
class Tick:
    id: str
    key: str
    """Empty for one that only moves time."""
    at_ms: int
    hops: int = 0
    wait_ms: int = 0


def report(entity: Entity, kind: str, start_ms: int, ids: list[str]) -> None:
    entity.ctx.emit(RESULTS, {"kind": kind, "key": entity.ctx.key, "start_ms": start_ms, "ids": ids})


def time_of(tick: Tick) -> datetime:
    return to_datetime(tick.at_ms)


def late(ctx: SourceContext, tick: Tick) -> None:
    ctx.emit(RESULTS, {"kind": "late", "key": tick.key, "start_ms": tick.at_ms, "ids": [tick.id]})


@app.source(
    TICKS, start="earliest", time=time_of, lateness=LATENESS_MS / 1000, late=late, idle=timedelta(days=3_650)
)
def route_tick(ctx: SourceContext, tick: Tick) -> None:
    if tick.key:
        ctx.send(Relay.hop(tick.key, tick))


@app.entity
class Relay(Entity):
    """Passes a tick around in a cycle, in which it may wait for a retry or for I/O."""

    @op(retry=PATIENT)
    def hop(self, tick: Tick) -> None:
        if tick.wait_ms % 3 == 1 and self.ctx.message.attempt == 1:
            raise ConnectionError(tick.id)
        if tick.hops:
            tick.hops -= 1
            following = f"r{(tick.hops + tick.at_ms) % 5}"
            self.ctx.send(
                Relay.wait(following, tick) if tick.wait_ms % 3 == 2 else Relay.hop(following, tick)
            )
        else:
            self.ctx.send(Short.add(tick.key, [tick.id]))
            self.ctx.send(Sorter.take(tick.key, tick.id))
        self.ctx.delete()

    @op(retry=PATIENT, timeout=5)
    async def wait(self, tick: Tick) -> None:
        await asyncio.sleep(tick.wait_ms / 1000)
        self.ctx.send(Relay.hop(self.ctx.key, tick))


@app.entity
class Sorter(Entity):
    @op(ordered=True)
    def take(self, id: str) -> None:
        now = self.ctx.message.timestamp
        report(self, "ordered", 0, [id])
        self.ctx.send(Sorter.echo(self.ctx.key, id), event_at=now + timedelta(milliseconds=ECHO_MS))
        self.ctx.send(Burst.add(self.ctx.key, [id]))

    @op
    def echo(self, id: str) -> None:
        report(self, "ordered", 0, [f"{id}/echo"])


class Collector(Entity):
    ids: list[str] = field(default_factory=list)

    @op
    def add(self, ids: list[str]) -> None:
        self.ids += ids


@app.entity(window=Session(GAP_MS / 1000))
class Burst(Collector):
    def on_close(self) -> None:
        report(self, "session", to_ms(self.ctx.window.start), self.ids)


@app.entity(window=Tumbling(SHORT_MS / 1000))
class Short(Collector):
    def on_close(self) -> None:
        report(self, "short", to_ms(self.ctx.window.start), sorted(self.ids))
        self.ctx.send(Long.add("all", self.ids))


@app.entity(window=Hopping(LONG_MS / 1000, STEP_MS / 1000))
class Long(Collector):
    def on_close(self) -> None:
        report(self, "long", to_ms(self.ctx.window.start), sorted(self.ids))


app.topics += (RESULTS,)
_TYPES = {name: app.entities[name] for name in ("Relay", "Sorter", "Burst", "Short", "Long")}
_SOURCE = app.sources[TICKS]


def use_event_time(is_used: bool) -> None:
    """An app without event time runs other code, which most simulations should meet."""
    for name in _TYPES:
        app.entities.pop(name, None)
    app.sources.pop(TICKS, None)
    if is_used:
        app.entities.update(_TYPES)
        app.sources[TICKS] = _SOURCE
    app.prepare()
