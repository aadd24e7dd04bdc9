"""What happens to state and messages across releases, on the in-memory cluster."""

from decimal import Decimal

import pytest

from streamshard import Call, Client, ConfigurationError, Context
from streamshard.testing import Cluster
from tests.support.releases import extended, first, in_euros, release, renamed


def call(operation, key, **arguments):
    return Call.named("Account", operation, key, arguments)


def state(cluster, key, type_name="Account"):
    with client_of(cluster, "bank") as client:
        return client.read(type_name, key)


def client_of(cluster, app):
    return Client(app, config=cluster.settings, kafka=cluster.kafka.connect("client"), clock=cluster.clock)


def test_additions_need_nothing_more():
    old, account = release(first)
    with Cluster(old) as cluster:
        cluster.send(account.deposit("a", 5))
        cluster.send(account.deposit("a", 1), delay=600)
        new, new_account = release(extended)
        cluster.restart(app=new)
        assert cluster.read(new_account, "a") == new_account(balance=5, memos=[])
        assert cluster.call(account.deposit("a", 2)) == 7
        cluster.send(call("annotate", "a", memo="hello"))
        cluster.advance(600)
        assert state(cluster, "a") == {"balance": 8, "memos": ["hello"]}
        assert state(cluster, "all", "Audit") == {"notes": 1}


def test_a_region_refuses_an_undeclared_change_and_the_old_code_goes_on():
    old, account = release(first)
    with Cluster(old) as cluster:
        cluster.send(account.deposit("a", 5))
        with pytest.raises(ConfigurationError, match='was="balance"'):
            cluster.add_region(app=release(renamed, field_was=None)[0])
        assert cluster.call(account.deposit("a", 1)) == 6


def test_a_migration_runs_once_for_each_entity():
    old, account = release(first)
    with Cluster(old) as cluster:
        cluster.send(account.deposit("a", 250))
        for _ in range(2):
            cluster.restart(app=release(in_euros)[0], lose_disks=True)
            cluster.send(account.deposit("a", 1))
        assert Decimal(state(cluster, "a")["balance"]) == Decimal("2.52")


def test_a_migration_that_fails_leaves_the_state_for_a_better_one():
    old, account = release(first)
    with Cluster(old) as cluster:
        cluster.send(account.deposit("a", 250))
        cluster.restart(app=release(in_euros, migrate=lambda old, version: old["cents"])[0])
        cluster.send(account.deposit("a", 1))
        assert ["migrate, from version 1" in letter.cause for letter in cluster.dead_letters()] == [True]
        cluster.restart(app=release(in_euros)[0])
        cluster.redrive()
        assert state(cluster, "a") == {"balance": "2.51"}


def test_a_former_name_serves_stored_messages_and_timers():
    old, account = release(first)
    with Cluster(old) as cluster:
        cluster.send(account.deposit("a", 1))
        cluster.send(account.deposit("a", 10), delay=600)
        cluster.send(account.repeat("a", 100))
        cluster.stop_region(*cluster.regions)
        cluster.send(account.deposit("a", 1_000))
        cluster.send(call("deposit", "a", amount=10_000))
        cluster.add_region(app=release(renamed)[0])
        cluster.advance(2 * 3600)
        assert state(cluster, "a") == {"funds": 11_211}


def with_payday(declare, operation):
    app, account = release(declare)

    @app.workflow
    async def payday(ctx: Context, key: str) -> list[int]:
        balances = []
        for amount in (1, 10):
            balances.append(await ctx.call(getattr(account, operation)(key, amount)))
            await ctx.sleep(600)
        return balances

    return app, payday


def test_a_former_name_serves_a_journal():
    old, payday = with_payday(first, "deposit")
    with Cluster(old) as cluster:
        cluster.send(payday("p", "a"))
        cluster.restart(app=with_payday(renamed, "credit")[0])
        cluster.advance(1200)
        assert (cluster.result(payday, "p"), state(cluster, "a")) == ([1, 11], {"funds": 11})


def test_a_workflow_that_new_code_advanced_waits_out_a_rollback():
    (old, payday), new = with_payday(first, "deposit"), with_payday(renamed, "credit")[0]
    with Cluster(old) as cluster:
        cluster.restart(app=new)
        cluster.send(payday("p", "a"))
        cluster.restart(app=old)
        cluster.advance(3600)
        assert state(cluster, "a") == {"funds": 1}
        cluster.restart(app=new)
        cluster.advance(1200)
        assert (cluster.result(payday, "p"), state(cluster, "a")) == ([1, 11], {"funds": 11})


@pytest.mark.parametrize(
    ("declare", "after"),
    [
        (extended, {"balance": 111, "memos": []}),
        (renamed, {"funds": 111}),
        (in_euros, {"balance": "1.11"}),
    ],
)
def test_after_a_rollback_an_entity_that_new_code_wrote_waits_for_it(declare, after):
    old, account = release(first)
    with Cluster(old) as cluster:
        cluster.send(account.deposit("untouched", 1))
        cluster.restart(app=release(declare)[0])
        cluster.send(account.deposit("a", 1))
        cluster.restart(app=old)
        cluster.send(account.deposit("a", 10))
        cluster.send(account.deposit("a", 100))
        cluster.advance(3600)
        status = cluster.status(account, "a")
        assert (status.mailbox, "newer" in status.waiting) == (2, True)
        assert cluster.call(account.deposit("untouched", 1)) == 2
        cluster.restart(app=release(declare)[0])
        assert state(cluster, "a") == after


def test_new_messages_wait_in_order_and_only_a_mistake_is_a_dead_letter():
    (old, account), (new, new_account) = release(first), release(extended)
    with Cluster(old) as cluster:
        with client_of(cluster, new) as client:
            client.send(new_account.annotate("avro", "one"))
            client.send(new_account.deposit("avro", 1, "two"))
            client.send(new_account.deposit("argument", 1, "three"))
            client.send(Call.named("Audit", "note", "all"))
        cluster.send(call("annotate", "json", memo="one"))
        cluster.send(call("deposit", "json", amount=1, memo="two"))
        cluster.send(call("anotate", "typo", memo="one"))
        cluster.restart()
        assert [letter.key for letter in cluster.dead_letters()] == [b"typo"]
        assert [cluster.status(account, key).mailbox for key in ("avro", "json", "argument")] == [2, 2, 1]
        cluster.restart(app=new)
        assert state(cluster, "avro") == state(cluster, "json") == {"balance": 1, "memos": ["one", "two"]}
        assert state(cluster, "argument") == {"balance": 1, "memos": ["three"]}
        assert state(cluster, "all", "Audit") == {"notes": 3}


def test_old_code_keeps_the_timers_and_the_place_of_a_type_that_it_lacks():
    old, new = release(first)[0], release(extended)[0]
    with Cluster(old) as cluster:
        cluster.restart(app=new)
        cluster.send(Call.named("Audit", "note", "all"))
        cluster.send(Call.named("Audit", "note", "all"), delay=600)
        cluster.restart(app=old, lose_disks=True)
        cluster.send(Call.named("Audit", "note", "all"))
        cluster.advance(3600)
        cluster.restart(app=new)
        assert state(cluster, "all", "Audit") == {"notes": 3}


def test_declaring_dropped_makes_a_rollback_final():
    (old, account), new = release(first), release(extended)[0]
    with Cluster(old) as cluster:
        cluster.restart(app=new)
        cluster.send(call("deposit", "a", amount=1, memo="lost on purpose"))
        cluster.restart(app=old)
        cluster.send(call("annotate", "a", memo="never"))
        cluster.send(account.deposit("a", 10))
        cluster.restart(app=release(first, dropped=["memos", "annotate", "deposit.memo"])[0])
        assert state(cluster, "a") == {"balance": 11}
        assert ["annotate" in letter.cause for letter in cluster.dead_letters()] == [True]
        with pytest.raises(ConfigurationError, match="which is final"):
            cluster.add_region(app=new)
