"""A workflow's messages to entities of its own region, which skip Kafka whenever nobody can tell."""

import pytest

from streamshard.engine.shard import Shard
from streamshard.errors import StoreError
from streamshard.examples.bank import Account, app, transfer


def test_a_transfer_within_one_region_takes_one_commit_and_writes_no_request(start_cluster):
    cluster = start_cluster(app)
    cluster.put("alice", Account(balance=100))
    (region,) = cluster.regions.values()
    before = region.env.counters["commits"]
    assert cluster.call(transfer("t", "alice", "bob", 30)) == 70
    assert (region.env.counters["commits"] - before, cluster.records("bank.Account")) == (1, [])


def test_a_call_never_passes_its_workflows_earlier_signal(spread, vault):
    async def script(ctx):
        for number in range(0, 10, 2):
            ctx.send(vault.Box.add("a", str(number)))
            await ctx.call(vault.Box.add("a", str(number + 1)))

    spread.call(vault.script(script))
    assert vault.contents(spread) == {"a": list("0123456789")}


def test_a_call_never_passes_a_signal_of_the_entity_that_was_called_before(spread, vault):
    async def script(ctx):
        await ctx.call(vault.Box.forward(f"from-{ctx.id}", f"to-{ctx.id}", "cause"))
        return await ctx.call(vault.Box.add(f"to-{ctx.id}", "effect"))

    for number in range(8):
        assert spread.call(vault.script(script, str(number))) == ["cause", "effect"]


def test_a_lock_never_passes_a_signal_that_kafka_had_before_its_workflow_started(start_cluster):
    cluster = start_cluster(app)
    (region,) = cluster.regions.values()
    reader, partition = region._hosting.feed.reader, ("bank.Account", cluster.core.shard_of("alice"))
    reader.pause([partition])
    cluster.send(Account.deposit("alice", 100))
    cluster.send(transfer("t", "alice", "bob", 30))
    reader.resume([partition])
    assert cluster.result(transfer, "t") == 70


def test_a_calls_message_id_is_the_same_by_either_way(start_cluster, vault):
    async def script(ctx):
        return [await ctx.call(vault.Box.message_id(key)) for key in "abcdef"]

    near, far = (start_cluster(vault.app, regions=count).call(vault.script(script)) for count in (1, 4))
    assert near == far
    assert len(set(near)) == 6


@pytest.mark.parametrize("method", ["take_directly", "take_effects"])
def test_a_store_that_fails_amid_a_shortcut_leaves_no_half_transfer(start_cluster, monkeypatch, method):
    cluster = start_cluster(app)
    cluster.put("alice", Account(balance=100))
    original, failures = getattr(Shard, method), [StoreError("The disk is gone.")]
    assert cluster.core.shard_of("bob") != cluster.core.shard_of("alice")

    def fail_once(shard, *arguments):
        if failures and shard.number == cluster.core.shard_of("bob"):
            raise failures.pop()
        return original(shard, *arguments)

    monkeypatch.setattr(Shard, method, fail_once)
    assert cluster.call(transfer("t", "alice", "bob", 30), timeout=120) == 70
    assert not failures
    assert {key: account.balance for key, account in cluster.list(Account)} == {"alice": 70, "bob": 30}
    assert len(cluster.emitted("ledger")) == 1
