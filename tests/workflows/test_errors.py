"""What a caller, or a workflow, catches of an error that was raised elsewhere."""

import asyncio
import enum
import errno
import threading
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from streamshard import App, Entity, OperationError, Retry, op, step
from streamshard.wire import failures
from streamshard.wire.messages import Failure
from tests.support.vault import Refused

ONCE = Retry(attempts=1)


class Why(enum.Enum):
    LOW = 1


class Point(NamedTuple):
    x: int
    y: Decimal


@dataclass(frozen=True)
class Limit:
    amount: Decimal
    why: Why


class Short(OperationError):
    def __init__(self, **attributes):
        super().__init__("short", 7)
        vars(self).update(attributes)


@dataclass(frozen=True, slots=True)
class Coded(OperationError):
    code: Decimal

    def __str__(self):
        return f"code {self.code}"


class Declined(ConnectionError):
    def __init__(self, *, status):
        super().__init__(errno.ECONNRESET, "declined")
        self.status = status


ATTRIBUTES = {
    "missing": Decimal("2.50"),
    "until": datetime(2025, 1, 1, tzinfo=ZoneInfo("Europe/Berlin")),
    "naive": datetime(2025, 1, 1),
    "when": (date(2025, 1, 2), timedelta(seconds=3)),
    "by_id": {1: {UUID(int=1)}, (2, 3): [b"\xff", 2**70]},
    "limit": Limit(Decimal(1), Why.LOW),
    "point": Point(1, Decimal("0.1")),
    "_private": "kept",
}


def caught(cluster, vault, error):
    """What a workflow catches from a step, in its last replay."""
    seen = []

    @step(retry=ONCE)
    def fail() -> None:
        raise error

    async def script(ctx):
        try:
            await ctx.run(fail)
        except Exception as raised:
            await ctx.sleep(1)
            seen.append(raised)

    cluster.call(vault.script(script))
    return seen[-1]


def test_a_refusal_keeps_its_attributes_through_a_workflow_to_a_client(cluster, vault):
    def refuse() -> None:
        raise Short(**ATTRIBUTES, lock=threading.Lock())

    async def script(ctx):
        await ctx.run(refuse)

    with pytest.raises(Short) as raised:
        cluster.call(vault.script(script))
    assert {name: repr(getattr(raised.value, name)) for name in ATTRIBUTES} == {
        name: repr(value) for name, value in ATTRIBUTES.items()
    }
    assert (raised.value.args, raised.value.properties["missing"]) == (("short", 7), "2.50")


def test_a_refusal_with_slots_prints_as_it_did(cluster, vault):
    error = caught(cluster, vault, Coded(Decimal(5)))
    assert (type(error), error.code, str(error)) == (Coded, Decimal(5), "code 5")


@pytest.mark.parametrize(
    "error",
    [
        TimeoutError("slow"),
        Declined(status=402),
        KeyError("k"),
        Exception("plain"),
        FileNotFoundError(errno.ENOENT, "gone", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_steps_error_is_caught_as_its_own_class_and_is_no_refusal(cluster, vault, error):
    raised = caught(cluster, vault, error)
    assert (isinstance(raised, type(error)), isinstance(raised, OperationError)) == (True, True)
    assert (str(raised), raised.args, failures.is_refusal(raised)) == (str(error), error.args, False)
    for name in ("errno", "filename", "status", "reason"):
        assert getattr(raised, name, None) == getattr(error, name, None)


def test_a_client_does_not_take_a_steps_timeout_for_its_own(cluster, vault):
    @step(timeout=1, retry=ONCE)
    async def slow() -> None:
        await asyncio.sleep(5)

    async def script(ctx):
        await ctx.run(slow)

    with pytest.raises(OperationError, match="TimeoutError") as raised:
        cluster.call(vault.script(script))
    assert type(raised.value) is OperationError
    assert cluster.status(vault.run, "script").state == "failed"


@pytest.mark.parametrize("details", ["[", "[]", '{"attributes": {"args": ["enum", 1]}, "classes": 5}'])
def test_details_that_cannot_be_read_leave_the_message(details):
    error = failures.rebuild(Failure("Refused", "no", "", f"{Refused.__module__}:Refused", "", details))
    assert (type(error), str(error)) == (Refused, "no")


@pytest.mark.parametrize(
    ("errors", "name", "tries"),
    [
        ([Refused("no")], "Refused", 1),
        ([Refused("no"), Refused("nor")], "Refused", 1),
        ([ExceptionGroup("inner", [OSError()])], "OSError", 3),
        ([OSError(), OSError()], "ExceptionGroup", 3),
        ([OSError(), Refused("no")], "ExceptionGroup", 1),
        ([KeyError()], "KeyError", 1),
    ],
)
def test_one_error_in_a_group_counts_as_that_error(start_cluster, errors, name, tries):
    app, made = App("groups", shards=1), []

    @app.entity
    class Order(Entity):
        @op(retry=Retry(on=OSError, attempts=3))
        async def pay(self) -> None:
            made.append(1)
            raise ExceptionGroup("tasks", errors)

    with pytest.raises(OperationError) as raised:
        start_cluster(app).call(Order.pay("k"))
    assert (raised.value.type_name, len(made)) == (name, tries)
