"""Clients and regions among child processes and gevent, and in processes that end without closing them."""

import subprocess
import sys
import textwrap
import uuid
from contextlib import closing

import pytest

from streamshard import App, Call, Client, Entity, OperationError, op
from streamshard.kafka import connect
from streamshard.testing import Cluster
from tests.support.regions import Regions, committed

APP = """
from gevent import monkey
monkey.patch_all()

import multiprocessing, psutil, time
from streamshard import App, Entity, op

app = App({name!r}, shards=1)

@app.entity
class Worker(Entity):
    @op
    def echo(self, number: int) -> int:
        return number

    @op
    async def echo_later(self, number: int) -> int:
        return number

    @op(timeout=60)
    def abandon_pools(self) -> int:
        for _ in range(5):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.apply_async(time.sleep, (600,))
        return 5

    @op(timeout=60)
    def listeners_here_and_in_a_child(self) -> list[int]:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return [listeners(), pool.apply(listeners)]

def listeners():
    return sum(each.status == "LISTEN" for each in psutil.Process().net_connections())
"""

PRELUDE = """
import sys
from streamshard import AsyncClient, Call, Client
name, brokers, key = sys.argv[1:]
def echo(number):
    return Call.named("Worker", "echo", key, {"number": number})
"""

ENDINGS = {
    "exit": """
        client = Client(name, brokers)
        for number in range(200):
            client.send(echo(number), wait=False)
    """,
    "exit with an open async client": """
        import asyncio
        client = AsyncClient(name, brokers)
        async def main():
            for number in range(200):
                await client.send(echo(number), wait=False)
        asyncio.run(main())
    """,
    "child process": """
        import multiprocessing
        client = Client(name, brokers)
        def work():
            for number in range(200):
                client.send(echo(number), wait=False)
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
    """,
    "terminated pool": """
        import multiprocessing, time
        client = Client(name, brokers)
        def work(number):
            client.send(echo(number), wait=False)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(200))
            pool.map_async(time.sleep, [600, 600])
    """,
}


@pytest.fixture(scope="module")
def name(broker, tmp_path_factory):
    """Of a running app whose module has gevent patch everything."""
    name, directory = f"t-processes-{uuid.uuid4().hex[:8]}", tmp_path_factory.mktemp("processes")
    (directory / "patched.py").write_text(APP.format(name=name))
    with Regions("patched:app", broker.address, directory) as regions:
        regions.wait_until_hosted(name, regions.start("--http", "127.0.0.1:0"))
        yield name


def output_of(script, *words, first=""):
    command = [sys.executable, "-c", first + PRELUDE + textwrap.dedent(script), *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("script", ENDINGS.values(), ids=ENDINGS)
def test_signals_that_were_only_queued_survive_the_end_of_the_process(
    name, broker, app_name, monkeypatch, tmp_path, script
):
    # Records linger, so none leaves unless something waits for it.
    (tmp_path / "lingering.toml").write_text('[kafka]\n"linger.ms" = 300')
    monkeypatch.setenv("STREAMSHARD_CONFIG", str(tmp_path / "lingering.toml"))
    output_of(script, name, broker.address, app_name)
    with closing(connect(broker.address)) as kafka:
        assert [record.key().decode() for record in committed(kafka, f"{name}.Worker")].count(app_name) == 200


def test_greenlets_share_a_client_and_others_run_while_it_waits(name, broker, app_name):
    script = """
        import gevent
        with Client(name, brokers) as client:
            client.send(echo(0))
            calls = [gevent.spawn(client.call, echo(number)) for number in range(20)]
            print(sum(call.get() for call in calls), [key for key, _ in client.list("Worker")].count(key))
    """
    first = "from gevent import monkey; monkey.patch_all()"
    assert output_of(script, name, broker.address, app_name, first=first) == "190 1"


def test_region_runs_async_operations_and_ends_pools(name, broker):
    with Client(name, broker.address) as client:
        assert client.call(Call.named("Worker", "abandon_pools", "a"), timeout=100) == 5
        assert client.call(Call.named("Worker", "echo_later", "a", {"number": 7}), timeout=100) == 7


def test_forked_child_does_not_hold_the_regions_port(name, broker):
    with Client(name, broker.address) as client:
        here, child = client.call(Call.named("Worker", "listeners_here_and_in_a_child", "a"), timeout=100)
    assert here > child == 0


@pytest.mark.parametrize("method", ["call", "read", "status"])
def test_waiting_for_an_answer_in_a_plain_operation_fails_at_once(method):
    app = App("shop")

    @app.entity
    class Cart(Entity):
        @op
        def price(self) -> int:
            return 5

        @op
        def total(self) -> None:
            getattr(cluster, method)(*([Cart.price("tea")] if method == "call" else [Cart, "tea"]))

    with Cluster(app) as cluster:
        with pytest.raises(OperationError, match="cannot wait for an answer in a plain operation"):
            cluster.call(Cart.total("k"))
        assert cluster.call(Cart.price("tea")) == 5
