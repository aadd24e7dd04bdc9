"""`ctx.saga()`."""

import asyncio
import contextlib

import pytest

from streamshard import CannotRetry, OperationError, Retry, step
from tests.support.vault import Go, Refused


@pytest.fixture
def undone():
    return []


@pytest.fixture
def undo(undone):
    @step(retry=Retry(attempts=1), timeout=600)
    async def undo(what: list[str]) -> None:
        await asyncio.sleep(5)
        if what[0] in undo.broken:
            raise OSError(f"{what[0]} is down")
        undone.extend(what)

    undo.broken = set()
    return undo


def booking(vault, undo, ending):
    async def script(ctx):
        async with ctx.saga() as saga:
            what = ["hotel"]
            await ctx.call(vault.Box.add("a", "booked"))
            saga.undo(vault.Box.add("a", "unbooked"))
            saga.undo(undo, what)
            what[0] = "flight"
            saga.undo(undo, what=what)
            return await ending(ctx)

    return vault.script(script)


async def refuse(ctx):
    raise Refused("full")


def test_a_block_that_ends_well_undoes_nothing(cluster, vault, undo, undone):
    cluster.call(booking(vault, undo, lambda ctx: ctx.sleep(1)))
    assert (undone, vault.contents(cluster)) == ([], {"a": ["booked"]})


def test_undos_run_in_reverse_through_crashes_and_a_cancel(cluster, vault, undo, undone):
    cluster.send(booking(vault, undo, refuse))
    cluster.cancel(vault.run, "script")
    for _ in range(2):
        cluster.restart(crash=True, lose_disks=True)
        cluster.advance(6)
    with pytest.raises(Refused, match="full"):
        cluster.result(vault.run, "script")
    assert (undone, vault.contents(cluster)) == (["flight", "hotel"], {"a": ["booked", "unbooked"]})
    status = cluster.status(vault.run, "script")
    assert [(each.outcome, each.is_undo) for each in status.history] == [
        ("undone", False),
        *[("done", True)] * 3,
    ]
    assert not status.kept


@pytest.mark.parametrize("in_race", [False, True])
def test_a_call_that_is_out_at_a_cancel_is_undone_too(cluster, vault, in_race):
    async def book(ctx):
        async with ctx.saga() as saga:
            await ctx.call(vault.Box.add_slowly("a", "booked"))
            saga.undo(vault.Box.add("a", "unbooked"))

    async def script(ctx):
        await (ctx.race(booked=book(ctx), late=ctx.sleep(1)) if in_race else book(ctx))

    cluster.send(vault.script(script))
    if not in_race:
        cluster.cancel(vault.run, "script")
    cluster.advance(10)
    assert cluster.status(vault.run, "script").state == ("completed" if in_race else "cancelled")
    assert vault.contents(cluster) == {"a": ["booked", "unbooked"]}


@pytest.mark.parametrize("is_cancel", [False, True])
def test_a_failed_undo_hides_nothing_skips_nothing_and_can_be_retried(
    cluster, vault, undo, undone, is_cancel
):
    undo.broken = {"flight"}
    cluster.send(booking(vault, undo, (lambda ctx: ctx.wait_for(Go)) if is_cancel else refuse))
    cluster.cancel(vault.run, "script")
    with pytest.raises(OperationError, match="Cancelled" if is_cancel else "full") as raised:
        cluster.result(vault.run, "script")
    assert "Then the undo at step" in raised.value.traceback
    assert [(run.state, run.kept) for run in cluster.workflows()] == [("failed", True)]
    assert (undone, vault.contents(cluster)) == (["hotel"], {"a": ["booked", "unbooked"]})

    undo.broken.clear()
    cluster.retry(vault.run, "script")
    cluster.advance(10)
    assert [(run.state, run.kept) for run in cluster.workflows()] == [
        ("cancelled" if is_cancel else "failed", False)
    ]
    assert (undone, vault.contents(cluster)) == (["hotel", "flight"], {"a": ["booked", "unbooked"]})


def test_a_failed_undo_fails_a_run_that_catches_the_first_error(cluster, vault):
    async def script(ctx):
        with contextlib.suppress(Refused):
            async with ctx.saga() as saga:
                saga.undo(vault.Box.refuse("a"))
                raise Refused("first")

    with pytest.raises(Refused, match="first"):
        cluster.call(vault.script(script))
    assert cluster.status(vault.run, "script").kept


@pytest.mark.parametrize("broken", [set(), {"flight"}])
def test_fixed_code_does_not_go_on_past_undos_that_were_made(cluster, vault, undo, broken):
    async def bug(ctx):
        raise KeyError

    undo.broken = broken
    with pytest.raises(OperationError, match="KeyError"):
        cluster.call(booking(vault, undo, bug))
    booking(vault, undo, lambda ctx: ctx.sleep(1))
    with pytest.raises(CannotRetry, match="from_step"):
        cluster.retry(vault.run, "script")
    cluster.retry(vault.run, "script", from_step=0)
    cluster.result(vault.run, "script")
    assert vault.contents(cluster) == {"a": ["booked", "unbooked", "booked"]}


def test_an_undone_transaction_leaves_nothing_for_its_undos(cluster, vault):
    async def script(ctx):
        async with ctx.saga() as saga:
            for key in "ab":
                async with ctx.transaction((vault.Box, key)):
                    await ctx.call(vault.Box.add(key, "booked"))
                    saga.undo(vault.Box.add(key, "unbooked"))
                    if key == "b":
                        raise Refused

    with pytest.raises(Refused):
        cluster.call(vault.script(script))
    assert vault.contents(cluster) == {"a": ["booked", "unbooked"]}
