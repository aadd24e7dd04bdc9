"""Departure delays for each airport and hour, with the airlines' names from a table, and then for each day.

The topic `departures` holds flights as JSON, and `airlines` is compacted and keyed by the carrier's code.

streamshard run streamshard.examples.delays:app                              # live
streamshard run streamshard.examples.delays:app --until-idle --close-windows # a backlog in any order
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from streamshard import App, Entity, SourceContext, Tumbling, field, op

app = App("delays", topics=["hourly-delays", "daily-delays", "late-departures"])


@dataclass
class Airline:
    name: str


@dataclass
class Flight:
    origin: str
    carrier: str
    departed: datetime
    delay: int


airlines = app.table("airlines", Airline)


def keep_late(ctx: SourceContext, flight: Flight) -> None:
    ctx.emit("late-departures", flight, key=flight.origin)


@app.source("departures", start="earliest", time="departed", lateness=timedelta(hours=1), late=keep_late)
def route(ctx: SourceContext, flight: Flight) -> None:
    airline = airlines.get(flight.carrier)
    ctx.send(Hourly.add(flight.origin, airline.name if airline else flight.carrier, flight.delay))


@app.entity(window=Tumbling(timedelta(hours=1)))
class Hourly(Entity):
    flights: int = 0
    delay_by_airline: dict[str, int] = field(default_factory=dict)

    @op
    def add(self, airline: str, delay: int) -> None:
        self.flights += 1
        self.delay_by_airline[airline] = self.delay_by_airline.get(airline, 0) + delay

    def on_close(self) -> None:
        delays = self.delay_by_airline
        total, worst = sum(delays.values()), min(delays, key=lambda airline: (-delays[airline], airline))
        row = {"airport": self.ctx.key, "start": self.ctx.window.start, "flights": self.flights}
        self.ctx.emit("hourly-delays", {**row, "delay": total, "worst": worst})
        self.ctx.send(Daily.add(self.ctx.key, self.flights, total))


@app.entity(window=Tumbling(timedelta(days=1), tz="America/New_York"))
class Daily(Entity):
    flights: int = 0
    delay: int = 0

    @op
    def add(self, flights: int, delay: int) -> None:
        self.flights += flights
        self.delay += delay

    def on_close(self) -> None:
        row = {"airport": self.ctx.key, "day": self.ctx.window.start.date(), "flights": self.flights}
        self.ctx.emit("daily-delays", {**row, "delay": self.delay})
