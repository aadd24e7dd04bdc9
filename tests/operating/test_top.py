"""`top` counts every way in which a message reaches an entity."""

import pytest

from streamshard import InvalidValue
from streamshard.engine import meter
from streamshard.testing import Cluster
from tests.support.customers import ORDERS, Customer, Till, app, ship


def local_signals(cluster):
    return sum(region.env.counters["local_signals"] for region in cluster.regions.values())


@pytest.mark.parametrize("regions", [1, 2])
def test_it_counts_input_local_signals_sources_and_workflows(regions):
    with Cluster(app, regions=regions) as cluster:
        for number in range(6):  # Local delivery begins once earlier signals have come through Kafka.
            cluster.call(Customer.pay(f"c-{number % 3}", "hot", 1))
            cluster.advance(1)
        before = local_signals(cluster)
        for number in range(30):
            cluster.send(Customer.pay(f"c-{number % 3}", "hot", 1), wait=False)
        cluster.send(ship("s"), wait=False)
        cluster.feed(ORDERS, {"amount": 1}, wait=False)
        found = cluster.top(5, limit=4)
        assert [(each.type, each.key, each.messages) for each in found.keys[:1]] == [("Till", "hot", 30)]
        assert [each.messages for each in found.keys[1:]] == [10, 10, 10]
        counts = {(each.type, each.operation): each.messages for each in found.operations}
        assert counts == {
            ("Till", "add"): 31,
            ("Customer", "pay"): 30,
            ("ship", "(workflow)"): 1,
            (ORDERS, "(source)"): 1,
        }
        assert (found.regions, found.silent) == (sorted(cluster.regions), [])
        assert local_signals(cluster) > before


def test_nothing_is_measured_once_nobody_watches(cluster, monkeypatch):
    assert cluster.top(1).keys == []
    monkeypatch.delattr(meter.Meter, "add")
    assert cluster.call(Till.add("t", 1)) == 1


def test_memory_is_bounded_and_the_busy_key_stays(monkeypatch):
    monkeypatch.setattr(meter, "_MOST_KEYS", 100)
    counts = meter.Meter(lambda: 0)
    for number in range(1_000):
        counts.add("Till", "add", "hot" if number % 10 == 0 else str(number), 1, 0)
    assert len(counts.keys) <= 100
    assert counts.keys["Till", "hot"][0] == 100


def test_too_long_a_measurement_is_refused(cluster):
    with pytest.raises(InvalidValue, match="up to 60 s"):
        cluster.top(61)
