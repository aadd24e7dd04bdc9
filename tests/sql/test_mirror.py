"""A mirror has one row for each entity, with its committed state."""

import pytest

from streamshard import App, Client, ConfigurationError, Entity, OperationError, Secret, Tumbling, op
from streamshard.admin import reset
from streamshard.kafka.scan import scan
from streamshard.testing import Cluster
from tests.support.orders import declare, start

KEYS = [f"k{number}" for number in range(12)]


def totals(db):
    return dict(db('SELECT "key", total FROM orders'))


def add_to_all(cluster, order, amount):
    for key in KEYS:
        cluster.send(order.add(key, amount), wait=False)
    cluster.flush()


def forbid_going_back(db):
    if db.is_sqlite:
        db(
            "CREATE TRIGGER t BEFORE UPDATE ON orders WHEN new.total < old.total "
            "BEGIN SELECT RAISE(ABORT, 'back'); END"
        )
        return
    db(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'back'; END $$",
        "CREATE TRIGGER t BEFORE UPDATE ON orders FOR EACH ROW WHEN (new.total < old.total) "
        "EXECUTE FUNCTION f()",
    )


def test_rows_follow_changes_deletions_and_expiry(db):
    app, order = declare(db.url)
    with start(app, regions=2) as cluster:
        add_to_all(cluster, order, 5)
        with pytest.raises(OperationError):
            cluster.call(order.fail("k0"))
        cluster.send(order.cancel("k1"))
        assert totals(db) == {key: 5 for key in KEYS if key != "k1"}
        cluster.advance(20 * 86_400)
        cluster.send(order.add("k2", 1))
        cluster.advance(20 * 86_400)
        assert totals(db) == {"k2": 6}


def test_a_mirror_that_is_added_later_fills_from_state_and_moves_with_its_shards(db):
    app, order = declare(db.url, mirror=False)
    with start(app) as cluster:
        add_to_all(cluster, order, 1)
        add_to_all(cluster, order, 1)
        cluster.send(order.cancel("k0"))
        app, order = declare(db.url)
        cluster.restart(app=app)
        assert totals(db) == dict.fromkeys(KEYS[1:], 2)
        assert sum(table.rows for r in cluster.regions.values() for table in r.report().tables) == 11
        forbid_going_back(db)
        second = cluster.add_region()
        add_to_all(cluster, order, 1)
        cluster.stop_region(second, crash=True)
        add_to_all(cluster, order, 1)
        assert totals(db) == dict.fromkeys(KEYS, 4) | {"k0": 2}


@pytest.mark.parametrize(
    ("statements", "then"),
    [
        (["DELETE FROM orders"], "a write"),
        (["DELETE FROM orders"], "a wait"),
        (["DROP TABLE orders"], "a restart"),
        (["DELETE FROM streamshard_positions", "DELETE FROM orders"], "a wait"),
        (["DROP TABLE orders", "DROP TABLE streamshard_positions"], "a write"),
    ],
)
def test_an_emptied_database_is_filled_again(db, statements, then):
    app, order = declare(db.url)
    with start(app, regions=2) as cluster:
        add_to_all(cluster, order, 3)
        db(*statements)
        if then == "a write":
            cluster.send(order.add("k0", 0, "again"))
        elif then == "a restart":
            cluster.restart()
        cluster.advance(1)
        assert totals(db) == dict.fromkeys(KEYS, 3)


def test_a_table_that_its_entities_left_empty_is_not_filled_again(db):
    app, order = declare(db.url)
    with start(app, regions=2) as cluster:
        add_to_all(cluster, order, 3)
        owners = db("SELECT owner FROM streamshard_positions ORDER BY topic, partition")
        for key in KEYS:
            cluster.send(order.cancel(key))
        cluster.advance(5)
        cluster.send(order.add("k0", 1))
        assert db("SELECT owner FROM streamshard_positions ORDER BY topic, partition") == owners


def test_a_deletion_that_was_compacted_away_still_removes_the_row_and_none_goes_back(db):
    app, order = declare(db.url)
    with start(app) as cluster:
        for _ in range(3):
            add_to_all(cluster, order, 1)
        forbid_going_back(db)
        cluster.restart(app=declare(db.url, mirror=False)[0])
        cluster.send(order.cancel("k0"))
        for _ in range(2):
            cluster.advance(2 * 86_400)
            cluster.kafka.compact()
        assert b"k0" not in {record.key() for fetched in _changelog(cluster) for record in fetched.records}
        cluster.restart(app=app)
        assert totals(db) == dict.fromkeys(KEYS[1:], 3)


def _changelog(cluster):
    return scan(
        cluster.kafka.connect("reader"), cluster.clock, [("shop.Order.changelog", n) for n in range(3)]
    )


def test_a_fill_of_one_shard_keeps_the_windows_of_the_others(lite):
    app = App("bi", shards=3)

    @app.entity(window=Tumbling(3600))
    class Hourly(Entity):
        count: int = 0

        @op
        def add(self) -> None:
            self.count += 1

    app.mirror(Hourly, to=lite.url, table="hourly")
    with start(app) as cluster:
        for key in KEYS:
            cluster.send(Hourly.add(key))
        lite("UPDATE streamshard_positions SET next_offset = NULL WHERE partition = 0 AND topic LIKE '%log'")
        cluster.restart()
        assert {row["key"] for row in cluster.rows("hourly")} == {
            f"{k}@2025-01-01T00:00:00.000Z" for k in KEYS
        }
        cluster.advance(2 * 3600)
        assert cluster.rows("hourly") == []


def test_after_a_reset_the_table_holds_only_the_new_entities(db):
    app, order = declare(db.url)
    with start(app) as cluster:
        add_to_all(cluster, order, 7)
        cluster.stop_region("region-1")
        kafka = cluster.kafka.connect("admin")
        reset.reset(kafka, reset.snapshot(kafka, cluster.clock, app))
        cluster.add_region("other")
        with Client(app, kafka=kafka, clock=cluster.clock) as client:
            client.call(order.add("k3", 1))
        cluster.advance(1)
        assert totals(db) == {"k3": 1}


def test_a_table_with_rows_of_its_own_is_refused_and_left_alone(db):
    db('CREATE TABLE orders ("key" TEXT PRIMARY KEY)', "INSERT INTO orders VALUES ('mine')")
    with pytest.raises(
        ConfigurationError, match="mirror into orders: The table has rows that no mirror wrote"
    ):
        start(declare(db.url)[0])
    assert db("SELECT * FROM orders") == [("mine",)]


@pytest.mark.parametrize("to", ["postgresql://nobody@127.0.0.1:1/never", Secret("NOT_SET_ANYWHERE")])
def test_a_cluster_writes_to_sqlite_in_place_of_a_server(to):
    app, order = declare(to)
    with Cluster(app) as cluster:
        cluster.send(order.add("a", 2, "x"))
        assert cluster.rows("orders") == [{"key": "a", "total": 2, "note": "x"}]
