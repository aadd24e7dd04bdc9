"""What an id repeats, and what setting a timer or changing a ttl does to those that exist."""

from datetime import UTC, datetime, timedelta

import pytest

from streamshard import App, Entity, OperationError, op
from streamshard.testing import Cluster

HOUR = 3600


def stock_app(name="release", was=None):
    app = App("stock", shards=2, deduplicate_for=HOUR)

    def release(self, count: int) -> int:
        self.left += count
        return self.left

    def reserve(self, count: int) -> int:
        self.left -= count
        return self.left

    body = {"__annotations__": {"left": int}, "left": 10, "reserve": op(reserve), name: op(was=was)(release)}
    return app, app.entity(type("Stock", (Entity,), body))


def engine_records(cluster, kind):
    shards = [shard for region in cluster.regions.values() for shard in region.shards.values()]
    return sum(len(list(shard.store.each(b"\x01" + kind))) for shard in shards)


def test_id_repeats_only_the_same_operation():
    app, Stock = stock_app()
    with Cluster(app) as cluster:
        for _ in range(2):
            assert cluster.call(Stock.reserve("a", 3), id="order-1") == 7
            assert cluster.call(Stock.release("a", 3), id="order-1") == 10
        assert cluster.read(Stock, "a").left == 10


def test_id_still_repeats_after_its_operation_is_renamed():
    app, Stock = stock_app()
    renamed, Renamed = stock_app("give_back", was="release")
    with Cluster(app) as cluster:
        assert cluster.call(Stock.release("a", 3), id="order-1") == 13
        cluster.restart(app=renamed)
        assert cluster.call(Renamed.give_back("a", 3), id="order-1") == 13


def test_id_from_format_1_matches_any_operation():
    app, Stock = stock_app()
    with Cluster(app, settings={"max_format": 1}) as cluster:
        assert cluster.call(Stock.reserve("a", 3), id="order-1") == 7
        cluster.upgrade()
        assert cluster.call(Stock.reserve("a", 3), id="order-1") == 7
        assert cluster.call(Stock.release("a", 3), id="order-1") == 7


def test_ids_share_one_timer_and_leave_no_record():
    app, Stock = stock_app()
    with Cluster(app) as cluster:
        for number in range(20):
            cluster.send(Stock.reserve("a", 1), id=str(number))
            cluster.advance(60)
        assert (engine_records(cluster, b"d"), engine_records(cluster, b"t")) == (20, 1)
        cluster.advance(HOUR - 61)
        assert cluster.call(Stock.reserve("a", 1), id="19") == -10
        cluster.advance(2)
        assert cluster.call(Stock.reserve("a", 1), id="19") == -11
        cluster.advance(2 * HOUR)
        assert (engine_records(cluster, b"d"), engine_records(cluster, b"t")) == (0, 0)


app = App("meters", shards=2)


@app.entity
class Meter(Entity):
    bills: list[str] = []
    ids: list[str] = []

    @op
    def bill(self, what: str) -> None:
        self.bills.append(what)
        self.ids.append(self.ctx.message.id)

    @op
    def arm(self, what: str, every: int, in_s: int | None = None) -> None:
        at = None if in_s is None else self.ctx.now + timedelta(seconds=in_s)
        self.ctx.send(Meter.bill(self.ctx.key, what), every=every, at=at)

    @op
    def arm_twice(self, first: str, second: str, cancels: bool) -> None:
        self.arm(first, HOUR)
        if cancels:
            self.ctx.cancel_timer("bill")
        self.arm(second, HOUR)

    @op
    def put_off(self, delay: int) -> None:
        self.ctx.send(Meter.bill(self.ctx.key, "late"), delay=delay, name="late")


@app.entity
class Hourly(Entity):
    bills: int = 0

    def on_start(self) -> None:
        self.ctx.send(Hourly.bill(self.ctx.key), every=HOUR)

    @op
    def read_out(self) -> None: ...

    @op
    def bill(self) -> None:
        self.bills += 1


@pytest.fixture
def cluster():
    with Cluster(app) as cluster:
        yield cluster


def test_repeating_timer_set_at_each_start_keeps_its_phase(cluster):
    for _ in range(8):
        cluster.call(Hourly.read_out("a"))
        cluster.advance(1801)
    assert cluster.read(Hourly, "a").bills == 4


@pytest.mark.parametrize(
    ("again", "at_the_hour"),
    [(("a", HOUR), ["a"]), (("b", HOUR), []), (("a", HOUR + 1), []), (("a", HOUR, 2000), [])],
)
def test_only_the_same_call_and_interval_keep_the_phase(cluster, again, at_the_hour):
    cluster.call(Meter.arm("m", "a", HOUR))
    cluster.advance(1800)
    cluster.call(Meter.arm("m", *again))
    cluster.advance(1801)
    assert cluster.read(Meter, "m").bills == at_the_hour


def test_one_operation_cannot_replace_its_own_timer_unawares(cluster):
    with pytest.raises(OperationError, match="set the timer 'bill' twice"):
        cluster.call(Meter.arm_twice("m", "gas", "water", False))
    cluster.call(Meter.arm_twice("m", "gas", "gas", False))
    cluster.call(Meter.arm_twice("n", "gas", "water", True))
    cluster.advance(HOUR)
    assert [cluster.read(Meter, key).bills for key in "mn"] == [["gas"], ["water"]]


@pytest.mark.parametrize("crash", [False, True])
def test_timer_that_is_put_off_and_brought_forward_fires_once_at_its_last_time(cluster, crash):
    for delay in (100, 200, 300):
        cluster.call(Meter.put_off("m", delay))
    cluster.advance(150)
    cluster.restart(crash=crash)
    cluster.call(Meter.put_off("m", 400))
    cluster.call(Meter.put_off("m", 50))
    assert [timer.name for timer in cluster.status(Meter, "m").timers] == ["late"]
    cluster.advance(49)
    assert cluster.read(Meter, "m").bills == []
    cluster.advance(1000)
    assert cluster.read(Meter, "m").bills == ["late"]
    assert engine_records(cluster, b"t") == engine_records(cluster, b"n") == 0


def test_message_ids_never_come_again_on_new_topics():
    ids = []
    for day in (1, 2):
        with Cluster(app, now=datetime(2030, 1, day, tzinfo=UTC)) as cluster:
            cluster.call(Meter.bill("m", "now"))
            cluster.call(Meter.arm("m", "later", 10))
            cluster.advance(20)
            ids += cluster.read(Meter, "m").ids
    assert len(set(ids)) == len(ids) == 6


def session_app(ttl):
    app = App("sessions", shards=1)

    @app.entity(ttl=ttl)
    class Session(Entity):
        hits: int = 0

        @op
        def hit(self) -> None:
            self.hits += 1

    return app, Session


@pytest.mark.parametrize("before", [None, 10 * HOUR, 100 * HOUR, HOUR + 60])
def test_ttl_that_a_deploy_adds_or_changes_counts_from_that_deploy(before):
    (app, Session), (changed, Changed) = session_app(before), session_app(5 * HOUR)
    keys = [str(number) for number in range(120)]
    with Cluster(app) as cluster:
        for key in keys:
            cluster.send(Session.hit(key))
        cluster.advance(HOUR)
        cluster.restart(app=changed)
        cluster.advance(HOUR)
        cluster.send(Changed.hit("0"))
        cluster.restart()
        cluster.advance(4 * HOUR - 60)
        assert all(cluster.read(Changed, key) for key in keys[::10])
        cluster.advance(120)
        assert [key for key in keys if cluster.read(Changed, key)] == ["0"]
        cluster.advance(HOUR)
        assert cluster.read(Changed, "0") is None
