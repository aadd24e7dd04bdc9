import pytest

from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka.protocol import GroupOffset, MustAbort, TransactorLost
from tests.support.contract import record


def begin(transactor, *records):
    transactor.begin()
    transactor.write(records)
    return transactor


def finish(transactor, *records):
    transactor.write(records)
    return transactor.commit()


def test_each_outcome_takes_an_offset_in_each_partition_and_only_commits_are_read(world):
    topic = world.topic(2)
    first, second = (topic, 0), (topic, 1)
    transactor = world.transactor()
    begin(transactor, record(first, b"a"), record(second, b"b")).commit()
    begin(transactor, record(first, b"aborted"))
    world.reach(first, 3)
    transactor.abort()
    begin(transactor, record(first, b"c")).commit()
    begin(transactor).commit()
    world.reach(first, 6)
    assert [(each.offset(), each.value()) for each in world.read(first)] == [(0, b"a"), (4, b"c")]
    assert (world.values(second), world.end(second)) == ([b"b"], 2)


@pytest.mark.parametrize(("ending", "expected"), [("commit", [b"open", b"after"]), ("abort", [b"after"])])
def test_open_transaction_holds_readers_back_but_not_the_high_watermark(world, ending, expected):
    partition = world.partition()
    world.put(partition, b"before")
    transactor = begin(world.transactor(), record(partition, b"open"))
    world.reach(partition, 2)
    world.put(partition, b"after")
    reader = world.reader({partition: 0})
    assert [each.value() for each in world.drain(reader, partition, 1)] == [b"before"]
    assert (reader.poll(0.2, 10), reader.positions([partition])) == ([], {partition: 1})
    assert world.end(partition) == 3
    getattr(transactor, ending)()
    assert [each.value() for each in world.drain(reader, partition, 4)] == expected


def test_commit_reports_the_offset_after_each_partitions_last_tracked_record(world):
    topic = world.topic(2)
    tracked, plain = (topic, 0), (topic, 1)
    transactor = begin(world.transactor(), record(tracked, b"0"), record(plain, b"0"))
    transactor.write_tracked([record(tracked, b"1"), record(tracked, b"2")])
    assert finish(transactor, record(tracked, b"3")) == {tracked: 3}
    assert begin(transactor, record(tracked, b"5")).commit() == {}


def test_initialising_an_id_aborts_its_transaction_and_fences_its_holder(world):
    partition = world.partition()
    old = begin(world.transactor(), record(partition, b"old"))
    world.reach(partition, 1)
    new = world.transactor()
    world.reach(partition, 2)
    for call in old.commit, old.abort, old.begin:
        with pytest.raises(TransactorLost):
            call()
    begin(new, record(partition, b"new")).commit()
    assert world.values(partition) == [b"new"]


def test_idle_holder_learns_that_it_was_fenced_only_when_it_has_something_to_commit(world):
    partition = world.partition()
    old = world.transactor()
    world.transactor()
    assert begin(old).commit() == {}
    old.begin()
    with pytest.raises(TransactorLost):
        finish(old, record(partition, b"old"))
    assert world.end(partition) == 0


def test_transaction_that_times_out_is_aborted_and_its_transactor_is_lost(world):
    partition = world.partition()
    transactor = world.transactor(timeout_s=2)
    started_ms = world.now_ms()
    begin(transactor, record(partition, b"late"))
    world.reach(partition, 2)
    assert world.now_ms() - started_ms >= 2000
    with pytest.raises(TransactorLost):
        transactor.commit()
    assert world.values(partition) == []


def test_timeout_over_the_brokers_limit_is_refused(world):
    with pytest.raises(ConfigurationError):
        world.transactor(timeout_s=901)


def test_close_leaves_the_transaction_open(world):
    partition = world.partition()
    transactor = begin(world.transactor(), record(partition, b"open"))
    world.reach(partition, 1)
    transactor.close()
    reader = world.reader({partition: 0})
    assert (reader.poll(0.2, 10), world.end(partition)) == ([], 1)
    world.transactor()
    assert world.drain(reader, partition, 2) == []


@pytest.mark.parametrize(
    ("number", "size", "key"),
    [(0, 17_000_000, b"k"), (0, 1_100_000, b"k"), (0, 1, None), (1, 1, b"k")],
    ids=["over the client's limit", "over the topic's limit", "keyless", "no such partition"],
)
def test_refused_record_fails_the_transaction_and_abort_recovers(world, number, size, key):
    good, compacted = world.partition(), world.topic(1, {"cleanup.policy": "compact"})
    transactor = begin(world.transactor(), record(good, b"doomed"))
    with pytest.raises(MustAbort):
        finish(transactor, record((compacted, number), bytes(size), key))
    with pytest.raises(MustAbort):
        transactor.commit()
    transactor.abort()
    begin(transactor, record(good, b"next")).commit()
    assert world.values(good) == [b"next"]


def test_topic_can_allow_a_larger_record_than_the_default(world):
    partition = world.partition({"max.message.bytes": "3000000"})
    begin(world.transactor(), record(partition, bytes(2_000_000))).commit()
    assert world.values(partition) == [bytes(2_000_000)]


def test_offsets_are_pending_until_their_transaction_ends(world):
    topic = world.topic(2)
    sent, other = (topic, 0), (topic, 1)
    metadata = world.sole_host(topic, 2).member.metadata()
    transactor = begin(world.transactor())
    transactor.send_offsets({sent: GroupOffset(5, "note")}, metadata)
    with pytest.raises(Unavailable):
        world.offsets(sent, timeout_s=0.2)
    assert world.offsets(other) == {}
    transactor.commit()
    assert world.offsets(sent, other) == {sent: GroupOffset(5, "note")}
    begin(transactor).send_offsets({sent: GroupOffset(6)}, metadata)
    transactor.abort()
    begin(transactor).send_offsets({sent: GroupOffset(7)}, metadata)
    world.transactor()
    assert world.offsets(sent) == {sent: GroupOffset(5, "note")}


def test_offset_that_was_sent_last_wins_whichever_commits_last(world):
    partition = world.partition()
    metadata = world.sole_host(partition[0]).member.metadata()
    first, second = begin(world.transactor("first")), begin(world.transactor("second"))
    first.send_offsets({partition: GroupOffset(9)}, metadata)
    second.send_offsets({partition: GroupOffset(2)}, metadata)
    second.commit()
    first.commit()
    assert world.offsets(partition) == {partition: GroupOffset(2)}


def test_offset_with_an_oversize_note_fails_the_transaction(world):
    partition = world.partition()
    metadata = world.sole_host(partition[0]).member.metadata()
    with pytest.raises(MustAbort):
        begin(world.transactor()).send_offsets({partition: GroupOffset(1, "x" * 4097)}, metadata)


def test_group_checks_member_and_generation_when_offsets_are_sent_and_nothing_else(world):
    topic, output = world.topic(2), world.partition()
    a = world.sole_host(topic, 2)
    stale = a.member.metadata()
    transactor = begin(world.transactor(), record(output, b"sent before the rebalance"))
    transactor.send_offsets({(topic, 0): GroupOffset(1)}, stale)
    b = world.host(topic, "b")
    world.settle([a, b], [1, 1])
    transactor.commit()
    kept, foreign = (topic, min(a.owned)), (topic, min(b.owned))

    with pytest.raises(MustAbort):
        begin(transactor, record(output, b"stale")).send_offsets({kept: GroupOffset(2)}, stale)
    with pytest.raises(MustAbort):
        transactor.commit()
    transactor.abort()

    begin(transactor, record(output, b"no offsets")).send_offsets({}, stale)
    transactor.commit()
    begin(transactor, record(output, b"foreign")).send_offsets({foreign: GroupOffset(3)}, a.member.metadata())
    transactor.commit()
    assert world.values(output) == [b"sent before the rebalance", b"no offsets", b"foreign"]
    assert world.offsets(foreign) == {foreign: GroupOffset(3)}
