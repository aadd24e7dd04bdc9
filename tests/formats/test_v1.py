"""Today's code opens what format 1 left behind, and carries the work on. This file never changes."""

import json
from pathlib import Path

import pytest

from streamshard.catalog.changes import review
from streamshard.catalog.exported import Exported
from streamshard.coordinator import encoding
from streamshard.files.journal import read_journal
from tests.formats import archive
from tests.formats.v1 import app as v1
from tests.formats.v1.values import VALUES

DIRECTORY = Path(__file__).parent / "v1"


@pytest.fixture(scope="module")
def saved():
    return archive.read(DIRECTORY)


@pytest.fixture(params=["with its store", "from the changelogs"])
def cluster(request, tmp_path, saved):
    if request.param == "with its store":
        archive.unpack_state(DIRECTORY, tmp_path)
    with archive.OnDisk(v1.app, tmp_path, saved) as opened:
        assert len(opened.dead_letters()) == 2
        yield opened


def balances(cluster, *keys):
    return [getattr(cluster.read(v1.Account, key), "balance", None) for key in keys]


def test_entities_go_on(cluster):
    assert cluster.status(v1.Watcher, "gate").active
    assert cluster.read(v1.Sample, "all").values == VALUES
    assert balances(cluster, "later", "saver", "busy", "unread", "shop") == [None, 0, 1, 3, 1]

    assert cluster.call(v1.Account.deposit("once", 1), id="first") == 5
    cluster.send(v1.Account.deposit("once", 100))
    with pytest.raises(v1.Overdrawn, match="insufficient"):
        cluster.call(v1.Account.withdraw("once", 6), id="refused")
    cluster.send(v1.Account.deposit("later", 9), id="scheduled")

    letters = {letter.key: (letter.topic, letter.type_name) for letter in cluster.dead_letters()}
    assert letters == {b"typo": ("v1.Account", "InvalidValue"), b"hard": ("payments", "KeyError")}
    assert cluster.redrive(key="hard") == 1

    cluster.advance(2 * 3600)
    assert balances(cluster, "once", "later", "saver", "busy", "unread", "shop") == [105, 9, 4, 12, 33, 11]
    cluster.advance(22 * 3600)
    assert cluster.read(v1.Sample, "all") is None
    assert [letter.key for letter in cluster.dead_letters()] == [b"typo", b"early"]


def test_workflows_go_on(cluster):
    tokens = cluster.emitted("log")
    assert balances(cluster, "alice", "bob", "long") == [100, None, 40]
    assert cluster.status(v1.Account, "alice").mailbox == 1

    cluster.notify(v1.transfer, "t-1", v1.Approved, 5)
    assert cluster.result(v1.transfer, "t-1") == 35
    assert sorted(cluster.emitted("log")) == sorted([*tokens, "withdrew 30 from alice", "transferred"])

    cluster.advance(3600)
    assert balances(cluster, "alice", "bob", "fees", "long") == [71, 35, 1, 40]
    assert cluster.result(v1.audit, "a-1") == 200
    assert {cluster.result(v1.saga, "done"), cluster.result(v1.saga, "long")} == set(tokens)
    assert cluster.result(v1.parent, "p-1") == cluster.result(v1.saga, "long")
    assert cluster.call(v1.priced("early")) == 107
    cluster.notify(v1.priced, "retrying", v1.Approved, 1)
    assert cluster.result(v1.priced, "retrying") == 8
    assert cluster.result(v1.bargain, "running") == 3
    for number in range(v1.GIFTS):
        assert cluster.result(v1.gift, f"g{number}") == 2
        assert balances(cluster, f"g{number}-a", f"g{number}-b") == [1, 2]


def test_the_store_and_the_slot_are_used_as_they_are(tmp_path, saved):
    archive.unpack_state(DIRECTORY, tmp_path)
    name = json.loads((tmp_path / "v1/slot-0/identity.json").read_text())["name"]
    with archive.OnDisk(v1.app, tmp_path, saved) as cluster:
        cluster.dead_letters()
        counters = cluster.regions[name].report().counters
        assert (counters["restores"], counters.get("restored_records", 0)) == (2, 0)


def test_the_coordinator_log_and_the_load_journal_are_read(tmp_path, saved):
    kinds = {type(encoding.decode(record.value)).__name__ for record in saved.records("v1.coordinator")}
    assert len(kinds) == 7
    with archive.OnDisk(v1.app, tmp_path, saved) as cluster:
        cluster.dead_letters()
        journal = read_journal(cluster.kafka.connect("loader"), "v1.schemas", cluster.clock)
    assert [(name, entry.sent, entry.total) for name, entry in journal.unfinished.items()] == [("half", 4, 9)]
    assert [(entry.path, entry.sent) for entry in journal.receipts.values()] == [("rows.csv", 9)]


def test_exported_schemas_are_read_and_the_same_code_still_has_them(tmp_path):
    archive.unpack_state(DIRECTORY, tmp_path)
    exported = Exported(tmp_path / "exported", v1.app)
    assert {release.name for release in exported.releases} == set(v1.app.types)
    assert review(exported, v1.app, "") == []
    assert not any(exported.add_own().values())
