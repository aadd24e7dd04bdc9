"""Clients page through a collection, from its region or straight from Kafka."""

from datetime import timedelta
from decimal import Decimal

import pytest

from streamshard import App, Entity, InvalidValue, OperationError, op
from streamshard.engine.entities import item_queries
from streamshard.model.collections import map as map_module
from streamshard.testing import Cluster
from streamshard.wire import messages, replies
from tests.support.library import START, Loan, Reader, app


def stop_regions(cluster):
    cluster.stop_region(*cluster.regions)
    cluster.advance(2)


@pytest.fixture(params=["running", "stopped"])
def cluster(request, monkeypatch):
    monkeypatch.setattr(item_queries, "_MOST_ITEMS", 4)
    monkeypatch.setattr(map_module, "FEW", 2)
    with Cluster(app) as cluster:
        for key in ("ann", "anna"):
            cluster.call(Reader.borrow(key, 20))
        cluster.call(Reader.forget("ann", 3, 12))
        if request.param == "stopped":
            stop_regions(cluster)
        yield cluster


def hour(number):
    return START + timedelta(hours=number)


def test_pages_join_up_in_both_directions(cluster):
    numbers = [0, 1, 2, *range(12, 20)]
    visits = [(hour(number), number) for number in numbers]
    assert cluster.items(Reader, "ann", "visits") == visits
    assert cluster.items(Reader, "ann", "visits", reverse=True, limit=9) == visits[::-1][:9]
    assert (
        cluster.items(Reader, "ann", "visits", start=hour(2), stop=hour(18), reverse=True)
        == visits[2:-2][::-1]
    )
    assert cluster.items(Reader, "ann", "loans", limit=1) == [(3, Loan("t3", Decimal("0.50")))]
    assert [key for key, _ in cluster.items(Reader, "ann", "shelf", start=("a", 15), stop=("b",))] == [
        ("a", 16),
        ("a", 18),
    ]
    assert cluster.items(Reader, "ann", "loans", limit=0) == cluster.items(Reader, "nobody", "loans") == []


def test_type_s_name_gives_json_forms(cluster):
    assert cluster.items("Reader", "ann", "loans", start=19) == [(19, {"title": "t19", "fee": "0.50"})]
    for start in (hour(19), "2025-01-01T19:00:00Z"):
        assert cluster.items("Reader", "ann", "visits", start=start) == [("2025-01-01T19:00:00Z", 19)]
    assert cluster.read("Reader", "ann")["visits"] == {"length": 11}


@pytest.mark.parametrize(
    ("entity", "field", "options", "cause"),
    [
        (Reader, "loan", {}, "Reader has no collection 'loan'. It has: loans, visits, shelf"),
        ("Reader", "loan", {}, "Reader has no collection 'loan'"),
        (Reader, "loans", {"start": "3"}, "expected int, got str"),
        ("Reader", "loans", {"start": "3"}, "expected int, got str"),
        (Reader, "loans", {"limit": -1}, "limit must be a whole number"),
    ],
)
def test_bad_question_names_its_fault(cluster, entity, field, options, cause):
    with pytest.raises(InvalidValue, match=cause):
        cluster.items(entity, "ann", field, **options)


def test_page_of_large_items_fits_in_a_record():
    with Cluster(app) as cluster:
        cluster.call(Reader.borrow("ann", 3, 999_000))
        assert [len(loan.title) for _, loan in cluster.items(Reader, "ann", "loans")] == [999_002] * 3


def test_any_program_can_ask_in_json(monkeypatch):
    monkeypatch.setattr(item_queries, "_MOST_ITEMS", 2)
    with Cluster(app) as cluster:

        def ask(**arguments):
            return replies.parse(cluster.request("Reader", "ann", messages.named("$items", arguments)))

        cluster.call(Reader.borrow("ann", 3))
        first = ask(field="shelf")
        assert first["items"] == [[["a", 0], "t0"], [["a", 2], "t2"]]
        assert ask(field="shelf", after=first["after"]) == {"items": [[["b", 1], "t1"]], "after": None}
        for bad in (
            {"field": "shelf", "after": 5},
            {"field": "shelf", "start": 5},
            {"limit": 1},
            {"filed": ""},
        ):
            with pytest.raises(OperationError, match="InvalidValue"):
                ask(**bad)


def test_list_that_has_not_been_converted_yet_is_read_as_a_log():
    old = App(app.name, shards=2)

    @old.entity(name="Reader")
    class Before(Entity):
        loans: list[Loan] = []

        @op
        def borrow(self, count: int) -> None:
            self.loans += [Loan(f"t{number}", Decimal(1)) for number in range(count)]

    with Cluster(old) as cluster:
        cluster.call(Before.borrow("ann", 2))
        cluster.restart(app=app)
        stop_regions(cluster)
        assert cluster.items(Reader, "ann", "loans", start=1) == [(1, Loan("t1", Decimal(1)))]
        assert cluster.items("Reader", "ann", "loans", start=1) == [(1, {"title": "t1", "fee": "1"})]
