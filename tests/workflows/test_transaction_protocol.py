"""What locks and transactions cost between regions, and that the savings change no outcome."""

from collections import Counter
from datetime import timedelta

import pytest

from streamshard import App, Context, Entity, OperationError, Retry, op
from streamshard.examples.bank import Account, Overdrawn, app, transfer
from streamshard.region.commit.committer import Committer
from streamshard.wire import messages, stored
from streamshard.wire.messages import Caller, Release
from streamshard.wire.stored import Send, Tentative
from tests.support.vault import Go


def counted(cluster, name):
    return sum(region.env.counters[name] for region in cluster.regions.values())


@pytest.fixture
def commits(monkeypatch):
    """For each commit that sends anything, the topics of the bank that it writes to."""
    log, start = [], Committer.start

    def logged(committer, effects, *rest):
        if topics := {record[0].removeprefix("bank.") for each in effects for record in each.records}:
            log.append(topics - {"ledger"})
        start(committer, effects, *rest)

    monkeypatch.setattr(Committer, "start", logged)
    return log


def test_a_transfer_between_two_other_regions_answers_after_five_commits(start_cluster, commits):
    cluster = start_cluster(app, regions=3)
    keys = [f"k{number}" for number in range(50)]
    id, source, target = (
        next(key for key in keys if cluster.core.shard_of(key) in region.shards)
        for region in cluster.regions.values()
    )
    cluster.put(source, Account(balance=100))
    assert cluster.call(transfer(id, source, target, 30)) == 70
    side_by_side = [{"transfer"}, {"transfer"}]
    assert commits == [{"Account"}, *side_by_side, {"Account"}, *side_by_side, {"replies"}]
    with pytest.raises(Overdrawn):
        cluster.call(transfer(f"{id}-2", source, target, 71))
    assert {key: account.balance for key, account in cluster.list(Account)} == {source: 70, target: 30}
    assert cluster.emitted("ledger") == [{"account": target, "amount": 30}]


def test_a_transaction_begun_in_the_first_format_ends_in_the_second(start_cluster, vault):
    async def second(ctx):
        async with ctx.transaction(*((vault.Box, key) for key in "abc")):
            return [await ctx.call(vault.Box.add(key, "second")) for key in "abc"]

    cluster = start_cluster(vault.app, regions=2, settings={"max_format": 1})
    cluster.send(vault.holder("b", transaction=True))
    cluster.send(vault.script(second))
    cluster.upgrade()
    cluster.notify(vault.run, "holder", Go)
    assert cluster.result(vault.run, "second") == [["second"], ["held", "second"], ["second"]]


def test_a_wide_lock_is_not_starved_by_a_stream_of_narrow_ones(spread, vault):
    keys, order = [f"k{number}" for number in range(6)], []

    async def narrow(ctx):
        key = keys[int(ctx.id)]
        for _ in range(40):
            async with ctx.lock((vault.Box, key)):
                await ctx.sleep(1)
        order.append("narrow")

    async def wide(ctx):
        async with ctx.lock(*((vault.Box, key) for key in keys)):
            order.append("wide")

    for number in range(len(keys)):
        spread.send(vault.script(narrow, str(number)))
    spread.send(vault.script(wide))
    spread.advance(len(keys) + 1)
    assert set(order) == {"wide"}


@pytest.mark.parametrize("is_contended", [False, True])
def test_a_transactions_messages_are_linear_in_its_entities(start_cluster, vault, is_contended):
    def sent_bytes(count):
        cluster, keys = start_cluster(vault.app, regions=4), [f"k{number:03}" for number in range(count)]

        async def wide(ctx):
            async with ctx.transaction(*((vault.Box, key) for key in keys)):
                pass

        for number, key in enumerate(keys[::10] if is_contended else ()):
            cluster.send(vault.Box.add_slowly(key, "x"), wait=False)
            cluster.send(vault.Box.add_slowly(key, "y"), delay=number, wait=False)
        cluster.call(vault.script(wide), timeout=600)
        return sum(len(record.value) for record in cluster.records("vault.Box"))

    assert sent_bytes(120) < 5 * sent_bytes(30)


def test_work_on_a_copy_is_kept_through_a_crash_in_the_middle_of_the_block(spread, vault):
    async def script(ctx):
        async with ctx.transaction((vault.Box, "a"), (vault.Box, "b")):
            await ctx.call(vault.Box.add("a", "copy"))
            await ctx.call(vault.Box.add("b", "copy"))
            await ctx.call(vault.Box.add_slowly("a", "entity"))
            return await ctx.call(vault.Box.add("b", "entity"))

    spread.send(vault.script(script))
    on_copies = 2 if len(spread.regions) > 1 else 0
    assert (counted(spread, "calls_on_copies"), vault.contents(spread)) == (on_copies, {})
    spread.restart(crash=True, lose_disks=True)
    assert spread.result(vault.run, "script") == ["copy", "entity"]
    assert vault.contents(spread) == {"a": ["copy", "entity"], "b": ["copy", "entity"]}
    assert Counter(spread.emitted(vault.out)) == {"copy": 2, "entity": 1}


def test_a_call_sees_the_present_time_however_long_the_other_lock_took(start_cluster):
    times = App("times", shards=4)

    @times.entity
    class Watch(Entity):
        @op
        def age(self, since: float) -> float:
            return self.ctx.now.timestamp() - since

    @times.workflow
    async def hold(ctx: Context, keys: list[str], wait_s: int) -> float:
        async with ctx.transaction(*((Watch, key) for key in keys)):
            age = await ctx.call(Watch.age(keys[0], ctx.now().timestamp()))
            await ctx.sleep(timedelta(seconds=wait_s))
        return age

    cluster = start_cluster(times, regions=4)
    cluster.send(hold("first", ["b"], 60))
    assert cluster.call(hold("second", ["a", "b"], 0), timeout=120) == 0


@pytest.mark.parametrize("kind", ["private attribute", "hook", "retry", "large state", "failure"])
def test_an_operation_that_could_tell_a_copy_from_its_entity_does_not(start_cluster, kind):
    counting, seen = App("counting", shards=4), []

    class Plain(Entity):
        text: str = "x" * 5_000 if kind == "large state" else ""

        @op(retry=Retry(attempts=3) if kind == "retry" else Retry(attempts=1))
        def touch(self) -> int:
            seen.append("touch")
            self.text += "."
            if kind == "private attribute":
                self._touches = getattr(self, "_touches", 0) + 1
                return self._touches
            if kind == "failure" or (kind == "retry" and self.ctx.message.attempt < 2):
                raise ConnectionError
            return self.text.count(".")

    hooks = {"on_start": lambda self: seen.append("start")} if kind == "hook" else {}
    Thing = counting.entity(type("Thing", (Plain,), hooks))

    @counting.workflow
    async def touch(ctx: Context) -> int:
        async with ctx.transaction((Thing, "a")):
            return await ctx.call(Thing.touch("a"))

    cluster = start_cluster(counting, regions=4)
    if kind == "failure":
        with pytest.raises(OperationError, match="ConnectionError"):
            cluster.call(touch("t"))
        assert (seen, cluster.read(Thing, "a")) == (["touch"], None)
        return
    assert [cluster.call(touch(id)) for id in "123"] == [1, 2, 3]
    assert counted(cluster, "calls_on_copies") == (kind == "large state")
    assert kind == "private attribute" or len(seen) == {"hook": 4, "retry": 6, "large state": 3}[kind]


def test_work_is_taken_only_from_whoever_was_given_the_copy(cluster, vault):
    async def script(ctx):
        async with ctx.transaction((vault.Box, "a")):
            await ctx.wait_for(Go)

    cluster.send(vault.script(script))
    holder = cluster.status(vault.Box, "a").locked_by
    work = stored.TENTATIVE.encode(Tentative(sends=[Send(vault.out, b'"made up"', b"a", 0, [])]), 2)
    for ticket in (b"", b"a guess"):
        release = Release(Caller("run", "script", holder.run, 0, 0), True, work=work, ticket=ticket)
        cluster.post("Box", "a", messages.RELEASE.encode(release, 2))
    assert ([lock.id for lock in cluster.locks()], cluster.emitted(vault.out)) == (["script"], [])
    assert len(list(cluster.dead_letters())) == 2
