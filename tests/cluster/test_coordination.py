"""The coordinator log as regions write it, roles, standbys, and the view from outside."""

import contextlib
import threading

import pytest

from streamshard import App, Entity, op
from streamshard.admin.cluster import ClusterView
from streamshard.client.core import UnknownType
from streamshard.coordinator.encoding import encode
from streamshard.coordinator.events import ProxyRegistered, RegionTerminated, ShardHomeAllocated, Snapshot
from streamshard.kafka import KafkaFailure
from tests.support.counting import Load, build
from tests.support.regions import assert_exact
from tests.support.stage import Stage

LOG = ("app.coordinator", 0)


def append(stage, *values, topic=LOG[0], headers=None):
    with contextlib.closing(stage.connection.producer()) as producer:
        for value in values:
            producer.write((topic, value, None, 0, headers))
        producer.flush(1)


def homes(stage):
    state = ClusterView(stage.connection, stage.clock, stage.app.name).state()
    return {shard: home.region for (_, shard), home in state.homes.items()}


def churn(stage, stayer, rounds):
    for number in range(rounds):
        stage.share(stayer, visitor := stage.start(f"visitor-{number}"))
        stage.stop(visitor)
        stage.share(stayer)
        stage.advance(2, step_s=0.5)


def test_regions_snapshot_and_trim_the_log_and_a_late_reader_agrees_with_an_early_one():
    with contextlib.closing(Stage(build("app"), snapshot_every=5)) as stage:
        stage.share(a := stage.start("a"))
        for _ in range(3):
            stage.view.state()
            churn(stage, a, 2)
        assert stage.events(Snapshot)
        assert stage.connection.admin.first_offsets([LOG])[LOG] > 0
        late = ClusterView(stage.connection, stage.clock, "app")
        assert late.state() == stage.view.state()
        assert (homes(stage), late.state().skipped) == (dict.fromkeys(range(4), "a"), 0)
        assert [entry.problem for entry in late.events() if entry.problem] == []


def test_failed_trim_is_only_a_warning(stage, caplog):
    def refuse(_, operation, phase):
        if operation == "admin.delete_before":
            raise KafkaFailure("Deleting records is not allowed.")

    stage.kafka.on_call = refuse
    stage.share(a := stage.start("a", snapshot_every=2))
    churn(stage, a, 3)
    assert {r.levelname for r in caplog.records if "not allowed" in r.getMessage()} == {"WARNING"}
    assert homes(stage) == dict.fromkeys(range(4), "a")


def test_regions_that_are_gone_are_marked_terminated_after_a_full_restart(stage):
    stage.share(a := stage.start("a"), b := stage.start("b"))
    a.connection.crash()
    b.connection.crash()
    stage.advance(10)
    assert [(region.name, region.state) for region in stage.view.status().regions] == [
        ("a", "gone"),
        ("b", "gone"),
    ]
    stage.share(stage.start("c"))
    stage.until(lambda: set(stage.view.state().regions) == {"c"})
    assert sorted(event.region for event in stage.events(RegionTerminated)) == ["a", "b"]
    assert homes(stage) == dict.fromkeys(range(4), "c")


def test_no_shard_starts_until_enough_regions_are_up_and_only_at_start_up(stage):
    load = Load(stage.client)
    load.send()
    a, b = stage.start("a", min_regions=3), stage.start("b", min_regions=3)
    stage.advance(20)
    assert (a.shards, b.shards, stage.outputs()) == (set(), set(), {})
    assert not a.region.is_ready
    stage.share(a, b, c := stage.start("c", min_regions=3))
    stage.stop(b)
    stage.stop(c)
    load.send()
    stage.share(a)
    assert_exact(stage.outputs(), load.expected)


def test_spare_that_saw_enough_regions_hosts_once_the_others_have_left(stage):
    actors = [stage.start(name, min_regions=5) for name in "abcde"]
    stage.share(*actors)
    stage.advance(1)
    (spare,) = [actor for actor in actors if not actor.shards]
    for actor in actors:
        if actor is not spare:
            actor.connection.crash()
    stage.share(spare)
    assert homes(stage) == dict.fromkeys(range(4), spare.name)


def test_region_that_restarts_in_a_cluster_that_has_shrunk_does_not_wait(stage):
    a, b, c = (stage.start(name, min_regions=3) for name in "abc")
    stage.share(a, b, c)
    stage.stop(c)
    stage.share(a, b)
    b.connection.crash()
    stage.share(a, stage.start("b", b.stores, min_regions=3))
    assert sorted(homes(stage).values()) == ["a", "a", "b", "b"]


def test_homes_from_before_a_full_restart_do_not_count_as_a_started_cluster(stage):
    actors = [stage.start(name, min_regions=3) for name in "abc"]
    stage.share(*actors)
    for actor in actors:
        actor.connection.crash()
    stage.advance(10)
    a, b = stage.start("a", min_regions=3), stage.start("b", min_regions=3)
    stage.advance(10)
    assert a.shards == b.shards == set()
    assert "Only 2 of at least 3" in stage.view.status().shards[0].problem


def test_garbage_in_the_log_is_counted_and_stops_no_region(stage):
    impossible = encode(ShardHomeAllocated(0, "", 1, "nobody", 99))
    append(stage, b"", None, b"\xc3\x01" + bytes(20), impossible, impossible[:-3])
    stage.share(a := stage.start("a"))
    append(stage, b"{}", encode(RegionTerminated(0, "nobody", "")))
    append(stage, b"", None, b"[" * 5_000, b'{"op": "status"}', topic="app.queries")
    append(stage, b"\xff", topic="app.queries", headers=[("streamshard.reply", b"999:token")])
    stage.share(a, b := stage.start("b"))
    a.connection.crash()
    stage.share(b)
    status = stage.view.status()
    assert status.skipped_events == sum(bool(entry.problem) for entry in stage.view.events()) == 7
    assert {(shard.home, shard.state) for shard in status.shards} == {("b", "running")}


def test_shards_report_their_active_keys_and_counts(stage):
    stage.share(a := stage.start("a"), stage.start("b"))
    load = Load(stage.client)
    load.send()
    load.send("k0", delay=100)
    stage.advance(3)
    status = stage.view.status(keys=True)
    assert status.silent == []
    for shard in status.shards:
        keys = sorted(key for key in load.keys if stage.client.core.shard_of(key) == shard.shard)
        assert sorted(shard.keys["Counter"]) == keys
        assert (shard.entities, shard.active, shard.counts["Counter"]) == (len(keys),) * 3
        assert (shard.home, shard.state, shard.lag) == ("a" if shard.shard in a.shards else "b", "running", 0)
    assert sum(shard.counts.get("$timers", 0) for shard in status.shards) == 1


def test_partial_answer_names_the_region_that_did_not_reply(stage):
    stage.share(a := stage.start("a"), b := stage.start("b"))
    Load(stage.client).send()
    stage.settle()
    b.connection.freeze()
    status = stage.view.status(timeout_s=1)
    assert status.silent == ["b"]
    assert [(region.name, region.state) for region in status.regions] == [("a", "ready"), ("b", "silent")]
    assert {s.shard for s in status.shards if (s.home, s.state) == ("a", "running")} == a.shards
    assert {s.shard for s in status.shards if (s.home, s.state) == ("b", "unknown")} == b.shards
    assert sum(shard.entities for shard in status.shards) == 16


def test_status_gives_lag_and_counts_with_no_region_running(stage):
    load = Load(stage.client)
    load.send()
    assert sum(shard.lag for shard in stage.view.status().shards) == 16
    stage.share(a := stage.start("a"))
    stage.stop(a)
    load.send("k0", "k1", "k2")
    status = stage.view.status()
    assert status.regions == []
    assert {shard.state for shard in status.shards} == {"unallocated"}
    assert (sum(s.lag for s in status.shards), sum(s.entities for s in status.shards)) == (3, 16)


def test_anyone_can_ask_for_a_keys_shard_and_home(stage):
    assert stage.view.locate("Counter", "alice").region is None
    stage.share(a := stage.start("a"), stage.start("b"))
    for shard in range(4):
        home, name = stage.view.locate("Counter", stage.key_on(shard)), "a" if shard in a.shards else "b"
        assert (home.shard, home.region, home.host) == (shard, name, f"{name}-host")
    with pytest.raises(UnknownType, match="Counter"):
        stage.view.locate("Countr", "alice")


def test_proxy_that_does_not_answer_is_not_listed_and_is_retired(stage):
    stage.share(stage.start("a"))
    append(stage, encode(ProxyRegistered(0, "p-killed", "host", 1, "127.0.0.1:1")))
    assert (list(stage.view.state().proxies), stage.view.status().proxies) == (["p-killed"], [])
    stage.view.retire_silent_proxies()
    assert (stage.view.state().proxies, stage.view.state().skipped) == ({}, 0)


def test_following_the_log_gives_events_as_they_happen(stage):
    stop = threading.Event()
    stage.start("a")
    for entry in stage.view.events(follow=True, stop=stop):
        if isinstance(entry.event, ShardHomeAllocated) and not stop.is_set():
            stage.actors[0].region.request_stop()
        if isinstance(entry.event, RegionTerminated):
            stop.set()
    assert entry.event.region == "a"


def test_only_regions_of_a_types_role_host_it():
    app = App("app", shards=2)

    @app.entity(role="gpu")
    class Model(Entity):
        runs: int = 0

        @op
        def run(self) -> None:
            self.runs += 1

    @app.entity
    class Front(Entity):
        @op
        def submit(self) -> None:
            self.ctx.send(Model.run(self.ctx.key))

    with contextlib.closing(Stage(app)) as stage:
        stage.share(stage.start("plain"))
        stage.client.call(Front.submit("k"))
        stage.advance(5)
        assert stage.client.read(Model, "k") is None
        stage.share(stage.start("big", role="gpu"))
        assert stage.client.read(Model, "k").runs == 1
        found = [(shard.role, shard.home) for shard in stage.view.status().shards]
        assert found == [("", "plain")] * 2 + [("gpu", "big")] * 2
        assert stage.view.locate("Model", "k").region == "big"


def test_assignor_is_a_setting(stage):
    load = Load(stage.client)
    a, b = stage.start("a", assignor="roundrobin"), stage.start("b", assignor="roundrobin")
    load.send()
    stage.share(a, b)
    assert (a.shards, b.shards) == ({0, 2}, {1, 3})
    assert_exact(stage.outputs(), load.expected)


def test_standby_catches_up_before_it_joins_and_takes_over_without_a_restore(stage):
    stage.share(a := stage.start("a"))
    load = Load(stage.client, 200)
    load.send()
    stage.settle()
    stage.kafka.on_poll = lambda connection, ready, _: {
        p: n for p, n in ready.items() if not (connection.name == "b" and p[0].endswith("changelog"))
    }
    b = stage.start("b", standby=True)
    stage.advance(10)
    assert len(a.shards) == 4
    stage.kafka.on_poll = None
    stage.share(a, b)
    load.send()
    stage.advance(5)
    assert [shard.standbys for shard in stage.view.status().shards if shard.home == "a"] == [["b"]] * 2
    a.connection.crash()
    stage.kafka.on_poll = lambda _, ready, limit: {p: n for p, n in ready.items() if "changelog" not in p[0]}
    load.send()
    stage.share(b)
    assert_exact(stage.outputs(), load.expected)


def test_files_of_shards_that_left_are_removed_after_a_while(stage):
    stage.share(a := stage.start("a", keep_files=300))
    load = Load(stage.client)
    load.send()
    stage.share(a, b := stage.start("b"))
    stage.advance(250, step_s=2)
    assert a.stores.shards() == [0, 1, 2, 3]
    stage.advance(150, step_s=2)
    assert set(a.stores.shards()) == a.shards
    stage.stop(b)
    load.send()
    stage.share(a)
    assert_exact(stage.outputs(), load.expected)
