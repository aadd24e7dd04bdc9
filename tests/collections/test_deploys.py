from dataclasses import field as dataclass_field
from dataclasses import make_dataclass
from decimal import Decimal
from uuid import UUID, uuid4

import pytest

from streamshard import App, ConfigurationError, Entity, Log, Map, OperationError, field, op
from streamshard.testing import Cluster
from tests.collections.support import stored_items

Order = make_dataclass("Order", [("cents", int), ("note", str, "")])
Bare = make_dataclass("Order", [("cents", int)])
Priced = make_dataclass("Order", [("euros", Decimal)])
Tagged = make_dataclass("Order", [("id", UUID, dataclass_field(default_factory=uuid4))], bases=(Order,))
seen = []


def release(fields, **options):
    """`fields` has a hint for each name, or a hint and a default."""

    def run(self, code: str) -> None:
        exec(code, {**globals(), "self": self})

    declared = {name: each if isinstance(each, tuple) else (each,) for name, each in fields.items()}
    body = {name: each[1] for name, each in declared.items() if each[1:]}
    body |= {"__annotations__": {name: each[0] for name, each in declared.items()}}
    app = App("shop", shards=1)
    app.entity(**options)(
        type("Customer", (Entity,), body | {"run": op(run), "look": op(readonly=True)(run)})
    )
    return app


def customer(cluster):
    return cluster.app.entities["Customer"].cls


def run(cluster, code, operation="run"):
    cluster.call(getattr(customer(cluster), operation)("erika", code))


def items(cluster, name="orders", **options):
    return cluster.items(customer(cluster), "erika", name, **options)


@pytest.fixture
def cluster():
    seen.clear()
    with Cluster(release({"orders": Log[Order]})) as cluster:
        run(cluster, "self.orders.extend([Order(1), Order(2, 'x'), Order(3)]); self.orders.popleft()")
        yield cluster


def test_list_and_dict_become_collections_with_no_declaration():
    old = release({"orders": (list[Order], []), "counts": (dict[str, int], {})})
    with Cluster(old) as cluster:
        run(cluster, "self.orders += [Order(1), Order(2)]; self.counts = {'b': 2, 'a': 1}")
        cluster.restart(app=release({"orders": Log[Order], "counts": Map[str, int]}))
        run(cluster, "assert self.orders.last() == (1, Order(2)) and list(self.counts) == ['a', 'b']", "look")
        assert (items(cluster, start=1), stored_items(cluster)) == ([(1, Order(2))], {})
        assert len(cluster.read(customer(cluster), "erika").counts) == 2
        run(cluster, "self.orders.get(0).note = 'x'")
        assert len(stored_items(cluster)) == 2
        cluster.restart(lose_disks=True)
        run(cluster, "assert self.orders.append(Order(3)) == 2; self.counts['c'] = self.counts.pop('a')")
        assert items(cluster) == [(0, Order(1, "x")), (1, Order(2)), (2, Order(3))]
        assert items(cluster, "counts") == [("b", 2), ("c", 1)]
        new = cluster.app
        cluster.restart(app=old)
        cluster.send(customer(cluster).run("erika", "self.orders.append(Order(4))"))
        assert cluster.status(customer(cluster), "erika").waiting.startswith("newer code")
        cluster.restart(app=new)
        assert items(cluster, start=3) == [(3, Order(4))]


def test_renamed_collection_keeps_its_items_where_they_are(cluster):
    before = stored_items(cluster)
    cluster.restart(app=release({"history": (Log[Order], field(was="orders"))}))
    run(cluster, "assert self.history.append(Order(4)) == 3")
    assert items(cluster, "history") == [(1, Order(2, "x")), (2, Order(3)), (3, Order(4))]
    assert before.items() < stored_items(cluster).items()


@pytest.mark.parametrize("fields", [{}, {"others": Log[Order]}])
def test_items_of_a_dropped_collection_are_removed(cluster, fields):
    cluster.restart(app=release(fields, dropped=["orders"]))
    run(cluster, "pass")
    assert not stored_items(cluster, b"vx")


def test_field_of_an_item_can_be_dropped(cluster):
    cluster.restart(app=release({"orders": Log[Bare]}, dropped=["orders.note"]))
    assert items(cluster) == [(1, Bare(2)), (2, Bare(3))]


def test_items_are_migrated_one_by_one(cluster):
    to_euros = field(migrate=lambda old, version: {"euros": Decimal(old["cents"] * version) / 100})
    cluster.restart(app=release({"orders": (Log[Priced], to_euros)}, version=2))
    run(cluster, "self.orders.get(1).euros += 1")
    assert items(cluster) == [(1, Priced(Decimal("1.02"))), (2, Priced(Decimal("0.03")))]


@pytest.mark.parametrize(
    ("migrate", "orders", "others"),
    [
        (lambda old, _: old | {"count": len(old["orders"])}, [2, 3], []),
        (lambda old, _: {"count": 2}, [2, 3], []),
        (lambda old, _: {"count": 2, "others": old["orders"]}, [], [2, 3]),
        (lambda old, _: {"count": 2, "orders": [{"cents": 9}]}, [9], []),
    ],
)
def test_migrate_may_leave_move_or_replace_a_collection(cluster, migrate, orders, others):
    fields = {"orders": Log[Order], "others": Log[Order], "count": (int, 0)}
    cluster.restart(app=release(fields, version=2, migrate=migrate))
    run(cluster, "self.count += 1; seen.extend([o.cents for o in log] for log in (self.orders, self.others))")
    assert (seen, cluster.read(customer(cluster), "erika").count) == ([orders, others], 3)
    assert len(stored_items(cluster)) == (0 if orders == [9] else 2)


def test_migrate_that_reads_items_is_told_how_to_convert_them(cluster):
    migrate = lambda old, _: {"orders": list(old["orders"])}  # noqa: E731
    cluster.restart(app=release({"orders": Log[Order]}, version=2, migrate=migrate))
    with pytest.raises(OperationError, match=r"orders = field\(migrate=...\)"):
        run(cluster, "pass")


@pytest.mark.parametrize(
    ("fields", "options", "cause"),
    [
        ({}, {}, r'dropped=\["orders"\]'),
        ({"orders": Log[Bare]}, {}, r'Customer.orders.note is stored.*dropped=\["orders.note"\]'),
        ({"orders": Log[int]}, {"version": 2, "migrate": dict}, r"orders = field\(migrate=...\)"),
        ({"orders": Map[int, Order]}, {}, r"stored as Log\[Order\], but is now a Map by int"),
        ({"orders": (list[Order], [])}, {}, r"but is now list\[Order\]"),
    ],
)
def test_deploy_that_would_lose_items_is_refused(cluster, fields, options, cause):
    with pytest.raises(ConfigurationError, match=cause):
        cluster.add_region(app=release(fields, **options))


def test_older_code_waits_at_an_item_that_it_would_spoil(cluster):
    old, new = cluster.app, release({"orders": Log[Tagged]})
    cluster.restart(app=new)
    run(cluster, "self.orders.append(Tagged(4))")
    cluster.restart(app=old)
    cluster.send(customer(cluster).run("erika", "self.orders.get(3).cents += 1"))
    assert "newer release" in cluster.status(customer(cluster), "erika").waiting
    cluster.restart(app=new)
    cluster.advance(5)
    assert items(cluster, start=3)[0][1].cents == 5


@pytest.mark.parametrize("first", ["look", "fail", "client"])
def test_added_field_of_an_item_keeps_the_first_value_that_was_seen(cluster, first):
    cluster.restart(app=release({"orders": Log[Tagged]}))
    if first == "client":
        seen.append(items(cluster)[0][1].id)
    elif first == "look":
        run(cluster, "seen.append(self.orders.get(1).id)", "look")
    else:
        with pytest.raises(OperationError):
            run(cluster, "seen.append(self.orders.get(1).id); 1 / 0")
    cluster.restart(lose_disks=True)
    assert [items(cluster)[0][1].id] == seen
