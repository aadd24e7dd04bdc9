"""What `run`, `status` and `events` print."""

import json
import signal

import pytest

from streamshard.cli.hosting.activity import Activities
from streamshard.coordinator.encoding import encode
from streamshard.coordinator.events import RegionRegistered
from streamshard.wire.reports import RegionReport, ShardReport
from tests.support.regions import Regions


def test_status_and_events_show_a_running_cluster_and_name_a_silent_region(deploy, broker):
    cluster = deploy(broker, session_timeout=100)
    cluster.load.send()
    follower = cluster.spawn("events", cluster.name, "--follow")
    name = cluster.hosted(region := cluster.start()).regions[0].name
    cluster.wait_for_outputs()
    follower.wait_for_log(f"shard 3 allocated to {name}, epoch 1")

    shown = cluster.command("status", cluster.app, "--active-keys", "--timeout", "60")
    lines = [line.split() for line in shown.stdout.splitlines()]
    assert shown.stdout.startswith(f"{cluster.name}: 1 region, 4 of 4 shards running")
    assert ["Counter", "16"] in lines
    assert [str(cluster.client.core.shard_of("k7")), "Counter", "k7"] in lines
    where = json.loads(cluster.command("status", cluster.name, "--where", "Counter", "k7", "--json").stdout)
    assert (where["shard"], where["region"]) == (cluster.client.core.shard_of("k7"), name)

    region.freeze()
    partial = cluster.command("status", cluster.name, "--json", "--timeout", "200ms")
    assert (partial.returncode, json.loads(partial.stdout)["silent"]) == (0, [name])
    assert name in partial.stderr
    region.thaw()
    assert region.stop() == 0

    producer = cluster.kafka.producer()
    for value in (b"junk", encode(RegionRegistered(2**62, "\x1b[2Jevil\n", "", "", 0, False, None))):
        producer.write((f"{cluster.name}.coordinator", value, None, 0, None))
    producer.flush(60)
    producer.close()
    follower.wait_for_log(r"region \x1b[2Jevil\n registered")
    follower.signal(signal.SIGINT)
    assert follower.wait() == 130
    rows = list(map(json.loads, cluster.command("events", cluster.name, "--json").stdout.splitlines()))
    homes = ["ShardHomeAllocated"] * 4 + ["ShardHomeDeallocated"] * 4
    assert [row["event"] for row in rows[:-1]] == ["RegionRegistered", *homes, "RegionTerminated", None]
    assert "no coordinator event" in rows[-2]["skipped"]


def test_role_that_the_app_lacks_is_refused_before_anything_is_touched(tmp_path):
    with Regions("tests.support.counting:app", "memory://", tmp_path, env={"COUNTING_APP": "app"}) as regions:
        process = regions.start("--role", "gpu", state="state")
        assert process.wait() == 2
        assert "Nothing in app has the role 'gpu'. Run it without --role." in process.log
        assert not (tmp_path / "state").exists()


def report(*shards, messages=0):
    return RegionReport(1, "a", "", 0, True, list(shards), 0, 0, {"messages": messages}, [], 0)


def test_progress_line_follows_a_restore_and_then_a_backlog():
    activities = Activities()
    restoring = [ShardReport(number, "restoring", restored=10, to_restore=50) for number in range(2)]
    assert activities.of(report(*restoring)) == ("Restoring 2 shards", "records", 20, 100)
    for lag, messages, shown in [(50_000, 7, (0, 50_000)), (5_000, 45_007, (45_000, 50_000))]:
        assert activities.of(report(ShardReport(0, "running", lag=lag), messages=messages))[2:] == shown
    assert activities.of(report(ShardReport(0, "running"))) is None


@pytest.mark.parametrize(
    "shard", [ShardReport(0, "running", lag=5_000), ShardReport(0, "standby", restored=1, to_restore=9)]
)
def test_ordinary_traffic_draws_no_progress_line(shard):
    assert Activities().of(report(shard)) is None
