"""Made-up events in partitions, and SQL over the same rows."""

import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from streamshard import App, Entity, op

T0 = datetime(2024, 6, 1, tzinfo=UTC)
HOUR, MINUTE = timedelta(hours=1), timedelta(minutes=1)


def at(minutes):
    return T0 + minutes * MINUTE


def minutes(time):
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    return (time - T0) / MINUTE


def feed_unevenly(cluster, chance, partitions, *, disturb=lambda: None):
    """`partitions` has the values of each (topic, number). Each keeps its order, and some run far ahead."""
    left = {partition: list(values) for partition, values in partitions.items() if values}
    while left:
        topic, number = partition = chance.choice(sorted(left))
        count = chance.choice([1, 5, 40])
        for value in left[partition][:count]:
            cluster.feed(topic, value, partition=number, wait=False)
        del left[partition][:count]
        if not left[partition]:
            del left[partition]
        cluster.flush()
        disturb()


def query(sql, **tables):
    """Each table is a list of dicts. Times become Unix seconds."""
    database = sqlite3.connect(":memory:")
    for name, rows in tables.items():
        database.execute(f"CREATE TABLE {name} ({', '.join(f'[{column}]' for column in rows[0])})")
        cells = [[int(v.timestamp()) if isinstance(v, datetime) else v for v in row.values()] for row in rows]
        database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(rows[0]))})", cells)
    found = sorted(database.execute(sql))
    database.close()
    return found


def seconds(text):
    return int(datetime.fromisoformat(text).timestamp())


@dataclass
class Tick:
    key: str
    at: datetime
    value: int = 1


def timed_app(send, *, shards=2, lateness=0, **source):
    """An app whose source `ticks` passes each `Tick` to `send`. What it makes goes to `out`."""
    app = App("timed", shards=shards, topics=["out"])

    @app.source("ticks", start="earliest", time="at", lateness=lateness, **source)
    def route(ctx, tick: Tick):
        ctx.send(send(tick))

    return app


def counter(app, window, name="Count", then=None):
    """A windowed type that emits [name, key, start, end, total] in minutes, and passes its total on."""

    @app.entity(window=window, name=name)
    class Count(Entity):
        total: int = 0

        @op
        def add(self, value: int) -> int:
            if value < 0:
                raise ValueError("negative")
            self.total += value
            return self.total

        def on_close(self):
            span = [minutes(self.ctx.window.start), minutes(self.ctx.window.end)]
            self.ctx.emit("out", [name, self.ctx.key, *span, self.total])
            if then is not None:
                self.ctx.send(then(self.ctx.key, self.total))

    return Count


def tick(cluster, minute, key="a", value=1, partition=0, wait=True):
    cluster.feed("ticks", Tick(key, at(minute), value), partition=partition, wait=wait)


def reach(cluster, minute):
    """Brings every partition to that time, with events that count for nothing."""
    for partition in range(cluster.app.shards):
        tick(cluster, minute, "clock", 0, partition)


def results(cluster):
    return [row for row in cluster.emitted("out") if "clock" not in row]


def held_by(cluster):
    return next(iter(cluster.regions.values())).report().watermark.held_by
