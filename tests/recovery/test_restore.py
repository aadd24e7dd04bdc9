"""Restores from changelogs that Kafka has cleaned, cut or replaced."""

import pytest

from streamshard import Call
from streamshard.errors import ConfigurationError, DataLoss
from streamshard.region.restore.rebuild import contents
from tests.support.waiting import wait_for


def stored(rig, disk):
    store = rig.stores(disk).open(0)
    try:
        return list(contents(store))
    finally:
        store.close()


def test_restart_after_compaction_is_exact_with_and_without_local_files(rig):
    for _ in range(2):
        rig.send(3)
        rig.run("a")
    assert len(rig.changes()) >= 6
    rig.compact_until(lambda changes: len(changes) == 3)
    for disk in ("a", "empty"):
        rig.send()
        rig.run(disk)
    rig.assert_exact()


def test_changelog_that_ends_in_a_marker_or_an_aborted_transaction_restores_without_traffic(rig):
    rig.send()
    rig.run("a")
    first = dict(rig.changes())[b"k0"]
    rig.send()
    rig.run("a")
    assert rig.run("after-a-marker") > 0

    end_offset, transactor = rig.end(rig.changelog), rig.own(rig.kafka.transactor(f"{rig.name}-other", 60))
    transactor.begin()
    transactor.write([(rig.changelog[0], first, b"k0", 0, None)])
    wait_for(lambda: rig.end(rig.changelog) > end_offset)
    transactor.abort()
    rig.run("after-an-abort")
    rig.run("a")
    for disk in ("after-an-abort", "a"):
        rig.send()
        rig.run(disk)
    rig.assert_exact()


def test_changelog_without_its_start_is_an_error_and_never_part_of_the_state(rig):
    rig.send()
    rig.run("a")
    rig.admin.set_config(rig.changelog[0], {"cleanup.policy": "delete"})
    wait_for(lambda: rig.admin.configs([rig.changelog[0]])[rig.changelog[0]]["cleanup.policy"] == "delete")
    with pytest.raises((ConfigurationError, DataLoss), match=r"Counter\.changelog.*cleanup\.policy"):
        rig.run("b")

    rig.admin.delete_before({rig.changelog: 1})
    rig.admin.set_config(rig.changelog[0], {"cleanup.policy": "compact"})
    wait_for(lambda: rig.admin.configs([rig.changelog[0]])[rig.changelog[0]]["cleanup.policy"] == "compact")
    rig.send()
    with pytest.raises(DataLoss, match=r"first 1 offsets of .*changelog\[0\] were deleted"):
        rig.run("b")
    assert all(len(totals) == 1 for totals in rig.outputs().values())

    rig.run("a")
    rig.assert_exact()


def test_changelog_cut_during_a_restore_is_an_error(rig, monkeypatch):
    rig.send()
    rig.run("a")
    open_reader = rig.kafka.reader

    def reader():
        opened = open_reader()
        assign = opened.assign

        def cut_and_assign(next_offsets):
            if rig.changelog in next_offsets:
                set_policy("delete")
                rig.admin.delete_before({rig.changelog: 2})
                set_policy("compact")
            assign(next_offsets)

        opened.assign = cut_and_assign
        return opened

    def set_policy(policy):
        topic = rig.changelog[0]
        rig.admin.set_config(topic, {"cleanup.policy": policy})
        wait_for(lambda: rig.admin.configs([topic])[topic]["cleanup.policy"] == policy)

    monkeypatch.setattr(rig.kafka, "reader", reader)
    with pytest.raises(DataLoss, match="first 2 offsets"):
        rig.run("b", shard_backoff=0.05)


def test_entity_stays_deleted_when_old_files_outlive_its_tombstone(rig):
    rig.send(2)
    rig.run("a")
    rig.client.send(Call.named("Counter", "drop", "k0"))
    rig.run("b")
    rig.compact_until(lambda changes: b"k0" not in dict(changes), **{"delete.retention.ms": "100"})
    rig.load.send("k0", "k1")
    rig.run("a")
    assert rig.outputs()["k0"][-1] == [3, 1]
    assert rig.outputs()["k1"][-1] == [3, 3]


@pytest.mark.parametrize("new_commits", [0, 1, 3], ids=["empty", "shorter", "longer"])
def test_recreated_topics_are_reported_and_the_old_store_is_left_alone(rig, new_commits):
    for _ in range(2):
        rig.send()
        rig.run("a")
    before, old_end = stored(rig, "a"), rig.end(rig.changelog)
    rig.admin.delete([topic for topic in rig.admin.list_topics() if topic.startswith(rig.name)])
    rig.connect()
    for _ in range(new_commits):
        rig.send()
        rig.run("b")
    assert (rig.end(rig.changelog) > old_end) == (new_commits > 2)

    with pytest.raises(DataLoss, match=r"was recreated.*may be the last copy"):
        rig.run("a")
    assert stored(rig, "a") == before
    rig.send()
    rig.run("b")
    rig.assert_exact()


def test_recreated_changelog_alone_is_reported_even_with_no_local_files(rig):
    rig.send()
    rig.run("a")
    rig.admin.delete([rig.changelog[0]])
    rig.connect()
    with pytest.raises(DataLoss, match=r"Counter\.changelog was recreated"):
        rig.run("b")


def test_restart_on_its_own_files_replays_nothing_and_damaged_files_are_rebuilt(rig):
    rig.send()
    rig.run("a")
    assert rig.run("a") == 0
    for file in rig.stores("a").path(0).iterdir():
        file.write_bytes(b"damaged")
    rig.send()
    assert rig.run("a") >= 3
    rig.assert_exact()
