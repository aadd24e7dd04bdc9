"""A clock that was briefly ahead delays nothing that is asked for afterwards."""

import contextlib

import pytest

from streamshard import App, Context, Entity, Retry, op, step
from tests.support.stage import Stage

AHEAD_MS = 50 * 60_000
app = App("app", shards=1, topics=["out"])
attempts = []


def fail_once():
    attempts.append(None)
    if len(attempts) == 1:
        raise ConnectionError


@app.entity
class Alarm(Entity):
    rang: int = 0

    @op
    def ring(self) -> None:
        self.rang += 1
        self.ctx.emit("out", {})

    @op
    def later(self, how: str) -> None:
        options = {"delay": {"delay": 2}, "named": {"delay": 2, "name": "a"}, "every": {"every": 2}}[how]
        self.ctx.send(Alarm.ring(self.ctx.key), **options)

    @op(retry=Retry(backoff=2))
    def retried(self) -> None:
        fail_once()
        self.ring()


@app.entity(ttl=2)
class Brief(Entity):
    seen: bool = False

    @op
    def touch(self) -> None:
        self.seen = True


@step(retry=Retry(backoff=2))
async def flaky() -> None:
    fail_once()


@app.workflow
async def wait(ctx: Context, how: str) -> None:
    await (ctx.sleep(2) if how == "sleep" else ctx.run(flaky))
    ctx.send(Alarm.ring("a"))


@pytest.fixture(params=["same process", "next owner"])
def stage(request):
    attempts.clear()
    with contextlib.closing(Stage(app)) as stage:
        stage.share(actor := stage.start("a"))
        stage.clock.jump(AHEAD_MS)
        stage.client.call(Alarm.ring("while ahead"))
        stage.advance(1)
        stage.clock.jump(-AHEAD_MS)
        if request.param == "next owner":
            stage.stop(actor)
            stage.share(stage.start("b"))
        yield stage


@pytest.mark.parametrize(
    "make",
    [
        *(lambda how=how: Alarm.later("a", how) for how in ("delay", "named", "every")),
        lambda: Alarm.retried("a"),
        *(lambda how=how: wait("a", how) for how in ("sleep", "step")),
    ],
    ids=["delay", "named timer", "repeating timer", "retry", "sleep", "step's retry"],
)
def test_wait_takes_as_long_as_it_says_and_records_carry_the_true_time(stage, make):
    stage.client.send(make())
    assert 1.9 < stage.until(lambda: len(stage.kafka.committed(("out", 0))) > 1, 10) < 2.5
    assert abs(stage.kafka.committed(("out", 0))[1].timestamp()[1] - stage.clock.now_ms()) < 1000


def test_entity_expires_on_time(stage):
    stage.client.call(Brief.touch("a"))
    assert 1.9 < stage.until(lambda: not list(stage.client.list(Brief)), 10) < 5
