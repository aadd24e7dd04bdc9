import pytest

from streamshard.errors import ConfigurationError
from streamshard.kafka.protocol import KafkaFailure, SettingRefused, TooFewBrokers, TopicSpec, UnknownTopic
from streamshard.testing.kafka.topics import DEFAULT_CONFIG


def test_cluster_id_is_stable(world):
    assert world.admin.cluster_id() == world.admin.cluster_id() != ""


def test_describe_leaves_out_a_missing_topic_and_does_not_create_it(world):
    topic, missing = world.topic(3), world.name()
    assert {name: info.partitions for name, info in world.admin.describe([topic, missing]).items()} == {
        topic: 3
    }
    assert world.admin.list_topics() & {topic, missing} == {topic}


def test_creating_a_topic_that_exists_leaves_it_as_it_is(world):
    topic = world.topic(2)
    before = world.admin.describe([topic]), world.admin.configs([topic])
    world.admin.create([TopicSpec(topic, 5, {"cleanup.policy": "compact"})])
    assert (world.admin.describe([topic]), world.admin.configs([topic])) == before


def test_recreated_topic_is_empty_and_has_a_new_id(world):
    topic = world.topic()
    old_id = world.admin.describe([topic])[topic].id
    world.put((topic, 0), b"old")
    world.admin.delete([topic, world.name()])
    assert world.admin.describe([topic]) == {}
    world.admin.create([TopicSpec(topic, 1)])
    assert world.admin.describe([topic])[topic].id != old_id
    assert world.end((topic, 0)) == 0


def test_configs_include_defaults_and_changes_add_up(world):
    topic = world.topic(1, {"cleanup.policy": "compact"})
    world.admin.set_config(topic, {"retention.ms": "5000"})
    expected = {**DEFAULT_CONFIG, "cleanup.policy": "compact", "retention.ms": "5000"}
    config = world.admin.configs([topic])[topic]
    assert {name: config[name] for name in expected} == expected
    assert world.admin.overrides([topic]) == {topic: {"cleanup.policy": "compact", "retention.ms": "5000"}}


@pytest.mark.parametrize(
    "config",
    [{"no.such.setting": "1"}, {"cleanup.policy": "never"}, {"retention.ms": "x"}, {"segment.bytes": "1000"}],
)
def test_bad_setting_is_refused(world, config):
    with pytest.raises(SettingRefused):
        world.topic(1, config)


def test_illegal_name_and_too_many_replicas_are_refused(world):
    with pytest.raises(ConfigurationError):
        world.admin.create([TopicSpec(world.name() + "/x", 1)])
    with pytest.raises(TooFewBrokers):
        world.admin.create([TopicSpec(world.name(), 1, replication=3)])
    topic = world.topic()
    assert world.admin.describe([topic])[topic].replicas == world.admin.broker_count() == 1


def test_offset_at_a_time_is_that_of_the_first_record_since_or_else_the_end(world):
    partition, empty = world.partition(), world.partition()
    world.put(partition, b"0", b"1", b"2")
    world.admin.delete_before({partition: 1})
    assert world.admin.offsets_at([partition, empty], 0) == {partition: 1, empty: 0}
    assert world.admin.offsets_at([partition, empty], 1 << 60) == {partition: 3, empty: 0}


def test_partitions_can_be_added_and_never_removed(world):
    topic = world.topic(2)
    world.admin.add_partitions(topic, 3)
    assert (world.admin.describe([topic])[topic].partitions, world.end((topic, 2))) == (3, 0)
    for total in 2, 3:
        with pytest.raises(KafkaFailure):
            world.admin.add_partitions(topic, total)


def test_requests_about_a_missing_topic_name_it(world):
    admin, missing = world.admin, world.name()
    for request in (
        lambda: admin.configs([missing]),
        lambda: admin.set_config(missing, {"retention.ms": "1"}),
        lambda: admin.add_partitions(missing, 2),
        lambda: admin.first_offsets([(missing, 0)]),
        lambda: admin.end_offsets([(missing, 0)]),
        lambda: admin.delete_before({(missing, 0): 0}),
    ):
        with pytest.raises(UnknownTopic, match=missing):
            request()


def test_delete_before_moves_the_start_forwards_and_only_within_the_log(world):
    partition = world.partition()
    world.put(partition, b"0", b"1", b"2")
    world.admin.delete_before({partition: 2})
    world.admin.delete_before({partition: 1})
    with pytest.raises(KafkaFailure):
        world.admin.delete_before({partition: 4})
    assert world.admin.first_offsets([partition]) == {partition: 2}
    assert world.values(partition, 2) == [b"2"]


def test_delete_before_is_refused_where_the_policy_is_compact_alone(world):
    alone, both = (world.partition({"cleanup.policy": policy}) for policy in ("compact", "compact,delete"))
    world.put(alone, b"0")
    world.put(both, b"0")
    with pytest.raises(ConfigurationError):
        world.admin.delete_before({alone: 1})
    world.admin.delete_before({both: 1})
    assert world.admin.first_offsets([alone, both]) == {alone: 0, both: 1}


def test_missing_group_has_no_members_or_offsets_and_can_be_deleted(world):
    assert (world.members(), world.offsets(world.partition())) == ({}, {})
    world.admin.delete_group(world.group)
