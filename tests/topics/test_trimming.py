"""Regions delete what is done with, and nothing else."""

from contextlib import closing
from datetime import timedelta

from streamshard import App, Entity, op
from streamshard.admin.dead_letters import DeadLetters, Filter
from streamshard.catalog import open_app
from streamshard.testing import Cluster
from streamshard.wire import dead_letters
from streamshard.wire.messages import Failure
from streamshard.wire.stored import Envelope
from tests.support.rig import Rig

app = App("bank", shards=1)
INBOX, LETTERS, IDLE = ("bank.Account", 0), ("bank.dead-letters", 0), ("bank.Vault", 0)
DAY = timedelta(days=1)
broken = set()


@app.entity
class Account(Entity):
    balance: int = 0

    @op
    def deposit(self, amount: int) -> None:
        if self.ctx.key in broken:
            raise ValueError("broken")
        self.balance += amount


@app.entity(role="vault")
class Vault(Entity):
    locks: int = 0

    @op
    def lock(self) -> None:
        self.locks += 1


def keys(cluster, partition):
    return [record.key() for record in cluster.kafka.committed(partition)]


def test_processed_input_goes_after_keep_input_and_a_restart_finds_its_place():
    with Cluster(app) as cluster:
        cluster.send(Account.deposit("old", 1), delay=30 * DAY)
        cluster.advance(4 * DAY)
        cluster.send(Account.deposit("new", 1))
        assert keys(cluster, INBOX) == [b"old", b"new"]
        cluster.advance(4 * DAY)
        assert keys(cluster, INBOX) == [b"new"]
        cluster.advance(30 * DAY)
        assert b"new" not in keys(cluster, INBOX)
        cluster.restart()
        assert [cluster.read(Account, key).balance for key in ("old", "new")] == [1, 1]


def test_unprocessed_input_never_expires():
    with Cluster(app, settings={"keep_input": 0}) as cluster:
        for name in [name for name, region in cluster.regions.items() if region.env.settings.role]:
            cluster.stop_region(name)
        cluster.send(Vault.lock("a"))
        cluster.advance(400 * DAY)
        cluster.kafka.expire()
        assert keys(cluster, IDLE) == [b"a"]
        cluster.add_region(role="vault")
        assert cluster.read(Vault, "a").locks == 1


def test_dead_letters_go_only_up_to_the_first_that_nobody_has_dealt_with():
    broken.update("abc")
    with Cluster(app) as cluster:
        for key in "abc":
            cluster.send(Account.deposit(key, 1))
        cluster.advance(400 * DAY)
        cluster.kafka.expire()
        assert [letter.key for letter in cluster.dead_letters()] == [b"a", b"b", b"c"]
        broken.clear()
        kafka = cluster.kafka.connect()
        letters = DeadLetters(kafka, cluster.clock, open_app(kafka, cluster.clock, app, cluster.settings))
        for key in "ac":
            list(letters.redrive(Filter(key=key)))
        cluster.advance(8 * DAY)
        assert keys(cluster, LETTERS)[:2] == [b"b", b"c"]
        assert [outcome.letter.dead.key for outcome in letters.redrive()] == [b"b"]
        cluster.advance(8 * DAY)
        assert keys(cluster, LETTERS) == []
        assert [cluster.read(Account, key).balance for key in "abc"] == [1, 1, 1]


def test_the_original_of_a_truncated_letter_stays():
    with Cluster(app) as cluster:
        for key in ("before", "huge", "after"):
            cluster.send(Account.deposit(key, 1))
        offset = cluster.kafka.committed(INBOX)[1].offset()
        envelope = Envelope("id", *INBOX, offset, 0, b"x" * 3_000_000, [])
        with closing(cluster.kafka.connect().producer()) as producer:
            producer.write(dead_letters.encode(*LETTERS, b"huge", envelope, Failure("Error", "too large")))
            producer.flush(1)
        cluster.advance(8 * DAY)
        assert keys(cluster, INBOX) == [b"huge", b"after"]
        assert len(cluster.dead_letters()) == 1


def test_an_operators_retention_is_left_to_kafka():
    with Cluster(app) as cluster:
        cluster.kafka.connect().admin.set_config(INBOX[0], {"retention.ms": str(30 * 86_400_000)})
        cluster.send(Account.deposit("a", 1))
        cluster.advance(8 * DAY)
        assert keys(cluster, INBOX) == [b"a"]


def test_a_short_lived_region_trims_a_real_topic(broker, app_name, tmp_path):
    with closing(Rig(app_name, broker.address, tmp_path)) as rig:
        rig.send(5)
        rig.run("a")
        processed = rig.end(rig.inbox)
        assert rig.admin.first_offsets([rig.inbox]) == {rig.inbox: 0}
        rig.run("a", keep_input=0)
        assert rig.admin.first_offsets([rig.inbox]) == {rig.inbox: processed}
        rig.send(2)
        rig.run("b", keep_input=0)
        rig.assert_exact()
