import asyncio
from types import SimpleNamespace

import pytest

from streamshard import App, Context, DeclarationError, Entity, Retry, Tumbling, op, step
from streamshard.admin.cluster import ClusterView
from streamshard.catalog import pauses
from streamshard.testing import Cluster


def build(duration_s=0.0, failures=0, timeout=60, **options):
    app = App("shop", shards=4)
    limit = app.limit("payments", **options)
    seen = SimpleNamespace(app=app, starts=[], ids=[], running=0, most=0, cluster=None)

    async def provider(id):
        seen.starts.append(seen.cluster.clock.now_ms())
        seen.ids.append(id)
        seen.running += 1
        seen.most = max(seen.most, seen.running)
        try:
            await asyncio.sleep(duration_s)
        finally:
            seen.running -= 1
        if seen.ids.count(id) <= failures:
            raise ConnectionError("away")
        return id

    @step(limit=limit, timeout=timeout, retry=Retry(attempts=5))
    async def charge(id: str) -> str:
        return await provider(id)

    @step(limit=limit)
    def blocking(id: str) -> str:
        seen.starts.append(seen.cluster.clock.now_ms())
        return id

    @app.workflow
    async def pay(ctx: Context, count: int = 1, on_thread: bool = False) -> list[str]:
        function = blocking if on_thread else charge
        return list(await ctx.gather(*[ctx.run(function, f"{ctx.id}" + "+" * n) for n in range(count)]))

    @app.entity
    class Card(Entity):
        charges: int = 0

        @op(limit=limit, timeout=timeout)
        async def charge(self) -> None:
            await provider(self.ctx.key)
            self.charges += 1

    @app.workflow
    async def locked(ctx: Context, key: str) -> None:
        async with ctx.transaction((Card, key)):
            await ctx.call(Card.charge(key))

    seen.pay, seen.Card, seen.locked = pay, Card, locked
    return seen


def start(shop, **options):
    shop.cluster = Cluster(shop.app, **options)
    return shop.cluster


def report(cluster):
    [found] = ClusterView(cluster.kafka.connect("status"), cluster.clock, "shop").status().limits
    return found


def assert_rate(starts, rate, per_ms):
    assert all(later - earlier > per_ms for earlier, later in zip(starts, starts[rate:], strict=False))


def test_steps_and_operations_share_a_rate_and_use_nearly_all_of_it():
    shop = build(rate=10, per=1)
    with start(shop, regions=3) as cluster:
        for n in range(40):
            cluster.send(shop.pay(f"p{n}", on_thread=n % 4 == 0), wait=False)
            cluster.send(shop.Card.charge(f"c{n % 20}"), wait=False)
        cluster.flush()
        cluster.advance(7.5)
        assert len(shop.starts) == 80
        assert_rate(shop.starts, 10, 1_000)
        assert cluster.read(shop.Card, "c0").charges == 2
        assert (report(cluster).held, report(cluster).waiting) == (0, 0)


def test_the_first_to_ask_is_the_first_to_start_also_after_a_restart():
    shop = build(1, concurrency=1)
    with start(shop, regions=2) as cluster:
        for n in range(12):
            cluster.send(shop.pay(f"k{n}") if n % 2 else shop.Card.charge(f"k{n}"))
        cluster.advance(2.5)
        cluster.restart(crash=True, lose_disks=True)
        cluster.advance(15)
        assert list(dict.fromkeys(shop.ids)) == [f"k{n}" for n in range(12)]
        assert shop.most == 1


@pytest.mark.parametrize("crash", [True, False])
def test_no_permit_is_doubled_or_lost_when_regions_come_and_go(crash):
    shop = build(3, rate=4, per=2, concurrency=3)
    with start(shop, regions=3) as cluster:
        for n in range(30):
            cluster.send(shop.pay(f"p{n}", 2), wait=False)
            cluster.send(shop.Card.charge(f"c{n}"), wait=False)
        cluster.flush()
        for _ in range(4):
            cluster.advance(4.3)
            cluster.stop_region(next(iter(cluster.regions)), crash=crash)
            cluster.add_region()
        cluster.advance(120)
        assert len(set(shop.ids)) == 90
        assert shop.most == 3
        assert_rate(shop.starts, 4, 2_000)
        assert (report(cluster).held, report(cluster).waiting) == (0, 0)


def test_every_attempt_takes_a_permit_and_its_wait_is_no_part_of_the_timeout():
    shop = build(0.1, failures=2, timeout=0.2, rate=1, per=600)
    with start(shop) as cluster:
        cluster.send(shop.pay("p"))
        cluster.advance(1_300)
        assert cluster.result(shop.pay, "p") == ["p"]
        assert len(shop.starts) == 3
        assert_rate(shop.starts, 1, 600_000)


def test_a_cancel_gives_up_its_place_or_its_permit():
    shop = build(50, concurrency=1)
    with start(shop) as cluster:
        for id in "abc":
            cluster.send(shop.pay(id))
        assert (report(cluster).held, report(cluster).waiting) == (1, 2)
        assert [cluster.status(shop.pay, id).waiting_for[0].limit for id in "ab"] == [None, "payments"]
        cluster.cancel(shop.pay, "b")
        assert report(cluster).waiting == 1
        cluster.cancel(shop.pay, "a")
        cluster.advance(1)
        assert shop.ids == ["a", "c"]


def test_neither_a_released_lock_nor_an_erasure_waits_for_a_permit():
    shop = build(rate=1, per=3_600)
    with start(shop) as cluster:
        for call in (shop.pay("first"), shop.locked("l", "held"), shop.Card.charge("erased")):
            cluster.send(call)
        assert cluster.status(shop.Card, "held").waiting == "a permit of the limit payments"
        cluster.cancel(shop.locked, "l")
        cluster.erase(shop.Card, "erased")
        assert cluster.status(shop.Card, "held").locked_by is None
        assert report(cluster).waiting == 0
        cluster.advance(7_300)
        assert shop.ids == ["first"]


def test_code_that_drops_a_limit_runs_what_waited_for_it():
    shop, app, ids = build(rate=1, per=5), App("shop", shards=4, dropped=["Card", "locked"]), []

    async def charge(id: str) -> str:
        ids.append(id)
        return id

    @app.workflow
    async def pay(ctx: Context, count: int = 1, on_thread: bool = False) -> list[str]:
        return [await ctx.run(charge, ctx.id)]

    with start(shop) as cluster:
        for id in "abc":
            cluster.send(shop.pay(id))
        cluster.restart(app=app)
        cluster.advance(20)
        assert (sorted(ids), cluster.dead_letters()) == (["b", "c"], [])
        assert ClusterView(cluster.kafka.connect("status"), cluster.clock, "shop").status().limits == []


def test_those_that_wait_leave_memory_and_keep_the_cluster_busy():
    shop = build(rate=20, per=60)
    with start(shop, settings={"max_active": 20}) as cluster:
        for n in range(100):
            cluster.send(shop.pay(f"p{n}"), wait=False)
            cluster.send(shop.Card.charge(f"c{n}"), wait=False)
        cluster.flush()
        cluster.advance(5)
        [region] = cluster.regions.values()
        assert report(cluster).waiting == 180
        assert (region.report().active <= 25, region.report().tasks) == (True, 0)
        assert any(shard.is_busy for shard in region.shards.values())
        cluster.advance(600)
        assert len(set(shop.ids)) == len(shop.ids) == 200
        assert not any(shard.is_busy for shard in region.shards.values())


def test_a_long_queue_of_steps_is_on_disk_by_default():
    shop = build(rate=300, per=60)
    with start(shop) as cluster:
        for n in range(600):
            cluster.send(shop.pay(f"p{n}", 2), wait=False)
        cluster.flush()
        cluster.advance(1)
        [region] = cluster.regions.values()
        assert (report(cluster).waiting, region.report().active <= 210) == (900, True)
        cluster.advance(200)
        assert len(set(shop.ids)) == len(shop.ids) == 1_200


def test_runs_that_leave_memory_after_every_batch_come_to_rest(monkeypatch):
    for module in ("engine.environment", "region.commit.local_signals", "region.commit.batches"):
        monkeypatch.setattr(f"streamshard.{module}.BATCH_BYTES", 100)
    shop = build(rate=1, per=60)
    with start(shop, settings={"max_active": 1}) as cluster:
        [region] = cluster.regions.values()
        for n in range(12):
            cluster.send(shop.pay(f"p{n}"), wait=False)
        cluster.flush()
        cluster.advance(1)
        assert report(cluster).waiting == 11
        assert region.env.counters["workflow_replays"] < 50


def test_a_retry_gets_a_permit_though_the_cancelled_attempt_has_yet_to_end():
    app, starts, broken = App("shop", shards=2), [], [True]

    @step(limit=app.limit("payments", concurrency=5))
    async def slow() -> None:
        starts.append(cluster.clock.now_ms())
        try:
            await asyncio.sleep(2)
        finally:
            await asyncio.sleep(3)

    @app.workflow
    async def pay(ctx: Context) -> str:
        pending = ctx.run(slow)
        await ctx.sleep(1)
        if broken:
            raise KeyError("currency")
        await pending
        return "paid"

    with Cluster(app) as cluster:
        cluster.send(pay("p"))
        cluster.advance(1.5)
        broken.clear()
        cluster.retry(pay, "p")
        cluster.advance(20)
        assert (cluster.status(pay, "p").state, len(starts)) == ("completed", 2)
        assert (report(cluster).held, report(cluster).waiting) == (0, 0)


def test_a_deploy_changes_a_limit_for_those_that_wait():
    shop, slower = build(rate=5, per=10), build(rate=1, per=10)
    with start(shop) as cluster:
        slower.cluster = cluster
        cluster.send(shop.pay("p", 9))
        cluster.restart(app=slower.app)
        cluster.advance(45)
        assert len(slower.starts) == 4
        assert_rate([shop.starts[-1], *slower.starts], 1, 10_000)


def test_limits_wait_for_the_second_format():
    shop = build(rate=5)
    with start(shop, settings={"max_format": 1}) as cluster:
        cluster.send(shop.pay("p"))
        cluster.advance(3)
        assert shop.ids == []
        cluster.upgrade()
        assert cluster.result(shop.pay, "p") == ["p"]


@pytest.mark.parametrize(
    "options", [{}, {"rate": 0}, {"rate": 0.5}, {"rate": 1, "per": 0}, {"concurrency": 1, "per": 1}]
)
def test_a_wrong_limit_is_refused(options):
    with pytest.raises(DeclarationError, match="The limit payments"):
        build(**options)


def test_a_limit_of_another_app_is_refused():
    app, foreign = App("other"), App("shop").limit("payments", rate=1)

    @app.entity
    class Card(Entity):
        @op(limit=foreign)
        async def charge(self) -> None: ...

    with pytest.raises(DeclarationError, match="another app"):
        app.prepare()


def test_a_paused_type_holds_no_permit_back_from_the_others():
    shop = build(1, concurrency=1)
    with start(shop) as cluster:
        for call in (shop.pay("a", 5), shop.Card.charge("paused"), shop.pay("b")):
            cluster.send(call)
        pauses.pause(cluster.core.catalog, cluster.clock.now_ms(), "Card")
        cluster.advance(20)
        assert ("b" in shop.ids, "paused" in shop.ids) == (True, False)
        pauses.resume(cluster.core.catalog, cluster.clock.now_ms())
        cluster.advance(20)
        assert cluster.read(shop.Card, "paused").charges == 1


def test_windows_and_other_roles_wait_for_permits_too():
    app, starts = App("shop", shards=2), []
    limit = app.limit("payments", rate=1, per=2)

    @app.entity(window=Tumbling(60))
    class Minute(Entity):
        @op(limit=limit)
        async def add(self) -> None:
            starts.append(cluster.clock.now_ms())

    @app.entity(role="workers")
    class Worker(Entity):
        @op(limit=limit)
        def work(self) -> None:
            starts.append(cluster.clock.now_ms())

    with Cluster(app) as cluster:
        for key in "ab":
            cluster.send(Minute.add(key))
            cluster.send(Worker.work(key))
        cluster.advance(7)
        assert len(starts) == 4
        assert_rate(starts, 1, 2_000)


def test_a_role_that_was_stopped_does_not_keep_the_limit_from_the_others():
    app, done = App("shop", shards=2), []
    limit = app.limit("payments", concurrency=1)

    class Job(Entity):
        @op(limit=limit)
        async def work(self) -> None:
            await asyncio.sleep(1)
            done.append(self.ctx.key)

    near, far = app.entity(type("Near", (Job,), {})), app.entity(type("Far", (Job,), {}), role="far")
    with Cluster(app) as cluster:
        for call in (near.work("a"), far.work("b"), far.work("c"), near.work("d")):
            cluster.send(call)
        cluster.stop_region(next(n for n, region in cluster.regions.items() if region.env.settings.role))
        cluster.advance(35)
        assert done == ["a", "d"]
        cluster.add_region(role="far")
        cluster.advance(5)
        assert (sorted(done), report(cluster).held) == (["a", "b", "c", "d"], 0)
