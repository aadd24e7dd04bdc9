"""Middleware and resources."""

import asyncio

import pytest

from streamshard import App, Entity, OperationError, Retry, StreamshardError, op
from streamshard.testing import Cluster

app = App("layers", shards=1, topics=["out"])
events = []


@app.resource
def pool():
    events.append("open pool")
    yield "pool"
    events.append("close pool")


@app.resource
async def session():
    await asyncio.sleep(0.1)
    events.append("open session")
    yield f"session on {pool()}"
    events.append("close session")


@app.middleware
def trace(dispatch):
    events.append((dispatch.entity, dispatch.key, dispatch.operation, dict(dispatch.arguments)))
    try:
        return (yield)
    finally:
        events.append("left")


@app.middleware
def meddle(dispatch):
    if dispatch.key == "forbidden":
        raise OperationError("not you")
    if dispatch.key == "cached":
        return 99
    try:
        result = yield
    except ZeroDivisionError:
        return -1
    if dispatch.key == "vetoed":
        raise OperationError("on second thoughts")
    return result * 10 if dispatch.key == "scaled" else result


@app.entity
class Sum(Entity):
    total: int = 0

    @op
    def add(self, amount: int) -> int:
        self.total += amount + 1
        self.ctx.emit("out", amount)
        return 12 // amount

    @op(timeout=5, retry=Retry(attempts=1))
    async def add_later(self, amount: int) -> int:
        await asyncio.sleep(amount)
        return self.add(amount)

    @op
    def which(self) -> str:
        return pool()

    @op
    async def which_async(self) -> str:
        return session()

    @op(timeout=5)
    def which_on_thread(self) -> str:
        return pool()


@pytest.fixture
def cluster(start_cluster):
    cluster = start_cluster(app)
    events.clear()
    return cluster


@pytest.mark.parametrize("name", ["add", "add_later"])
def test_middleware_wraps_operations_and_may_replace_a_result(cluster, name):
    add = getattr(Sum, name)
    cluster.send(add("plain", 3))
    cluster.advance(4)
    assert events == [("Sum", "plain", name, {"amount": 3}), "left"]
    assert [cluster.call(add(key, 3)) for key in ("plain", "scaled", "cached")] == [4, 40, 99]
    assert cluster.call(add("plain", 0)) == -1
    for key, message in (("forbidden", "not you"), ("vetoed", "second thoughts")):
        with pytest.raises(OperationError, match=message):
            cluster.call(add(key, 3))
    assert dict(cluster.list(Sum)) == {"plain": Sum(total=8), "scaled": Sum(total=4)}
    assert cluster.emitted("out") == [3, 3, 3]


def test_middleware_cleans_up_after_a_timeout(cluster):
    with pytest.raises(OperationError, match="TimeoutError"):
        cluster.call(Sum.add_later("a", 6))
    assert events[1:] == ["left"]


def test_resources_open_once_in_order_and_close_in_reverse():
    events.clear()
    with Cluster(app) as cluster:
        found = [cluster.call(which("a")) for which in (Sum.which, Sum.which_async, Sum.which_on_thread)]
    assert found == ["pool", "session on pool", "pool"]
    said = [event for event in events if isinstance(event, str) and event != "left"]
    assert said == ["open pool", "open session", "close session", "close pool"]
    with pytest.raises(StreamshardError, match="pool is not open here"):
        pool()


def test_stand_in_replaces_a_resource(start_cluster):
    events.clear()
    cluster = start_cluster(app, resources={pool: "fake"})
    assert cluster.call(Sum.which_async("a")) == "session on fake"
    assert "open pool" not in events
