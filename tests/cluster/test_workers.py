"""`streamshard run` as a process: workers, signals and exit codes."""

import json
import signal
import socket
import subprocess
import sys

import pytest

from streamshard import Call
from streamshard.region.process import slots, supervisor
from streamshard.region.process.supervisor import Outcome, Supervisor
from tests.support.regions import Regions, assert_exact, is_alive
from tests.support.waiting import wait_for

STUBBORN = """
import pathlib, time
from streamshard import App, Entity, op

app = App({name!r}, shards=1)

@app.entity
class Sleeper(Entity):
    @op
    def sleep(self) -> None:
        pathlib.Path("asleep").touch()
        time.sleep(1000)
"""


def test_killed_worker_returns_to_its_slot_and_workers_end_with_their_supervisor(deploy, broker):
    cluster = deploy(broker, session_timeout=100)
    with cluster.load:
        parent = cluster.start("--workers", "2", "-X", "client.rack=top-secret", state="a")
        wait_for(lambda: len(parent.workers()) == 2)
        before = cluster.hosted(parent)
        victim, survivor = parent.workers()
        assert "top-secret" not in repr([victim.cmdline(), victim.environ()])
        victim.kill()
        wait_for(lambda: len(set(parent.workers()) - {victim}) == 2)
        after = cluster.hosted(parent)
    assert [shard.home for shard in after.shards] == [shard.home for shard in before.shards]
    kept = next(region.shards for region in after.regions if region.pid == survivor.pid)
    assert [after.shards[n].epoch for n in kept] == [before.shards[n].epoch for n in kept]
    assert "killed by signal 9" in parent.log
    cluster.wait_for_outputs()
    workers = parent.workers()
    parent.kill()
    wait_for(lambda: not any(map(is_alive, workers)), what="the workers to end")
    assert cluster.kafka.admin.group_members(cluster.name) == []
    assert_exact(cluster.outputs(), cluster.load.expected)


def test_signal_to_the_supervisor_and_its_workers_alike_is_one_graceful_stop(deploy, broker):
    cluster = deploy(broker, session_timeout=100)
    parent = cluster.start("--workers", "1")
    wait_for(parent.workers)
    cluster.hosted(parent)
    (worker,) = parent.workers()
    parent.signal(signal.SIGTERM)
    worker.terminate()
    assert parent.wait() == 0
    assert cluster.kafka.admin.group_members(cluster.name) == []


def test_workers_run_until_idle_and_report_dead_letters(deploy, broker):
    cluster = deploy(broker)
    cluster.load.send()
    cluster.client.send(Call.named("Counter", "fail", "k0", {}))
    cluster.client.flush()
    parent = cluster.start("--workers", "2", "--until-idle")
    assert parent.wait() == 3
    assert "dead-letters list" in parent.log
    assert_exact(cluster.outputs(), cluster.load.expected)


@pytest.mark.parametrize("options", [(), ("--workers", "1")], ids=["alone", "supervised"])
def test_second_signal_exits_at_once(broker, app_name, tmp_path, options):
    (tmp_path / "stubborn.py").write_text(STUBBORN.format(name=app_name))
    with Regions("stubborn:app", broker.address, tmp_path, settings={"hang_timeout": 1000}) as regions:
        process = regions.start(*options)
        wait_for(lambda: regions.kafka.admin.describe([f"{app_name}.Sleeper"]))
        producer = regions.kafka.producer()
        producer.write((f"{app_name}.Sleeper", b'{"op": "sleep"}', b"k", 0, None))
        producer.flush(60)
        producer.close()
        wait_for((tmp_path / "asleep").exists)
        workers = process.workers()
        process.signal(signal.SIGINT)
        # Two signals that arrive together can count as one.
        wait_for(lambda: process.signal(signal.SIGTERM) or not process.is_running)
        assert process.wait() in (-signal.SIGTERM, 128 + signal.SIGTERM, 128 + signal.SIGINT)
        assert not any(map(is_alive, workers))
        assert "Traceback" not in process.log


def supervise(tmp_path, script, count=1, **options):
    """Runs stand-in workers, each of which first adds its order to a file and counts those before it."""
    preamble = f"""
import os, sys
order = sys.stdin.readline()
with open({str(tmp_path / "orders")!r}, "a+") as file:
    file.write(order)
    file.seek(0)
    lives = len(file.readlines())
"""
    held = [slots.claim(tmp_path, "app") for _ in range(count)]
    try:
        command = [sys.executable, "-S", "-c", preamble + script]
        outcome = Supervisor(command, held, lambda slot: b"%d" % slot.number, **options).run()
    finally:
        for slot in held:
            slot.close()
    return outcome, list(map(json.loads, (tmp_path / "orders").read_text().split()))


def test_worker_that_keeps_dying_is_restarted_ever_more_slowly(tmp_path, caplog):
    script = f"sys.exit(0 if lives < 4 else {Outcome.DONE:d})"
    assert supervise(tmp_path, script, until_idle=True) == (Outcome.DONE, [0] * 4)
    warnings = [record for record in caplog.records if record.levelname == "WARNING"]
    assert [r.getMessage().rpartition("slot ")[2] for r in warnings] == ["now.", "in 0.25 s.", "in 0.5 s."]
    assert warnings[2].created - warnings[1].created >= 0.25


def test_run_that_should_end_gives_up_on_a_worker_that_never_lives(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "MOST_DEATHS", 2)
    assert supervise(tmp_path, "sys.exit(1)", until_idle=True) == (Outcome.FAILED, [0, 0])


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.MISCONFIGURED])
def test_error_that_no_restart_cures_stops_all_workers(tmp_path, outcome):
    script = f"sys.exit({outcome:d} if int(order) else sys.stdin.read() or {Outcome.DONE:d})"
    found, orders = supervise(tmp_path, script, count=2)
    assert (found, sorted(orders)) == (outcome, [0, 1])


def test_worker_that_will_not_stop_is_killed(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(supervisor, "STOP_TIMEOUT_S", 0)
    script = f"sys.exit({Outcome.FAILED:d}) if int(order) else __import__('time').sleep(1000)"
    assert supervise(tmp_path, script, count=2)[0] == Outcome.FAILED
    assert "did not stop" in caplog.text


def test_workers_inherit_a_shared_socket(tmp_path):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        script = f"os.write({theirs.fileno()}, order[0].encode()); sys.exit({Outcome.DONE:d})"
        supervise(tmp_path, script, count=2, until_idle=True, shared_fds=[theirs.fileno()])
        assert sorted(ours.recv(10)) == sorted(b"01")


def test_signals_that_come_together_ask_for_one_handoff_quietly():
    program = """
import signal
from streamshard.region.process.signals import stop_on_signal

both = signal.SIGINT, signal.SIGTERM
with stop_on_signal(lambda: print("stop")):
    signal.pthread_sigmask(signal.SIG_BLOCK, both)
    for number in both:
        signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, both)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "stop\n", "")
