"""Typed sources, their records' times, and where reading starts."""

from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from streamshard import App, DeclarationError, Entity, Record, StreamshardError, Tumbling, op
from streamshard.admin.sources import Sources
from streamshard.testing import Cluster
from tests.support.events import HOUR, MINUTE, Tick, at, counter, minutes, reach, results, tick, timed_app


@dataclass
class Loose:
    at: str | int | None = None


def showing(hint, **source):
    """An app that emits each record's time, as an entity sees it."""
    app = App("shown", shards=1, topics=["out"])

    @app.entity
    class Show(Entity):
        @op
        def time(self) -> None:
            self.ctx.emit("out", [minutes(self.ctx.message.timestamp)])

    def route(ctx, value: hint):
        ctx.send(Show.time("a"))

    app.source("ticks", **{"start": "earliest", **source})(route)
    return app


def test_a_typed_source_gets_the_value_and_a_tombstone_only_if_it_allows_none():
    app = App("typed", shards=1, topics=["out"])

    @app.source("strict", start="earliest")
    def strict(ctx, value: Tick):
        ctx.emit("out", [value.key, ctx.record.offset])

    @app.source("lax", start="earliest")
    def lax(ctx, value: Tick | None):
        ctx.emit("out", [value and value.key, ctx.record.offset])

    with Cluster(app) as cluster:
        for topic in ("strict", "lax"):
            cluster.feed(topic, None, key="k")
            cluster.feed(topic, Tick("a", at(0)), key="k")
        assert results(cluster) == [["a", 1], [None, 0], ["a", 1]]
        assert [letter.topic for letter in cluster.dead_letters()] == ["strict"]


@pytest.mark.parametrize(
    ("hint", "time", "value"),
    [
        (Loose, "at", {"at": "2024-06-01t02:07:00+02:00"}),
        (Record, "at", {"at": "2024-06-01 00:07:00z"}),
        (dict[str, str], "at", {"at": "2024-06-01T00:07:00Z"}),
        (Loose, lambda value: datetime.fromtimestamp(value.at, UTC), {"at": int(at(7).timestamp())}),
        (Loose, "record", {}),
    ],
)
def test_a_time_is_a_field_a_function_or_the_records_own(hint, time, value):
    with Cluster(showing(hint, time=time, lateness=0)) as cluster:
        cluster.feed("ticks", value, timestamp=at(7 if time == "record" else 99))
        assert results(cluster) == [[7]]


@pytest.mark.parametrize(
    ("time", "said"),
    [
        (None, "time is missing"),
        ("2024-06-01T00:00:00", "has no zone"),
        ("yesterday", "not RFC 3339"),
        (1717200000, "Give time= a function"),
        ("1969-12-31T00:00:00Z", "before 1970"),
        ("2025-01-01T01:00:01Z", "more than an hour ahead"),
    ],
)
def test_a_time_that_cannot_be_used_makes_a_dead_letter_and_moves_nothing(time, said):
    with Cluster(showing(Loose, time="at", lateness=0)) as cluster:
        cluster.feed("ticks", {"at": time})
        cluster.feed("ticks", {"at": at(0)})
        [letter] = cluster.dead_letters()
        assert said in letter.cause
        assert results(cluster) == [[0]]


def test_a_record_is_late_only_against_its_own_partition_also_after_a_crash():
    def late(ctx, value):
        ctx.emit("out", ["late", minutes(value.at)])

    app = timed_app(lambda tick: count.add(tick.key, tick.value), lateness=10 * MINUTE, late=late)
    count = counter(app, Tumbling(HOUR))
    with Cluster(app) as cluster:
        tick(cluster, 50)
        cluster.restart(crash=True, lose_disks=True)
        for minute, partition in [(40, 0), (39.9, 0), (0, 1)]:
            tick(cluster, minute, partition=partition)
        reach(cluster, 70)
        assert results(cluster) == [["late", 39.9], ["Count", "a", 0, 60, 3]]


def test_a_redriven_late_record_reaches_every_entity_but_a_closed_window():
    app = timed_app(lambda tick: Log.note(tick.key))
    count = counter(app, Tumbling(HOUR))

    @app.entity
    class Log(Entity):
        @op(ordered=True)
        def note(self) -> None:
            self.ctx.emit("out", [self.ctx.key, minutes(self.ctx.message.timestamp)])
            self.ctx.send(count.add(self.ctx.key, 1))

    with Cluster(app) as cluster:
        reach(cluster, 90)
        tick(cluster, 30)
        tick(cluster, 80)
        assert [letter.type_name for letter in cluster.dead_letters()] == ["Late", "Late"]
        cluster.redrive()
        assert results(cluster) == [["a", 30], ["a", 80]]
        assert [minutes(window.start) for window, _ in cluster.windows(count, "a")] == [60]
        [letter] = cluster.dead_letters()
        assert "its window of Count has closed" in letter.cause


def test_reading_starts_at_a_time_and_seek_reads_again():
    with Cluster(App("shown", shards=1, topics=["out"]), topics=["ticks"]) as cluster:
        for minute in range(4):
            cluster.feed("ticks", {}, timestamp=at(minute))
        cluster.restart(app=showing(Loose, start=at(2)))
        assert results(cluster) == [[2], [3]]
        sources = Sources(cluster.kafka.connect("operator"), cluster.clock, "shown")
        [position] = sources.positions()
        assert (position.position, position.lag, position.time) == (4, 0, at(3))
        with pytest.raises(StreamshardError, match="Stop them first"):
            sources.seek("ticks", "earliest")
        cluster.stop_region("region-1")
        assert [each.lag for each in sources.seek("ticks", at(1))] == [3]
        cluster.add_region("region-1")
        assert results(cluster)[2:] == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ({"time": "at"}, "needs lateness"),
        ({"lateness": 5}, "needs time="),
        ({"time": "when", "lateness": 5}, "Loose has no such field"),
        ({"time": "at", "lateness": -1}, "must not be negative"),
        ({"start": datetime(2024, 1, 1)}, "no time zone"),
    ],
)
def test_a_source_that_cannot_work_is_refused_before_it_runs(source, said):
    with pytest.raises(DeclarationError, match=said):
        showing(Loose, **source).prepare()
