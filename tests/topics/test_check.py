"""`topics check`, beyond the settings of topics."""

from contextlib import closing

import pytest

from streamshard.admin.check import check
from streamshard.catalog import open_app
from streamshard.clock import SystemClock
from streamshard.errors import Unavailable
from streamshard.kafka import TopicSpec, connect
from streamshard.settings import Settings
from streamshard.testing import Cluster
from streamshard.testing.clock import VirtualClock
from tests.support import savings as apps
from tests.support.releases import first, release


def test_it_does_not_disturb_running_regions():
    app, account = release(first)
    with Cluster(app) as cluster:
        (region,) = cluster.regions.values()
        before = region.env.counters["rebalances"]
        assert check(cluster.kafka.connect(), cluster.clock, app, cluster.settings) == []
        assert cluster.call(account.deposit("a", 1)) == 1
        assert region.env.counters["rebalances"] == before


@pytest.mark.parametrize(("skew_s", "said"), [(7200, "7,200 s ahead of"), (-90, "90 s behind"), (30, None)])
def test_a_wrong_clock_is_named(skew_s, said):
    app = release(first)[0]
    with Cluster(app) as cluster:
        clock = VirtualClock(cluster.clock.now_ms() + skew_s * 1000)
        found = check(cluster.kafka.connect(), clock, app, cluster.settings)
        assert [said in problem for problem in found] == ([True] if said else [])


def test_one_failure_does_not_hide_the_others():
    def no_coordinator(connection, operation, _):
        if (connection.name, operation) == ("check", "kafka.transactor"):
            raise Unavailable("Kafka did not answer.")

    app = release(first)[0]
    with Cluster(app) as cluster:
        kafka = cluster.kafka.connect("check")
        kafka.admin.create([TopicSpec("__transaction_state", 1)])
        cluster.kafka.on_call, cluster.kafka.provider.brokers = no_coordinator, 3
        ours, transactions, kafkas = check(kafka, cluster.clock, app, cluster.settings)
        assert "bank.Account" in ours
        assert "transaction.state.log.min.isr" in transactions
        assert "__transaction_state has 1 of 3 replicas" in kafkas


def test_timeouts_that_the_broker_refuses_are_named(broker, tmp_path):
    app, clock = apps.install(tmp_path).app, SystemClock()
    with closing(connect(broker.address)) as kafka:
        open_app(kafka, clock, app, Settings())
        assert check(kafka, clock, app, Settings()) == []
        kafka.admin.set_config(app.topics[0], {"max.message.bytes": "5000"})
        output, transaction, session = check(
            kafka, clock, app, Settings(transaction_timeout=3_600, session_timeout=0.2)
        )
    assert "max.message.bytes=5000" in output
    assert "transaction_timeout" in transaction
    assert "session_timeout" in session
