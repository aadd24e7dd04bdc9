"""A sink writes each committed record of its topic exactly once."""

from dataclasses import dataclass, replace
from datetime import time
from typing import NotRequired, TypedDict

import pydantic
import pytest

from streamshard import App
from streamshard.sql import batches, follower, writer
from streamshard.sql.batches import Batch
from streamshard.sql.positions import Fenced
from streamshard.wire.records import Fetched
from tests.support.orders import Step, declare, start


def steps(db):
    return db('SELECT "order", total FROM steps ORDER BY 1, 2')


def follower_of(region):
    return region.sql_tables._lanes[-1].follower


def test_it_appends_from_the_beginning_and_once_through_crashes(db):
    app, order = declare(db.url, mirror=False)
    with start(app, regions=2) as cluster:
        cluster.send(order.add("a", 1))
        cluster.restart(app=declare(db.url, mirror=False, sink=True)[0])
        for _ in range(2):
            cluster.send(order.add("a", 0))
            cluster.send(order.add("b", 1))
            cluster.restart(crash=True, lose_disks=True)
        assert steps(db) == [("a", 1)] * 3 + [("b", 1), ("b", 2)]


def test_with_a_key_the_last_record_wins(db):
    app, order = declare(db.url, mirror=False, sink=True, key="order")
    with start(app) as cluster:
        for key in "abab":
            cluster.send(order.add(key, 2), wait=False)
        cluster.send(order.add("a", 1))
        assert steps(db) == [("a", 5), ("b", 4)]


def test_a_commit_whose_answer_is_lost_is_not_repeated(db, monkeypatch):
    app, order = declare(db.url, mirror=False, sink=True)
    write, lost = writer.Writer.write, []

    def write_and_lose_the_answer(self, batch, *rest):
        write(self, batch, *rest)
        if batch and not lost:
            lost.append(batch)
            raise writer.Unavailable("The connection broke.")

    monkeypatch.setattr(writer.Writer, "write", write_and_lose_the_answer)
    with start(app) as cluster:
        cluster.send(order.add("a", 1))
        cluster.send(order.add("a", 1))
        assert lost
        assert steps(db) == [("a", 1), ("a", 2)]


def test_a_former_owner_can_neither_write_nor_claim(db):
    app, order = declare(db.url, mirror=False, sink=True)
    with start(app) as cluster:
        cluster.send(order.add("a", 1))
        former = follower_of(cluster.regions["region-1"])
        held = list(former._positions.values())
        cluster.restart(crash=True)
        record = cluster.kafka._broker.topic("shop-steps").logs[cluster.core.shard_of("a")].records[0]
        with pytest.raises(Fenced):
            former.writer.write(Batch([Fetched("shop-steps", 0, [record])]), held)
        with pytest.raises(Fenced):
            former.writer.claim(held)
        assert steps(db) == [("a", 1)]


def test_a_dropped_table_is_written_again_and_a_purged_one_is_not(db):
    app, order = declare(db.url, mirror=False, sink=True)
    with start(app) as cluster:
        cluster.send(order.add("a", 1))
        db("DELETE FROM steps")
        cluster.send(order.add("a", 1))
        assert steps(db) == [("a", 2)]
        db("DROP TABLE steps")
        cluster.advance(1)
        assert steps(db) == [("a", 1), ("a", 2)]


def test_an_app_may_be_only_sinks_and_they_follow_new_partitions(db):
    app = App("bi", shards=2)
    app.sink("north", Step, to=db.url, table="steps")
    app.sink("south", Step, to=db.url, table="steps")
    with start(app) as cluster:
        cluster.feed("north", {"order": "n", "total": 1, "other": True})
        cluster.kafka.connect("admin").admin.add_partitions("south", 5)
        cluster.feed("south", {"order": "s", "total": 2}, partition=4)
        cluster.advance(1)
        assert steps(db) == [("n", 1), ("s", 2)]


def test_records_that_retention_deleted_unwritten_stop_it_until_the_gap_is_accepted(lite):
    app, order = declare(lite.url, mirror=False, sink=True, shards=1)
    with start(app) as cluster:
        cluster.restart(app=declare(lite.url, mirror=False, shards=1)[0])
        cluster.send(order.add("a", 1))
        admin = cluster.kafka.connect("admin").admin
        admin.delete_before(admin.end_offsets([("shop-steps", 0)]))
        cluster.restart(app=app)
        assert cluster.call(order.add("a", 1)) == 2
        assert "skip_missing_input" in cluster.regions["region-1"].report().tables[0].problem
        cluster.settings = replace(cluster.settings, skip_missing_input=True)
        cluster.restart()
        assert steps(lite) == [("a", 2)]


@dataclass
class Picky:
    total: int

    def __post_init__(self):
        assert self.total != 13


def test_records_that_are_no_rows_become_dead_letters(db):
    app = App("bi", shards=1)
    app.sink("totals", Picky, to=db.url, table="picky")
    with start(app) as cluster:
        for value in [{"total": 1}, b"{", None, {"total": "x"}, {"total": 13}, {"total": 2}]:
            cluster.feed("totals", value, wait=False)
        assert [(letter.topic, letter.offset) for letter in cluster.dead_letters()] == [
            ("totals", offset) for offset in (1, 2, 3, 4)
        ]
        assert db("SELECT total FROM picky ORDER BY 1") == [(1,), (2,)]


def test_a_backlog_of_many_batches_arrives_whole_around_a_bad_record(db, monkeypatch):
    for module in (batches, follower):
        monkeypatch.setattr(module, "BATCH_RECORDS", 20)
    app = App("bi", shards=2)
    app.sink("totals", Picky, to=db.url, table="picky")
    with start(app) as cluster:
        for total in range(200):
            cluster.feed("totals", {"total": total}, partition=total % 2, wait=False)
        assert len(cluster.dead_letters()) == 1
        assert db("SELECT total FROM picky ORDER BY 1") == [(total,) for total in range(200) if total != 13]


class Sparse(TypedDict):
    name: str
    opens: NotRequired[time]


class Model(pydantic.BaseModel):
    name: str
    opens: time | None = None


@pytest.mark.parametrize("row_type", [Sparse, Model])
def test_a_row_may_be_a_typed_dict_or_a_model(db, row_type):
    app = App("bi", shards=1)
    app.sink("shops", row_type, to=db.url, table="shops", key="name")
    with start(app) as cluster:
        cluster.feed("shops", {"name": "a"})
        cluster.feed("shops", {"name": "b", "opens": "09:30:00"})
        assert db("SELECT * FROM shops ORDER BY 1") == [("a", None), ("b", "09:30:00")]
