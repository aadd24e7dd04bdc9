"""Event time, tables, erasures, schedules and limits come through a reshard or a restore unchanged."""

import sqlite3
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from streamshard import App, Context, Entity, Erased, Log, Session, SourceContext, Tumbling, op, step
from streamshard.testing import Cluster
from tests.support import treasury

KEYS = [*(f"k{number}" for number in range(11)), *(f"k@2020-01-0{day}T00:00:00.000Z" for day in range(1, 6))]
"""The last ones end as the stored key of a window does."""
NOON = datetime(2023, 6, 1, 12, tzinfo=UTC)


@dataclass
class Click:
    key: str
    at: datetime


@dataclass
class Total:
    key: str
    total: int


def declare(database):
    app = App("site", shards=4, topics=["results", "totals"])

    @app.source("clicks", start="earliest", time="at", lateness=timedelta(minutes=5))
    def route(ctx: SourceContext, click: Click) -> None:
        ctx.send(Hourly.add(click.key), id=str(click.at))
        ctx.send(Visit.add(click.key))
        ctx.send(Visitor.add(click.key))

    class Counting(Entity):
        minutes: Log[int]

        @op
        def add(self) -> None:
            self.minutes.append(self.ctx.message.timestamp.minute)

        def on_close(self) -> None:
            window = self.ctx.window
            self.ctx.emit("results", [self.ctx.key, str(window.start), str(window.end), sorted(self.minutes)])

    @app.entity(window=Tumbling(timedelta(hours=1)))
    class Hourly(Counting): ...

    @app.entity(window=Session(timedelta(minutes=25)))
    class Visit(Counting): ...

    @app.entity
    class Visitor(Entity):
        total: int = 0

        @op(ordered=True)
        def add(self) -> None:
            self.total += 1
            self.ctx.emit("totals", Total(self.ctx.key, self.total))
            gone_at = self.ctx.message.timestamp + timedelta(minutes=30)
            self.ctx.send(Visitor.leave(self.ctx.key), event_at=gone_at, name="gone")

        @op
        def leave(self) -> None:
            self.ctx.emit("results", [self.ctx.key, "left", str(self.ctx.message.timestamp), self.total])

    app.mirror(Visitor, to=database, table="visitors")
    app.sink("totals", Total, to=database, table="totals")
    return app


def click(cluster, *minutes):
    for minute in minutes:
        for index, key in enumerate(KEYS):
            at = NOON + timedelta(minutes=minute)
            cluster.feed("clicks", Click(key, at), partition=index % 4, wait=False)
    cluster.advance(1)


@pytest.fixture
def move(operator, request):
    """Returns the cluster on which the app goes on."""

    def move(cluster):
        command, shards = request.param
        if command == "reshard":
            operator.reshard(cluster, shards)
            return cluster
        path = operator.back_up(cluster)
        cluster.close()
        options = {"real_databases": True}
        copy = operator.restore(path, cluster.app, cluster.now, shards=shards, options=options)
        opened.enter_context(copy).resume()
        return copy

    with ExitStack() as opened:
        yield move


moves = pytest.mark.parametrize("move", [("reshard", 7), ("restore", 3)], indirect=True, ids=str)


@moves
def test_windows_ordered_mail_event_timers_and_tables_carry_on(move, tmp_path):
    def run(name, move):
        with Cluster(declare(f"sqlite:///{tmp_path}/{name}"), regions=2, real_databases=True) as first:
            click(first, 0, 40, 55, 70, 72)
            results = first.emitted("results")
            second = move(first)
            click(second, 66)  # Late in its partition, though the watermark has yet to hear of the others.
            click(second, 72, 80, 130, 200)
            late = second.dead_letters()
            second.close_windows()
            results = results * (second is not first) + second.emitted("results")
            totals = sorted((row["key"], row["total"]) for row in second.rows("totals"))
            return sorted(results, key=str), len(late), second.rows("visitors"), totals

    expected = run("plain", lambda cluster: cluster)
    assert [len(expected[0]), expected[1], len(expected[2])] == [12 * len(KEYS), len(KEYS), len(KEYS)]
    assert run("moved", move) == expected


@moves
def test_an_erased_entity_stays_erased_and_its_ids_stay_refused(move):
    with Cluster(treasury.declare(), regions=2) as first:
        Account = first.app.Account
        for key in KEYS:
            first.call(Account.deposit(key, 5), id="once")
            first.send(Account.refuse(key))
            first.erase(Account, key)
        second = move(first)
        for key in KEYS:
            with pytest.raises(Erased):
                second.call(Account.deposit(key, 5), id="once")
        assert (list(second.list(Account)), second.dead_letters()) == ([], [])


@pytest.mark.parametrize("is_redriven_first", [True, False])
def test_a_sinks_row_that_is_redriven_around_a_reshard_is_not_lost(operator, tmp_path, is_redriven_first):
    path = tmp_path / "db"
    with Cluster(declare(f"sqlite:///{path}"), regions=2, real_databases=True) as cluster:
        cluster.kafka.connect().admin.add_partitions("totals", 12)
        cluster.advance(3)
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("CREATE TRIGGER no BEFORE INSERT ON totals BEGIN SELECT RAISE(ABORT, 'no'); END")
            for partition in range(12):
                cluster.feed("totals", Total("k", partition), partition=partition)
            assert len(cluster.dead_letters()) == 12
            database.execute("DROP TRIGGER no")
        cluster.pause()
        steps = [cluster.redrive, lambda: operator.reshard(cluster, 7)]
        for each in steps if is_redriven_first else reversed(steps):
            each()
        cluster.resume()
        cluster.advance(3)
        assert bool(cluster.redrive()) == is_redriven_first
        assert sorted(row["total"] for row in cluster.rows("totals")) == list(range(12))


@moves
def test_schedules_neither_skip_nor_repeat_a_run(move):
    app = App("books", shards=4)

    @app.entity
    class Report(Entity):
        runs: list[int] = []

        @op
        def begin(self) -> None:
            self.ctx.send(Report.write(self.ctx.key), cron="0 * * * *", name="hourly")

        @op
        def write(self) -> None:
            self.runs.append(self.ctx.message.timestamp.hour)

    app.schedule("hourly", "0 * * * *", lambda due: Report.write("all"))
    with Cluster(app, regions=2) as first:
        for key in KEYS:
            first.send(Report.begin(key))
        first.advance(timedelta(hours=2.5))
        second = move(first)
        second.advance(timedelta(hours=2))
        assert [state.runs for _, state in second.list(Report)] == [[1, 2, 3, 4]] * (len(KEYS) + 1)


@moves
def test_a_limit_keeps_its_rate_and_its_queue(move):
    app, started = App("shop", shards=4), []
    payments = app.limit("payments", rate=3, per=60, concurrency=2)

    @step(limit=payments)
    async def charge(cart: str) -> None:
        started.append(cart)

    @app.workflow
    async def checkout(ctx: Context) -> None:
        await ctx.run(charge, ctx.id)

    with Cluster(app, regions=2) as first:
        for key in KEYS:
            first.send(checkout(key))
        second = move(first)
        for minutes in range(1, 7):
            assert sorted(started) == sorted(KEYS[: 3 * minutes])
            second.advance(61)
        assert [second.result(checkout, key) for key in KEYS] == [None] * len(KEYS)
