from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

import annotated_types
import msgspec
import pydantic
import pytest
from pydantic import AfterValidator, BeforeValidator, PositiveInt

from streamshard import App, Context, Entity, Event, InvalidValue, OperationError, op
from streamshard.codec import NO_SCHEMAS, Field, MessageDecoder, RecordCodec, dump_json
from streamshard.testing import Cluster


def operation(*field):
    return RecordCodec("f", [Field("x", *field)], {"type": "A", "kind": "operation", "name": "f"}, "A.f")


def received(codec, message):
    return MessageDecoder({"f": (codec, None)}, "A").decode(message, NO_SCHEMAS)[1][0]


def as_json(value):
    return dump_json({"op": "f", "args": {"x": value}})


@dataclass
class Line:
    count: PositiveInt


@pytest.mark.parametrize(
    ("hint", "good", "bad", "cause"),
    [
        (PositiveInt, 1, 0, "x: must be greater than 0, got 0"),
        (Annotated[int | None, pydantic.Field(le=5)], None, 6, "at most 5"),
        (list[PositiveInt | None], [None, 1], [1, -1], r"x\[1\]: must be greater"),
        (PositiveInt | pydantic.NegativeInt, -1, 0, "must be"),
        (Line, Line(1), Line(0), "x.count: must be greater"),
        (Annotated[list[int], annotated_types.Len(1, 2)], [1], [], "length of at least 1"),
        (Annotated[float, msgspec.Meta(multiple_of=0.1)], 0.3, 0.35, "multiple of 0.1"),
        (Annotated[str, annotated_types.Predicate(str.islower)], "a", "A", "satisfy islower"),
        (pydantic.constr(pattern="^a+$"), "aa", "b", "match pattern"),
        (pydantic.condecimal(decimal_places=2), Decimal("1.25"), Decimal("1.255"), "2 decimal places"),
        (pydantic.PastDatetime, datetime(2000, 1, 1, tzinfo=UTC), datetime(3000, 1, 1, tzinfo=UTC), "past"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_constraint_holds_for_a_call_and_for_json(hint, good, bad, cause):
    codec = operation(hint)
    assert received(codec, codec.encode((good,))) == received(codec, as_json(good)) == good
    with pytest.raises(InvalidValue, match=cause):
        codec.encode((bad,))
    with pytest.raises(InvalidValue, match=cause):
        received(codec, as_json(bad))


def test_the_receiver_checks_what_a_sender_without_the_constraint_wrote():
    with pytest.raises(InvalidValue, match="greater than 0"):
        received(operation(PositiveInt), operation(int).encode((-5,)))


def test_a_validator_changes_an_argument_once():
    cents = operation(Annotated[int, pydantic.Field(le=10), AfterValidator(lambda euros: euros * 100)])
    assert received(cents, cents.encode((5,))) == received(cents, as_json(5)) == 500
    tags = operation(Annotated[list[str], BeforeValidator(lambda text: text.split(","))])
    assert received(tags, tags.encode((["a", "b"],))) == received(tags, as_json("a,b")) == ["a", "b"]


def test_a_default_is_allowed_and_the_json_schema_states_the_constraint():
    codec = operation(PositiveInt, 0)
    assert received(codec, codec.encode((0,))) == 0
    assert codec.json_schema()["properties"]["x"]["exclusiveMinimum"] == 0


def release(amount):
    app, go = App("bank", shards=1), Event("go", int)

    @app.entity
    class Account(Entity):
        balance: amount = 1
        history: list[amount] = []
        visits: int = 0

        @op
        def put(self, balance: int) -> None:
            self.balance = balance

        @op
        def note(self, entry: int) -> None:
            self.history.append(entry)

        @op
        def visit(self) -> int:
            self.visits += 1
            return self.balance + sum(self.history)

    @app.workflow
    async def pay(ctx: Context, value: amount) -> int:
        return value + await ctx.wait_for(go)

    return app, Account, pay, go


def test_a_new_constraint_refuses_changes_but_nothing_that_was_stored():
    app, account, pay, go = release(int)
    with Cluster(app) as cluster:
        cluster.call(account.put("k", -5))
        cluster.call(account.note("k", -1))
        cluster.send(pay("run", -7))
        cluster.advance(1)
        app, account, pay, go = release(PositiveInt)
        cluster.restart(app=app, lose_disks=True)
        assert cluster.call(account.visit("k")) == -6
        for call in (account.put("k", -6), account.note("new", 0)):
            with pytest.raises((InvalidValue, OperationError), match="greater than 0"):
                cluster.call(call)
        assert cluster.read(account, "k").balance == -5
        cluster.notify(pay, "run", go, 1)
        assert cluster.result(pay, "run") == -6
