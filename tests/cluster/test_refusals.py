"""A record that Kafka refuses for good fails its own operation, and no other."""

import contextlib
import uuid

import pytest

from streamshard import App, Context, Entity, OperationError, op
from tests.support.stage import Stage

app = App("app", shards=2, topics=["out"])


@app.entity(role="far")
class Far(Entity):
    @op
    def hear(self, text: str) -> None:
        pass


@app.entity
class Item(Entity):
    done: int = 0
    text: str = ""

    @op
    def say(self, text: str) -> None:
        self.done += 1
        self.ctx.emit("out", {"text": text, "nonce": str(uuid.uuid4())}, str(uuid.uuid4()))

    @op
    async def say_later(self, text: str) -> None:
        self.say(text)

    @op
    def keep(self, times: int) -> None:
        self.done, self.text = self.done + 1, "x" * times

    @op
    def tell(self, times: int) -> None:
        self.done += 1
        self.ctx.send(Far.hear("other", "x" * times))


@app.workflow
async def both(ctx: Context, text: str) -> None:
    async with ctx.transaction((Item, "a"), (Item, "b")):
        await ctx.call(Item.say("a", text))
        await ctx.call(Item.say("b", "fine"))
        await ctx.sleep(1)


@pytest.fixture
def stage():
    with contextlib.closing(Stage(app)) as stage:
        stage.share(stage.start("a"))
        stage.client.call(Item.say("warm", "up"))
        yield stage


def outcomes(stage, calls):
    """Each call's error, or None."""
    found = []
    for call in calls:
        try:
            found.append(stage.client.call(call, timeout=5))
        except OperationError as error:
            found.append(str(error))
    return found


def letters(stage):
    return [r.key() for n in range(2) for r in stage.kafka.committed(("app.dead-letters", n))]


@pytest.mark.parametrize("operation", ["say", "say_later"])
def test_record_that_fails_the_brokers_validation_fails_only_its_operation(stage, operation):
    stage.kafka.validate("out", lambda value: b"invalid" not in value)
    for number in range(40):
        text = "invalid" if number in (7, 30) else "fine"
        stage.client.send(getattr(Item, operation)(f"k{number}", text), wait=False)
    stage.advance(20, step_s=0.5)
    assert sorted(letters(stage)) == [b"k30", b"k7"]
    assert sum(len(stage.kafka.committed(("out", n))) for n in range(2)) == 39
    assert sum(item.done for _, item in stage.client.list(Item)) == 39


@pytest.mark.parametrize(
    ("topic", "make"),
    [
        ("out", lambda size: Item.say("a", "x" * size)),
        ("app.Item.changelog", lambda size: Item.keep("a", size)),
        ("app.Far", lambda size: Item.tell("a", size)),
    ],
    ids=["emit", "state", "send"],
)
def test_lowered_size_limit_fails_only_what_is_larger_until_it_is_raised(stage, topic, make):
    stage.connection.admin.set_config(topic, {"max.message.bytes": "5000"})
    small, large, after = outcomes(stage, [make(100), make(9000), make(100)])
    assert (small, after) == (None, None)
    assert "limit is 4800" in large.replace(",", "")
    stage.connection.admin.set_config(topic, {"max.message.bytes": "1048588"})
    stage.advance(7)
    assert outcomes(stage, [make(9000)]) == [None]


def test_deleted_output_fails_only_the_operations_that_emit_to_it(stage):
    stage.connection.admin.delete(["out"])
    emitted, kept = outcomes(stage, [Item.say("a", "lost"), Item.keep("b", 1)])
    assert ("does not exist" in emitted, kept) == (True, None)


def test_record_that_no_operation_can_answer_for_stops_only_its_shard(stage):
    [actor] = stage.actors
    stage.connection.admin.set_config("app.engine", {"max.message.bytes": "5000"})
    stage.client.send(Item.say(stage.key_on(0), "x" * 9000), delay=3600)
    stage.until(lambda: actor.report(0).state == "backoff")
    assert "app.engine" in actor.report(0).problem
    assert outcomes(stage, [Item.keep(stage.key_on(1), 1)]) == [None]
    stage.connection.admin.set_config("app.engine", {"max.message.bytes": "2097164"})
    stage.share(actor)


def test_refused_emit_of_a_decided_transaction_becomes_a_dead_letter(stage):
    stage.kafka.validate("out", lambda value: b"invalid" not in value)
    stage.client.call(both("t", "invalid"), timeout=10)
    assert [stage.client.read(Item, key).done for key in "ab"] == [1, 1]
    assert len(letters(stage)) == 1
