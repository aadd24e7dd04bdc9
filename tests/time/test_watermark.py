"""What holds time back, and the order in which it releases work."""

import asyncio
import random

import pytest

from streamshard import App, Context, Entity, Retry, Tumbling, op
from streamshard.engine.time import partitions
from streamshard.telemetry.metrics import render
from streamshard.testing import Cluster
from tests.support.events import (
    HOUR,
    MINUTE,
    Tick,
    at,
    counter,
    feed_unevenly,
    held_by,
    minutes,
    reach,
    results,
    tick,
    timed_app,
)


@pytest.mark.parametrize("seed", range(3))
def test_windows_get_the_same_events_through_cycles_crashes_and_rebalances(seed):
    app = timed_app(lambda tick: Relay.hop(tick.key, tick.value), shards=4, lateness=30 * MINUTE)
    count = counter(app, Tumbling(HOUR))

    @app.entity
    class Relay(Entity):
        @op
        def hop(self, left: int) -> None:
            self.ctx.send(Relay.slow_hop(f"r{left}", left - 1) if left else count.add("all", 1))

        @op
        async def slow_hop(self, left: int) -> None:
            await asyncio.sleep(0.01)
            self.ctx.send(Relay.hop(f"r{left}", left))

    chance = random.Random(seed)
    times = {p: [4 * n - chance.choice([0, 0, 0, 25, 70]) for n in range(60)] for p in range(4)}
    ticks = {("ticks", p): [Tick("a", at(t), chance.randrange(4)) for t in own] for p, own in times.items()}
    with Cluster(app, regions=3) as cluster:

        def disturb():
            cluster.advance(chance.choice([0, 0.005, 0.2]))
            if chance.random() < 0.15:
                cluster.stop_region(
                    name := chance.choice(sorted(cluster.regions)), crash=chance.random() < 0.5
                )
                cluster.add_region(name)

        feed_unevenly(cluster, chance, ticks, disturb=disturb)
        cluster.advance(10)
        cluster.close_windows()
        on_time = [t for own in times.values() for n, t in enumerate(own) if t >= max(own[: n + 1]) - 30]
        hours = [t // 60 * 60 for t in on_time]
        assert results(cluster) == [["Count", "all", h, h + 60, hours.count(h)] for h in sorted(set(hours))]
        assert [letter.topic for letter in cluster.dead_letters()] == ["ticks"] * (240 - len(on_time))


def test_parked_mail_holds_time_back_and_the_report_names_its_entity():
    app, is_down = timed_app(lambda tick: Gate.check(tick.key, tick.value)), [True]
    count = counter(app, Tumbling(HOUR))

    @app.entity
    class Gate(Entity):
        @op(retry=Retry(attempts=100))
        def check(self, value: int) -> None:
            if is_down and self.ctx.key == "a":
                raise OSError("the service is down")
            self.ctx.send(count.add(self.ctx.key, value))

    with Cluster(app, regions=2) as cluster:
        tick(cluster, 10)
        reach(cluster, 200)
        cluster.restart(crash=True)
        assert results(cluster) == []
        assert (
            held_by(cluster) == "the entity Gate 'a', which waits for a retry: OSError: the service is down"
        )
        metrics = render([region.report() for region in cluster.regions.values()])
        assert "by=\"the entity Gate 'a'\"} 1" in metrics
        assert f'streamshard_watermark_seconds{{region="region-1"}} {at(10).timestamp()}' in metrics
        is_down.clear()
        cluster.advance(HOUR)
        assert results(cluster) == [["Count", "a", 0, 60, 1]]


def test_a_lock_holds_time_back_only_while_an_event_waits_behind_it():
    app = timed_app(lambda tick: Gate.check(tick.key, tick.value))
    count = counter(app, Tumbling(HOUR))

    @app.entity
    class Gate(Entity):
        @op
        def check(self, value: int) -> None:
            self.ctx.send(count.add(self.ctx.key, value))

    @app.workflow
    async def hold(ctx: Context) -> None:
        async with ctx.lock((Gate, "a")):
            await ctx.sleep(30)

    with Cluster(app) as cluster:
        cluster.send(hold("w"))
        tick(cluster, 10, key="b")
        reach(cluster, 60)
        tick(cluster, 70)
        reach(cluster, 200)
        assert [row[1] for row in results(cluster)] == ["b"]
        assert held_by(cluster) == "the entity Gate 'a', which is locked by hold 'w'"
        cluster.advance(30)
        assert results(cluster)[1:] == [["Count", "a", 60, 120, 1]]


def test_an_idle_partition_lets_time_go_on_and_what_it_then_brings_can_be_late():
    app = timed_app(lambda tick: count.add(tick.key, tick.value), idle=30)
    count = counter(app, Tumbling(HOUR))
    with Cluster(app, regions=2) as cluster:
        tick(cluster, 10)
        cluster.advance(20)
        tick(cluster, 70)
        assert held_by(cluster) == "the partition ticks[1], which has no newer records, and is not idle yet"
        cluster.advance(11)
        assert results(cluster) == [["Count", "a", 0, 60, 1]]
        cluster.advance(24 * HOUR)
        assert (len(results(cluster)), held_by(cluster)) == (1, "nothing: every partition is idle")
        tick(cluster, 65, partition=1)
        [letter] = cluster.dead_letters()
        assert "behind the watermark" in letter.cause
        cluster.redrive()
        assert [state.total for _, state in cluster.windows(count, "a")] == [2]


def test_a_fast_partition_waits_for_the_slowest_and_delays_no_clock_timer(monkeypatch):
    monkeypatch.setattr(partitions, "MOST_AHEAD", 20)
    app = timed_app(lambda tick: Seen.add(tick.key), shards=1)

    @app.entity
    class Seen(Entity):
        count: int = 0

        @op
        def add(self) -> None:
            self.count += 1

    with Cluster(app) as cluster:
        cluster.kafka.connect("admin").admin.add_partitions("ticks", 2)
        cluster.restart()
        for minute in range(60):
            tick(cluster, minute)
        cluster.send(Seen.add("timer"), delay=1)
        cluster.advance(2)
        assert (cluster.read(Seen, "a").count, cluster.read(Seen, "timer").count) == (20, 1)
        assert cluster.regions["region-1"].report().watermark.partitions == {"ticks:0": "ahead"}
        tick(cluster, 100, key="b", partition=1)
        assert cluster.read(Seen, "a").count == 60


def ordered_app(is_async=False):
    app = timed_app(lambda tick: Log.note(tick.key, tick.value), lateness=HOUR)

    def note(self, value: int) -> None:
        now = self.ctx.message.timestamp
        self.ctx.emit("out", [self.ctx.key, minutes(now), value])
        assert self.ctx.watermark <= now
        if value == 1:
            self.ctx.send(Log.note(self.ctx.key, -1), event_at=now + 5 * MINUTE, name="echo")
        if value == 9:
            self.ctx.cancel_timer("echo")

    async def note_later(self, value: int) -> None:
        await asyncio.sleep(0)
        note(self, value)

    Log = app.entity(type("Log", (Entity,), {"note": op(ordered=True)(note_later if is_async else note)}))
    return app, Log


@pytest.mark.parametrize("is_async", [False, True])
def test_ordered_messages_and_event_timers_run_in_the_order_of_their_times(is_async):
    app, _ = ordered_app(is_async)
    with Cluster(app, regions=2) as cluster:
        for minute, value, partition in [
            (20, 1, 1),
            (10, 4, 1),
            (10, 2, 0),
            (10, 3, 0),
            (5, 1, 0),
            (11, 5, 0),
        ]:
            tick(cluster, minute, value=value, partition=partition)
        for minute, value in [(22, 1), (40, 1), (41, 9)]:
            tick(cluster, minute, value=value)
        assert results(cluster) == []
        cluster.restart(crash=True)
        reach(cluster, 200)
        assert [tuple(row[1:]) for row in results(cluster)] == [
            *[(5, 1), (10, 2), (10, 3), (10, 4), (10, -1), (11, 5)],
            *[(20, 1), (22, 1), (27, -1), (40, 1), (41, 9)],
        ]


def test_an_ordered_operation_feeds_another_and_a_window_in_bulk():
    app = timed_app(
        lambda t: (First if t.value else Second).note(t.key if t.value else "x", t.value), shards=3
    )
    count = counter(app, Tumbling(HOUR))

    @app.entity
    class Second(Entity):
        last: float = 0

        @op(ordered=True)
        def note(self, value: int) -> None:
            now = minutes(self.ctx.message.timestamp)
            assert self.last <= now
            self.last = now
            self.ctx.send(count.add("all", 1), event_at=at(now + 1))

    @app.entity
    class First(Entity):
        @op(ordered=True)
        def note(self, value: int) -> None:
            self.ctx.send(Second.note("x", value))

    with Cluster(app, regions=3) as cluster:
        for minute in range(119):
            tick(cluster, minute, f"k{minute % 5}", minute % 2, minute % 3, wait=False)
        cluster.close_windows()
        assert [row[2:] for row in results(cluster)] == [[0, 60, 59], [60, 120, 60]]
        assert cluster.regions["region-1"].report().counters["watermark_rounds"] < 30


def test_a_backfill_ends_although_a_timer_always_sets_the_next():
    app = timed_app(lambda tick: Beat.beat(tick.key))
    count = counter(app, Tumbling(HOUR))

    @app.entity
    class Beat(Entity):
        @op
        def beat(self) -> None:
            self.ctx.send(count.add(self.ctx.key, 1))
            self.ctx.send(Beat.beat(self.ctx.key), event_at=self.ctx.message.timestamp + 20 * MINUTE)

    with Cluster(app) as cluster:
        tick(cluster, 0)
        cluster.close_windows()
        assert results(cluster) == [["Count", "a", 0, 60, 3]]


def test_what_a_client_sends_counts_as_no_earlier_than_the_watermark():
    app = timed_app(lambda tick: count.add(tick.key, tick.value))
    count = counter(app, Tumbling(10 * MINUTE))
    with Cluster(app, now=at(0)) as cluster:
        reach(cluster, 45)
        cluster.send(count.add("a", 1))
        assert [minutes(window.start) for window, _ in cluster.windows(count, "a")] == [40]


def test_time_waits_for_every_role():
    app = timed_app(lambda tick: count.add(tick.key, tick.value), role="intake")
    count = counter(app, Tumbling(HOUR))
    with Cluster(app) as cluster:
        tick(cluster, 5)
        cluster.stop_region("region-1")
        reach(cluster, 70)
        cluster.advance(5)
        assert held_by(cluster).startswith("shard 0, which is not running")
        cluster.add_region()
        assert results(cluster) == [["Count", "a", 0, 60, 1]]


def test_event_time_waits_for_the_latest_format():
    app = timed_app(lambda tick: count.add(tick.key, tick.value))
    count = counter(app, Tumbling(HOUR))
    with Cluster(app, settings={"max_format": 1}) as cluster:
        tick(cluster, 5)
        reach(cluster, 70)
        assert (results(cluster), held_by(cluster)) == ([], "regions of an earlier release")
        cluster.upgrade()
        cluster.advance(2)
        assert results(cluster) == [["Count", "a", 0, 60, 1]]


def test_an_app_without_event_time_has_no_rounds_and_its_event_timers_go_by_the_clock():
    app = App("plain", shards=2, topics=["out"])

    @app.entity
    class Alarm(Entity):
        @op
        def set(self, name: str | None) -> None:
            self.ctx.send(Alarm.ring(self.ctx.key), event_at=self.ctx.watermark + MINUTE, name=name)

        @op
        def ring(self) -> None:
            self.ctx.emit("out", [minutes(self.ctx.message.timestamp)])

    with Cluster(app, now=at(0)) as cluster:
        cluster.send(Alarm.set("a", None))
        cluster.send(Alarm.set("a", "named"))
        cluster.advance(61)
        assert results(cluster) == [[1], [1]]
        assert "plain.event-time" not in cluster.kafka.connect("admin").admin.list_topics()
