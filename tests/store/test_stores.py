"""One contract, for RocksDB and for the stores in memory."""

import contextlib

import pytest

from streamshard.errors import StoreError
from streamshard.store.rocks import RocksStores
from streamshard.testing.store import MemoryStores


@pytest.fixture(params=["memory", "rocks"])
def stores(request, tmp_path):
    return MemoryStores() if request.param == "memory" else RocksStores(tmp_path, 1 << 20)


@pytest.fixture
def store(stores):
    with contextlib.closing(stores.open(3)) as store:
        yield store


def test_write_applies_puts_and_deletions_under_their_prefixes(store):
    store.write([(b"a", {b"1": b"x", b"2": b""}), (b"b", {b"1": b"y"})])
    store.write([(b"a", {b"1": None, b"absent": None})])
    assert [store.get(key) for key in (b"a1", b"a2", b"b1", b"1")] == [None, b"", b"y", None]


def test_scan_is_ordered_and_stops_at_its_bound_and_its_limit_on_disk_too(store):
    entries = [(b"%05d" % number, b"v" * 100) for number in range(20_000)]
    store.write([(b"", dict(reversed(entries)))])
    store.flush()
    store.write([(b"", dict.fromkeys((key for key, _ in entries[1::2]), None))])
    assert store.scan(b"00100", b"00106", 10) == entries[100:106:2]
    assert store.scan(b"", b"\xff", 5_000) == entries[:10_000:2]
    assert store.scan(b"19999", b"\xff", 1) == []
    assert store.scan(b"00099", b"00106", 10, True) == entries[100:106:2][::-1]
    assert store.scan(b"", b"00106", 2, True) == [entries[104], entries[102]]
    assert store.scan(b"00101", b"00102", 1, True) == []


def test_contents_outlive_closing_until_the_store_is_removed(stores, store):
    store.write([(b"", {b"k": b"v"})])
    store.close()
    with pytest.raises(StoreError):
        store.get(b"k")
    with contextlib.closing(stores.open(3)) as again:
        assert (again.get(b"k"), stores.shards()) == (b"v", [3])
    stores.remove(3)
    assert stores.shards() == []
    with contextlib.closing(stores.open(3)) as fresh:
        assert fresh.get(b"k") is None


def test_store_that_is_open_or_damaged_names_its_path(tmp_path):
    stores = RocksStores(tmp_path, 1 << 20)
    with contextlib.closing(stores.open(0)), pytest.raises(StoreError, match="shard-0 could not be opened"):
        stores.open(0)
    (stores.path(0) / "CURRENT").write_bytes(b"damaged")
    with pytest.raises(StoreError, match="shard-0 could not be opened"):
        stores.open(0)
