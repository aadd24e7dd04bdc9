"""The examples do what they say."""

from datetime import timedelta
from decimal import Decimal

import pytest

from streamshard.examples import cart, counter, fleet
from streamshard.examples.cart import Cart
from streamshard.examples.counter import Counter
from streamshard.examples.fleet import Device, Site


def test_counter_counts_each_key_apart(start_cluster):
    cluster = start_cluster(counter.app)
    cluster.send(Counter.add("visits"))
    cluster.send(Counter.add("errors", 7))
    assert cluster.call(Counter.add("visits", 2)) == 3
    cluster.send(Counter.reset("errors"))
    assert dict(cluster.list(Counter)) == {"visits": Counter(total=3)}


def test_cart_becomes_one_order_and_no_reminder(start_cluster):
    cluster = start_cluster(cart.app)
    cluster.send(Cart.add("ann", "tea", Decimal("4.50"), quantity=2))
    assert cluster.call(Cart.check_out("ann")) == Decimal("9.00")
    with pytest.raises(cart.Refused, match="empty"):
        cluster.call(Cart.check_out("ann"))
    cluster.advance(timedelta(days=1))
    order = {"customer": "ann", "lines": {"tea": {"price": "4.50", "quantity": 2}}, "total": "9.00"}
    assert (cluster.emitted("orders"), cluster.emitted("reminders")) == ([order], [])


def test_abandoned_cart_reminds_once_and_expires(start_cluster):
    cluster = start_cluster(cart.app)
    for product in ("tea", "jam"):
        cluster.send(Cart.add("ann", product, Decimal(3)))
        cluster.advance(timedelta(minutes=50))
    assert cluster.emitted("reminders") == []
    cluster.advance(timedelta(days=6))
    assert cluster.emitted("reminders") == [{"customer": "ann", "products": ["jam", "tea"]}]
    assert cluster.call(Cart.total("ann")) == 6
    cluster.advance(timedelta(days=1))
    assert cluster.read(Cart, "ann") is None


def test_fleet_alerts_on_silence_and_keeps_totals_for_each_site(start_cluster):
    cluster = start_cluster(fleet.app)
    cluster.send(Device.report("quiet", "oslo", 40))
    for watts in (10, 20, 30):
        cluster.send(Device.report("chatty", "oslo", watts))
        cluster.advance(timedelta(minutes=2))
    assert cluster.read(Site, "oslo") == Site(online=1, offline=1, watts=30)
    cluster.restart(crash=True)
    cluster.send(Device.report("quiet", "bergen", 5))
    assert dict(cluster.list(Site)) == {"oslo": Site(online=1, watts=30), "bergen": Site(online=1, watts=5)}
    alerts = [(alert["device"], alert["status"]) for alert in cluster.emitted("fleet-alerts")]
    assert alerts == [("quiet", "offline"), ("quiet", "online")]
