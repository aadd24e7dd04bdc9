"""A run that fails unexpectedly is kept, and a retry repeats nothing that finished."""

import asyncio
import contextlib
from datetime import timedelta

import pytest

from streamshard import CannotRetry, NoSuchWorkflow, OperationError, Retry, WorkflowConflict, step
from streamshard.testing import Cluster
from streamshard.wire import keys
from tests.support.vault import Go, Number, Refused, Vault

YEAR = timedelta(days=365)


class Outside:
    """A provider whose effects are listed, and faults that a test mends."""

    def __init__(self):
        self.effects, self.broken, self.keys = [], {"bug"}, []

        @step(retry=Retry(attempts=1))
        async def do(what: str, key: str = "", seconds: int = 0) -> str:
            self.keys.append(key)
            await asyncio.sleep(seconds)
            self.check(what)
            self.effects.append(what)
            return what

        self.do = do

    def check(self, what="bug"):
        if what in self.broken:
            raise KeyError(what)


@pytest.fixture
def outside():
    return Outside()


@pytest.fixture
def fail(cluster, vault, outside):
    """Runs a script to its failure, and mends the fault."""

    def fail(script, error="KeyError"):
        with pytest.raises(OperationError, match=error):
            cluster.call(vault.script(script, "w"))
        outside.broken.clear()

    return fail


def engine_keys(cluster):
    latest = {record.key: record.value for record in cluster.records("vault.engine")}
    return {
        key
        for key, value in latest.items()
        if value is not None and key.startswith((keys.RUN, keys.RUN_PART))
    }


def test_a_bug_after_a_payment_is_kept_and_retried_without_a_second_charge(cluster, vault, outside, fail):
    async def script(ctx, round):
        for _ in range(30):
            await ctx.sleep(0.01)
        await ctx.run(outside.do, "charge")
        ctx.emit(vault.out, "receipt")
        slow = ctx.call(vault.Box.add_slowly("a", "slow"))
        outside.check()
        await slow
        return [round, await ctx.wait_for(Number, timeout=60)]

    fail(script)
    cluster.notify(vault.run, "w", Number, 7)
    cluster.advance(YEAR)
    cluster.restart(crash=True, lose_disks=True)
    (kept,) = cluster.kept_runs()
    assert (kept.id, kept.state, kept.expires_ms, kept.error.type) == ("w", "failed", None, "KeyError")
    assert cluster.start_workflow(vault.run("w")).state == "failed"
    assert [cluster.retry(vault.run, "w") for _ in range(2)] == [True, False]
    assert cluster.result(vault.run, "w") == [0, 7]
    assert (outside.effects, cluster.emitted(vault.out)) == (["charge"], ["receipt"])
    assert (vault.contents(cluster), cluster.kept_runs()) == ({"a": ["slow"]}, [])
    cluster.advance(YEAR)
    assert engine_keys(cluster) == set()


@pytest.mark.parametrize("wrap", [False, True])
def test_only_the_failed_steps_of_a_gather_run_again_with_the_same_draws(cluster, vault, outside, fail, wrap):
    outside.broken = {"a", "c"}

    async def script(ctx):
        try:
            return await ctx.gather(*(ctx.run(outside.do, n, str(ctx.uuid())) for n in "abc")) and "done"
        except KeyError:
            if wrap:
                raise RuntimeError("KeyError")  # noqa: B904
            raise

    fail(script)
    outside.broken = {"c"}
    for _ in range(2):
        cluster.retry(vault.run, "w")
        outside.broken.clear()
    assert (cluster.result(vault.run, "w"), outside.effects) == ("done", ["b", "a", "c"])
    a, b, c = outside.keys[:3]
    assert outside.keys == [a, b, c, a, c, c]
    history = cluster.status(vault.run, "w").history
    assert [(each.step, each.result, each.attempts) for each in history] == [
        (0, "a", 2),
        (1, "b", 1),
        (2, "c", 3),
    ]


def test_an_undone_transaction_repeats_its_calls_and_keeps_its_runs_and_events(spread, vault, outside):
    ids = []

    async def script(ctx):
        await ctx.call(vault.Box.add("b", "before"))
        async with ctx.transaction((vault.Box, "a"), timeout=5):
            ids.append(await ctx.call(vault.Box.message_id("a")))
            await ctx.call(vault.Box.add("a", await ctx.run(outside.do, "charge")))
            ctx.send(vault.Box.add("b", "inside"))
            number = await ctx.wait_for(Number)
            await ctx.run(outside.do, "bug")
        return number

    spread.notify(vault.run, "script", Number, 7)
    spread.send(vault.script(script))
    spread.advance(60)
    assert vault.contents(spread) == {"b": ["before"]}
    assert spread.retry(vault.run, "script")
    outside.broken.clear()
    assert spread.retry(vault.run, "script")
    assert (spread.result(vault.run, "script"), outside.effects) == (7, ["charge", "bug"])
    assert (vault.contents(spread), len(set(ids))) == ({"a": ["charge"], "b": ["before", "inside"]}, 1)


def test_a_run_that_may_have_compensated_needs_a_step_and_draws_afresh(cluster, vault, outside, fail):
    async def script(ctx):
        await ctx.run(outside.do, "look", str(ctx.uuid()))
        await ctx.run(outside.do, "charge", str(ctx.uuid()))
        try:
            outside.check()
        except KeyError:
            await ctx.run(outside.do, "refund")
            raise

    fail(script)
    with pytest.raises(CannotRetry, match="made step 2 after its error, and may have compensated"):
        cluster.retry(vault.run, "w")
    with pytest.raises(CannotRetry, match="from 0 to 3"):
        cluster.retry(vault.run, "w", from_step=4)
    assert cluster.retry(vault.run, "w", from_step=1)
    cluster.result(vault.run, "w")
    assert (outside.effects, len(set(outside.keys))) == (["look", "charge", "refund", "charge"], 4)
    assert [each.step for each in cluster.status(vault.run, "w").history] == [0, 1]


def test_a_run_that_failed_inside_a_lock_takes_it_again_from_the_step_named(cluster, vault, outside, fail):
    async def script(ctx):
        async with ctx.lock((vault.Box, "a")):
            await ctx.call(vault.Box.add("a", "first"))
            await ctx.run(outside.do, "bug")
            return await ctx.call(vault.Box.add("a", "second"))

    fail(script)
    with pytest.raises(CannotRetry, match=r"inside ctx\.lock"):
        cluster.retry(vault.run, "w")
    cluster.retry(vault.run, "w", from_step=2)
    assert cluster.result(vault.run, "w") == ["first", "second"]


def test_a_committed_transaction_is_not_repeated_for_a_failure_that_came_late(cluster, vault, outside, fail):
    async def script(ctx):
        late = ctx.run(outside.do, "bug", seconds=5)
        async with ctx.transaction((vault.Box, "a")):
            await ctx.call(vault.Box.add("a", "once"))
            ctx.emit(vault.out, "held")
        slow = ctx.call(vault.Box.add_slowly("b", "slow")), ctx.call(vault.Box.add_slowly("b", "slower"))
        await late
        await ctx.gather(*slow)

    fail(script)
    cluster.advance(60)
    cluster.retry(vault.run, "w")
    cluster.result(vault.run, "w")
    assert vault.contents(cluster) == {"a": ["once"], "b": ["slow", "slower"]}
    assert sorted(cluster.emitted(vault.out)) == ["held", "once"]


def test_a_fix_may_replace_the_failed_step_but_not_an_earlier_one(cluster, vault, outside, fail):
    def release(first, second):
        async def script(ctx):
            await ctx.call(vault.Box.add(first, "x"))
            return await (
                ctx.run(outside.do, "bug") if second is None else ctx.call(vault.Box.add(second, "y"))
            )

        return script

    fail(release("a", None))
    vault.script(release("z", "b"), "w")
    with pytest.raises(CannotRetry, match="does not match the journal at step 0"):
        cluster.retry(vault.run, "w")
    vault.script(release("a", "b"), "w")
    assert (cluster.retry(vault.run, "w"), cluster.result(vault.run, "w")) == (True, ["y"])


def test_retrying_a_parent_retries_the_child_that_failed_it(spread, vault, outside):
    async def child(ctx):
        await ctx.run(outside.do, "charge")
        return await ctx.run(outside.do, "bug")

    async def parent(ctx):
        return await ctx.call(vault.script(child))

    spread.send(vault.script(parent))
    assert [run.id for run in spread.kept_runs()] == ["child", "parent"]
    outside.broken.clear()
    spread.retry(vault.run, "parent")
    assert (spread.result(vault.run, "parent"), outside.effects) == ("bug", ["charge", "bug"])


def test_a_refusal_a_cancel_and_a_timeout_expire(cluster, vault):
    async def refused(ctx):
        raise Refused

    async def waiting(ctx):
        await ctx.wait_for(Go, timeout=10)

    for call in (vault.script(refused), vault.script(waiting), vault.script(waiting, "cancelled")):
        cluster.send(call)
    cluster.cancel(vault.run, "cancelled")
    cluster.advance(60)
    assert [(run.state, run.kept) for run in cluster.workflows()] == [
        ("cancelled", False),
        *[("failed", False)] * 2,
    ]
    cluster.advance(timedelta(days=1))
    assert list(cluster.workflows()) == []


def test_deleting_frees_the_id_and_a_running_run_is_refused(cluster, vault, outside, fail):
    async def script(ctx):
        for _ in range(30):
            await ctx.sleep(0.01)
        outside.check()
        await ctx.wait_for(Go)

    fail(script)
    cluster.notify(vault.run, "w", Number, 1)
    assert [cluster.delete(vault.run, "w") for _ in range(2)] == [True, False]
    assert (engine_keys(cluster), [each.type_name for each in cluster.dead_letters()]) == (
        set(),
        ["UnconsumedEvent"],
    )
    with pytest.raises(NoSuchWorkflow):
        cluster.retry(vault.run, "w")
    assert [cluster.start_workflow(vault.run("w")).is_new for _ in range(2)] == [True, False]
    with pytest.raises(WorkflowConflict, match="is running"):
        cluster.delete(vault.run, "w")


def test_a_kept_run_that_a_test_never_reads_fails_it(vault, outside):
    async def script(ctx):
        outside.check()

    with pytest.raises(AssertionError, match="'script' is failed: KeyError"), Cluster(vault.app) as cluster:
        cluster.send(vault.script(script))


def test_a_run_that_failed_in_the_first_format_is_retried_after_the_upgrade(start_cluster, vault, outside):
    async def script(ctx):
        async with ctx.transaction((vault.Box, "a")):
            await ctx.call(vault.Box.add("a", await ctx.run(outside.do, "charge", str(ctx.uuid()))))
            await ctx.run(outside.do, "bug", str(ctx.uuid()))

    cluster = start_cluster(vault.app, settings={"max_format": 1})
    cluster.send(vault.script(script))
    outside.broken.clear()
    with pytest.raises(CannotRetry, match="Finish the upgrade"):
        cluster.retry(vault.run, "script")
    cluster.upgrade()
    cluster.retry(vault.run, "script")
    cluster.result(vault.run, "script")
    assert (outside.effects, len(set(outside.keys)), vault.contents(cluster)) == (
        ["charge", "bug"],
        2,
        {"a": ["charge"]},
    )


@pytest.mark.parametrize(
    ("history", "seen"), [(0, [0, 0, None]), (10, [1, 0, None]), (None, [1, 1, None]), (600, [1, 1, 1])]
)
def test_a_completed_run_keeps_its_arguments_and_steps_for_its_history(start_cluster, history, seen):
    vault = Vault(retention=60, **({} if history is None else {"history": history}))
    cluster = start_cluster(vault.app)

    async def script(ctx):
        await ctx.sleep(0)

    cluster.call(vault.script(script))
    for wait, steps in zip((0, 30, 60), seen, strict=True):
        cluster.advance(wait)
        status = cluster.status(vault.run, "script")
        assert (len(status.history) if status.exists else None) == steps
        assert status.arguments == ({"round": 0} if steps else None)


def test_a_start_with_other_arguments_is_refused_on_conflict(start_cluster):
    vault = Vault(on_conflict="refuse", history=0)
    cluster = start_cluster(vault.app)

    async def script(ctx, round):
        return round

    assert [cluster.call(vault.script(script)), cluster.call(vault.run("script", 0))] == [0, 0]
    with pytest.raises(WorkflowConflict, match="other arguments"):
        cluster.call(vault.run("script", 1))
    cluster.feed("vault.run", {"op": "start"}, key="script")
    cluster.send(vault.run("script", 2))
    assert [letter.type_name for letter in cluster.dead_letters()] == ["WorkflowConflict"]


@pytest.mark.parametrize("has_region", [True, False])
def test_listings_are_paged_in_order_and_filtered(cluster, vault, monkeypatch, has_region):
    async def script(ctx):
        if len(ctx.id) == 1:
            raise Refused

    ids = [str(number) for number in range(30)] + ["é", "a-long-id"]
    for id in ids:
        cluster.send(vault.script(script, id))
        cluster.advance(1)
    monkeypatch.setattr("streamshard.engine.workflows.listing._MOST_READ", 3)
    since = cluster.now - timedelta(seconds=4.5)
    if has_region:
        monkeypatch.delattr("streamshard.client.runs.stored_runs")
    else:
        cluster.stop_region("region-1")

    def listed(**options):
        return [run.id for run in cluster.workflows(vault.run, **options)]

    assert listed() == sorted(ids)
    assert listed(after="19", limit=4) == ["2", "20", "21", "22"]
    assert listed(state="failed") == [*"0123456789é"]
    assert listed(since=since, until=since + timedelta(seconds=3), state="completed") == ["28", "29"]


def test_a_long_history_is_read_in_pages(cluster, vault):
    async def script(ctx):
        for number in range(1_100):
            ctx.emit(vault.out, number)
        with contextlib.suppress(TimeoutError):
            await ctx.wait_for(Go, timeout=1)

    cluster.call(vault.script(script))
    steps = list(cluster.history(vault.run, "script"))
    assert [each.step for each in steps] == list(range(1_101))
    assert cluster.status(vault.run, "script").history == tuple(steps[-100:])
    assert (steps[-2].arguments, steps[-1].outcome) == ({"value": 1_099}, "timed out")


def test_other_arguments_from_a_setting_are_accepted_before_a_retry(cluster, vault, outside, fail):
    async def script(ctx):
        await ctx.run(outside.do, "charge", str(len(outside.broken)))
        await ctx.sleep(1)
        outside.check()

    fail(script)
    with pytest.raises(CannotRetry, match="workflow accept"):
        cluster.retry(vault.run, "w")
    assert (cluster.accept(vault.run, "w"), cluster.retry(vault.run, "w")) == (True, True)
    assert (cluster.result(vault.run, "w"), outside.effects) == (None, ["charge"])


def test_a_bug_before_any_wait_is_retried_and_its_event_is_given_back_once(cluster, vault, outside, fail):
    outside.broken = {"first", "bug"}

    async def script(ctx):
        ctx.emit(vault.out, "once")
        outside.check("first")
        await ctx.race(both=ctx.gather(ctx.wait_for(Number), ctx.wait_for(Go)), late=ctx.sleep(5))
        outside.check()
        return await ctx.wait_for(Number)

    cluster.notify(vault.run, "w", Number, 7)
    fail(script)
    outside.broken = {"bug"}
    for _ in range(2):
        assert cluster.retry(vault.run, "w")
        cluster.advance(10)
        outside.broken.clear()
    assert (cluster.result(vault.run, "w"), cluster.emitted(vault.out)) == (7, ["once"])


def test_compensation_that_failed_after_a_cancel_is_retried(cluster, vault, outside):
    async def script(ctx):
        try:
            await ctx.wait_for(Go)
        except Exception:
            await ctx.run(outside.do, "bug")
            raise

    cluster.send(vault.script(script))
    cluster.cancel(vault.run, "script")
    assert [run.id for run in cluster.kept_runs()] == ["script"]
    outside.broken.clear()
    cluster.retry(vault.run, "script")
    assert (cluster.status(vault.run, "script").state, outside.effects) == ("cancelled", ["bug"])


@pytest.mark.parametrize(("step", "items"), [(0, "abab"), (1, "abab"), (2, "abb"), (3, "ab"), (4, "ab")])
def test_a_step_inside_a_committed_transaction_repeats_only_from_there(
    cluster, vault, outside, fail, step, items
):
    async def script(ctx):
        async with ctx.transaction((vault.Box, "a")):
            for item in "ab":
                await ctx.call(vault.Box.add("a", item))
        outside.check()

    fail(script)
    cluster.retry(vault.run, "w", from_step=step)
    cluster.result(vault.run, "w")
    assert vault.contents(cluster) == {"a": list(items)}


def test_large_values_survive_a_retry(cluster, vault, outside, fail):
    def fetch(text: str) -> str:
        outside.effects.append(len(text))
        return text

    async def script(ctx):
        async with ctx.transaction((vault.Box, "a")):
            texts = [await ctx.run(fetch, letter * 900_000) for letter in "xy"]
            outside.check()
        return [text[0] for text in texts]

    fail(script)
    cluster.retry(vault.run, "w")
    assert (cluster.result(vault.run, "w"), outside.effects) == (["x", "y"], [900_000] * 2)
    assert cluster.status(vault.run, "w").history[1].arguments == "(900,011 bytes)"
