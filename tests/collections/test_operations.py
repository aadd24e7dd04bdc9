import asyncio
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamshard import (
    App,
    DeclarationError,
    Entity,
    Log,
    Map,
    OperationError,
    StreamshardError,
    op,
)
from streamshard.engine.state import collections
from streamshard.errors import StoreError
from streamshard.model.collections import buffer
from streamshard.testing import Cluster
from streamshard.testing.store import MemoryStore
from tests.codec.strategies import seeded
from tests.collections.support import stored_items

app = App("shop", shards=2)
seen = []


@dataclass
class Order:
    cents: int
    tags: list[str] = field(default_factory=list)


@app.entity(ttl=timedelta(days=1))
class Customer(Entity):
    name: str = ""
    orders: Log[Order]
    counts: Map[str, int]
    visits: Map[tuple[str, datetime], bytes]

    @op
    def run(self, code: str) -> None:
        exec(code, {**globals(), "self": self})

    @op(readonly=True)
    def look(self, code: str) -> None:
        self.run(code)

    @op(concurrency=2)
    def threaded(self, code: str) -> None:
        self.run(code)


@pytest.fixture
def cluster():
    seen.clear()
    with Cluster(app) as cluster:
        yield cluster


def run(cluster, code, operation=Customer.run):
    cluster.call(operation("erika", code))


def items(cluster, name, **options):
    return cluster.items(Customer, "erika", name, **options)


TEXT, NUMBER = st.text("a\0\x01é😀\uffff", max_size=3), st.integers(-(2**63), 2**63 - 1)
BYTES = st.lists(st.sampled_from([0, 1, 255]), max_size=3).map(bytes)
TIMES = st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=st.just(timezone(timedelta(hours=2))))


@seeded(60)
@given(st.data())
def test_keys_sort_as_python_sorts_them(data):
    kinds = st.sampled_from([TEXT, NUMBER, BYTES, TIMES, st.uuids(), st.dates()])
    parts = data.draw(st.lists(kinds, min_size=1, max_size=3))
    keys = data.draw(st.lists(parts[0] if len(parts) == 1 else st.tuples(*parts), unique=True))
    assert list(Map(dict.fromkeys(keys))) == sorted(keys)


def test_range_of_tuple_keys_may_end_at_their_first_parts(cluster):
    run(cluster, "for shop in ('a', 'ab', 'b'): self.visits[shop, self.ctx.now] = b'x'")
    run(cluster, "seen.extend(key[0] for key, _ in self.visits.range(('a',), ('b',)))")
    assert seen == ["a", "ab"]
    assert items(cluster, "visits", start=("ab",), limit=1) == [(("ab", cluster.now), b"x")]


@pytest.mark.parametrize("operation", [Customer.run, Customer.threaded])
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (
            "self.orders.get(0).tags.append('x'); self.orders.popleft(); self.counts.clear(); 1 / 0",
            "division",
        ),
        ("self.counts[1] = 1", r"Customer.counts \(the key\): expected str, got int"),
        ("self.counts['b'] = 1.5", "expected int, got float"),
        ("self.orders.get(0).cents = 'free'", "cents: expected int"),
        ("self.visits['a', datetime(2025, 1, 1)] = b''", "naive"),
        ("self.visits[('a',)] = b''", r"expected tuple\[str, datetime\]"),
        ("self.counts['k' * 1025] = 1", "1,025 bytes, and the limit is 1,024"),
        ("self.orders.append(Order(1, ['x' * 10**6]))", "1,000,0.. bytes, and the limit is 1,000,000"),
        (
            "self.orders.extend([Order(1, ['x' * 10**5])] * 700)",
            "70,0..,... bytes, and the limit is 67,108,864",
        ),
        ("for n in range(10**9): self.visits[str(n), self.ctx.now] = bytes(10**5)", "limit is 67,108,864"),
        ("self.orders[0]", "not subscriptable"),
        ("self.orders.trim(-1)", "keep must be a whole number"),
        ("self.orders = 5", "expected a Log or a list"),
        ("del self.orders", "was deleted"),
        ("self.counts['b'] = 1; self.name = 'x' * 10**6", "in a Log and a dict in a Map"),
    ],
)
def test_failed_operation_leaves_its_collections_as_they_were(cluster, operation, code, cause):
    run(cluster, "self.orders.append(Order(5)); self.counts['a'] = 1")
    with pytest.raises(OperationError, match=cause):
        run(cluster, code, operation)
    run(
        cluster, "assert self.orders == [Order(5)] and self.counts == {'a': 1} and not self.visits", operation
    )


def test_readonly_operation_reads_items_and_cannot_change_them(cluster):
    run(cluster, "assert not self.orders and self.counts.get('a') is None", Customer.look)
    assert cluster.read(Customer, "erika") is None
    run(cluster, "self.orders.append(Order(5))")
    run(cluster, "seen.append(self.orders.last())", Customer.look)
    assert seen == [(0, Order(5))]
    with pytest.raises(OperationError, match="readonly"):
        run(cluster, "self.orders.get(0).tags.append('x')", Customer.look)


def test_item_that_changes_after_it_was_added_is_stored_as_it_ends(cluster):
    run(cluster, "order = Order(1); self.orders.append(order); order.cents = 2; self.orders.append(order)")
    run(cluster, "self.orders.get(0).cents = 3")
    assert items(cluster, "orders") == [(0, Order(3)), (1, Order(2))]


def test_long_scan_keeps_only_the_items_that_the_operation_still_holds(cluster, monkeypatch):
    monkeypatch.setattr(buffer, "_MOST_WATCHED", 10)
    run(cluster, "self.orders.extend(Order(n) for n in range(200))")
    run(
        cluster,
        "order, tags, pair = self.orders.get(0), self.orders.get(1).tags, next(self.orders.range(2))\n"
        "self.orders.get(3).cents = -3\n"
        "assert sum(1 for _ in self.orders) == 200 and len(self.orders._buffer._live) < 40\n"
        "order.cents = -1; tags.append('x'); pair[1].cents = -2",
    )
    assert [order for _, order in items(cluster, "orders", limit=4)] == [
        Order(-1),
        Order(1, ["x"]),
        Order(-2),
        Order(-3),
    ]


def test_scan_meets_what_is_added_ahead_of_it(cluster):
    run(cluster, "self.counts = {'b': 0, 'd': 0, 'f': 0}")
    run(
        cluster, "for k in self.counts: seen.append(k); self.counts.update(a=0, c=0); self.counts.pop('d', 0)"
    )
    assert seen == ["b", "c", "f"]


def test_operation_reads_and_writes_only_the_items_that_it_touches(cluster, monkeypatch):
    run(
        cluster,
        "self.orders.extend([Order(1)] * 500); self.counts.update(dict.fromkeys(map(str, range(500)), 0))",
    )
    before, reads, real = len(cluster.records("shop.engine")), [], MemoryStore.scan
    monkeypatch.setattr(MemoryStore, "scan", lambda *args: reads.extend(page := real(*args)) or page)
    run(
        cluster,
        "self.orders.append(Order(2)); self.orders.trim(500); self.counts['7'] += self.counts.last()[1] + 1",
    )
    assert sum(record.key[1:2] == b"v" for record in cluster.records("shop.engine")) == 1_003
    assert len(cluster.records("shop.engine")) - before < 10
    assert len(reads) < 10


def test_collection_ends_with_its_operation(cluster):
    for code in ("self._kept.append(Order(2))", "next(self._scan)", "len(self.counts); self._kept.clear()"):
        run(
            cluster, "self.orders.append(Order(1)); self._kept, self._scan = self.orders, self.orders.range()"
        )
        with pytest.raises(OperationError, match="has no items here"):
            run(cluster, code)


@pytest.mark.parametrize(
    ("code", "left"),
    [
        ("self.ctx.delete()", []),
        ("self.counts.clear()", []),
        ("assert self.counts.delete_range('0001', '2999') == 2998", ["0000", "2999"]),
    ],
)
def test_large_deletion_takes_effect_at_once_and_is_cleaned_up_in_batches(cluster, monkeypatch, code, left):
    monkeypatch.setattr(collections, "_CLEANED_AT_ONCE", 400)
    run(cluster, "self.counts.update({f'{n:04}': n for n in range(3000)})")
    sizes = []
    cluster.kafka.observe(lambda commit: sizes.append(sum(map(len, commit.records.values()))))
    cluster.send(Customer.run("erika", code), wait=False)
    run(cluster, "self.counts['0500'] = -1; seen.extend(self.counts)")
    cluster.restart(crash=True)
    assert seen == [key for key, _ in items(cluster, "counts")] == sorted([*left, "0500"])
    assert len(stored_items(cluster, b"vx")) == len(left) + 1
    assert 300 < max(sizes) < 420


def test_items_expire_with_their_entity_and_a_change_to_one_puts_that_off(cluster):
    for _ in range(2):
        run(cluster, "self.counts['a'] = self.counts.get('a', 0) + 1")
        cluster.advance(timedelta(hours=20))
    assert items(cluster, "counts") == [("a", 2)]
    cluster.advance(timedelta(hours=5))
    assert (items(cluster, "counts"), stored_items(cluster, b"vkx")) == ([], {})


def test_items_move_with_their_shard():
    with Cluster(app, regions=2, settings={"standby": True}) as cluster:
        for key in "abcdef":
            cluster.call(Customer.run(key, "self.counts[self.ctx.key] = 1"))
        cluster.stop_region(next(iter(cluster.regions)), crash=True)
        assert all(cluster.items(Customer, key, "counts") == [(key, 1)] for key in "abcdef")


def test_store_that_fails_under_an_operation_is_not_that_operation_s_fault(cluster, monkeypatch):
    run(cluster, "self.counts['a'] = 1")
    failures, real = [StoreError("The disk failed.")], MemoryStore.get

    def get(store, key):
        if key[1:2] == b"v" and failures:
            raise failures.pop()
        return real(store, key)

    monkeypatch.setattr(MemoryStore, "get", get)
    cluster.restart()
    run(cluster, "try: self.counts['a'] += 1\nexcept Exception: self.counts['b'] = 0")
    assert (items(cluster, "counts"), failures) == ([("a", 2)], [])


def test_change_waits_while_an_earlier_streamshard_may_be_running():
    with Cluster(app, settings={"max_format": 1}) as cluster:
        cluster.send(Customer.run("erika", "self.counts['a'] = 1"))
        assert (items(cluster, "counts"), stored_items(cluster, b"vkx")) == ([], {})
        cluster.upgrade()
        cluster.advance(5)
        assert items(cluster, "counts") == [("a", 1)]


def test_hooks_read_items_and_a_background_task_has_their_number():
    hooks = App("hooks", shards=1)

    @hooks.entity
    class Feed(Entity):
        lines: Log[str]

        def on_start(self):
            seen.append(list(self.lines))

        async def background(self):
            seen.append(len(self.lines))
            with pytest.raises(StreamshardError, match=r"client\.items"):
                self.lines.first()
            seen.append("refused")
            await asyncio.sleep(99)

    seen.clear()
    with Cluster(hooks) as cluster:
        cluster.put("k", Feed(lines=["a"]))
        cluster.start(Feed, "k")
        assert seen == [["a"], 1, "refused"]


def test_read_copy_knows_lengths_and_a_plain_instance_holds_items(cluster):
    customer = Customer(orders=[Order(1)])
    customer.counts["a"] = customer.orders.append(Order(2))
    cluster.put("erika", customer)
    read = cluster.read(Customer, "erika")
    assert (len(read.orders), len(read.counts), read != Customer()) == (2, 1, True)
    assert cluster.read("Customer", "erika")["orders"] == {"length": 2}
    with pytest.raises(StreamshardError, match=r"client\.items"):
        list(read.orders)
    assert items(cluster, "counts") == [("a", 1)]


@pytest.mark.parametrize(
    ("hint", "default", "cause"),
    [
        (Log, {}, "say what the Log holds"),
        (Map[float, int], {}, "float cannot be the key of a Map"),
        (Map[str | None, int], {}, "cannot be the key"),
        (Log[object], {}, "not a type that can be stored"),
        (Log[Log[int]], {}, "not a type that can be stored"),
        (Log[int], {"x": [1]}, "starts empty"),
    ],
)
def test_bad_declaration_is_refused_at_start_up(hint, default, cause):
    bad = App("bad")
    bad.entity(type("Bad", (Entity,), {"__annotations__": {"x": hint}, **default}))
    with pytest.raises(DeclarationError, match=cause):
        bad.prepare()
