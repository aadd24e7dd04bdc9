"""What must outlive a process, and what depends on Kafka's own limits, on real Kafka."""

import json
import zlib

import pytest
from confluent_kafka import Producer

from streamshard import Client, OperationError
from streamshard.admin.dead_letters import DeadLetters
from streamshard.clock import SystemClock
from tests.support import survivors
from tests.support.regions import PATIENCE_S, Regions, assert_exact, outputs
from tests.support.waiting import wait_for

IMPATIENT = {"STREAMSHARD_HANG_TIMEOUT": "1.5", "STREAMSHARD_SLOW_OPERATION": "0.5"}


class Scene:
    def __init__(self, name, regions, client, types):
        self.name, self.regions, self.client = name, regions, client
        self.Worker, self.Beacon = types

    def call(self, call, **options):
        return self.client.call(call, timeout=PATIENCE_S, **options)

    def outputs(self):
        return outputs(self.regions.kafka, f"{self.name}-out")

    def letters(self):
        listing = DeadLetters(self.regions.kafka, SystemClock(), self.client.core.catalog).list()
        return [letter.dead for letter in listing]

    def wait_for_file(self, name):
        path = self.regions.directory / name
        wait_for(path.exists, PATIENCE_S, name)
        return path


@pytest.fixture
def scene(broker, app_name, tmp_path):
    app, *types = survivors.declare(app_name)
    env = {survivors.NAME_VARIABLE: app_name}
    regions = Regions("tests.support.survivors:app", broker.address, tmp_path, env=env)
    try:
        with Client(app, broker.address) as client:
            yield Scene(app_name, regions, client, types)
    finally:
        regions.close()


def test_unfinished_work_survives_a_crash_and_a_handoff(scene):
    client, regions, worker = scene.client, scene.regions, scene.Worker
    first = regions.start(state="a")
    assert scene.call(worker.note("ids", "once"), id="m-1") == 1
    client.start(scene.Beacon, "b", timeout=PATIENCE_S)
    scene.call(worker.watch("timer"))
    for call in (worker.fetch("async", "1"), worker.flaky("retry", "1")):
        client.send(call)
        for label in "23":
            client.send(worker.note(call.key, label))
    for index in range(20):
        client.send(worker.note(f"later-{index}", "due"), delay=index / 4, wait=False)
    client.flush()
    fetching = scene.wait_for_file(f"fetching-{first.pid}")
    message_id = wait_for(fetching.read_text)
    assert client.status(worker, "retry", timeout=PATIENCE_S).mailbox == 3

    first.kill()
    second = regions.start(state="a")
    scene.wait_for_file(f"beacon-{second.pid}")
    scene.wait_for_file(f"fetching-{second.pid}")

    third = regions.start(state="b")
    assert second.stop() == 0
    scene.wait_for_file(f"beacon-{third.pid}")
    assert wait_for(scene.wait_for_file(f"fetching-{third.pid}").read_text) == message_id
    assert not {"async", "retry", "timer"} & scene.outputs().keys()

    (regions.directory / "open").touch()
    assert scene.call(worker.note("ids", "twice"), id="m-1") == 1
    expected = {"ids": ["once"], "timer": ["seen"], "async": list("123"), "retry": list("123")}
    expected |= {f"later-{index}": ["due"] for index in range(20)}
    wait_for(lambda: sum(map(len, scene.outputs().values())) >= 28, PATIENCE_S, "all the output")
    assert third.stop() == 0
    assert_exact(scene.outputs(), expected)
    assert scene.letters() == []


def test_limits_foreign_producers_and_redrive(scene):
    client, regions, worker, topic = scene.client, scene.regions, scene.Worker, f"{scene.name}.Worker"
    region = regions.start()
    stray = next(k for k in "abcdefgh" if zlib.crc32(k.encode()) % 2 != client.core.shard_of(k))
    plain = Producer({"bootstrap.servers": regions.brokers})
    for value in (b"1", None, b"2", b"{", b"3"):
        message = {"op": "note", "args": {"label": value.decode()}} if value and value.isdigit() else None
        plain.produce(topic, json.dumps(message) if message else value, stray)
    plain.produce(topic, b"{}")
    assert plain.flush(PATIENCE_S) == 0
    wait_for(lambda: len(scene.outputs().get(stray, ())) == 3, PATIENCE_S, "the forwarded records")
    assert scene.call(worker.note(stray, "ours")) == 4

    assert scene.call(worker.note("large", "x" * 999_000)) == 1
    with pytest.raises(OperationError, match=r"1,?001,?0\d\d bytes.*limit is 1,?000,?000"):
        scene.call(worker.note("large", "y" * 2_000))
    assert scene.call(worker.note("large", "small")) == 2
    client.send(worker.fragile("input", "z" * 999_900), id="m-1")
    assert scene.call(worker.note("input", "neighbour")) == 1
    wait_for(lambda: len(scene.letters()) == 4, PATIENCE_S, "the dead letters")
    [large] = [letter for letter in scene.letters() if letter.key == b"input"]
    assert (large.type_name, large.truncated) == ("FileNotFoundError", False)

    (regions.directory / "open").touch()
    for _ in range(2):
        done = regions.command("dead-letters", "redrive", scene.name, "--key", "input")
        assert done.returncode == 0, done.stderr
    assert scene.call(worker.note("input", "last")) == 3
    assert region.stop() == 3
    expected = {"input": ["neighbour", "z" * 20, "last"], "large": ["x" * 20, "small"]}
    assert_exact(scene.outputs(), {stray: ["1", "2", "3", "ours"], **expected})
    assert region.log.count("murmur2_random") == 1


@pytest.mark.parametrize("how", ["kill", "hang", "async"])
def test_message_that_kills_or_hangs_its_process_becomes_a_dead_letter(scene, how):
    client, worker = scene.client, scene.Worker
    poison = worker.poison_async("a") if how == "async" else worker.poison("a", how)
    for call in (worker.note("a", "before"), poison, worker.note("a", "after"), worker.note("d", "beside")):
        client.send(call)
    env = IMPATIENT if how == "hang" else {}
    codes = []
    while len(codes) < 10 and codes[-1:] != [3]:
        codes.append(scene.regions.start("--until-idle", state="a", env=env).wait())
    assert codes[-1] == 3
    logs = "".join(process.log for process in scene.regions.processes)
    if how == "hang":
        assert "Worker.poison has run for over 0.5 s, and holds up every shard" in logs
        assert 2 <= logs.count("Worker.poison has run for 1.5 s, so this region exits") <= 4
    else:
        assert 2 <= len(codes[:-1]) <= 4
    assert [(letter.key, letter.type_name) for letter in scene.letters()] == [(b"a", "ProcessKilled")]
    assert_exact(scene.outputs(), {"a": ["before", "after"], "d": ["beside"]})


def test_thread_that_hangs_does_not_keep_its_region_from_exiting(scene):
    region = scene.regions.start()
    with pytest.raises(OperationError, match="TimeoutError"):
        scene.call(scene.Worker.block("a"))
    scene.wait_for_file("blocked")
    assert scene.call(scene.Worker.note("a", "after")) == 1
    assert region.stop() == 0


def test_region_that_hangs_in_on_stop_names_it_and_exits(scene):
    (scene.regions.directory / "stuck").touch()
    region = scene.regions.start(env=IMPATIENT)
    scene.client.start(scene.Beacon, "b", timeout=PATIENCE_S)
    assert region.stop() == 1
    assert "Beacon.on_stop has run for 1.5 s, so this region exits" in region.log
