"""Faults that the simulator or chaos found, each brought about step by step."""

import contextlib

import pytest

from streamshard import Call, Client
from streamshard.kafka.protocol import IdentityTaken, Membership
from tests.support import counting
from tests.support.group import Owned
from tests.support.regions import PATIENCE_S, Regions, assert_exact, outputs
from tests.support.rig import Rig
from tests.support.stage import Stage
from tests.support.waiting import wait_for


@pytest.fixture
def stage():
    with contextlib.closing(Stage(counting.build("app"))) as stage:
        yield stage


def load_on_every_shard(stage):
    load = counting.Load(stage.client, map(stage.key_on, range(4)))
    load.send()
    return load


def assert_drains(stage, load):
    stage.until(lambda: sum(map(len, stage.outputs().values())) >= load.sent.total())
    stage.advance(2)
    assert_exact(stage.outputs(), load.expected)


def test_shards_are_hosted_after_a_crash_and_a_quick_restart_between_the_rounds_of_a_rebalance(stage):
    stage.share(a := stage.start("a"))

    def crash_in_the_handoff(connection, operation, phase):
        if connection is a.connection and operation == "transactor.commit":
            connection.crash()

    stage.kafka.on_call = crash_in_the_handoff
    b = stage.start("b")
    stage.until(lambda: not a.is_live)
    again = stage.start("a")
    stage.advance(1)
    assert len(again.shards | b.shards) == 2
    load = load_on_every_shard(stage)
    stage.share(again, b)
    assert_drains(stage, load)


def test_region_that_restarts_into_a_whole_group_causes_no_rebalance(stage):
    stage.share(a := stage.start("a"), b := stage.start("b"))
    rebalances = b.count("rebalances")
    a.connection.crash()
    stage.share(stage.start("a"), b)
    stage.advance(30, step_s=0.5)
    assert b.count("rebalances") == rebalances


def test_real_kafka_leaves_no_shard_without_a_host_after_a_crash_in_a_handoff(broker, app_name, tmp_path):
    settings, env = {"handoff_timeout": PATIENCE_S, "session_timeout": 4}, {"COUNTING_APP": app_name}
    with (
        Regions(
            "tests.support.counting:app", broker.address, tmp_path, env=env, settings=settings
        ) as regions,
        Client(counting.build(app_name), broker.address) as client,
    ):
        first = regions.start(state="a")
        regions.wait_until_hosted(app_name, first)
        for key in {client.core.shard_of(f"k{number}"): f"k{number}" for number in range(50)}.values():
            client.send(Call.named("Counter", "slow", key, {"number": 1, "seconds": PATIENCE_S}))
            assert client.status("Counter", key, timeout=PATIENCE_S).mailbox == 1
        second = regions.start(state="b")

        def is_between_rounds():
            members = regions.kafka.admin.group_members(client.core.topics.group(""))
            return sorted(len(member.partitions) for member in members) == [0, 2]

        wait_for(is_between_rounds, PATIENCE_S, "the handoff to begin")
        first.kill()
        again = regions.start(state="a", env={"STREAMSHARD_HANDOFF_TIMEOUT": "0"})
        regions.wait_until_hosted(app_name, again, second)


def test_restore_that_reads_a_later_owners_commits_reports_no_gap_in_the_input(stage):
    stage.share(old := stage.start("a"))
    load = load_on_every_shard(stage)
    assert_drains(stage, load)
    old.connection.crash()
    zombie = stage.start("a")
    while {shard.state for shard in zombie.region.report().shards} != {"restoring"}:
        stage.turn(zombie)
    zombie.connection.freeze()
    stage.share(b := stage.start("b"))
    load.send()
    assert_drains(stage, load)
    # It goes on with its restore before it has heard from the group.
    for _ in range(5):
        stage.turn(zombie)
    zombie.connection.thaw()
    stage.share(zombie, b)
    load.send()
    assert_drains(stage, load)


def test_message_runs_alone_even_if_finding_its_entity_fills_the_batch(stage, monkeypatch):
    monkeypatch.setattr("streamshard.engine.environment.BATCH_BYTES", 1_000)
    stage.share(a := stage.start("a"))
    stage.client.send(Call.named("Counter", "pad", "big", {"size": 2_000}))
    stage.client.send(Call.named("Counter", "slow", "big", {"number": 1, "seconds": 3}))
    stage.client.send(counting.add("big", 2))
    # The second death comes under a mark, so the shard then goes one message at a time.
    for _ in range(2):
        stage.advance(1)
        a.connection.crash()
        stage.share(a := stage.start("a"))
    stage.until(lambda: stage.outputs() == {"big": [[1, 1], [2, 2]]})


def join_as(kafka, group, name):
    """As a request of an earlier process would, that the network delivers late."""
    return kafka.member(Membership(group, f"{group}.shards", name, 6), Owned())


def test_region_whose_place_a_stray_request_takes_joins_again_but_not_for_ever(stage):
    stage.share(a := stage.start("a"))

    def lose_place():
        with contextlib.closing(join_as(stage.connection, "app", "a")):
            stage.until(lambda: not a.shards)

    for _ in range(5):
        lose_place()
        stage.share(a)
    assert_drains(stage, load_on_every_shard(stage))
    with pytest.raises(IdentityTaken):
        lose_place()


def test_real_kafka_region_outlives_a_stray_request_to_join(broker, app_name, tmp_path):
    rig = Rig(app_name, broker.address, tmp_path)
    with contextlib.closing(rig), rig.region("a") as region:
        rig.turn_until(region, lambda: region.is_ready)
        with contextlib.closing(join_as(rig.kafka, app_name, "a")):
            rig.turn_until(region, lambda: not region.shards)
        rig.load.send()
        rig.turn_until(region, lambda: region.is_ready and outputs(rig.kafka, f"{app_name}-totals"))


def test_new_input_does_not_prolong_the_watch_after_a_death(stage):
    stage.share(a := stage.start("a"))
    a.connection.crash()
    stage.share(a := stage.start("a"))
    load, shard = counting.Load(stage.client, [stage.key_on(0)]), a.region.shards[0]
    assert shard.queue.is_watched
    for _ in range(40):
        load.send()
        stage.turn(a)
        stage.clock.advance(0.05)
    assert not shard.queue.is_watched
