"""The checkout example."""

import pytest

from streamshard import OperationError
from streamshard.examples import checkout as shop
from streamshard.examples.checkout import NotPaid, Settled, Settlement, SoldOut, Stock, checkout

ORDER = {"book": 2, "pen": 1}


class Provider(shop.Provider):
    def __init__(self):
        self.calls, self.outages = [], 0

    async def charge(self, order, cents):
        if self.outages:
            self.outages -= 1
            raise ConnectionError("down")
        await super().charge(order, cents)
        self.calls.append("charge")

    async def void(self, order):
        await super().void(order)
        self.calls.append("void")


@pytest.fixture
def provider():
    return Provider()


@pytest.fixture
def store(start_cluster, provider):
    cluster = start_cluster(shop.app, resources={shop.provider: provider})
    for item in ORDER:
        cluster.send(Stock.add(item, 3))
    return cluster


def stock(store):
    return {item: each.count for item, each in store.list(Stock)}


def test_a_paid_order_ships_through_an_outage_and_a_crash(store, provider):
    provider.outages = 2
    store.send(checkout("o", ORDER, 2400))
    store.advance(60)
    store.restart(crash=True)
    store.notify(checkout, "o", Settled, Settlement(approved=True))
    assert store.result(checkout, "o") == "shipped"
    assert (stock(store), provider.calls) == ({"book": 1, "pen": 2}, ["charge"])
    assert store.emitted("shipments") == [{"order": "o", "items": ORDER}]


def test_an_order_with_one_item_sold_out_reserves_nothing(store, provider):
    with pytest.raises(SoldOut, match="4 of pen"):
        store.call(checkout("o", {"book": 2, "pen": 4}, 2400))
    assert (stock(store), provider.calls) == ({"book": 3, "pen": 3}, [])


@pytest.mark.parametrize(
    ("mishap", "error"),
    [
        (lambda store: store.notify(checkout, "o", Settled, Settlement(False)), NotPaid.__name__),
        (lambda store: store.advance(shop.PATIENCE), "TimeoutError"),
        (lambda store: store.cancel(checkout, "o"), "Cancelled"),
    ],
)
def test_an_unpaid_order_is_compensated(store, provider, mishap, error):
    store.send(checkout("o", ORDER, 2400))
    assert stock(store) == {"book": 1, "pen": 2}
    mishap(store)
    with pytest.raises(OperationError) as raised:
        store.result(checkout, "o")
    assert raised.value.type_name == error
    assert (stock(store), provider.calls) == ({"book": 3, "pen": 3}, ["charge", "void"])
    assert store.emitted("shipments") == []
