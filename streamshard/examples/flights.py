"""One entity for each aircraft, which adds up its flights. `make demo` runs it.

streamshard produce streamshard.examples.flights:app Aircraft fly --file flights.csv --key tailnum
streamshard run streamshard.examples.flights:app --until-idle
streamshard state get streamshard.examples.flights:app Aircraft N725MQ
"""

from streamshard import App, Entity, op

app = App("flights", topics=["flight-log"])


@app.entity
class Aircraft(Entity):
    flights: int = 0
    miles: int = 0
    cancelled: int = 0
    delay_minutes: int = 0
    last_destination: str = ""

    @op
    def fly(self, dest: str, distance: int, dep_time: int | None, arr_delay: int | None) -> None:
        """The arguments are named after the file's columns. A cancelled flight has no departure time."""
        self.flights += 1
        self.miles += distance
        self.cancelled += dep_time is None
        self.delay_minutes += arr_delay or 0
        self.last_destination = dest
        self.ctx.emit("flight-log", {"flight": self.flights, "to": dest, "miles": self.miles})
