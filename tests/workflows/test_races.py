"""Losers of races, retry loops that catch a cancel, and failures that nothing awaits."""

import asyncio
import contextlib

import pytest

from streamshard import Cancelled, Event, OperationError, Retry, step
from tests.support.vault import Go, Number, Refused

Other = Event("other", int)


async def relay(awaitable):
    return await awaitable


NESTINGS = {
    "gather": lambda ctx, a, b: ctx.gather(a, b),
    "gathers": lambda ctx, a, b: ctx.gather(ctx.gather(a), ctx.gather(b)),
    "race in a gather": lambda ctx, a, b: ctx.gather(ctx.race(a=a, never=ctx.sleep(999)), b),
    "gather in a coroutine": lambda ctx, a, b: relay(ctx.gather(a, b)),
    "coroutines in a gather": lambda ctx, a, b: ctx.gather(relay(a), relay(b)),
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_losing_wait_consumes_no_event_however_it_is_nested(cluster, vault, nesting):
    async def script(ctx):
        for _ in range(3):
            both = NESTINGS[nesting](ctx, ctx.wait_for(Number), ctx.wait_for(Other))
            await ctx.race(signed=both, remind=ctx.sleep(10))
        return [await ctx.wait_for(Number), await ctx.wait_for(Number)]

    cluster.send(vault.script(script))
    for number in (1, 2):
        cluster.notify(vault.run, "script", Number, number)
    assert cluster.result(vault.run, "script", timeout=60) == [1, 2]


def test_an_event_that_a_losing_coroutine_has_had_is_consumed(cluster, vault):
    async def script(ctx):
        batch = []

        async def collect():
            while True:
                batch.append(await ctx.wait_for(Number))

        await ctx.race(full=collect(), due=ctx.sleep(10))
        return batch

    cluster.send(vault.script(script))
    cluster.notify(vault.run, "script", Number, 1)
    assert cluster.result(vault.run, "script") == [1]


async def is_ready(attempt: int) -> bool:
    await asyncio.sleep(7)
    return False


async def sleeps_after(ctx):
    while True:
        with contextlib.suppress(Exception):
            await ctx.run(is_ready, 0)
        await ctx.sleep(1)


async def backs_off_in_the_handler(ctx):
    for attempt in range(1_000):
        try:
            await ctx.run(is_ready, attempt)
        except Exception:
            await ctx.sleep(600)


async def catches_everything(ctx):
    while True:
        with contextlib.suppress(BaseException):
            await ctx.gather(ctx.run(is_ready, 0), relay(ctx.sleep(8)))


async def recurses(ctx):
    try:
        await ctx.run(is_ready, 0)
    except Exception:
        await ctx.sleep(600)
    await recurses(ctx)


@pytest.mark.parametrize("loop", [sleeps_after, backs_off_in_the_handler, catches_everything, recurses])
def test_a_retry_loop_does_not_outlive_the_deadline_of_its_race(cluster, vault, loop):
    async def script(ctx):
        start = ctx.now()
        winner, _ = await ctx.race(ready=loop(ctx), late=ctx.sleep(20))
        return [winner, round((ctx.now() - start).total_seconds())]

    assert cluster.call(vault.script(script)) == ["late", 20]


def test_the_loser_of_a_race_compensates_before_the_race_ends(cluster, vault):
    async def book(ctx):
        try:
            await ctx.call(vault.Box.add("a", "booked"))
            await ctx.wait_for(Go)
        except Exception:
            await ctx.gather(relay(ctx.sleep(1)), ctx.call(vault.Box.add("a", "unbooked")))
            raise

    async def script(ctx):
        await ctx.race(booked=book(ctx), late=ctx.sleep(5))
        return await ctx.call(vault.Box.add("a", "booked"))

    assert cluster.call(vault.script(script)) == ["booked", "unbooked", "booked"]


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_a_cancelled_request_is_not_started_again(cluster, vault, caught):
    begun = []

    async def charge(cents: int) -> None:
        begun.append(cents)
        await asyncio.sleep(7)

    async def script(ctx):
        while True:
            try:
                return await ctx.run(charge, 5)
            except caught:
                await ctx.sleep(60)

    cluster.send(vault.script(script))
    cluster.cancel(vault.run, "script")
    cluster.advance(600)
    assert (cluster.status(vault.run, "script").state, begun) == ("cancelled", [5])


def test_a_workflow_may_catch_a_cancel_and_go_on_to_other_steps(cluster, vault):
    async def script(ctx):
        with pytest.raises(Cancelled):
            await ctx.wait_for(Go)
        await ctx.sleep(1)
        return await ctx.call(vault.Box.add("a", "after"))

    cluster.send(vault.script(script))
    cluster.cancel(vault.run, "script")
    assert cluster.result(vault.run, "script") == ["after"]


@pytest.mark.filterwarnings("error")
def test_a_bare_except_does_not_keep_a_workflow_in_memory(cluster, vault):
    async def script(ctx):
        while True:
            with contextlib.suppress(BaseException):
                ctx.send(vault.Box.add("a", "once"))
                async with ctx.lock((vault.Box, "b")):
                    return await ctx.sleep(600)

    cluster.send(vault.script(script))
    cluster.restart()
    assert (cluster.result(vault.run, "script", timeout=700), vault.contents(cluster)) == (
        None,
        {"a": ["once"]},
    )


@pytest.mark.parametrize("lasts", [0, 5], ids=["after its end", "before its end"])
def test_a_failed_call_that_nothing_awaited_is_a_dead_letter(spread, vault, lasts):
    async def script(ctx):
        ctx.call(vault.Box.refuse("a"))
        if lasts:
            await ctx.sleep(lasts)

    spread.call(vault.script(script))
    (letter,) = spread.dead_letters()
    assert (letter.topic, letter.key, letter.type_name) == ("vault.Box", b"a", "Refused")
    assert "run 'script' never awaited call Box.refuse 'a'" in letter.cause
    assert (spread.redrive(), [each.cause for each in spread.dead_letters()]) == (1, ["no"])


def test_a_loser_that_fails_is_a_dead_letter_and_an_awaited_failure_is_none(cluster, vault):
    @step(retry=Retry(attempts=1))
    async def slow() -> None:
        await asyncio.sleep(2)
        raise OSError("down")

    async def script(ctx):
        late = ctx.call(vault.Box.refuse("a"))
        await ctx.race(slow=ctx.run(slow), quick=ctx.sleep(1))
        await ctx.sleep(5)
        with pytest.raises(Refused):
            await ctx.gather(late, ctx.call(vault.Box.refuse("b")))

    cluster.call(vault.script(script))
    assert [letter.type_name for letter in cluster.dead_letters()] == ["OSError"]


def test_the_history_says_what_became_of_each_step(cluster, vault):
    tries = []

    def flaky(who: str, cents: int) -> int:
        tries.append(1)
        return cents // (len(tries) - 1)

    async def script(ctx, round):
        await ctx.run(flaky, "alice", cents=5)
        with contextlib.suppress(Refused):
            async with ctx.transaction((vault.Box, "a")):
                await ctx.call(vault.Box.add("a", "x"))
                await ctx.call(vault.Box.refuse("a"))
        await ctx.race(go=ctx.wait_for(Go), late=ctx.sleep(2))
        await ctx.sleep(60)

    vault.script(script)
    cluster.send(vault.run("script", 7))
    cluster.advance(10)
    cluster.cancel(vault.run, "script")
    with pytest.raises(OperationError, match="Cancelled"):
        cluster.result(vault.run, "script")
    status = cluster.status(vault.run, "script")
    assert [(each.step, each.kind, each.outcome) for each in status.history] == [
        (0, "run", "done"),
        (1, "transaction", "undone"),
        (2, "call", "undone"),
        (3, "call", "failed"),
        (4, "release", "done"),
        (5, "wait", "lost"),
        (6, "sleep", "done"),
        (7, "sleep", "cancelled"),
    ]
    first = status.history[0]
    assert (first.arguments, first.result, first.attempts) == ({"who": "alice", "cents": 5}, 5, 2)
    assert (round((first.ended_ms - first.at_ms) / 1000), status.history[2].arguments) == (1, {"item": "x"})
    assert (status.arguments, tuple(cluster.history(vault.run, "script"))) == ({"round": 7}, status.history)


def test_a_step_that_the_end_of_its_run_stops_is_a_dead_letter(cluster, vault):
    async def script(ctx):
        await ctx.race(ready=ctx.run(is_ready, 0), late=ctx.sleep(1))
        ctx.run(is_ready, 1)

    cluster.call(vault.script(script))
    assert [letter.type_name for letter in cluster.dead_letters()] == ["UnfinishedStep"]


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_a_retry_loop_ends_when_its_lock_is_broken(cluster, vault, caught):
    async def script(ctx):
        async with ctx.transaction((vault.Box, "a")):
            while True:
                with contextlib.suppress(caught):
                    await ctx.call(vault.Box.add_slowly("a", "x"))

    cluster.send(vault.script(script))
    assert cluster.break_lock(vault.Box, "a") == "broken"
    cluster.advance(10)
    assert (cluster.status(vault.run, "script").state, vault.contents(cluster)) == ("cancelled", {})
