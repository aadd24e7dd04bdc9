"""Repairs go through the mailbox, are checked, and leave a record."""

from datetime import date
from decimal import Decimal

import pytest

from streamshard import App, Call, Entity, InvalidValue, OperationError, RepairConflict, Unavailable, op
from streamshard.testing import Cluster
from tests.support.customers import ORDERS, Address, Customer, Go, Till, app, hold


def test_repair_sets_only_its_fields_and_records_who_did_it(cluster):
    cluster.call(Customer.register("ann", "ann@example.com"))
    fields = {"balance": 70, "rate": Decimal("1.10"), "born": date(2000, 1, 2), "address": Address("Bern")}
    done = cluster.repair(Customer, "ann", fields, expect={"balance": 0, "address": None}, by="bob")
    assert cluster.call(Customer.deposit("ann", 1)) == 71
    cluster.restart(crash=True, lose_disks=True)
    found = cluster.read(Customer, "ann")
    assert (found.email, str(found.rate), found.address) == ("ann@example.com", "1.10", Address("Bern"))
    (record,) = cluster.repairs(Customer, "ann")
    assert (record.by, record.action, record.key, done.created) == ("bob", "set", "ann", False)
    assert record.before == done.before == {"balance": 0, "rate": "0", "born": None, "address": None}
    assert record.after == {"balance": 70, "rate": "1.10", "born": "2000-01-02", "address": {"city": "Bern"}}
    assert 0 <= (cluster.now - record.at).total_seconds() < 60


def test_repair_waits_for_a_transaction_and_compares_with_what_that_leaves(cluster):
    cluster.send(hold("h", "ann"))
    cluster.send(Call.named("Customer", "$repair", "ann", {"set": {"balance": 50}, "expect": {"balance": 7}}))
    cluster.send(Customer.deposit("ann", 1))
    assert cluster.read(Customer, "ann") is None
    cluster.notify(hold, "h", Go)
    assert cluster.read(Customer, "ann").balance == 51


def test_unmet_expectation_changes_nothing(cluster):
    with pytest.raises(RepairConflict, match="does not exist"):
        cluster.repair(Till, "t", {"total": 1}, expect={"total": 0})
    cluster.call(Till.add("t", 5))
    with pytest.raises(RepairConflict, match="has total = 5, not 4"):
        cluster.repair(Till, "t", {"total": 1}, expect={"total": 4})
    assert (cluster.read(Till, "t").total, list(cluster.repairs())) == (5, [])


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"email": "x", "balance": "many"}, "Customer.balance"),
        ({"balanse": 1}, "Did you mean 'balance'"),
        ({"balance": -1_001}, "Customer.balance"),
        ({"prices": {"length": 3}}, "by its length"),
        ({}, "at least one field"),
    ],
)
@pytest.mark.parametrize("entity", [Customer, "Customer"])
def test_what_does_not_fit_the_type_is_refused(cluster, entity, fields, text):
    with pytest.raises((InvalidValue, OperationError), match=text):
        cluster.repair(entity, "ann", fields)
    assert cluster.read(Customer, "ann") is None


def test_repair_with_an_id_takes_effect_once(cluster):
    first = cluster.repair(Till, "t", {"total": 10}, id="r-1")
    cluster.call(Till.add("t", 1))
    assert (cluster.repair(Till, "t", {"total": 10}, id="r-1"), first.created) == (first, True)
    assert cluster.read(Till, "t").total == 11


def test_collection_is_replaced_as_a_whole(cluster):
    cluster.call(Customer.register("ann", "old"))
    cluster.repair(Customer, "ann", {"notes": ["a", "b"], "prices": {"tea": 3}})
    assert [note for _, note in cluster.items(Customer, "ann", "notes")] == ["a", "b"]
    assert cluster.items(Customer, "ann", "prices") == [("tea", 3)]


def test_delete_removes_state_items_and_timers(cluster):
    cluster.call(Customer.register("ann", "old"))
    cluster.call(Customer.remind("ann", "", 60))
    assert (cluster.delete(Customer, "ann", by="bob"), cluster.delete("Customer", "ann")) == (True, False)
    cluster.advance(120)
    assert (cluster.read(Customer, "ann"), cluster.items(Customer, "ann", "notes")) == (None, [])
    assert [(each.action, each.by) for each in cluster.repairs()] == [("delete", "bob")]


def test_repair_reaches_an_entity_that_cannot_start_and_renews_what_it_derived():
    meters = App("meters", shards=1)

    @meters.entity
    class Meter(Entity):
        divisor: int = 1

        def on_start(self) -> None:
            self._share = 100 // self.divisor

        @op
        def share(self) -> int:
            return self._share

    with Cluster(meters) as cluster:
        assert cluster.call(Meter.share("m")) == 100
        cluster.repair(Meter, "m", {"divisor": 0})
        with pytest.raises(OperationError, match="division"):
            cluster.call(Meter.share("m"))
        cluster.repair(Meter, "m", {"divisor": 4})
        assert cluster.call(Meter.share("m")) == 25


def test_repairs_wait_for_the_new_format():
    with Cluster(app, settings={"max_format": 1}) as cluster:
        for attempt in (cluster.delete, cluster.erase):
            with pytest.raises(Unavailable, match="later format"):
                attempt(Till, "t")
        cluster.upgrade()
        assert cluster.repair(Till, "t", {"total": 1}).created


def test_discarded_letter_is_never_sent_again(cluster):
    for key in ("ann", "bob"):
        cluster.send(Customer.deposit(key, -1))
    assert (cluster.discard(key="ann"), cluster.discard(key="ann"), cluster.redrive(key="ann")) == (1, 0, 0)
    assert [letter.key for letter in cluster.dead_letters()] == [b"bob"]


def test_redrive_mends_the_given_arguments_and_keeps_the_others(cluster):
    cluster.send(Customer.deposit("ann", -1, "rent"), id="d-1")
    assert cluster.redrive(args={"amount": "many"}) == 0
    assert cluster.redrive(args={"amount": -2}) == 1
    assert [letter.cause for letter in cluster.dead_letters()] == ["-2 is negative: rent"]
    cluster.send(Call.named("Customer", "deposit", "ann", {"amuont": 5}))
    cluster.feed(ORDERS, {"sum": 5})
    assert cluster.redrive(args={"amount": 5}) == 3
    assert (cluster.read(Customer, "ann").balance, cluster.read(Till, "shop").total) == (10, 5)
