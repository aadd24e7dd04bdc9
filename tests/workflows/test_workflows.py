"""Steps, events, cancellation and retention."""

import asyncio
from datetime import timedelta

import pytest

from streamshard import Call, Cancelled, InvalidValue, NoSuchWorkflow, OperationError, Retry, step
from streamshard.client import UnknownType
from streamshard.wire import keys
from tests.support.vault import Go, Number, Refused, Vault

MONTH = timedelta(days=30)


def engine_keys(cluster):
    latest = {record.key: record.value for record in cluster.records(f"{cluster.app.name}.engine")}
    return {key for key, value in latest.items() if value is not None} - {keys.CHECKPOINT, keys.ORIGINS}


@pytest.mark.parametrize("how", [{}, {"crash": True, "lose_disks": True}], ids=["handoff", "crash"])
def test_a_workflow_goes_on_from_its_last_step(cluster, vault, how):
    ran, drawn = [], set()

    async def fetch(number: int) -> int:
        ran.append(number)
        return number * 2

    async def script(ctx):
        drawn.add((ctx.uuid(), ctx.uuid(), ctx.random(), ctx.now()))
        total = sum([await ctx.run(fetch, number) for number in range(40)])
        await ctx.call(vault.Box.add("a", "once"))
        await ctx.sleep(MONTH)
        return total

    cluster.send(vault.script(script))
    cluster.restart(**how)
    cluster.advance(MONTH - timedelta(hours=1))
    assert [each.kind for each in cluster.status(vault.run, "script").waiting_for] == ["sleep"]
    cluster.advance(3600)
    assert cluster.result(vault.run, "script") == 1560
    assert (ran, vault.contents(cluster)) == (list(range(40)), {"a": ["once"]})
    ((first, second, _, _),) = drawn
    assert first != second


def test_a_step_that_was_running_at_a_crash_runs_again(cluster, vault):
    tries = []

    @step(timeout=3600)
    async def slow() -> int:
        tries.append(1)
        await asyncio.sleep(1000 if len(tries) == 1 else 0)
        return len(tries)

    async def script(ctx):
        return await ctx.run(slow)

    cluster.send(vault.script(script))
    cluster.restart(crash=True)
    assert cluster.result(vault.run, "script") == 2


def test_a_step_is_retried_by_its_policy_and_a_refusal_never(cluster, vault):
    tries = []

    @step(retry=Retry(attempts=3, backoff=1))
    def failing(error: type) -> None:
        tries.append(error)
        raise error("down")

    async def script(ctx):
        with pytest.raises(Refused):
            await ctx.run(failing, Refused)
        await ctx.run(failing, ConnectionError)

    with pytest.raises(OperationError, match="ConnectionError: down"):
        cluster.call(vault.script(script))
    assert tries == [Refused, *[ConnectionError] * 3]


def test_a_repeated_start_attaches_and_retention_deletes_everything(start_cluster):
    vault = Vault(retention=60)
    cluster = start_cluster(vault.app)

    async def script(ctx):
        for _ in range(40):
            await ctx.sleep(0.1)
        return len(await ctx.call(vault.Box.add("a", "x")))

    cluster.send(vault.script(script))
    assert any(key.startswith(keys.RUN) for key in engine_keys(cluster))
    assert [cluster.call(vault.run("script")) for _ in range(2)] == [1, 1]
    cluster.advance(61)
    assert engine_keys(cluster) == set()
    with pytest.raises(NoSuchWorkflow):
        cluster.result(vault.run, "script")
    assert cluster.call(vault.run("script")) == 2


def test_events_keep_their_order_from_before_the_start(cluster, vault):
    async def script(ctx):
        return [await ctx.wait_for(Number) for _ in range(3)]

    cluster.notify(vault.run, "script", Number, 1, event_id="first")
    cluster.notify(vault.run, "script", Number, 1, event_id="first")
    cluster.notify("run", "script", "number", 2)
    cluster.send(vault.script(script))
    cluster.send(vault.run.notify("script", Number, 3))
    assert cluster.result(vault.run, "script") == [1, 2, 3]


def test_an_event_that_is_never_consumed_becomes_a_dead_letter(cluster, vault):
    cluster.send(vault.holder("a"))
    cluster.notify(vault.run, "holder", Number, 1)
    cluster.notify(vault.run, "holder", Go)
    cluster.notify(vault.run, "holder", Number, 2)
    cluster.notify(vault.run, "nobody", Number, 3)
    cluster.advance(timedelta(hours=25))
    letters = [(letter.key, letter.type_name) for letter in cluster.dead_letters()]
    assert letters == [(key, "UnconsumedEvent") for key in (b"holder", b"holder", b"nobody")]
    assert engine_keys(cluster) == set()


def test_the_losers_of_a_race_consume_no_event(cluster, vault):
    async def script(ctx):
        first = await ctx.race(number=ctx.wait_for(Number), late=ctx.sleep(10))
        with pytest.raises(TimeoutError, match="number did not come"):
            await ctx.wait_for(Number, timeout=10)
        await ctx.wait_for(Go)
        return [*first, *await ctx.race(number=ctx.wait_for(Number), late=ctx.sleep(10))]

    cluster.send(vault.script(script))
    cluster.advance(30)
    cluster.notify(vault.run, "script", Number, 7)
    cluster.notify(vault.run, "script", Go)
    assert cluster.result(vault.run, "script") == ["late", None, "number", 7]


def test_an_event_of_the_wrong_type_is_refused_or_becomes_a_dead_letter(cluster, vault):
    async def script(ctx):
        return await ctx.wait_for(Number)

    cluster.send(vault.script(script))
    for event in (Number, "number"):
        with pytest.raises(InvalidValue, match="The event number"):
            cluster.notify(vault.run, "script", event, "seven")
    cluster.feed("vault.run", {"op": "$event", "args": {"name": "number", "value": "seven"}}, key="script")
    cluster.notify(vault.run, "script", Number, 7)
    assert cluster.result(vault.run, "script") == 7
    assert ["The event number" in letter.cause for letter in cluster.dead_letters()] == [True]


def test_cancelling_raises_once_reaches_children_and_lets_compensation_run(spread, vault):
    async def child(ctx):
        await ctx.sleep(MONTH)

    async def parent(ctx):
        try:
            await ctx.call(vault.script(child))
        except Exception as error:
            await ctx.sleep(10)
            await ctx.call(vault.Box.add("a", type(error).__name__))
            raise

    spread.send(vault.script(parent))
    assert spread.cancel(vault.run, "parent")
    assert spread.cancel(vault.run, "parent")
    with pytest.raises(OperationError, match="Cancelled"):
        spread.result(vault.run, "parent")
    assert vault.contents(spread) == {"a": [Cancelled.__name__]}
    assert [(each.id, each.state) for each in spread.workflows(vault.run, state="cancelled")] == [
        ("child", "cancelled"),
        ("parent", "cancelled"),
    ]


def test_an_eviction_runs_finally_blocks_to_no_effect(cluster, vault):
    unwound = []

    async def script(ctx):
        try:
            async with ctx.lock((vault.Box, "a")):
                await ctx.wait_for(Go)
        finally:
            unwound.append(1)
            ctx.emit(vault.out, "end")

    cluster.send(vault.script(script))
    assert unwound
    assert (cluster.emitted(vault.out), [lock.key for lock in cluster.locks()]) == ([], ["a"])
    cluster.notify(vault.run, "script", Go)
    assert cluster.emitted(vault.out) == ["end"]


def test_awaiting_what_is_not_durable_fails_at_once_and_names_the_line(cluster, vault):
    async def sleep(ctx):
        await asyncio.sleep(1)

    async def give_way(ctx):
        await asyncio.sleep(0)

    async def thread(ctx):
        await asyncio.to_thread(print)

    for script in (sleep, give_way, thread):
        with pytest.raises(OperationError, match="may await only the steps of its ctx") as raised:
            cluster.call(vault.script(script))
        assert f"test_workflows.py, line {script.__code__.co_firstlineno + 1})" in raised.value.message


def test_a_set_from_a_step_iterates_in_an_order_that_no_hash_seed_changes(cluster, vault):
    names = [f"name-{number:02}" for number in range(30)]

    def fetch() -> set[str]:
        return set(names)

    async def script(ctx):
        return list(await ctx.run(fetch))

    assert cluster.call(vault.script(script)) == names


def test_a_late_step_is_not_replayed_and_writes_no_more_than_an_early_one(cluster, vault):
    (region,) = cluster.regions.values()
    region.env.replay_always = False

    async def script(ctx):
        while True:
            for _ in range(await ctx.wait_for(Number)):
                await ctx.call(vault.Box.message_id("a"))

    def bytes_for(steps):
        before = len(cluster.records("vault.engine"))
        cluster.notify(vault.run, "script", Number, steps)
        return sum(len(record.value or b"") for record in cluster.records("vault.engine")[before:])

    cluster.send(vault.script(script))
    early, _, late = bytes_for(100), bytes_for(1_000), bytes_for(100)
    assert 0 < late < 1.5 * early
    assert region.env.counters["workflow_replays"] == 0


def test_gather_gives_every_result_of_steps_children_and_coroutines(spread, vault):
    async def child(ctx):
        return "child"

    async def twice(ctx):
        await ctx.call(vault.Box.add("b", "1"))
        return await ctx.call(vault.Box.add("b", "2"))

    async def script(ctx):
        return list(await ctx.gather(ctx.call(vault.script(child)), twice(ctx), ctx.sleep(5)))

    assert spread.call(vault.script(script)) == ["child", ["1", "2"], None]


def test_continue_as_new_empties_the_journal_and_keeps_events_and_callers(cluster, vault):
    async def script(ctx, round):
        if round < 6:
            ctx.continue_as_new(round + await ctx.wait_for(Number))
        await ctx.sleep(1)
        return round

    for number in (1, 2, 3):
        cluster.notify(vault.run, "script", Number, number)
    cluster.send(vault.script(script))
    assert [each.kind for each in cluster.status(vault.run, "script").history] == ["sleep"]
    assert cluster.call(vault.run("script")) == 6


def test_an_entity_starts_a_workflow_now_or_later(cluster, vault):
    async def script(ctx):
        await ctx.call(vault.Box.add("a", ctx.id))

    vault.scripts |= {"now": script, "later": script}
    cluster.send(vault.Box.launch("a", "later", 60))
    cluster.send(vault.Box.launch("a", "now", 0))
    assert vault.contents(cluster) == {"a": ["now"]}
    cluster.advance(60)
    assert vault.contents(cluster) == {"a": ["now", "later"]}


def test_a_result_that_does_not_fit_its_hint_fails_the_workflow(cluster, vault):
    async def script(ctx):
        return object()

    with pytest.raises(OperationError, match="The result of run"):
        cluster.call(vault.script(script))


def test_bad_requests_are_refused_with_their_cause(cluster, vault):
    with pytest.raises(OperationError, match="round"):
        cluster.call(Call.named("run", "start", "w", {"round": "one"}))
    with pytest.raises(UnknownType, match="Box is an entity type"):
        cluster.result("Box", "a")
    with pytest.raises(UnknownType, match="no type named 'rum'"):
        cluster.cancel("rum", "w")
    with pytest.raises(InvalidValue, match="one of running"):
        cluster.workflows(state="done")
    with pytest.raises(InvalidValue, match="event's name"):
        cluster.notify(vault.run, "w", "two words")
    for junk in (b"\xc3\x01junk", b"{", None, {"op": "$break", "args": {"run": 1}}, {"op": "$status"}):
        cluster.feed("vault.run", junk, key="w")
    assert len(cluster.dead_letters()) == 5
    assert list(cluster.workflows()) == []
