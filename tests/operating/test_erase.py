"""Erasure leaves nothing of an entity, and says so to whoever waits for it."""

from contextlib import closing

import pytest

from streamshard import App, Call, Entity, Erased, Retry, Session, Tumbling, op
from streamshard.kafka.scan import scan
from streamshard.testing import Cluster
from streamshard.wire import dead_letters, replies
from streamshard.wire.messages import Failure
from streamshard.wire.options import Options
from streamshard.wire.stored import Envelope
from tests.support.customers import Customer, Go, app, hold

DAY_S = 86_400
KEY, EMAIL = "key-of-ann", "ann@example.com"
ERASE = Call.named("Customer", "$erase", KEY)


def stored_with(cluster, *texts):
    stores = [store for disk in cluster.disks.values() for store in disk.contents.values()]
    return [k for store in stores for k, v in store.items() if any(text.encode() in k + v for text in texts)]


def topics_with(cluster, *texts):
    kafka = cluster.kafka.connect("reader")
    found = kafka.admin.describe(kafka.admin.list_topics())
    partitions = [(topic, number) for topic, info in found.items() for number in range(info.partitions)]
    return {
        fetched.topic
        for fetched in scan(kafka, cluster.clock, partitions)
        for record in fetched.records
        if any(text in repr((record.key(), record.value(), record.headers())) for text in texts)
    }


def leave_traces(cluster):
    cluster.call(Customer.register(KEY, EMAIL), id=f"signup-{EMAIL}")
    cluster.call(Customer.remind(KEY, EMAIL, 90 * DAY_S))
    cluster.send(Customer.deposit(KEY, 5, EMAIL), delay=90 * DAY_S, id="later")
    cluster.repair(Customer, KEY, {"email": EMAIL})
    cluster.send(Customer.deposit(KEY, -1, EMAIL))
    cluster.send(Customer.stuck(KEY))
    cluster.send(Customer.deposit(KEY, 5, EMAIL), id="parked")


def test_nothing_of_it_is_left_in_a_store_and_nothing_brings_it_back(cluster):
    leave_traces(cluster)
    cluster.call(Customer.register(KEY + "2", "other"))
    assert len(stored_with(cluster, EMAIL)) >= 7
    done = cluster.erase(Customer, KEY, by="bob")
    assert (done.existed, done.obstacles, round((done.deadline - cluster.now).total_seconds() / DAY_S)) == (
        True,
        [],
        30,
    )
    cluster.advance(1)
    assert (cluster.dead_letters(), cluster.redrive()) == ([], 0)
    assert stored_with(cluster, KEY, EMAIL) == stored_with(cluster, KEY + "2") != []
    assert [(each.action, each.by) for each in cluster.repairs(Customer, KEY)] == [("erase", "bob")]
    assert [each.key for each in cluster.repairs()] == [None]
    cluster.advance(100 * DAY_S)
    assert cluster.read(Customer, KEY) is None


@pytest.mark.parametrize("id", [f"signup-{EMAIL}", "later", "parked"])
def test_repeat_of_an_erased_id_is_refused_until_it_would_have_expired(cluster, id):
    def repeat():
        return Customer.register(KEY, EMAIL) if "signup" in id else Customer.deposit(KEY, 5)

    leave_traces(cluster)
    cluster.erase(Customer, KEY)
    cluster.restart(crash=True, lose_disks=True)
    with pytest.raises(Erased, match="was erased"):
        cluster.call(repeat(), id=id)
    cluster.send(repeat(), id=id)
    assert (cluster.read(Customer, KEY), cluster.dead_letters()) == (None, [])
    assert cluster.call(Customer.deposit(KEY, 1), id="new") == 1
    cluster.advance(2 * DAY_S)
    assert cluster.call(repeat(), id=id)


def test_waiting_callers_hear_why(cluster):
    cluster.send(Customer.stuck(KEY))
    for token, at_ms in ((b"parked", None), (b"scheduled", cluster.clock.now_ms() + 60_000)):
        cluster.post(
            "Customer", KEY, Customer.deposit(KEY, 1).encode(), Options(at_ms=at_ms, reply=(0, token))
        )
    cluster.erase(Customer, KEY)
    answers = {record.key: record.value for record in cluster.records("customers.replies")}
    for token in (b"parked", b"scheduled"):
        with pytest.raises(Erased):
            replies.parse(answers[token])


@pytest.mark.parametrize("crash", [False, True])
def test_it_waits_for_a_lock_holder_and_spares_what_comes_after_it(cluster, crash):
    cluster.call(Customer.register(KEY, EMAIL))
    cluster.send(hold("first", KEY))
    cluster.send(Customer.deposit(KEY, 100))
    cluster.send(hold("second", KEY))
    cluster.send(ERASE)
    cluster.send(Customer.deposit(KEY, 1))
    cluster.restart(crash=crash)
    assert cluster.read(Customer, KEY).email == EMAIL
    for id in ("first", "second"):
        cluster.notify(hold, id, Go)
    assert (cluster.result(hold, "first"), cluster.result(hold, "second")) == (7, 8)
    assert (cluster.read(Customer, KEY).email, cluster.read(Customer, KEY).balance) == ("", 8)


def test_it_waits_for_an_operation_that_is_running(cluster):
    cluster.send(Customer.slow(KEY, 10))
    assert cluster.erase(Customer, KEY).existed
    cluster.advance(60)
    assert stored_with(cluster, KEY) == []


def test_operation_erases_its_own_entity_and_its_own_result(cluster):
    cluster.call(Customer.register(KEY, EMAIL))
    assert cluster.call(Customer.close(KEY), id="close") == EMAIL
    cluster.advance(1)
    assert stored_with(cluster, KEY, EMAIL) == []
    assert [each.by for each in cluster.repairs(Customer, KEY)] == ["Customer.close"]


def test_old_bytes_leave_every_topic_by_the_deadline_and_other_letters_survive():
    with Cluster(app, settings={"keep_input": 365 * DAY_S}) as cluster:
        for number in range(6):
            cluster.send(Customer.deposit(f"other-{number}", -1))
        before = {(letter.key, letter.cause, letter.failed_ms) for letter in cluster.dead_letters()}
        leave_traces(cluster)
        assert len(topics_with(cluster, EMAIL)) == 5
        cluster.erase(Customer, KEY)
        cluster.send(Customer.deposit(KEY, -2))
        assert len(cluster.dead_letters()) == 7
        assert cluster.discard(key=KEY) == 1
        cluster.erase(Customer, KEY)
        for _ in range(30):
            cluster.advance(DAY_S)
            cluster.kafka.compact()
            cluster.kafka.expire()
        assert topics_with(cluster, KEY, EMAIL) == set()
        assert {(letter.key, letter.cause, letter.failed_ms) for letter in cluster.dead_letters()} == before
        assert cluster.redrive(args={"amount": 1}) == 6


def test_it_says_when_the_deadline_cannot_be_met(cluster):
    cluster.kafka.connect("operator").admin.set_config(
        "customers.Customer", {"retention.ms": str(90 * DAY_S * 1000)}
    )
    (obstacle,) = cluster.erase(Customer, KEY).obstacles
    assert "customers.Customer" in obstacle
    for _ in range(3):
        cluster.advance(3_600)
    assert any(obstacle in region.report().problem for region in cluster.regions.values())


def test_old_row_that_a_lagging_mirror_refuses_later_is_erased_too():
    with Cluster(app, settings={"keep_input": 60}) as cluster:
        before_ms = cluster.clock.now_ms()
        cluster.advance(1)
        cluster.erase(Customer, KEY)
        for _ in range(5):
            cluster.advance(600)
        with closing(cluster.kafka.connect("mirror").producer()) as producer:
            for written_ms, state in ((before_ms, b"old"), (cluster.clock.now_ms(), b"new")):
                row = Envelope("", "customers.Customer.changelog", 0, 0, written_ms, state, [])
                place = "customers.dead-letters", cluster.core.shard_of(KEY)
                producer.write(dead_letters.encode(*place, KEY.encode(), row, Failure("InvalidData", "no")))
            producer.flush(1)
        assert [letter.value for letter in cluster.dead_letters()] == [b"new"]


def test_long_pause_is_an_obstacle(cluster):
    cluster.pause("Till")
    assert cluster.erase(Customer, KEY).obstacles == []
    cluster.advance(8 * DAY_S)
    (obstacle,) = cluster.erase(Customer, KEY).obstacles
    assert "Till has been paused" in obstacle


def test_discarded_letters_are_deleted_like_redriven_ones():
    with Cluster(app, settings={"keep_input": 3_600}) as cluster:
        cluster.send(Customer.deposit(KEY, -1, EMAIL))
        for _ in range(3):
            cluster.advance(3_600)
        assert "customers.dead-letters" in topics_with(cluster, EMAIL)
        assert cluster.discard(key=KEY) == 1
        for _ in range(3):
            cluster.advance(3_600)
        assert topics_with(cluster, EMAIL) == set()


def test_app_that_never_erases_keeps_its_topics_settings(cluster):
    admin = cluster.kafka.connect("operator").admin
    before = admin.configs(["customers.engine"])
    cluster.call(Customer.register(KEY, EMAIL))
    cluster.delete(Customer, KEY)
    cluster.advance(DAY_S)
    assert admin.configs(["customers.engine"]) == before


def test_mirror_loses_the_row(tmp_path):
    people = App("people", shards=2)

    @people.entity
    class Person(Entity):
        email: str = ""

    people.mirror(Person, to=f"sqlite:///{tmp_path}/people.db", table="people")
    with Cluster(people) as cluster:
        for key in (KEY, "bob"):
            cluster.repair(Person, key, {"email": EMAIL})
        assert len(cluster.rows("people")) == 2
        cluster.erase(Person, KEY)
        cluster.advance(2)
        assert [row["key"] for row in cluster.rows("people")] == ["bob"]


@pytest.mark.parametrize("window", [Tumbling(3_600), Session(600)])
@pytest.mark.parametrize("is_busy", [False, True])
def test_every_window_of_the_key_goes_and_never_closes(window, is_busy):
    visits = App("visits", shards=2, topics=["closed"])

    @visits.entity(window=window)
    class Visit(Entity):
        pages: int = 0

        @op(retry=Retry(attempts=9, backoff=600, max_backoff=600))
        def view(self, is_stuck: bool = False) -> None:
            if is_stuck:
                raise ConnectionError("away")
            self.pages += 1

        def on_close(self) -> None:
            self.ctx.emit("closed", self.ctx.key)

    with Cluster(visits) as cluster:
        for key in (KEY, "bob"):
            cluster.send(Visit.view(key))
        cluster.advance(5)
        cluster.send(Visit.view(KEY, is_busy))
        cluster.advance(1)
        assert cluster.erase(Visit, KEY).existed
        cluster.advance(2 * 3_600)
        assert (cluster.emitted("closed"), stored_with(cluster, KEY)) == (["bob"], [])
