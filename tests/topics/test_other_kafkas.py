"""Expired offsets, tombstones that never go, and brokers that gain topic ids."""

from datetime import timedelta
from unittest.mock import patch

from streamshard.catalog import topics
from streamshard.region.process.idleness import is_cluster_idle
from streamshard.region.world import InlineRunner
from streamshard.testing import Cluster
from tests.support.releases import first, release
from tests.topics.test_trimming import Account, Vault, app


def is_idle(cluster):
    job = is_cluster_idle(cluster.kafka.connect(), cluster.clock, app, "")
    return InlineRunner().submit("idle", job).result()


def test_a_cluster_whose_offsets_expired_is_idle_exactly_when_its_input_is_processed():
    with Cluster(app) as cluster:
        cluster.send(Vault.lock("a"))
        cluster.send(Account.deposit("a", 1))
        (vault,) = (name for name, region in cluster.regions.items() if region.env.settings.role)
        cluster.stop_region(vault)
        cluster.kafka.drop_offsets("bank.vault")
        cluster.advance(1)
        assert is_idle(cluster)
        cluster.send(Vault.lock("a"))
        assert not is_idle(cluster)


def test_a_tombstone_retention_of_minus_one_means_never():
    bank, account = release(first)
    with Cluster(bank) as cluster:
        admin = cluster.kafka.connect().admin
        for topic in ("bank.engine", "bank.Account.changelog"):
            admin.set_config(topic, {"delete.retention.ms": "-1"})
        for _ in range(5):
            cluster.send(account.deposit("a", 1))

        def slowly(_, available, most):
            cluster.clock.advance(90 if any("changelog" in topic for topic, _ in available) else 0)
            return available

        (name,) = cluster.regions
        cluster.stop_region(name)
        cluster.advance(timedelta(days=30))
        cluster.kafka.on_poll = slowly
        cluster.add_region("fresh")
        assert cluster.call(account.deposit("a", 1)) == 6


def test_an_app_goes_on_once_its_brokers_have_topic_ids():
    bank, account = release(first)
    with Cluster(bank, regions=0) as cluster:
        cluster.kafka.provider.has_topic_ids = False
        with patch.object(topics, "NO_TOPIC_ID", "as the first release, which did not look"):
            name = cluster.add_region()
            cluster.send(account.deposit("a", 1))
            cluster.stop_region(name)
        cluster.kafka.provider.has_topic_ids = True
        cluster.add_region(name)
        assert cluster.call(account.deposit("a", 1)) == 2
