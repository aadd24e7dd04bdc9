"""Real processes on a real broker, killed, frozen and restarted under load."""

import os
import shutil
import signal
import threading
import time

from streamshard import Call
from tests.support.counting import Load, add
from tests.support.regions import assert_exact
from tests.support.waiting import wait_for

# Long enough that no session ends merely because the machine is busy.
NEVER_S = 100


def states(cluster):
    return {key: cluster.total(key) for key in cluster.load.keys}


def test_empty_region_has_the_state_of_one_that_took_over_from_an_open_transaction(deploy, broker):
    # The transaction outlasts the test, unless it is fenced.
    cluster = deploy(broker, module="sabotage", session_timeout=2, transaction_timeout=600)
    cluster.hosted(a := cluster.start())
    cluster.load.send()
    cluster.wait_for_outputs()
    (cluster.directory / f"die-before-offsets-{a.pid}").touch()
    cluster.load.send()
    assert a.wait() == -signal.SIGKILL
    cluster.hosted(b := cluster.start())
    cluster.load.send()
    cluster.finish(b)
    cluster.hosted(c := cluster.start())
    assert states(cluster) == dict.fromkeys(cluster.load.keys, 3)
    cluster.finish(c)


def test_commits_that_abort_or_whose_outcome_is_unknown_take_effect_once(deploy, broker):
    cluster = deploy(broker, module="sabotage", session_timeout=NEVER_S)
    cluster.hosted(region := cluster.start())
    with cluster.load:
        for fault in ("abort", "lose-request", "lose-answer"):
            (order := cluster.directory / f"{fault}-{region.pid}").touch()
            wait_for(lambda order=order: not order.exists())
            cluster.wait_for_outputs()
    assert region.log.count("A commit failed") == 2
    cluster.finish(region)


def test_killed_under_load_and_restarted_on_its_disk_equals_a_rebuild(deploy, broker):
    cluster = deploy(broker, session_timeout=NEVER_S)
    with cluster.load:
        before = cluster.hosted(region := cluster.start(state="a"))
        cluster.wait_for_outputs()
        region.kill()
        after = cluster.hosted(region := cluster.start(state="a"))
    assert [each.name for each in after.regions] == [each.name for each in before.regions]
    recovered = states(cluster)
    cluster.finish(region)
    cluster.hosted(rebuilt := cluster.start(state="empty"))
    assert states(cluster) == recovered == cluster.load.sent
    cluster.finish(rebuilt)


def test_four_empty_regions_join_under_load_and_one_is_killed_in_its_restore(deploy, broker):
    cluster = deploy(broker)
    for number in range(4_000):
        cluster.client.send(Call.named("Counter", "pad", f"big-{number}", {"size": 2_000}), wait=False)
    cluster.client.flush()
    assert cluster.start("--until-idle").wait() == 0
    with cluster.load:
        cluster.hosted(first := cluster.start())
        # One small batch for each fetch draws its restore out.
        crawling = ["-X", "max.partition.fetch.bytes=1000", "-X", "queued.max.messages.kbytes=1"]
        victim = cluster.start(*crawling, state="victim")
        wait_for(lambda: list(cluster.directory.glob("victim/*/*/stores/*/*")), 120, "its restore to begin")
        victim.kill()
        regions = [first, cluster.start(), cluster.start(state="victim"), cluster.start()]
        status = cluster.hosted(*regions)
    assert sum(shard.entities for shard in status.shards) == 4_000 + 16
    cluster.finish(*regions)


def test_scaling_on_one_state_directory_from_one_to_three_and_back(deploy, broker):
    cluster = deploy(broker, session_timeout=NEVER_S)
    with cluster.load:
        alone = cluster.hosted(stayer := cluster.start(state="shared"))
        for _ in range(2):
            visitors = [cluster.start(state="shared") for _ in range(2)]
            shared = cluster.hosted(stayer, *visitors)
            assert len({region.name for region in shared.regions}) == 3
            assert [visitor.stop() for visitor in visitors] == [0, 0]
            again = cluster.hosted(stayer)
            stayed = [shard.shard for shard in shared.shards if shard.home == alone.regions[0].name]
            assert [again.shards[n].epoch for n in stayed] == [alone.shards[n].epoch for n in stayed]
            alone = again
    cluster.finish(stayer)
    assert len(list(cluster.directory.glob("shared/*/slot-*"))) == 3


def test_timers_on_revoked_shards_repeat_no_output_though_their_old_owner_is_killed(deploy, broker):
    cluster = deploy(broker, session_timeout=2)
    cluster.hosted(a := cluster.start())
    cluster.load.send(delay=1.5)
    tickers = [cluster.key_on(shard) for shard in range(4)]
    for key in tickers:
        cluster.client.send(Call.named("Counter", "tick", key, {}))
    with Load(cluster.client, ["busy"]) as busy:
        b = cluster.start()
        wait_for(lambda: "Handed off" in a.log or "Taking" in b.log, 120)
        a.kill()
        cluster.hosted(b)
    cluster.load.sent += busy.sent
    for key in tickers:
        cluster.wait_for_total(key, cluster.total(key) + 1)
    cluster.wait_for_outputs()
    assert b.stop() == 0
    found = cluster.outputs()
    ticks = {key: [[0, total + 1] for total in range(len(found[key]))] for key in tickers}
    assert_exact(found, cluster.load.expected | ticks)


def test_standbys_wait_for_each_other_and_then_one_takes_over_from_its_copies(deploy, broker):
    cluster = deploy(broker, session_timeout=2)
    options = ["--standby", "--min-regions", "2"]
    cluster.load.send()
    a = cluster.start(*options, state="a")
    a.wait_for_log("Only 1 of at least 2 regions")
    assert cluster.outputs() == {}
    with cluster.load:
        status = cluster.hosted(a, b := cluster.start(*options))
        assert [len(shard.standbys) for shard in status.shards] == [1] * 4
        assert len(list(cluster.directory.glob("a/*/*/stores/*"))) == 4
        cluster.wait_for_outputs()
        b.kill()
        cluster.hosted(a)
    cluster.finish(a)


def test_frozen_region_has_no_effect_when_it_wakes_and_rejoins(deploy, broker):
    cluster = deploy(broker, session_timeout=3)
    a, b = cluster.start(), cluster.start()
    cluster.hosted(a, b)
    cluster.load.send(delay=2)
    cluster.client.flush()
    for key in cluster.load.keys:
        cluster.client.status("Counter", key, timeout=60)  # Its answer follows the timer's commit.
    a.freeze()
    cluster.hosted(b)
    cluster.wait_for_outputs()
    with cluster.load:
        wait_for(lambda: min(cluster.load.sent.values()) > 2)
        cluster.wait_for_outputs()
        a.thaw()
        cluster.hosted(a, b)
    cluster.finish(a, b)


def test_every_call_is_answered_through_a_graceful_shutdown(deploy, broker):
    cluster = deploy(broker, session_timeout=NEVER_S)
    a, b = cluster.start(), cluster.start()
    cluster.hosted(a, b)
    answers, is_over = {f"caller-{number}": [] for number in range(6)}, threading.Event()

    def call(key):
        while not is_over.wait(0.01):
            cluster.load.sent[key] += 1
            answers[key].append(cluster.client.call(add(key, cluster.load.sent[key]), timeout=60))

    callers = [threading.Thread(target=call, args=(key,)) for key in answers]
    with cluster.load:
        try:
            for caller in callers:
                caller.start()
            wait_for(lambda: all(answers.values()))
            assert a.stop() == 0
            cluster.hosted(b)
        finally:
            is_over.set()
            for caller in callers:
                caller.join()
    assert answers == {key: list(range(1, cluster.load.sent[key] + 1)) for key in answers}
    cluster.finish(b)


def test_regions_wait_for_a_broker_that_is_away_and_say_so(deploy, own_broker):
    cluster = deploy(own_broker)
    with cluster.load:
        cluster.hosted(region := cluster.start())
        cluster.wait_for_outputs()
        logged = len(region.log)
        own_broker.stop()
        stopped_s = time.monotonic()
        wait_for(lambda: "warning" in region.log[logged:], what="a warning")
        time.sleep(max(0, stopped_s + float(os.environ.get("TEST_OUTAGE_S", 1)) - time.monotonic()))
        assert region.is_running
        own_broker.start()
        cluster.wait_for_outputs()
    assert "Traceback" not in region.log
    cluster.finish(region)


def test_older_of_two_processes_with_one_identity_exits_and_says_why(deploy, broker):
    cluster = deploy(broker, session_timeout=NEVER_S)
    with cluster.load:
        status = cluster.hosted(older := cluster.start(state="original"))
        ignore = shutil.ignore_patterns("stores")
        shutil.copytree(cluster.directory / "original", cluster.directory / "copy", ignore=ignore)
        newer = cluster.start(state="copy")
        assert older.wait() == 1
        cluster.hosted(newer)
    assert status.regions[0].name in older.log.rpartition("Error:")[2]
    assert "state directory" in older.log
    assert "Traceback" not in older.log
    cluster.finish(newer)
