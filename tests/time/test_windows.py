"""Which windows a message reaches, and how they close."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from streamshard import (
    App,
    ConfigurationError,
    DeclarationError,
    Entity,
    Hopping,
    InvalidValue,
    Map,
    OperationError,
    Session,
    Tumbling,
    Window,
    op,
)
from streamshard.testing import Cluster
from tests.support.events import HOUR, MINUTE, at, counter, minutes, reach, results, tick, timed_app


def counting(window, **source):
    app = timed_app(lambda tick: count.add(tick.key, tick.value), **source)
    count = counter(app, window)
    return app, count


def test_a_window_closes_once_when_every_partition_has_passed_its_end():
    app, count = counting(Tumbling(HOUR))
    with Cluster(app, regions=2) as cluster:
        for minute in (0, 59, 60, 130):
            tick(cluster, minute)
        tick(cluster, 59.99, partition=1)
        assert results(cluster) == []
        assert cluster.windows(count, "a")[0] == (Window(at(0), at(60)), count(total=3))
        tick(cluster, 60, partition=1)
        assert results(cluster) == [["Count", "a", 0, 60, 3]]
        cluster.restart(crash=True, lose_disks=True)
        assert [(minutes(w.start), state.total) for w, state in cluster.windows(count, "a")] == [
            (60, 2),
            (120, 1),
        ]
        assert cluster.records("out")[0].key == b"a"
        assert len(results(cluster)) == 1


def test_a_message_reaches_every_hopping_window_that_holds_its_time():
    app, _ = counting(Hopping(30 * MINUTE, 10 * MINUTE))
    with Cluster(app) as cluster:
        tick(cluster, 5, value=1)
        tick(cluster, 20, value=10)
        cluster.close_windows()
        spans = [(-20, 10, 1), (-10, 20, 1), (0, 30, 11), (10, 40, 10), (20, 50, 10)]
        assert [tuple(row[2:]) for row in results(cluster)] == spans


def test_a_session_ends_a_gap_after_its_last_event_however_they_arrive():
    app, count = counting(Session(10 * MINUTE), lateness=HOUR)
    with Cluster(app) as cluster:
        for minute, partition in [(18, 0), (0, 1), (28, 1), (9, 0)]:
            tick(cluster, minute, partition=partition)
        reach(cluster, 60 + 30)
        assert results(cluster) == [["Count", "a", 0, 28, 3]]
        assert cluster.windows(count, "a") == [(Window(at(28), at(38)), count(total=1))]


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("America/New_York", "2024-03-10", 23),
        ("America/New_York", "2024-11-03", 25),
        ("America/Sao_Paulo", "2018-11-04", 23),
        ("America/Havana", "2024-11-03", 25),
        ("Australia/Lord_Howe", "2024-04-07", 24.5),
    ],
)
def test_windows_follow_their_zone_through_clock_changes(zone, day, hours):
    noon = datetime.fromisoformat(f"{day}T12:00Z") - timedelta(hours=10 if "Australia" in zone else -4)
    app, count = counting(Tumbling(timedelta(days=1), tz=zone))
    with Cluster(app) as cluster:
        tick(cluster, minutes(noon))
        [(window, _)] = cluster.windows(count, "a")
    assert (str(window.start.date()), (window.end - window.start) / HOUR) == (day, hours)
    for size in (15 * MINUTE, HOUR, 90 * MINUTE, 6 * HOUR, 24 * HOUR, 7 * 24 * HOUR):
        tumbling, first_ms = Tumbling(size, tz=zone), int(noon.timestamp() - 48 * 3600) * 1000
        spans = {
            time_ms: tumbling.span(time_ms) for time_ms in range(first_ms, first_ms + 345_600_000, 300_000)
        }
        assert all(start <= time_ms < end for time_ms, (start, end) in spans.items())
        assert all(one[1] == other[0] for one, other in pairwise(sorted(set(spans.values()))))


def test_windows_feed_longer_windows_in_a_backfill():
    app = timed_app(lambda tick: short.add(tick.key, tick.value), shards=3)
    daily = counter(app, Tumbling(24 * HOUR), "Daily")
    hourly = counter(app, Tumbling(HOUR), "Hourly", lambda key, total: daily.add("all", total))
    short = counter(app, Session(MINUTE), "Short", hourly.add)
    with Cluster(app, regions=3) as cluster:
        for minute in reversed(range(0, 48 * 60, 20)):
            tick(cluster, minute, f"k{minute % 7}", partition=minute % 3, wait=False)
        cluster.close_windows()
        assert [row[2:] for row in results(cluster) if row[0] == "Daily"] == [[0, 1440, 72], [1440, 2880, 72]]
        tick(cluster, 48 * 60)
        assert cluster.dead_letters() == []


def test_a_window_that_feeds_a_shorter_one_gets_a_clear_error():
    app = timed_app(lambda tick: daily.add(tick.key, tick.value))
    hourly = counter(app, Tumbling(HOUR), "Hourly")
    daily = counter(app, Tumbling(24 * HOUR), "Daily", hourly.add)
    with Cluster(app) as cluster:
        tick(cluster, 5)
        cluster.close_windows()
        [letter] = cluster.dead_letters()
        assert "in this order: Hourly, Daily. Send it to a longer window" in letter.cause


def test_a_failed_message_is_redriven_to_its_own_open_window_alone():
    app, failing = timed_app(lambda tick: Picky.add(tick.key)), {10, 0}

    @app.entity(window=Hopping(30 * MINUTE, 10 * MINUTE))
    class Picky(Entity):
        total: int = 0

        @op
        def add(self) -> None:
            if self.ctx.key == "a" and minutes(self.ctx.window.start) in failing:
                raise ValueError("not now")
            self.total += 1

    with Cluster(app) as cluster:
        tick(cluster, 25)
        assert [letter.key for letter in cluster.dead_letters()] == [b"a", b"a"]
        reach(cluster, 30)
        failing.clear()
        assert cluster.redrive() == 2
        assert [(minutes(w.start), state.total) for w, state in cluster.windows(Picky, "a")] == [
            (10, 1),
            (20, 1),
        ]
        assert [letter.type_name for letter in cluster.dead_letters()] == ["Late"]


@pytest.mark.parametrize("window", [Tumbling(HOUR), Session(HOUR)])
def test_a_window_whose_close_failed_keeps_its_state_for_a_redrive(window):
    app, is_broken = timed_app(lambda tick: Fragile.add(tick.key, tick.value)), [True]

    @app.entity(window=window)
    class Fragile(Entity):
        seen: Map[int, int] = Map()

        @op
        def add(self, value: int) -> None:
            self.seen[value] = value

        async def on_close(self):
            if is_broken:
                raise OperationError("broken")
            self.ctx.emit("out", [minutes(self.ctx.window.end), minutes(self.ctx.watermark), *self.seen])

    with Cluster(app) as cluster:
        tick(cluster, 0, value=7)
        cluster.close_windows()
        assert [letter.cause for letter in cluster.dead_letters()] == ["broken"]
        is_broken.clear()
        cluster.redrive()
        assert results(cluster) == [[60, 60, 7]]
        assert list(cluster.list(Fragile)) == []


def test_with_no_timed_source_windows_follow_the_clock():
    app = App("clocked", shards=2, topics=["out"])
    hourly = counter(app, Tumbling(HOUR), "Hourly")
    count = counter(app, Tumbling(MINUTE), then=hourly.add)
    with Cluster(app, regions=2, now=at(0)) as cluster:
        assert [cluster.call(count.add("a", 2), id="once") for _ in range(2)] == [2, 2]
        cluster.send(count.add("a", 5), delay=90)
        cluster.advance(59)
        assert results(cluster) == []
        cluster.advance(2)
        assert results(cluster) == [["Count", "a", 0, 1, 2]]
        assert cluster.call(count.add("a", 2), id="once") == 2
        cluster.restart(downtime=HOUR)
        assert results(cluster)[1:] == [["Count", "a", 1, 2, 5], ["Hourly", "a", 0, 60, 7]]


def test_timers_that_a_window_sets_for_itself_reach_that_window():
    app = timed_app(lambda tick: Early.add(tick.key))

    @app.entity(window=Tumbling(HOUR))
    class Early(Entity):
        @op
        def add(self) -> None:
            self.ctx.send(Early.show(self.ctx.key, "repeat"), every=10)
            self.ctx.send(Early.show(self.ctx.key, "delay"), delay=15)
            self.ctx.send(Early.show(self.ctx.key, "event"), event_at=self.ctx.window.start + 30 * MINUTE)

        @op
        def show(self, why: str) -> None:
            self.ctx.emit("out", [self.ctx.key, why, minutes(self.ctx.window.start)])

    with Cluster(app) as cluster:
        tick(cluster, 70)
        cluster.advance(16)
        cluster.close_windows()
        cluster.advance(60)
        assert results(cluster) == [["a", "repeat", 60], ["a", "delay", 60], ["a", "event", 60]]


def test_many_open_windows_come_in_pages_and_without_a_region():
    app, count = counting(Tumbling(MINUTE), lateness=1000 * MINUTE)
    with Cluster(app) as cluster:
        for minute in range(450):
            tick(cluster, minute, wait=False)
        tick(cluster, 449, key="a@2024")
        found = cluster.windows(count, "a")
        assert [minutes(window.start) for window, _ in found] == list(range(450))
        with pytest.raises((OperationError, InvalidValue), match=r"client\.windows"):
            cluster.read(count, "a")
        key, state = next(cluster.list(count))
        assert cluster.read(count, key) == state == found[0][1]
        assert cluster.read(count, "a@1999-01-01T00:00:00.000Z") is None
        cluster.stop_region("region-1")
        assert cluster.windows(count, "a") == found
        assert cluster.read(count, key) == state
        with pytest.raises(InvalidValue, match=r"client\.windows"):
            cluster.read(count, "a")


@pytest.mark.parametrize(
    "changed", [Tumbling(2 * HOUR), Tumbling(HOUR, tz="Asia/Kolkata"), Session(HOUR), None]
)
def test_a_deploy_that_changes_a_window_is_refused(changed):
    with (
        Cluster(counting(Tumbling(HOUR))[0]) as cluster,
        pytest.raises(ConfigurationError, match=r"Count is stored with Tumbling\(1h\), but the code has"),
    ):
        cluster.restart(app=counting(changed)[0])


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda: Tumbling(0), "must be positive"),
        (lambda: Tumbling(7 * HOUR, tz=UTC), "cannot start at midnight"),
        (lambda: Tumbling(HOUR, tz="Mars/Base"), "no time zone"),
        (lambda: Hopping(MINUTE, HOUR), "would leave gaps"),
        (lambda: Hopping(HOUR, 1), "more than 1,000 windows"),
        (lambda: counting(HOUR), "must be a Tumbling"),
    ],
)
def test_a_window_that_cannot_work_is_refused_where_it_is_declared(declare, said):
    with pytest.raises(DeclarationError, match=said):
        declare()
