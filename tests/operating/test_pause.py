"""A pause is durable, holds all work, loses none of it, and lets reads through."""

import pytest

from streamshard import App, ConfigurationError, Entity, Tumbling, Unavailable, op
from streamshard.catalog import pauses
from streamshard.testing import Cluster
from tests.support.customers import ORDERS, Customer, Go, Till, app, hold, ship, steps


def test_input_sources_and_timers_wait_and_then_take_effect_once(cluster):
    cluster.call(Till.add_later("t", 10, 60))
    assert [each.name for each in cluster.pause()] == [""]
    cluster.send(Till.add("t", 1))
    cluster.feed(ORDERS, {"amount": 5})
    cluster.advance(600)
    assert (cluster.read(Till, "t"), cluster.read(Till, "shop")) == (Till(total=0), None)
    assert cluster.resume() == []
    cluster.advance(1)
    assert (cluster.read(Till, "t"), cluster.read(Till, "shop")) == (Till(total=11), Till(total=5))


def test_questions_are_answered_from_behind_waiting_input(cluster):
    cluster.call(Customer.register("ann", "ann@example.com"))
    cluster.pause()
    cluster.send(Customer.register("ann", "other"))
    assert cluster.read(Customer, "ann").email == "ann@example.com"
    assert cluster.items(Customer, "ann", "notes") == [(0, "ann@example.com")]
    assert cluster.status(Customer, "ann").exists
    with pytest.raises(TimeoutError):
        cluster.call(Customer.deposit("ann", 1), timeout=5)
    cluster.resume()
    assert (cluster.read(Customer, "ann").email, cluster.read(Customer, "ann").balance) == ("other", 1)


@pytest.mark.parametrize("crash", [False, True])
def test_pause_outlasts_every_region_and_its_disk(cluster, crash):
    cluster.pause(Till)
    cluster.send(Till.add("t", 1))
    cluster.restart(crash=crash, lose_disks=True)
    cluster.add_region()
    assert cluster.read(Till, "t") is None
    cluster.resume(Till)
    assert cluster.read(Till, "t") == Till(total=1)


def test_pause_and_resume_need_no_region(cluster):
    for name in list(cluster.regions):
        cluster.stop_region(name)
    cluster.pause()
    cluster.send(ship("s"))
    name = cluster.add_region()
    assert steps == []
    cluster.stop_region(name)
    cluster.resume()
    cluster.add_region()
    assert steps == ["courier s"]


def test_other_types_go_on_with_their_timers_and_what_they_send_keeps_its_order():
    with Cluster(app) as cluster:
        cluster.pause(Till)
        cluster.feed(ORDERS, {"amount": 5})
        cluster.call(Customer.pay("ann", "t", 3))
        cluster.call(Customer.remind("ann", "", 60))
        cluster.advance(61)
        assert (cluster.read(Customer, "ann").balance, cluster.read(Till, "t")) == (1, None)
        cluster.resume()
        assert (cluster.call(Till.add("t", 1)), cluster.read(Till, "shop").total) == (4, 5)


def test_one_source_can_be_paused(cluster):
    cluster.pause(ORDERS)
    cluster.feed(ORDERS, {"amount": 5})
    assert cluster.call(Till.add("shop", 1)) == 1
    cluster.resume(ORDERS)
    assert cluster.read(Till, "shop").total == 6


def test_no_step_or_async_operation_starts_even_when_its_status_is_asked(cluster):
    cluster.send(ship("s"))
    cluster.send(Customer.slow("ann", 20))
    cluster.pause()
    steps.clear()
    assert cluster.status(ship, "s").state == "running"
    assert cluster.status(Customer, "ann").mailbox == 1
    cluster.advance(300)
    assert steps == []
    cluster.resume()
    assert cluster.result(ship, "s", timeout=60) == "shipped"
    cluster.advance(1)
    assert (sorted(steps), cluster.read(Customer, "ann").balance) == (["courier s", "slow ann"], 100)


def test_transaction_waits_for_a_paused_entity(cluster):
    cluster.send(hold("h", "ann"))
    cluster.pause(Customer)
    cluster.notify(hold, "h", Go)
    assert cluster.read(Customer, "ann") is None
    cluster.resume()
    assert (cluster.result(hold, "h"), cluster.read(Customer, "ann").balance) == (7, 7)


def test_each_holder_lifts_only_its_own_pause(cluster):
    catalog = cluster.core.catalog
    cluster.pause(Till, by="ann")
    pauses.pause(catalog, 0, holder="reshard")
    pauses.resume(catalog, 0, holder="reshard")
    assert [(each.name, each.by) for each in cluster.pause(Till, by="bob")] == [("Till", "ann")]
    pauses.pause(catalog, 0, holder="reshard")
    assert [each.holder for each in cluster.resume()] == ["reshard"]


def test_mistakes_are_refused(cluster):
    with pytest.raises(ConfigurationError, match="no type named 'Til'"):
        cluster.pause("Til")
    cluster.pause()
    with pytest.raises(ConfigurationError, match="cannot resume alone"):
        cluster.resume(Till)
    with Cluster(app, settings={"max_format": 1}) as old, pytest.raises(Unavailable, match="Pausing needs"):
        old.pause()


def test_window_of_a_paused_type_stays_open():
    sales = App("sales", shards=2, topics=["totals"])

    @sales.entity(window=Tumbling(60))
    class Minute(Entity):
        total: int = 0

        @op
        def add(self, amount: int) -> None:
            self.total += amount

        def on_close(self) -> None:
            self.ctx.emit("totals", self.total)

    with Cluster(sales) as cluster:
        cluster.send(Minute.add("m", 1))
        cluster.pause(Minute)
        cluster.advance(120)
        assert cluster.emitted("totals") == []
        cluster.resume()
        cluster.advance(1)
        assert cluster.emitted("totals") == [1]
