"""Handoff and leases, step by step, on the in-memory Kafka."""

import pytest

from streamshard import Call
from streamshard.coordinator.events import RegionTerminated, ShardHomeAllocated, ShardHomeDeallocated
from streamshard.errors import StoreError, Unavailable
from streamshard.testing.store import MemoryStores
from tests.support.counting import Load
from tests.support.regions import assert_exact


def slow(key, seconds):
    return Call.named("Counter", "slow", key, {"number": 1, "seconds": seconds})


def load_on_every_shard(stage):
    load = Load(stage.client, map(stage.key_on, range(4)))
    load.send()
    stage.settle()
    return load


def assert_drains(stage, load):
    stage.until(lambda: sum(map(len, stage.outputs().values())) >= load.sent.total())
    stage.advance(2)
    assert_exact(stage.outputs(), load.expected)


def test_handoff_stops_every_entity_and_then_confirms(stage, journal):
    stage.share(a := stage.start("a"))
    load = load_on_every_shard(stage)
    stage.client.send(slow("busy", 0.5))
    stage.settle()
    asked_ms = stage.clock.now_ms()
    stage.stop(a)
    confirmed_ms = {event.shard: event.at_ms for event in stage.events(ShardHomeDeallocated)}
    assert 490 <= confirmed_ms[stage.client.core.shard_of("busy")] - asked_ms < 600
    assert sorted(key for hook, key in journal if hook == "stop") == sorted([*load.keys, "busy"])
    assert sorted(event.shard for event in stage.events(ShardHomeDeallocated)) == [0, 1, 2, 3]
    assert stage.outputs()["busy"] == [[1, 1]]


def test_operation_past_the_handoff_timeout_runs_again_on_the_new_owner(stage, journal):
    stage.share(a := stage.start("a"))
    stage.client.send(slow("busy", 10))
    stage.settle()
    a.region.request_stop()
    assert 0.9 < stage.until(lambda: a.region.is_stopped) < 1.5
    assert stage.outputs() == {}
    stage.share(stage.start("b"))
    stage.advance(25, step_s=0.5)
    assert journal.count(("slow", "busy")) == 2
    assert stage.outputs() == {"busy": [[1, 1]]}


def test_empty_shards_confirm_at_once_and_a_second_request_changes_nothing(stage):
    stage.share(a := stage.start("a"))
    a.region.request_stop()
    stage.turn(a)
    a.region.request_stop()
    assert stage.until(lambda: a.region.is_stopped) < 0.2
    a.region.request_stop()
    assert sorted(event.shard for event in stage.events(ShardHomeDeallocated)) == [0, 1, 2, 3]
    assert [event.region for event in stage.events(RegionTerminated)] == ["a"]


@pytest.mark.parametrize("failing", ["admin.group_members", "admin.group_offsets", "admin.end_offsets"])
def test_shard_does_nothing_without_its_lease_and_retries_after_a_backoff(stage, failing):
    stage.share(a := stage.start("a"))
    load = load_on_every_shard(stage)
    before, attempts = stage.outputs(), []
    b = stage.start("b")
    stage.share(a, b)

    def refuse(connection, operation, phase):
        if (connection.name, operation, phase) == ("b", failing, "before"):
            attempts.append(stage.clock.monotonic_s())
            raise Unavailable("The broker is away.")

    stage.kafka.on_call = refuse
    a.connection.crash()
    orphans = a.shards
    load.send(*map(stage.key_on, orphans))
    stage.advance(20)
    assert not b.shards & orphans
    assert stage.outputs() == before
    assert all("away" in b.report(shard).problem for shard in orphans)
    assert 2 <= len(set(attempts)) < 100
    stage.kafka.on_call = None
    assert_drains(stage, load)


def test_shard_that_loses_its_lease_runs_no_hook_and_commits_nothing(stage, journal):
    stage.share(a := stage.start("a"))
    load = load_on_every_shard(stage)
    stage.client.send(slow("busy", 5))
    stage.settle()
    a.connection.freeze()
    stage.share(stage.start("b"))
    commits = []
    stage.kafka.observe(commits.append)
    load.send()
    a.connection.thaw()
    for _ in range(3):
        if a.shards:
            stage.turn(a)
    assert a.shards == set()
    assert commits == []
    assert [entry for entry in journal if entry[0] == "stop"] == []
    load.sent["busy"] = 1
    assert_drains(stage, load)


class FailingStores(MemoryStores):
    broken = None

    def open(self, shard):
        store = super().open(shard)
        for name in ("get", "write"):
            setattr(store, name, self._guarded(shard, getattr(store, name)))
        return store

    def _guarded(self, shard, method):
        def call(*arguments):
            if shard == self.broken:
                raise StoreError("The disk is full.")
            return method(*arguments)

        return call


@pytest.mark.parametrize("is_cached", [True, False], ids=["writing", "reading"])
def test_shard_whose_store_fails_restarts_after_a_backoff_while_the_others_go_on(stage, is_cached):
    stage.share(a := stage.start("a", FailingStores()))
    load = load_on_every_shard(stage) if is_cached else Load(stage.client, map(stage.key_on, range(4)))
    a.stores.broken = 2
    for _ in range(5):
        load.send()
        stage.advance(2)
    assert a.shards == {0, 1, 3}
    assert "disk is full" in a.report(2).problem
    assert 2 <= a.count("shard_failures") <= 6
    assert stage.outputs()[stage.key_on(0)] == load.expected[stage.key_on(0)]
    a.stores.broken = None
    assert_drains(stage, load)
    assert a.count("dead_letters") == 0


def test_restore_without_progress_stops_and_restarts_while_the_others_go_on(stage):
    stage.share(a := stage.start("a"))
    load = load_on_every_shard(stage)
    stage.stop(a)
    stuck = ("app.Counter.changelog", 1)
    stage.kafka.on_poll = lambda _, ready, limit: {p: n for p, n in ready.items() if p != stuck}
    b = stage.start("b", restore_timeout=5)
    stage.until(lambda: b.shards == {0, 2, 3})
    load.send()
    assert stage.view.status().shards[1].state == "restoring"
    stage.until(lambda: b.report(1).state == "backoff")
    assert "progress" in b.report(1).problem
    assert [len(stage.outputs()[key]) for key in load.keys] == [2, 1, 2, 2]
    stage.kafka.on_poll = None
    assert_drains(stage, load)


def test_stopping_region_hands_off_first_and_takes_no_new_shards(stage):
    stage.share(a := stage.start("a"), b := stage.start("b"))
    load, hosted = load_on_every_shard(stage), a.shards
    stage.client.send(slow(stage.key_on(min(hosted)), 100))
    stage.settle()
    allocations = len(stage.events(ShardHomeAllocated))
    a.region.request_stop()
    stage.turn(a)
    stage.stop(b)
    stage.stop(a)
    assert len(stage.events(ShardHomeAllocated)) == allocations
    ours = [e for e in stage.events(ShardHomeDeallocated | RegionTerminated) if e.region == "a"]
    assert isinstance(ours[-1], RegionTerminated)
    assert {event.shard for event in ours[-len(hosted) - 1 : -1]} == hosted
    assert stage.connection.admin.group_members("app") == []
    assert_exact(stage.outputs(), load.expected)


def test_joining_region_gets_a_fair_share_and_shards_that_stay_do_not_notice(stage, journal):
    stage.share(a := stage.start("a"))
    load, before = load_on_every_shard(stage), dict(a.region.shards)
    b = stage.start("b")
    while len(b.shards) < 2:
        load.send()
        stage.turn(b)
        stage.turn(a)
        stage.clock.advance(0.05)
        assert load.sent.total() < 4_000
    stage.share(a, b)
    assert all(shard is before[number] for number, shard in a.region.shards.items())
    assert {key for _, key in journal} == set(map(stage.key_on, b.shards))
    assert_drains(stage, load)


def test_silent_region_keeps_its_shards_for_the_session_timeout_and_then_has_no_effect(stage):
    stage.share(a := stage.start("a"), b := stage.start("b"))
    load = load_on_every_shard(stage)

    def stall(connection, operation, phase):
        if (connection.name, operation, phase) == ("a", "transactor.commit", "before"):
            stage.kafka.on_call = None
            a.connection.freeze()
            stage.advance(5.5)
            assert len(b.shards) == 2
            stage.share(b)
            load.send()
            stage.settle()
            assert_exact(stage.outputs(), load.expected)
            a.connection.thaw()

    stage.kafka.on_call = stall
    load.send()
    stage.share(a, b)
    assert stage.kafka.on_call is None
    load.send()
    assert_drains(stage, load)


def test_empty_region_gets_state_that_lies_behind_a_dead_owners_open_transaction(stage):
    stage.settings = type(stage.settings)(transaction_timeout=100)
    stage.share(a := stage.start("a"))
    load = load_on_every_shard(stage)

    def die(connection, operation, phase):
        if (connection.name, operation, phase) == ("a", "transactor.send_offsets", "before"):
            connection.crash()

    stage.kafka.on_call = die
    load.send()
    stage.until(lambda: a.connection.crashed)
    died_s = stage.clock.monotonic_s()
    stage.share(b := stage.start("b"))
    load.send()
    stage.settle()
    stage.stop(b)
    stage.share(stage.start("c"))
    assert [stage.client.read("Counter", key)["total"] for key in load.keys] == [3] * 4
    assert stage.clock.monotonic_s() - died_s < 10
    load.send()
    assert_drains(stage, load)


@pytest.mark.parametrize("last", ["transactor.send_offsets", "transactor.commit"])
def test_dead_owner_that_cannot_be_fenced_is_waited_out(stage, last):
    stage.share(a := stage.start("a"), b := stage.start("b"))
    load, orphans = load_on_every_shard(stage), a.shards

    def interfere(connection, operation, phase):
        if (connection.name, operation) == ("a", last):
            connection.crash()
        if (connection.name, operation) == ("b", "kafka.transactor"):
            raise Unavailable("The broker is away.")

    stage.kafka.on_call = interfere
    load.send()
    assert stage.until(lambda: b.shards & orphans) > stage.settings.transaction_timeout - 1
    stage.share(b)
    assert_drains(stage, load)


@pytest.mark.parametrize("turns", range(6))
def test_timer_on_a_revoked_shard_fires_once_though_its_old_owner_is_killed(stage, turns):
    stage.share(a := stage.start("a"))
    load = Load(stage.client, map(stage.key_on, range(4)))
    load.send(*load.keys[1:], delay=1)
    stage.settle()
    b = stage.start("b")
    stage.turn(b)
    stage.clock.advance(1)
    for _ in range(turns):
        load.send(load.keys[0])
        stage.turn(a)
        stage.turn(b)
    a.connection.crash()
    stage.share(b)
    assert_drains(stage, load)


def test_shards_that_stay_are_served_while_a_handoff_waits_for_an_operation(stage):
    stage.share(a := stage.start("a", handoff_timeout=5))
    for shard in range(4):
        stage.client.send(slow(f"{stage.key_on(shard)}", 3))
    stage.settle()
    keys = {stage.client.core.shard_of(f"free-{n}"): f"free-{n}" for n in range(50)}
    load, served = Load(stage.client, keys.values()), []
    sleep = stage.clock.on_sleep

    def look_in(duration_s):
        if stayed := [n for n in a.shards if a.report(n).state == "running"] if len(a.shards) == 4 else []:
            if len(stayed) < 4 and not load.sent:
                load.send(*map(keys.get, stayed))
            elif len(stayed) < 4:
                served.append(load.sent.keys() <= stage.outputs().keys())
        sleep(duration_s)

    stage.clock.on_sleep = look_in
    stage.share(a, stage.start("b"))
    assert len(served) > 100
    assert all(served[5:])
    stage.advance(4)
    assert all(stage.outputs()[stage.key_on(shard)] == [[1, 1]] for shard in range(4))


def test_handoff_does_not_spin_while_signals_catch_up(stage, monkeypatch):
    stage.share(a := stage.start("a", handoff_timeout=0.2))
    for shard in range(4):
        stage.client.send(Call.named("Counter", "slow", stage.key_on(shard), {"number": 1, "seconds": 30}))
    stage.settle()
    handoff, passes = a.region._handoff, []
    keep_working = handoff.keep_working

    def counted():
        passes.append(None)
        assert len(passes) < 1000
        return keep_working()

    monkeypatch.setattr(handoff, "keep_working", counted)
    monkeypatch.setattr("streamshard.region.commit.local_signals.LocalSignals.is_catching_up", True)
    with stage._inside():
        handoff.hand_off([0])
    assert 0 < len(passes) <= 101
