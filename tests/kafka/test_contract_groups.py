import pytest

from streamshard.errors import ConfigurationError
from streamshard.kafka.protocol import GroupOffset, IdentityTaken, KafkaFailure, MustAbort
from tests.support.contract import values


def commit_offset(transactor, partition, metadata):
    transactor.begin()
    transactor.send_offsets({partition: GroupOffset(1)}, metadata)
    transactor.commit()


def pair(world, topic, **options_of_b):
    a = world.sole_host(topic, 4)
    b = world.host(topic, "b", **options_of_b)
    world.settle([a, b], [2, 2])
    a.calls.clear()
    return a, b


def test_cooperative_rebalance_revokes_only_what_moves_and_waits_for_that(world):
    topic = world.topic(4)
    a = world.sole_host(topic, 4)
    b = world.host(topic, "b")
    world.until(lambda: b.poll() or b.calls)
    b.member.poll(0.4, 1)
    assert (a.calls, b.calls) == ([("assigned", [0, 1, 2, 3])], [("assigned", [])])
    world.settle([a, b], [2, 2])
    world.until(lambda: a.poll() or len(a.calls) == 4)
    moved = sorted(b.owned)
    assert a.calls[1:] == [("revoked", moved), ("assigned", []), ("assigned", [])]
    assert b.calls[1:] == [("assigned", moved)]


def test_generation_moves_on_before_a_member_polls(world):
    topic = world.topic(2)
    a, transactor = world.sole_host(topic, 2), world.transactor()
    before = a.member.metadata()
    b = world.host(topic, "b")
    world.until(lambda: b.poll() or b.calls)
    with pytest.raises(MustAbort):
        commit_offset(transactor, (topic, 0), before)
    assert a.owned == {0, 1}


@pytest.mark.parametrize(("assignor", "share"), [("range", [0, 1, 2]), ("roundrobin", [0, 2, 4])])
def test_eager_rebalance_revokes_everything_first(world, assignor, share):
    topic, everything = world.topic(5), [0, 1, 2, 3, 4]
    a = world.host(topic, "a", assignor=assignor)
    world.settle([a], [5])
    b = world.host(topic, "b", assignor=assignor)
    b.member.poll(0.4, 1)
    assert b.calls == []
    world.settle([a, b], [3, 2])
    assert a.calls == [("assigned", everything), ("revoked", everything), ("assigned", share)]


def test_member_with_another_assignor_is_refused(world):
    topic = world.topic()
    world.sole_host(topic)
    with pytest.raises(ConfigurationError):
        world.until(world.host(topic, "b", assignor="range").poll)


def test_member_reads_what_it_adds_by_hand_and_never_its_subscription(world):
    lead, data = world.partition(), world.partition()
    world.put(lead, b"lead")
    world.put(data, b"data")
    a = world.sole_host(lead[0])
    a.member.assign({data: 0})
    assert [each.value() for each in world.drain(a.member, data, 1)] == [b"data"]
    assert a.member.poll(0.1, 10) == []


def test_revoked_callback_can_commit_and_unassign(world):
    topic, data = world.topic(2), world.partition()
    world.put(data, *[b"v"] * 5000)
    a, transactor = world.sole_host(topic, 2), world.transactor()
    a.member.assign({data: 0})
    world.until(lambda: a.member.poll(0.05, 1))

    def hand_off():
        commit_offset(transactor, data, a.member.metadata())
        a.member.unassign([data])

    def revokes():
        fetched = a.member.poll(0, 1)
        return len(a.owned) == 1 and [values(fetched)]

    a.on_revoked = hand_off
    world.host(topic, "b")
    assert world.until(revokes) == [[]]
    assert world.offsets(data) == {data: GroupOffset(1)}


def test_leave_revokes_everything_and_the_group_reassigns_it_at_once(world):
    topic = world.topic(4)
    a, b = pair(world, topic, session_timeout_s=120)
    moved, metadata = sorted(b.owned), b.member.metadata()
    b.member.leave()
    assert b.calls[-1] == ("revoked", moved)
    world.settle([a], [4])
    assert [call for call in a.calls if call[1]] == [("assigned", moved)]
    with pytest.raises(MustAbort):
        commit_offset(world.transactor(), (topic, 0), metadata)


def test_close_keeps_the_members_place_until_its_session_times_out(world):
    a, b = pair(world, world.topic(4), session_timeout_s=3)
    calls, closed_ms = list(b.calls), world.now_ms()
    b.member.close()
    world.settle([a], [4])
    assert world.now_ms() - closed_ms >= 1500
    assert b.calls == calls


def test_member_stays_alive_without_polling(world):
    topic = world.topic()
    a = world.host(topic, "a", session_timeout_s=2)
    world.settle([a], [1])
    since_ms = world.now_ms()
    world.until(lambda: world.now_ms() - since_ms > 2500)
    a.poll()
    assert (list(world.members()), a.calls) == (["a"], [("assigned", [0])])


def test_restarted_member_gets_its_own_back_with_no_rebalance(world):
    topic = world.topic(4)
    a, b = pair(world, topic)
    b.member.close()
    restarted = world.host(topic, "b")
    world.until(lambda: restarted.poll() or restarted.calls)
    assert restarted.calls == [("assigned", sorted(b.owned))]
    a.member.poll(0.3, 1)
    assert [call for call in a.calls if call[1]] == []


def test_newer_process_fences_the_older_within_the_same_generation(world):
    topic = world.topic(2)
    transactor = world.transactor()
    old = world.sole_host(topic, 2)
    metadata = old.member.metadata()
    new = world.host(topic, "a")
    world.settle([new], [2])
    with pytest.raises(MustAbort):
        commit_offset(transactor, (topic, 0), metadata)
    with pytest.raises(IdentityTaken):
        world.until(old.poll)
    with pytest.raises(IdentityTaken):
        old.poll()


def test_restart_between_the_two_phases_leaves_partitions_unowned_until_the_next_rebalance(world):
    topic = world.topic(4)
    world.sole_host(topic, 4)
    b = world.host(topic, "b")
    world.until(lambda: b.poll() or b.calls)
    restarted = world.host(topic, "a")
    world.settle([restarted, b], [2, 0])
    b.member.poll(0.5, 1)
    restarted.poll()
    assert (len(restarted.owned), b.owned) == (2, set())
    c = world.host(topic, "c")
    world.settle([restarted, b, c], [2, 1, 1])


def test_group_and_its_offsets_can_be_deleted_once_it_is_empty(world):
    partition = world.partition()
    a = world.sole_host(partition[0])
    commit_offset(world.transactor(), partition, a.member.metadata())
    assert world.members()["a"].partitions == {partition}
    with pytest.raises(KafkaFailure):
        world.admin.delete_group(world.group)
    a.member.leave()
    world.until(lambda: not world.members())
    assert world.offsets(partition) == {partition: GroupOffset(1)}
    world.admin.delete_group(world.group)
    assert world.offsets(partition) == {}


def test_deleting_a_topic_deletes_its_offsets(world):
    lead, data = world.partition(), world.partition()
    commit_offset(world.transactor(), data, world.sole_host(lead[0]).member.metadata())
    assert world.offsets(data) == {data: GroupOffset(1)}
    world.admin.delete([data[0]])
    world.until(lambda: not world.offsets(data))
