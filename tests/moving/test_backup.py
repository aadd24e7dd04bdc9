import itertools
from pathlib import Path

import pytest

from streamshard import OperationError
from streamshard.admin.backups.archive import Archive
from streamshard.admin.backups.backup import back_up
from streamshard.admin.backups.restore import Plan, restore, settled, verify
from streamshard.catalog.changes import ARGUMENTS_CHECKED
from streamshard.catalog.erasing import HAS_ERASED
from streamshard.catalog.setup import open_app, open_by_name
from streamshard.errors import ConfigurationError, InvalidData, Unavailable
from streamshard.kafka import TopicSpec
from streamshard.testing import Cluster
from streamshard.testing.kafka import Crashed, MemoryCluster
from tests.support import midway
from tests.support.treasury import declare

LEDGER, PAYMENTS = "treasury-ledger", "treasury-payments"


@pytest.fixture
def cluster():
    with Cluster(declare(), regions=2) as cluster:
        yield cluster


@pytest.mark.parametrize(("name", "shards"), [("treasury", 4), ("treasury", 1), ("copy", 3), ("copy", 8)])
def test_everything_that_was_under_way_finishes(cluster, operator, name, shards):
    midway.begin(cluster)
    midway.leave_input(cluster)
    path = operator.back_up(cluster)
    with operator.restore(path, declare(name), cluster.now, shards=shards, outputs={LEDGER: LEDGER}) as copy:
        copy.advance(1)
        assert copy.emitted(LEDGER) == []
        copy.resume()
        midway.finish(copy)


def test_an_app_of_the_first_format_is_restored_in_the_latest(operator):
    with Cluster(declare(), settings={"max_format": 1}) as old:
        old.send(old.app.Account.pay("a", "b", 5, delay=30))
        path = operator.back_up(old)
    with operator.restore(path, declare(), old.now, shards=3) as copy:
        copy.resume()
        copy.advance(30)
        assert copy.read(copy.app.Account, "b").balance == 5


def test_input_that_a_reshard_has_copied_is_held_once(cluster, operator):
    midway.begin(cluster)
    midway.leave_input(cluster)
    operator.reshard(cluster, 7)
    with operator.restore(operator.back_up(cluster), declare(), cluster.now, shards=2) as copy:
        copy.resume()
        midway.finish(copy)


def test_a_waiting_message_keeps_its_id_and_a_new_one_has_another(cluster, operator):
    Account = cluster.app.Account
    cluster.pause()
    cluster.send(Account.hear("a"))
    path = operator.back_up(cluster)
    heard = []
    with operator.restore(path, declare(), cluster.now) as copy:
        for each in (cluster, copy):
            each.resume()
            each.send(each.app.Account.hear("a"))
            heard.append(each.read(each.app.Account, "a").heard)
    assert heard[0][0] == heard[1][0]
    assert len({*heard[0], *heard[1]}) == 3


def test_a_waiting_call_is_applied_though_its_reply_partition_is_gone(cluster, operator):
    Account = cluster.app.Account
    cluster.send(cluster.app.escrow("e", "a", "b", 0))
    for key in ("a", "c"):
        cluster.feed(
            "treasury.Account",
            {"op": "deposit", "args": {"amount": 5}},
            key=key,
            headers={"streamshard.reply": "3:t"},
        )
        cluster.pause()
    with operator.restore(operator.back_up(cluster), declare(), cluster.now, shards=1) as copy:
        copy.resume()
        copy.cancel(copy.app.escrow, "e")
        assert [copy.read(Account, key).balance for key in "ac"] == [5, 5]


def test_work_compaction_and_trimming_between_any_two_calls_give_a_right_copy(operator):
    with Cluster(declare(), regions=2, settings={"keep_input": 0}) as cluster:
        Account, calls, paid = cluster.app.Account, itertools.count(), []

        def disturb(connection, operation, phase):
            if connection.name == "operator" and phase == "before" and (number := next(calls)) < 150:
                cluster.send(Account.pay(*midway.PAIRS[number % 24], 3), wait=False)
                paid.append(number)
                list(cluster.regions.values())[number % 2].turn()
                cluster.kafka.compact()

        cluster.kafka.on_call = disturb
        path = operator.back_up(cluster)
    with operator.restore(path, declare(), cluster.now, shards=3) as copy:
        copy.resume()
        balances = [account.balance for _, account in copy.list(Account)]
    assert any(balances)
    assert sum(balances) == 0


def test_reading_for_longer_than_tombstones_last_is_refused(cluster, operator, tmp_path):
    cluster.kafka.connect().admin.set_config("treasury.engine", {"delete.retention.ms": "10"})
    cluster.kafka.on_call = lambda connection, *_: (
        connection.name == "operator" and cluster.clock.advance(0.005)
    )
    with pytest.raises(Unavailable, match=r"delete\.retention\.ms"):
        operator.back_up(cluster)
    assert list(tmp_path.iterdir()) == []


def test_a_large_log_is_reduced_in_pieces(cluster, operator, monkeypatch):
    monkeypatch.setattr("streamshard.admin.moving.spool._TABLE_BYTES", 500)
    monkeypatch.setattr("streamshard.admin.moving.spool._BUFFER_BYTES", 2_000)
    test_everything_that_was_under_way_finishes(cluster, operator, "treasury", 5)


def test_any_cut_or_changed_byte_is_refused(cluster, operator, tmp_path):
    cluster.send(cluster.app.Account.deposit("a", 1))
    whole, damaged = Path(operator.back_up(cluster)).read_bytes(), tmp_path / "damaged"
    assert verify(Archive(str(tmp_path / "backup"))).entities == 1
    places = [*range(40), *range(40, len(whole), 97), *range(len(whole) - 40, len(whole))]
    for at in places:
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], whole + b"\0"):
            damaged.write_bytes(data)
            with pytest.raises(InvalidData, match="damaged"):
                Archive(str(damaged))


def test_nothing_that_exists_is_touched(cluster, operator):
    path, kafka = operator.back_up(cluster), cluster.kafka.connect()
    with pytest.raises(ConfigurationError, match="replaces nothing"):
        operator.back_up(cluster)
    before = kafka.admin.end_offsets([("treasury.schemas", 0)]), kafka.admin.list_topics()
    with pytest.raises(ConfigurationError, match="already has an app named treasury"):
        restore(kafka, cluster.clock, Archive(path), Plan())
    with pytest.raises(ConfigurationError, match=f"--output {LEDGER}=NEW"):
        restore(kafka, cluster.clock, Archive(path), Plan("copy"))
    assert (kafka.admin.end_offsets([("treasury.schemas", 0)]), kafka.admin.list_topics()) == before


def test_a_restore_that_is_killed_at_any_call_is_finished_by_the_next(cluster, operator, monkeypatch):
    monkeypatch.setattr("streamshard.admin.moving.transactions._MOST_RECORDS", 1)
    midway.begin(cluster)
    midway.leave_input(cluster)
    path, deaths = operator.back_up(cluster), []

    def interrupt(memory):
        """Every run gets one change further, until only the last is left."""

        def die(connection, operation, phase):
            if operation in ("transactor.commit", "producer.flush", "admin.create"):
                calls.append(operation)
                if len(calls) > len(deaths) % 7:
                    connection.crash()

        for _ in range(12):
            memory.on_call, calls = die, []
            with pytest.raises(Crashed):
                restore(memory.connect(), memory.clock, Archive(path), Plan(shards=3))
            deaths.append(calls[-1])
        memory.on_call = None
        with pytest.raises(ConfigurationError, match="has not finished"):
            open_app(memory.connect(), memory.clock, declare(), cluster.settings)
        with pytest.raises(ConfigurationError, match="other options"):
            restore(memory.connect(), memory.clock, Archive(path), Plan(shards=5))

    with operator.restore(path, declare(), cluster.now, prepare=interrupt, shards=3) as copy:
        copy.resume()
        midway.finish(copy)
    assert len(set(deaths)) == 3


def test_a_copy_writes_only_where_it_was_told_to(cluster, operator):
    def production(memory):
        memory.connect().admin.create([TopicSpec(LEDGER, 1), TopicSpec("undeclared", 1)])

    path, outputs = operator.back_up(cluster), {LEDGER: "staging-ledger"}
    with operator.restore(path, declare("staging"), cluster.now, prepare=production, outputs=outputs) as copy:
        copy.resume()
        copy.send(copy.app.Account.deposit("a", 5))
        with pytest.raises(OperationError, match="neither redirected nor kept"):
            copy.call(copy.app.Account.shout("a", "undeclared"))
        assert [copy.emitted(t) for t in (LEDGER, "undeclared", "staging-ledger")] == [
            [],
            [],
            [{"amount": 5}],
        ]


@pytest.mark.parametrize(
    ("name", "outputs"), [("staging", {}), ("third", {"staging-ledger": "third-ledger"})]
)
def test_a_backup_of_a_copy_does_not_write_to_the_first_apps_outputs(cluster, operator, name, outputs):
    def production(memory):
        memory.connect().admin.create([TopicSpec(LEDGER, 1), TopicSpec("undeclared", 1)])

    path, redirect = operator.back_up(cluster), {LEDGER: "staging-ledger"}
    with operator.restore(path, declare("staging"), cluster.now, outputs=redirect) as copy:
        path = operator.back_up(copy, "second")
    with operator.restore(path, declare(name), cluster.now, prepare=production, outputs=outputs) as copy:
        copy.resume()
        copy.send(copy.app.Account.deposit("a", 5))
        with pytest.raises(OperationError, match="neither redirected nor kept"):
            copy.call(copy.app.Account.shout("a", "undeclared"))
        assert (copy.emitted(LEDGER), copy.emitted(f"{name}-ledger")) == ([], [{"amount": 5}])


def test_the_catalogs_marks_are_restored_in_their_place_among_the_releases(cluster, operator):
    before, kafka = cluster.core.catalog, MemoryCluster(cluster.clock).connect()
    before.publish([HAS_ERASED])
    restore(kafka, cluster.clock, Archive(operator.back_up(cluster)), Plan())
    after = open_by_name(kafka, cluster.clock, "treasury")
    entries = [HAS_ERASED, ARGUMENTS_CHECKED, *before.releases]
    assert all(map(after.has, entries))
    assert sorted(entries, key=after.order) == sorted(entries, key=before.order) != entries


def test_an_output_cannot_go_to_a_name_that_kafka_refuses(cluster, operator):
    with pytest.raises(ConfigurationError, match="cannot go to 'a b'"):
        settled(Archive(operator.back_up(cluster)).header, Plan("copy", outputs={LEDGER: "a b"}))


def test_large_waiting_input_is_split_into_frames_that_can_be_read(cluster, operator, monkeypatch):
    monkeypatch.setattr("streamshard.admin.backups.backup._FRAME_BYTES", 1_000)
    cluster.pause()
    for number in range(1, 101):
        cluster.send(cluster.app.Account.count("a", "client", number), wait=False)
    frames = [frame for frame in Archive(operator.back_up(cluster)).frames() if frame.kind == "input"]
    assert max(len(frame.records) for frame in frames) < 20
    values = [row[1] for frame in frames for row in frame.records]
    assert len(set(values)) == len(values) == 100


@pytest.mark.parametrize(
    ("choice", "balance", "said"),
    [("resume", 111, "by time"), ("earliest", 122, "start"), ("latest", 11, "end")],
)
def test_on_another_cluster_sources_are_found_by_time(cluster, operator, choice, balance, said):
    began = cluster.now
    for amount in (1, 10):
        cluster.feed(PAYMENTS, amount, key="a")
        cluster.advance(1)
    path = operator.back_up(cluster)

    def mirror(memory):
        producer = memory.connect().producer()
        for amount in (0, 0, 1, 10, 100):  # Its offsets differ.
            producer.write((PAYMENTS, b"%d" % amount, b"a", -1, None))
            memory.clock.advance(1 if amount else 0)

    with operator.restore(path, declare(), began, prepare=mirror, sources=choice) as copy:
        copy.resume()
        assert copy.read(copy.app.Account, "a").balance == balance
    assert said in operator.restored.notes[0]


def test_a_url_goes_through_fsspec(cluster):
    pytest.importorskip("fsspec")
    cluster.send(cluster.app.Account.deposit("a", 1))
    url = f"memory://{id(cluster)}/treasury.backup"
    back_up(cluster.kafka.connect(), cluster.clock, cluster.core.catalog, url)
    assert verify(Archive(url)).entities == 1
