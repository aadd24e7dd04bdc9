"""The settings that topics get, on clusters that act as each provider's documentation says."""

import pytest

from streamshard import App, Entity, op
from streamshard.catalog import Catalog, open_app, safety
from streamshard.catalog.entries import Manifest, Placement
from streamshard.catalog.topics import TrimmedSpec, own_specs
from streamshard.errors import ConfigurationError
from streamshard.kafka import TopicSpec
from streamshard.settings import Settings
from streamshard.testing.clock import VirtualClock
from streamshard.testing.kafka import MemoryCluster

app = App("bank", shards=2, topics=["ledger"])
TRIMMED = ["bank.Account", "bank.dead-letters"]
WEEK, NINETY_DAYS = str(7 * 86_400_000), str(90 * 86_400_000)


@app.entity
class Account(Entity):
    @op
    def close(self) -> None: ...


class Estate:
    def __init__(self, **provider):
        self.cluster = MemoryCluster(VirtualClock(1_700_000_000_000))
        vars(self.cluster.provider).update(provider)
        self.kafka = self.cluster.connect()
        self.admin = self.kafka.admin

    def start(self, trim_all=False, **settings):
        self.catalog = open_app(self.kafka, self.cluster.clock, app, Settings(**settings))
        safety.make_safe(self.admin, self.catalog, app, Settings(**settings), trim_all=trim_all)
        return self

    def as_first_release_made_it(self, replicas):
        specs = [spec.expiring() if isinstance(spec, TrimmedSpec) else spec for spec in own_specs(app)]
        self.admin.create([TopicSpec(s.name, s.partitions, s.config, replicas) for s in specs])
        self.admin.create([TopicSpec("ledger", 2, {}, replicas)])
        catalog = Catalog(self.kafka, self.cluster.clock, "bank")
        catalog.publish([Manifest(1, 2), Placement(1, "Account", "entity", "")])
        return self

    def deny(self, denied, acl):
        def check(_, operation, phase):
            if operation == denied:
                raise ConfigurationError(f"This account lacks the ACL {acl}.")

        self.cluster.on_call = check
        return self

    def values(self, name, topics=None):
        return [config[name] for config in self.admin.configs(topics or self.admin.list_topics()).values()]

    def replicas(self):
        return {topic.replicas for topic in self.admin.describe(self.admin.list_topics()).values()}

    def left(self, **settings):
        return "\n".join(safety.weaknesses(self.admin, self.catalog, app, Settings(**settings)))

    def is_trimmed(self, topic):
        return safety.is_trimmed(self.catalog, topic, self.admin.configs([topic])[topic])


@pytest.mark.parametrize(
    ("brokers", "setting", "replicas", "in_sync"),
    [
        (1, None, 1, "1"),
        (2, None, 2, "1"),
        (3, None, 3, "2"),
        (9, None, 3, "2"),
        (9, 5, 5, "3"),
        (3, 1, 1, "1"),
    ],
)
def test_topics_get_the_replicas_that_the_cluster_has_brokers_for(brokers, setting, replicas, in_sync):
    defaults = {"unclean.leader.election.enable": "true", "retention.bytes": "1000"}
    estate = Estate(brokers=brokers, defaults=defaults).start(replication=setting)
    assert estate.replicas() == {replicas}
    assert set(estate.values("min.insync.replicas")) == {in_sync}
    assert set(estate.values("unclean.leader.election.enable")) == {"false"}
    assert estate.values("retention.ms", TRIMMED) == estate.values("retention.bytes", TRIMMED) == ["-1", "-1"]
    assert estate.left(replication=setting) == ""


def test_more_replicas_than_brokers_is_an_error_when_asked_for():
    with pytest.raises(ConfigurationError, match="3 replicas"):
        Estate().start(replication=3)


def confluent_cloud(name, value):
    least = {"segment.bytes": 52_428_800, "segment.ms": 14_400_000}
    return name != "unclean.leader.election.enable" and (name not in least or int(value) >= least[name])


def msk_serverless(name, value):
    return name in ("cleanup.policy", "max.message.bytes", "message.timestamp.type") or "retention." in name


@pytest.mark.parametrize(("allows", "segment_ms"), [(confluent_cloud, "21600000"), (msk_serverless, WEEK)])
def test_a_refused_tuning_is_dropped_and_so_is_a_setting_whose_default_is_safe(allows, segment_ms):
    defaults = {"min.insync.replicas": "2", "retention.bytes": str(250 << 30)}
    estate = Estate(brokers=3, allows=allows, defaults=defaults).start()
    assert estate.values("cleanup.policy", ["bank.Account.changelog", "bank.engine"]) == ["compact"] * 2
    assert estate.values("segment.ms", ["bank.engine"]) == [segment_ms]
    assert estate.values("retention.ms", ["bank.replies"]) == ["3600000"]
    assert estate.values("retention.ms", TRIMMED) == estate.values("retention.bytes", TRIMMED) == ["-1", "-1"]
    assert (estate.replicas(), estate.left()) == ({3}, "")


@pytest.mark.parametrize(
    "refused",
    [
        "cleanup.policy=compact",
        "min.insync.replicas=2",
        "unclean.leader.election.enable=false",
        "retention.ms=-1",
        "max.message.bytes=2097164",
    ],
)
def test_a_refused_safety_setting_is_an_error_every_time(refused):
    estate = Estate(
        brokers=3,
        defaults={"unclean.leader.election.enable": "true"},
        allows=lambda name, value: f"{name}={value}" != refused and name != "segment.bytes",
    )
    for _ in range(2):
        with pytest.raises(ConfigurationError, match=f"(?s){refused}.*could lose data"):
            estate.start()


def test_an_account_that_may_not_delete_keeps_a_retention_until_it_may():
    estate = Estate().deny("admin.delete_before", "Delete").start()
    assert estate.values("retention.ms", TRIMMED) == [WEEK, NINETY_DAYS]
    assert "lacks the ACL Delete" in estate.left()
    estate.cluster.on_call = None
    assert estate.start().values("retention.ms", TRIMMED) == ["-1", "-1"]
    assert "grows for ever" in estate.deny("admin.delete_before", "Delete").left()


def test_an_app_of_the_first_release_gets_the_settings():
    estate = Estate(brokers=3, defaults={"unclean.leader.election.enable": "true"})
    estate.as_first_release_made_it(3).start()
    assert set(estate.values("min.insync.replicas")) == {"2"}
    assert set(estate.values("unclean.leader.election.enable")) == {"false"}
    assert all(map(estate.is_trimmed, TRIMMED))
    assert estate.left() == ""


def test_what_the_account_may_not_set_is_named(caplog):
    estate = Estate(brokers=3).as_first_release_made_it(1).deny("admin.set_config", "AlterConfigs").start()
    assert estate.values("retention.ms", TRIMMED) == [WEEK, NINETY_DAYS]
    for said in (
        "only 1 of 3 replicas",
        f"retention.ms={WEEK}",
        f"retention.ms={NINETY_DAYS}",
        "AlterConfigs",
    ):
        assert said in estate.left()
        assert said in caplog.text
    assert "replicas" not in estate.left(replication=1)


def test_an_operators_choices_stay_and_are_named():
    estate = Estate(brokers=3).as_first_release_made_it(3)
    estate.admin.set_config("bank.Account", {"retention.ms": "-1", "min.insync.replicas": "1"})
    estate.admin.set_config("bank.dead-letters", {"retention.ms": "5000"})
    estate.start()
    assert estate.values("retention.ms", TRIMMED) == ["-1", "5000"]
    assert not any(map(estate.is_trimmed, TRIMMED))
    for said in ("bank.Account has min.insync.replicas=1", "kept whole", "letters has retention.ms=5000"):
        assert said in estate.left()
    estate.admin.set_config("bank.dead-letters", {"retention.ms": "-1"})
    assert estate.is_trimmed("bank.dead-letters")
    assert estate.start(trim_all=True).is_trimmed("bank.Account")


def test_brokers_without_topic_ids_are_refused():
    with pytest.raises(ConfigurationError, match=r"Apache Kafka 2\.8"):
        Estate(has_topic_ids=False).start()
