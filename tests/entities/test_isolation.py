"""Users' code sees only what is its own, and none of its work is dropped in silence."""

import asyncio
import contextvars
import decimal
import functools
import gc
from decimal import Decimal

import pytest

from streamshard import App, DeclarationError, Entity, OperationError, StreamshardError, op
from streamshard.testing import Cluster

TENANT = contextvars.ContextVar("tenant", default="nobody")


def context_app():
    app = App("contexts", shards=1)

    def look():
        seen = f"{TENANT.get()} {Decimal(1000) / 3}"
        TENANT.set("leaked")
        decimal.getcontext().prec = 2
        return seen

    @app.entity
    class Bill(Entity):
        def on_start(self) -> None:
            look()

        @op
        def plain(self) -> str:
            return look()

        @op
        async def awaited(self) -> str:
            return look()

        @op(timeout=10)
        def threaded(self) -> str:
            return look()

    @app.source("in", start="earliest")
    def route(ctx, record):
        look()

    return app, Bill


@pytest.mark.parametrize(("precision", "third"), [(None, "333." + "3" * 25), (6, "333.333")])
def test_every_kind_of_operation_starts_from_what_the_app_set_at_import(precision, third):
    def imported():
        TENANT.set("imported")
        if precision:
            decimal.getcontext().prec = precision
        app, Bill = context_app()
        app.prepare()
        return app, Bill

    app, Bill = contextvars.Context().run(imported)
    with Cluster(app) as cluster:
        cluster.feed("in", {})
        for build in (Bill.plain, Bill.awaited, Bill.threaded) * 2:
            assert cluster.call(build("k")) == f"imported {third}"
    assert (TENANT.get(), decimal.getcontext().prec) == ("nobody", 28)


def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


app = App("tasks", shards=1)
left_behind = []


@app.entity
class Profile(Entity):
    score: int = 0
    tags: list[str] = []

    @op
    @traced
    async def decorated(self) -> int:
        await asyncio.sleep(1)
        self.score += 1
        return self.score

    async def _raise_score(self):
        self.score += 1

    @op
    def forgets_to_await(self) -> None:
        return self._raise_score()

    @op
    async def leave(self, what: str) -> None:
        async def later():
            await asyncio.sleep(1)
            if what == "assign":
                self.score = 7
            elif what == "append":
                self.tags.append("lost")
            elif what == "send":
                self.ctx.send(Profile.decorated("other"))
            return self.score, list(self.tags)

        self.tags.append("kept")
        left_behind.append(asyncio.create_task(later()))


@pytest.fixture
def cluster():
    left_behind.clear()
    with Cluster(app) as cluster:
        yield cluster


def test_async_operation_under_a_plain_decorator_runs(cluster):
    assert cluster.call(Profile.decorated("k")) == 1
    assert cluster.read(Profile, "k").score == 1


def test_plain_operation_that_returns_a_coroutine_fails(cluster):
    cluster.send(Profile.forgets_to_await("k"))
    (letter,) = cluster.dead_letters()
    assert "returned the coroutine Profile._raise_score, which would never run" in letter.cause


def test_async_source_under_a_plain_decorator_is_refused():
    async def route(ctx, record): ...

    with pytest.raises(DeclarationError, match="must be a plain def"):
        App("refused").source("in", start="earliest")(traced(route))


@pytest.mark.parametrize(
    ("what", "said"), [("assign", "Profile.score would be lost"), ("send", "nothing was sent")]
)
def test_task_that_outlives_its_operation_cannot_write(cluster, what, said):
    cluster.call(Profile.leave("k", what))
    cluster.advance(2)
    with pytest.raises(StreamshardError, match=said):
        left_behind[0].result()
    assert cluster.read(Profile, "k") == Profile(tags=["kept"])


@pytest.mark.parametrize(("what", "is_reported"), [("read", False), ("append", True)])
def test_change_in_place_after_the_operation_is_reported(cluster, caplog, what, is_reported):
    cluster.call(Profile.leave("k", what))
    cluster.advance(2)
    assert left_behind.pop().result()[1][0] == "kept"
    gc.collect()
    assert ("changed the state of Profile 'k' in place" in caplog.text) == is_reported
    assert cluster.read(Profile, "k") == Profile(tags=["kept"])


def test_middleware_may_keep_its_dispatch():
    app, seen = App("kept", shards=1), []

    @app.entity
    class Box(Entity):
        @op
        def put(self, count: int) -> None:
            if count < 0:
                raise OperationError("negative")

    @app.middleware
    def keep(dispatch):
        seen.append(dispatch)
        return (yield)

    with Cluster(app) as cluster:
        cluster.send(Box.put("a", 1), id="one")
        cluster.send(Box.put("b", 2), id="two")
    assert [(d.key, d.arguments, d.message.id) for d in seen] == [
        ("a", {"count": 1}, "one"),
        ("b", {"count": 2}, "two"),
    ]
