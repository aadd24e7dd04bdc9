"""Critical sections and transactions."""

from types import SimpleNamespace

import pytest

from streamshard import App, Cancelled, Context, Entity, OperationError, op
from streamshard.wire import messages
from streamshard.wire.messages import Caller, Release
from tests.support.vault import Go, Refused


def test_sections_in_a_ring_all_finish(spread, vault):
    async def pass_on(ctx):
        here = int(ctx.id) % 5
        keys = [f"b{(here + 1) % 5}", f"b{here}", f"b{here}"]
        async with ctx.lock(*((vault.Box, key) for key in keys)):
            before = await ctx.call(vault.Box.add(keys[0], ctx.id))
            await ctx.call(vault.Box.add(keys[1], ctx.id))
            assert await ctx.call(vault.Box.add(keys[0], ctx.id)) == [*before, ctx.id]

    for number in range(15):
        spread.send(vault.script(pass_on, str(number)), wait=False)
    spread.flush()
    assert [each.state for each in spread.workflows()] == ["completed"] * 15
    assert list(spread.locks()) == []


def test_locks_are_taken_once_each_in_sorted_order(cluster, vault):
    async def second(ctx):
        async with ctx.lock((vault.Box, "c"), (vault.Box, "b"), ("Box", "a"), (vault.Box, "a")):
            pass

    cluster.send(vault.holder("b"))
    cluster.send(vault.script(second))
    assert [lock.key for lock in cluster.status(vault.run, "second").locks] == ["a", "b", "c"]
    assert [(lock.key, lock.id) for lock in cluster.locks()] == [("a", "second"), ("b", "holder")]


def test_a_lock_waits_its_turn_and_then_makes_all_others_wait(spread, vault):
    spread.send(vault.Box.add_slowly("a", "earlier"))
    spread.send(vault.holder("a"))
    for item in ("1", "2", "3"):
        spread.send(vault.Box.add("a", item))
    spread.advance(6)
    assert vault.contents(spread) == {"a": ["earlier", "held"]}
    spread.notify(vault.run, "holder", Go)
    assert vault.contents(spread) == {"a": ["earlier", "held", "1", "2", "3"]}


def test_status_names_the_holder_and_counts_the_mailbox(cluster, vault):
    cluster.send(vault.holder("a", transaction=True))
    cluster.send(vault.Box.add("a", "later"))
    status = cluster.status(vault.Box, "a")
    assert (status.exists, status.mailbox) == (False, 1)
    assert (status.locked_by.workflow, status.locked_by.id) == ("run", "holder")


@pytest.mark.parametrize("how", [{}, {"crash": True, "lose_disks": True}], ids=["handoff", "crash"])
def test_a_lock_and_its_tentative_work_survive(cluster, vault, how):
    cluster.send(vault.holder("a", "b", transaction=True))
    cluster.send(vault.Box.add("a", "later"))
    cluster.restart(**how)
    assert (vault.contents(cluster), [lock.key for lock in cluster.locks()]) == ({}, ["a", "b"])
    cluster.notify(vault.run, "holder", Go)
    assert vault.contents(cluster) == {"a": ["held", "later"], "b": ["held"]}


def test_a_release_from_anyone_but_the_holder_is_ignored(cluster, vault):
    cluster.send(vault.holder("a", transaction=True))
    run = cluster.status(vault.Box, "a").locked_by.run
    for id, other_run, step in (("other", run, 0), ("holder", run + "1", 0), ("holder", run, 7)):
        release = Release(Caller("run", id, other_run, step, step), True)
        cluster.post("Box", "a", messages.RELEASE.encode(release, 1))
    assert ([lock.id for lock in cluster.locks()], vault.contents(cluster)) == (["holder"], {})


async def nest(ctx, vault):
    async with ctx.lock((vault.Box, "b")):
        pass


async def await_child(ctx, vault):
    await ctx.call(vault.run("child"))


async def call_unlocked(ctx, vault):
    await ctx.call(vault.Box.add("b", "x"))


async def call_twice(ctx, vault):
    await ctx.gather(ctx.call(vault.Box.add("a", "x")), ctx.call(vault.Box.add("a", "y")))


async def signal_locked(ctx, vault):
    ctx.send(vault.Box.add("a", "x"))


async def call_with_id(ctx, vault):
    await ctx.call(vault.Box.add("a", "x"), id="once")


async def begin_anew(ctx, vault):
    ctx.continue_as_new()


RULES = {
    nest: "inside another",
    await_child: "may not await a child workflow",
    call_unlocked: "has not locked: Box 'b'",
    call_twice: "two calls out to one entity: Box 'a'",
    signal_locked: "may not signal an entity that it has locked",
    call_with_id: "may not have an id",
    begin_anew: "may not continue as new",
}


def test_each_broken_rule_is_named_with_its_line(cluster, vault):
    for offence, rule in RULES.items():

        async def script(ctx, *, offence=offence):
            async with ctx.transaction((vault.Box, "a")):
                await offence(ctx, vault)

        with pytest.raises(OperationError, match=rule) as raised:
            cluster.call(vault.script(script, offence.__name__))
        assert raised.value.type_name == "BrokenRule"
        assert f"test_locks.py, line {offence.__code__.co_firstlineno + 1})" in raised.value.message
    assert (list(cluster.locks()), vault.contents(cluster)) == ([], {})


def test_no_call_is_made_while_locks_are_acquired(cluster, vault):
    async def lock(ctx):
        async with ctx.lock((vault.Box, "a")):
            pass

    async def script(ctx):
        await ctx.gather(lock(ctx), call_unlocked(ctx, vault))

    with pytest.raises(OperationError, match="still acquiring"):
        cluster.call(vault.script(script))
    assert list(cluster.locks()) == []


@pytest.mark.parametrize("force", [False, True])
def test_a_cancelled_workflow_releases_its_locks(cluster, vault, force):
    cluster.send(vault.holder("a", "b"))
    assert cluster.cancel(vault.run, "holder", force=force)
    assert (cluster.status(vault.run, "holder").state, list(cluster.locks())) == ("cancelled", [])


def test_a_workflow_that_raises_keeps_its_traceback_and_not_its_locks(cluster, vault):
    async def divide(ctx):
        async with ctx.lock((vault.Box, "a")):
            await ctx.call(vault.Box.add("a", "kept"))
            return 1 / 0

    cluster.send(vault.script(divide))
    status = cluster.status(vault.run, "divide")
    assert (status.state, status.error.type) == ("failed", "ZeroDivisionError")
    assert "return 1 / 0" in status.error.traceback
    assert (list(cluster.locks()), vault.contents(cluster)) == ([], {"a": ["kept"]})


def test_a_block_that_is_never_left_is_released_at_the_end(cluster, vault):
    async def script(ctx):
        await ctx.transaction((vault.Box, "a")).__aenter__()
        await ctx.call(vault.Box.add("a", "x"))

    cluster.call(vault.script(script))
    assert (list(cluster.locks()), vault.contents(cluster)) == ([], {})


def test_acquiring_times_out_and_a_late_grant_is_released(spread, vault):
    async def impatient(ctx):
        try:
            async with ctx.lock(*((vault.Box, key) for key in "abc"), timeout=10):
                return "locked"
        except TimeoutError as error:
            return str(error)

    spread.send(vault.holder("b"))
    assert "were not free in time" in spread.call(vault.script(impatient))
    assert [lock.key for lock in spread.locks()] == ["b"]
    spread.notify(vault.run, "holder", Go)
    assert list(spread.locks()) == []


def test_a_block_that_raises_leaves_no_trace(spread, vault):
    Box = vault.Box

    async def script(ctx):
        async with ctx.transaction(*((Box, key) for key in ("old", "new", "doomed"))):
            await ctx.call(Box.add("old", "x"))
            await ctx.call(Box.add_slowly("new", "x"))
            await ctx.call(Box.remove("doomed"))
            await ctx.call(Box.forward("old", "far", "now"))
            await ctx.call(Box.forward("old", "far", "later", 60))
            ctx.send(Box.add("far", "direct"))
            ctx.emit(vault.out, "direct")
            await ctx.call(Box.refuse("new"))

    spread.put("old", Box(items=["1"]))
    spread.put("doomed", Box(items=["2"]))
    with pytest.raises(Refused):
        spread.call(vault.script(script))
    spread.advance(120)
    assert (vault.contents(spread), spread.emitted(vault.out)) == ({"doomed": ["2"], "old": ["1"]}, [])
    assert [spread.call(Box.add(key, "y")) for key in ("old", "new")] == [["1", "y"], ["y"]]


def test_no_reader_sees_a_transaction_before_it_commits(spread, vault):
    async def script(ctx):
        async with ctx.transaction((vault.Box, "a"), (vault.Box, "gone")):
            await ctx.call(vault.Box.add("a", "x"))
            await ctx.call(vault.Box.remove("gone"))
            ctx.send(vault.Box.add("far", "sent"))
            await ctx.wait_for(Go)

    spread.put("gone", vault.Box())
    spread.send(vault.script(script))
    assert spread.read(vault.Box, "a") is None
    assert (vault.contents(spread), spread.emitted(vault.out)) == ({"gone": []}, [])
    spread.notify(vault.run, "script", Go)
    assert vault.contents(spread) == {"a": ["x"], "far": ["sent"]}
    assert sorted(spread.emitted(vault.out)) == ["sent", "x"]


@pytest.mark.parametrize("pause", [0, 1], ids=["still out", "already failed"])
def test_a_failed_call_that_was_never_awaited_undoes_the_transaction(cluster, vault, pause):
    async def script(ctx):
        async with ctx.transaction((vault.Box, "a"), (vault.Box, "b")):
            await ctx.call(vault.Box.add("b", "x"))
            ctx.call(vault.Box.refuse("a"))
            if pause:
                await ctx.sleep(pause)
                await ctx.call(vault.Box.add("a", "x"))

    with pytest.raises(Refused):
        cluster.call(vault.script(script))
    assert (vault.contents(cluster), list(cluster.locks())) == ({}, [])


def test_a_refusal_that_the_block_catches_undoes_only_its_own_operation(cluster, vault):
    async def script(ctx):
        async with ctx.transaction((vault.Box, "a"), (vault.Box, "b")):
            await ctx.call(vault.Box.add("b", "x"))
            with pytest.raises(Refused):
                await ctx.call(vault.Box.refuse("a"))

    cluster.call(vault.script(script))
    assert vault.contents(cluster) == {"b": ["x"]}


def test_breaking_one_lock_cancels_its_holder_and_undoes_all_of_it(spread, vault):
    spread.send(vault.holder("a", "b", transaction=True))
    spread.send(vault.Box.add("b", "later"))
    held = [(lock.key, lock.id, lock.transaction, lock.mailbox) for lock in spread.locks()]
    assert held == [("a", "holder", True, 0), ("b", "holder", True, 1)]
    assert spread.break_lock(vault.Box, "a") == "broken"
    assert (spread.status(vault.run, "holder").state, list(spread.locks())) == ("cancelled", [])
    assert vault.contents(spread) == {"b": ["later"]}
    assert spread.break_lock(vault.Box, "a") == "free"


def test_a_block_that_swallows_the_break_still_commits_nothing(cluster, vault):
    async def stubborn(ctx):
        async with ctx.transaction((vault.Box, "a")):
            await ctx.call(vault.Box.add("a", "x"))
            with pytest.raises(Cancelled):
                await ctx.wait_for(Go)
            ctx.emit(vault.out, "after")

    cluster.send(vault.script(stubborn))
    cluster.break_lock("Box", "a")
    assert cluster.status(vault.run, "stubborn").state == "cancelled"
    assert (vault.contents(cluster), cluster.emitted(vault.out)) == ({}, [])


@pytest.fixture
def committing(start_cluster):
    """A transaction that is decided, and waits for an entity whose region is away."""
    app, code = App("split", shards=1), SimpleNamespace(is_changed=False)

    class Counting(Entity):
        count: int = 0

        @op
        def add(self) -> None:
            self.count += 1

    Near = app.entity(type("Near", (Counting,), {}))
    Far = app.entity(role="far")(type("Far", (Counting,), {}))

    @app.workflow
    async def both(ctx: Context) -> None:
        if code.is_changed:
            await ctx.sleep(1)
        async with ctx.transaction((Near, "a"), (Far, "a")):
            await ctx.gather(ctx.call(Near.add("a")), ctx.call(Far.add("a")))
            await ctx.wait_for(Go)

    def assert_ends_whole(state):
        cluster.add_region(role="far")
        assert (cluster.read(Near, "a").count, cluster.read(Far, "a").count) == (1, 1)
        assert (cluster.status(both, "w").state, list(cluster.locks())) == (state, [])

    cluster = start_cluster(app)
    cluster.send(both("w"))
    holder = cluster.status(Far, "a").locked_by
    cluster.stop_region(next(n for n, region in cluster.regions.items() if region.env.settings.role))
    cluster.notify(both, "w", Go)
    return SimpleNamespace(cluster=cluster, code=code, holder=holder, assert_ends_whole=assert_ends_whole)


def test_a_transaction_that_is_decided_cannot_be_broken(committing):
    order = {"run": committing.holder.run, "step": committing.holder.step, "entity": "Far", "key": "a"}
    reply = committing.cluster.request("both", "w", messages.named(messages.BREAK, order))
    assert reply == b'{"result":"committing"}'
    committing.assert_ends_whole("completed")


@pytest.mark.parametrize("force", [False, True])
def test_a_transaction_that_is_decided_does_not_end_as_cancelled(committing, force):
    assert committing.cluster.cancel("both", "w", force=force)
    committing.assert_ends_whole("completed")


def test_force_ends_a_suspended_workflow_and_says_that_its_transaction_committed(committing):
    cluster, committing.code.is_changed = committing.cluster, True
    cluster.cancel("both", "w")
    assert cluster.status("both", "w").state == "suspended"
    assert cluster.cancel("both", "w", force=True)
    with pytest.raises(OperationError, match="after its transaction had committed"):
        cluster.result("both", "w")
    committing.assert_ends_whole("cancelled")
