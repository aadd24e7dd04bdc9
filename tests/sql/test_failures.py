"""A row that is refused, and a database that is away, hold up nothing else."""

import pytest

from benchmarks.harness import postgres as server
from streamshard import App, ConfigurationError, DeclarationError, Entity, Secret
from streamshard.telemetry.metrics import render
from tests.support.orders import Step, declare, start

LIMITED = 'CREATE TABLE {} ("{}" TEXT {}, total BIGINT, {} CONSTRAINT small CHECK (total < 100))'


def test_a_refused_row_is_a_dead_letter_and_the_rest_go_on(db):
    db(LIMITED.format("orders", "key", "PRIMARY KEY", "note TEXT,"))
    app, order = declare(db.url)
    with start(app) as cluster:
        for number in range(40):
            cluster.send(order.add(f"k{number}", 100 if number == 17 else 1), wait=False)
        (letter,) = cluster.dead_letters()
        assert (letter.key, letter.topic) == (b"k17", "shop.Order.changelog")
        assert letter.cause.startswith("The mirror into orders: The database refuses the row")
        assert "small" in letter.cause
        assert db("SELECT count(*) FROM orders") == [(39,)]
        assert cluster.regions["region-1"].report().counters["dead_letters"] == 1


def test_a_nul_in_text_is_a_dead_letter(pg):
    app, order = declare(pg.url)
    with start(app) as cluster:
        cluster.send(order.add("a", 1, "x\0y"), wait=False)
        cluster.send(order.add("b\0", 1), wait=False)
        cluster.send(order.add("c", 1, "\\u0000"))
        cluster.send(order.cancel("b\0"))
        assert {letter.key for letter in cluster.dead_letters()} == {b"a", b"b\0"}
        assert pg('SELECT "key", note FROM orders') == [("c", "\\u0000")]


def test_a_redrive_writes_each_row_once_and_never_over_a_later_one(pg):
    pg(LIMITED.format("orders", "key", "PRIMARY KEY", "note TEXT,"), LIMITED.format("steps", "order", "", ""))
    pg(LIMITED.format("latest", "order", "UNIQUE", ""))
    app, order = declare(pg.url, sink=True)
    app.sink("shop-steps", Step, to=pg.url, table="latest", key="order")
    with start(app, regions=2) as cluster:
        for key, amount in [("stays", 100), ("falls", 100), ("falls", -99), ("goes", 100)]:
            cluster.send(order.add(key, amount))
        cluster.send(order.cancel("goes"))
        assert len(cluster.dead_letters()) == 9
        pg(*(f"ALTER TABLE {table} DROP CONSTRAINT small" for table in ("orders", "steps", "latest")))
        assert cluster.redrive() == 9
        cluster.restart(crash=True)
        assert pg('SELECT "key", total FROM orders ORDER BY 1') == [("falls", 1), ("stays", 100)]
        assert pg("SELECT * FROM latest ORDER BY 1") == [("falls", 1), ("goes", 100), ("stays", 100)]
        assert pg("SELECT count(*) FROM steps") == [(4,)]
        pg("DROP TABLE steps")
        cluster.advance(1)
        assert pg("SELECT count(*) FROM steps") == [(4,)]


def test_a_database_that_is_away_is_reported_and_caught_up_with(postgres, pg, caplog):
    app, order = declare(pg.url, sink=True)
    with start(app) as cluster:
        cluster.send(order.add("a", 1))
        postgres.stop()
        try:
            assert cluster.call(order.add("a", 1)) == 2
            cluster.restart()
            assert cluster.call(order.add("a", 1)) == 3
            cluster.advance(2)
            report = cluster.regions["region-1"].report()
        finally:
            postgres.start()
        assert all(table.lag > 0 and "The database failed" in table.problem for table in report.tables)
        assert 'streamshard_sql_failing{region="region-1",table="orders",kind="mirror"} 1' in render([report])
        cluster.advance(5)
        assert (pg("SELECT total FROM orders"), pg("SELECT total FROM steps")) == ([(3,)], [(1,), (2,), (3,)])
        assert [(t.lag, t.problem) for t in cluster.regions["region-1"].report().tables] == [(0, "")] * 2
    assert server.PASSWORD not in caplog.text + repr(app.sql_tables)


def test_a_wrong_password_is_named_and_not_printed(pg, caplog):
    app, _ = declare(pg.url.replace(server.PASSWORD, "wr0ng-one"))
    with start(app) as cluster:
        assert "password authentication failed" in cluster.regions["region-1"].report().tables[0].problem
    assert "wr0ng-one" not in caplog.text


@pytest.mark.parametrize(
    ("to", "said"),
    [
        ("app:s3cret", "not a database URL"),
        ("postgresql://app:s3cret@127.0.0.1:port/x", "not a database URL"),
        ("postgresql://app:a@s3cret@127.0.0.1/x", "write it as %40"),
        ("mysql://app:s3cret@127.0.0.1/x", "mysql is not supported"),
        ("sqlite://", "needs a file"),
        (Secret("NOT_SET_ANYWHERE"), "NOT_SET_ANYWHERE is not set"),
    ],
)
def test_a_wrong_url_is_refused_at_the_start(to, said):
    with pytest.raises(ConfigurationError, match=said) as raised:
        start(declare(to)[0])
    assert "s3cret" not in str(raised.value)


class Keyed(Entity):
    key: str = ""


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda app: app.mirror(app.entity(Keyed), to="x", table="t"), "the field key would have one name"),
        (lambda app: app.mirror(Step, to="x", table="t"), "not an entity type"),
        (lambda app: app.sink("a", Step, to="x", table="t", key=["nope"]), "'nope' is none of the fields"),
        (lambda app: app.sink("a", int, to="x", table="t"), "int has no fields"),
        (lambda app: app.sink("a", Step, to="x", table="t" * 64), "1 to 63 bytes"),
        (lambda app: app.sink("a", Step, to="x", table="orders"), "has that table"),
        (lambda app: app.sink("a", Step, to="x", table="t", role="bi"), "has the role 'bi'"),
        (lambda app: App("other").mirror(app.entities["Order"].cls, to="x", table="t"), "of another app"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(mistake, said):
    app, _ = declare("x")
    with pytest.raises(DeclarationError, match=said):
        mistake(app), app.prepare()
