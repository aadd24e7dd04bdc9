"""Columns keep values exactly, and follow the code as it changes."""

import json
import math
from dataclasses import astuple, dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, Flag
from typing import Literal
from uuid import UUID

import pytest

import streamshard
from streamshard import App, ConfigurationError, Entity, Json, Log, op
from tests.support.orders import declare, start


class Colour(Enum):
    RED = "red"


class Right(Flag):
    READ = 1
    WRITE = 2


@dataclass
class Line:
    price: Decimal


@dataclass
class Values:
    flag: bool = True
    count: int = -(2**63)
    ratio: float = 0.1 + 0.2
    endless: float = -math.inf
    text: str = "'); DROP TABLE t; -- %s :x \\ \n 😀"
    data: bytes = b"\0\xff"
    amount: Decimal = Decimal("12345678901234567890.12345678901234567890")
    id: UUID = UUID(int=7)  # noqa: RUF009
    day: date = date(1, 1, 1)
    at: datetime = datetime(2025, 3, 30, 1, 2, 3, 4, UTC)
    span: timedelta = timedelta(days=-400, microseconds=1)
    absent: int | None = None
    colour: Colour = Colour.RED
    rights: Right = Right.READ | Right.WRITE
    size: Literal[1, 2] = 2
    lines: list[Line] = field(default_factory=lambda: [Line(Decimal("1.10"))])
    extra: Json = "plain"
    either: int | str = 5


def sunk(url, row_type, table="t", **options):
    app = App("bi", shards=1)
    app.sink("rows", row_type, to=url, table=table, **options)
    return app


def test_postgres_has_each_value_in_its_own_type(pg):
    with start(sunk(pg.url, Values)) as cluster:
        cluster.feed("rows", Values())
    assert pg("SELECT * FROM t") == [(*astuple(Values())[:12], "red", 3, 2, [{"price": "1.10"}], "plain", 5)]
    types = dict(pg("SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 't'"))
    assert [types[name] for name in ("amount", "at", "lines")] == [
        "numeric",
        "timestamp with time zone",
        "jsonb",
    ]


def test_sqlite_has_text_where_it_would_round(lite):
    with start(sunk(lite.url, Values)) as cluster:
        cluster.feed("rows", Values())
        (row,) = cluster.rows("t")
    assert list(row.values())[:6] == list(astuple(Values())[:6])
    assert (row["amount"], row["at"]) == (str(Values.amount), "2025-03-30T01:02:03.000004+00:00")
    assert [json.loads(row[name]) for name in ("lines", "extra", "either")] == [
        [{"price": "1.10"}],
        "plain",
        5,
    ]


@pytest.mark.parametrize("name", ['we"ird; %s :x ?', "point", "Select"])
def test_any_name_is_quoted(db, name):
    row_type = make_dataclass("Row", [("order", str), ("Größe", int)])
    with start(sunk(db.url, row_type, name, key=["order"])) as cluster:
        cluster.feed("rows", {"order": "a", "Größe": 1})
        cluster.restart()
        cluster.feed("rows", {"order": "a", "Größe": 2})
        assert cluster.rows(name) == [{"order": "a", "Größe": 2}]
    assert db('SELECT count(*) FROM "{}"'.format(name.replace('"', '""'))) == [(1,)]


def test_a_schema_holds_the_table_and_its_positions(pg):
    pg('CREATE SCHEMA "B I"')
    with start(sunk(pg.url, Line, schema="B I")) as cluster:
        cluster.feed("rows", {"price": "1.5"})
    assert pg('SELECT * FROM "B I".t') == [(Decimal("1.5"),)]
    assert pg("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == [(0,)]


def test_a_new_field_adds_a_column_and_was_renames_one_and_none_is_dropped(db):
    old, order = declare(db.url)
    new = App("shop", shards=3)

    @new.entity(dropped=["note", "fail", "cancel", "add"])
    class Order(Entity):
        cents: int = streamshard.field(default=0, was="total")
        currency: str = "EUR"

        @op
        def touch(self) -> None:
            self.cents += 1

    new.mirror(Order, to=db.url, table="orders")
    with start(old) as cluster:
        cluster.send(order.add("a", 5, "kept"))
        cluster.restart(app=new)
        assert cluster.rows("orders") == [{"key": "a", "cents": 5, "note": "kept", "currency": "EUR"}]


def test_a_collection_is_no_column(lite):
    app = App("shop", shards=1)

    @app.entity
    class Customer(Entity):
        visits: Log[int]
        tags: list[str] = []

        @op
        def visit(self) -> None:
            self.visits.append(1)
            self.tags.append("new")

    app.mirror(Customer, to=lite.url, table="customers")
    with start(app) as cluster:
        cluster.send(Customer.visit("a"))
        assert cluster.rows("customers") == [{"key": "a", "tags": '["new"]'}]


def test_older_code_writes_to_the_column_that_newer_code_renamed(db):
    old = sunk(db.url, make_dataclass("Row", [("total", int)]))
    new = sunk(db.url, make_dataclass("Row", [("cents", int, field(metadata={"was": "total"}))]))
    with start(old) as cluster:
        cluster.restart(app=new)
        cluster.restart(app=old)
        cluster.feed("rows", {"total": 1})
        assert cluster.rows("t") == [{"cents": 1}]


def test_a_table_that_does_not_fit_is_refused_by_column_and_left_as_it_was(db):
    db("CREATE TABLE t (price REAL, name INTEGER, owner TEXT NOT NULL)")
    row_type = make_dataclass("Row", [("price", Decimal), ("name", str), ("added", int)])
    with pytest.raises(ConfigurationError, match="The sink into t: The table does not fit") as raised:
        start(sunk(db.url, row_type, key="name"))
    for said in ("price is REAL", "name is INTEGER", "owner is NOT NULL", "unique index on (name)"):
        assert said in str(raised.value)
    with pytest.raises(Exception, match="added"):
        db("SELECT added FROM t")


def test_a_time_without_a_zone_does_not_fit(pg):
    pg("CREATE TABLE t (at TIMESTAMP)")
    with pytest.raises(ConfigurationError, match="at is TIMESTAMP WITHOUT TIME ZONE"):
        start(sunk(pg.url, make_dataclass("Row", [("at", datetime)])))


def test_a_narrower_column_takes_what_it_can_hold_exactly(pg):
    pg("CREATE TYPE hue AS ENUM ('red')")
    pg("CREATE TABLE t (id SERIAL PRIMARY KEY, price NUMERIC(6, 2), n INTEGER, code VARCHAR(2), colour hue)")
    fields = [
        ("price", Decimal, Decimal(0)),
        ("n", int, 0),
        ("code", str, ""),
        ("colour", Colour, Colour.RED),
    ]
    with start(sunk(pg.url, make_dataclass("Row", fields))) as cluster:
        for value in [
            {"price": "1.005"},
            {"price": "10000"},
            {"n": 2**31},
            {"code": "abc"},
            {"price": "1.500"},
        ]:
            cluster.feed("rows", value, wait=False)
        assert [letter.offset for letter in cluster.dead_letters()] == [0, 1, 2, 3]
    assert pg("SELECT price, colour FROM t") == [(Decimal("1.50"), "red")]
