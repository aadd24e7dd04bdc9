"""Leaves the treasury in the middle of everything, and later checks that all of it finishes."""

from tests.support.treasury import Approved

KEYS = [f"k{number}" for number in range(24)]
PAIRS = list(zip(KEYS, KEYS[1:] + KEYS[:1], strict=True))


def begin(cluster):
    app, Account = cluster.app, cluster.app.Account
    for key, other in PAIRS:
        cluster.send(Account.deposit(key, 100), id="opening", wait=False)
        cluster.send(Account.note(key, "a", 1), wait=False)
        cluster.send(Account.pay(key, other, 7, delay=30), wait=False)
        cluster.send(Account.remind(key, other, 30), wait=False)
        cluster.send(Account.remind(f"quiet-{key}", key, 30), wait=False)
        cluster.send(Account.deposit(f"gone-{key}", 0), wait=False)
        cluster.send(Account.close(f"gone-{key}"), wait=False)
        cluster.send(Account.hear(key), wait=False)
        cluster.send(Account.count(key, "client", 1, other), wait=False)
        cluster.send(app.nap(f"nap-{key}", key), wait=False)
    cluster.send(Account.refuse("k0"))
    for key, other in PAIRS[::2]:
        cluster.send(app.escrow(f"escrow-{key}", key, other, 5))
        cluster.send(Account.deposit(key, 0))  # It waits for the lock.
    assert len(cluster.dead_letters()) == 1


def leave_input(cluster):
    """Stops the regions, with messages that none has taken."""
    for name in list(cluster.regions):
        cluster.stop_region(name)
    for number in (2, 3):
        for key, other in PAIRS:
            cluster.send(cluster.app.Account.count(key, "client", number, other))


def finish(cluster):
    app, Account = cluster.app, cluster.app.Account
    for key, other in PAIRS:
        cluster.send(Account.count(key, "client", 4, other), wait=False)
        cluster.send(Account.deposit(key, 100), id="opening", wait=False)
        cluster.send(Account.forget(f"quiet-{key}"), wait=False)
        cluster.send(Account.hear(key), wait=False)
    for key in KEYS[::2]:
        cluster.notify(app.escrow, f"escrow-{key}", Approved, True)
    cluster.advance(61)
    heard = []
    for index, key in enumerate(KEYS):
        account = cluster.read(Account, key)
        assert (key, account.balance) == (key, 101 + (5 if index % 2 else -5))
        assert (account.out_of_order, sorted(account.last.values())) == (0, [4, 4])
        assert len(account.heard) == 3 + index % 2
        assert cluster.call(Account.note(key, "b", 2)) == 2
        assert cluster.read(Account, f"gone-{key}") is None
        heard += account.heard
    assert len(set(heard)) == len(heard)
    assert [letter.cause for letter in cluster.dead_letters()] == ["k0"]
    assert sum(key in KEYS for key, _ in cluster.list(Account)) == len(KEYS)
    cluster.advance(45 * 86_400)
    counts = [shard.store.counts for region in cluster.regions.values() for shard in region.shards.values()]
    left = {name for each in counts for name, count in each.items() if count}
    assert left == {"Account", "$dead_letters"}
    assert sum(each["Account"] for each in counts) == len(list(cluster.list(Account)))
