"""The cluster that users test with."""

import asyncio
import socket
import subprocess
import sys
import threading
from datetime import timedelta

import pytest

from streamshard import App, ConfigurationError, Entity, InvalidValue, OperationError, Retry, op
from streamshard.kafka import UnknownTopic
from streamshard.testing import Cluster

app = App("kit", shards=3, topics=["out"])
release = threading.Event()


@app.entity
class Box(Entity):
    count: int = 0

    @op
    def add(self, amount: int) -> int:
        self.count += amount
        self.ctx.emit("out", self.count)
        return self.count

    @op
    def export(self, topic: str) -> None:
        self.ctx.emit(topic, b"\xff", key="k", headers={"h": "v"})
        self.ctx.emit(topic, None, key="k")

    @op
    def fail(self) -> None:
        raise KeyError("lid")

    @op
    def circle(self) -> None:
        self.ctx.send(Box.circle(self.ctx.key))

    @op(timeout=100)
    async def nap(self, seconds: float) -> int:
        await asyncio.sleep(seconds)
        return await asyncio.to_thread(len, "abc")

    @op
    async def ask(self, port: int) -> bytes:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        answer = await reader.read()
        writer.close()
        return answer

    @op(timeout=5, retry=Retry(attempts=1))
    def hang(self) -> None:
        self.count += 1
        release.wait(60)


@app.entity(role="gpu")
class Model(Entity):
    @op
    def predict(self) -> None:
        self.ctx.send(Box.add("result", 1))


@app.source("clicks", start="earliest")
def route(ctx, record):
    ctx.send(Box.add(record.key.decode(), record.json()["n"]))


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(app)


def test_feed_reaches_a_source_and_emitted_keeps_the_order_across_partitions(cluster):
    for number, key in enumerate("abcdef"):
        cluster.feed("clicks", {"n": number}, key=key)
    assert cluster.emitted("out") == list(range(6))
    assert len({record.partition for record in cluster.records("out")}) > 1


def test_further_topics_hold_bytes_tombstones_and_headers(start_cluster):
    cluster = start_cluster(app, topics=["theirs"])
    cluster.send(Box.export("a", "theirs"))
    assert cluster.emitted("theirs") == [b"\xff", None]
    assert [(r.key, r.headers) for r in cluster.records("theirs")] == [(b"k", {"h": b"v"}), (b"k", {})]
    with pytest.raises(UnknownTopic, match=r"'thiers'.*Cluster\(topics=\)"):
        cluster.emitted("thiers")


def test_put_sets_the_state_of_a_new_or_an_active_entity_durably(cluster):
    cluster.put("a", Box(count=5))
    assert cluster.call(Box.add("a", 1)) == 6
    cluster.put("a", Box(count=50))
    assert cluster.call(Box.add("a", 1)) == 51
    cluster.put("b", Box(count=7))
    cluster.restart(crash=True, lose_disks=True)
    assert cluster.call(Box.add("b", 1)) == 8
    with pytest.raises(InvalidValue, match=r"Box\.count"):
        cluster.put("a", Box(count="5"))


def test_every_role_has_a_region(cluster):
    cluster.send(Model.predict("m"))
    assert (len(cluster.regions), cluster.read(Box, "result")) == (2, Box(count=1))


def test_time_passes_only_as_far_as_a_call_needs(cluster):
    start = cluster.now
    cluster.call(Box.add("a", 1))
    assert cluster.now == start
    assert cluster.call(Box.nap("a", 20)) == 3
    assert cluster.now - start == timedelta(seconds=20)
    with pytest.raises(TimeoutError):
        cluster.call(Box.nap("a", 20), timeout=5)
    assert cluster.now - start == timedelta(seconds=25)


def test_a_year_passes_in_a_few_turns(cluster):
    calls, start = [], cluster.now
    cluster.send(Box.add("a", 1), delay=timedelta(days=200))
    cluster.kafka.on_call = lambda *call: calls.append(call)
    cluster.advance(timedelta(days=365))
    assert len(calls) < 5_000
    assert (cluster.now - start, cluster.emitted("out")) == (timedelta(days=365), [1])
    assert cluster.call(Box.nap("a", 0.25)) == 3


def test_it_works_inside_a_running_loop():
    async def main():
        outer = asyncio.get_running_loop(), asyncio.current_task()
        with Cluster(app) as cluster:
            result = cluster.call(Box.nap("a", 1))
        await asyncio.sleep(0)
        assert outer == (asyncio.get_running_loop(), asyncio.current_task())
        return result

    assert asyncio.run(main()) == 3


def test_real_socket_is_waited_for_while_virtual_time_stands_still(start_cluster):
    cluster = start_cluster(app, patience=60)
    start = cluster.now
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer():
            with server.accept()[0] as connection:
                connection.sendall(b"hello")

        threading.Thread(target=answer, daemon=True).start()
        assert cluster.call(Box.ask("a", server.getsockname()[1])) == b"hello"
    assert cluster.now == start


def test_thread_that_hangs_times_out_and_has_no_effect(start_cluster):
    cluster = start_cluster(app, patience=0.05)
    with pytest.raises(OperationError, match="TimeoutError"):
        cluster.call(Box.hang("a"))
    release.set()
    assert cluster.call(Box.add("a", 1)) == 1


def test_endless_signals_fail_the_test_and_do_not_hang_it(cluster, monkeypatch):
    monkeypatch.setattr("streamshard.testing.driver._MAX_TURNS", 200)
    with pytest.raises(AssertionError, match="signals in a circle"):
        cluster.send(Box.circle("a"))


def test_unread_dead_letter_fails_the_block_unless_it_failed_already():
    with (
        pytest.raises(AssertionError, match=r"(?s)kit\.Box 'a': KeyError: 'lid'.*in fail"),
        Cluster(app) as one,
    ):
        one.send(Box.fail("a"))

    def fail_first():
        with Cluster(app) as other:
            other.send(Box.fail("a"))
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail_first()


def test_environment_does_not_reach_it_and_wrong_options_are_refused(start_cluster, monkeypatch):
    monkeypatch.setenv("STREAMSHARD_MAX_ACTIVE", "nonsense")
    assert start_cluster(app, settings={"max_tasks": 5}).settings.max_tasks == 5
    with pytest.raises(ConfigurationError, match="max_task"):
        Cluster(app, settings={"max_task": 5})
    with pytest.raises(ConfigurationError, match="not a resource of kit"):
        Cluster(app, resources={"db": None})


USERS_TESTS = """
import sys

def test_nothing_is_imported_at_start_up():
    assert "streamshard" not in sys.modules

def test_unread(start_cluster):
    from streamshard.examples.counter import app
    start_cluster(app).feed("counter.Counter", b"junk", key="a")
"""


def test_installed_fixture_costs_no_import_and_fails_the_test_that_left_a_dead_letter(tmp_path):
    (tmp_path / "test_theirs.py").write_text(USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "1 failed, 1 passed in" in done.stdout, done.stdout + done.stderr
    assert "1 dead letter(s) that the test never read" in done.stdout
