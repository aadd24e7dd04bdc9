"""What only the in-memory cluster has: fault controls, views, and time from any clock."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamshard.errors import Unavailable
from streamshard.kafka.protocol import (
    GroupOffset,
    Membership,
    MustAbort,
    OutOfRange,
    TopicSpec,
    TransactorLost,
)
from streamshard.testing.clock import VirtualClock
from streamshard.testing.kafka import Crashed, Marker, MemoryCluster
from tests.support.contract import Host, record, values
from tests.support.memory_brokers import named


def committed(memory, partition):
    return [each.value() for each in memory.cluster.committed(partition)]


def opened(transactor, *records):
    transactor.begin()
    transactor.write(records)
    return transactor


def inject(cluster, operation, phase, error):
    def hook(_connection, *step):
        if step == (operation, phase):
            cluster.on_call = None
            raise error

    cluster.on_call = hook


def test_virtual_clock_jumps_in_wall_time_alone_and_lets_a_hook_sleep():
    clock, sleeps = VirtualClock(1000), []
    for _ in range(10):
        clock.sleep(0.1)
    clock.jump(-500)
    clock.on_sleep = sleeps.append
    clock.sleep(7)
    assert (clock.now_ms(), clock.monotonic_s(), sleeps) == (1500, 1.0, [7])
    with pytest.raises(ValueError, match="jump"):
        clock.advance(-1)


def test_crash_leaves_the_transaction_and_the_seat_to_their_timeouts(memory):
    partition, process, start_ms = memory.partition(), memory.cluster.connect("p"), memory.now_ms()
    host = memory.host(partition[0], "a", session_timeout_s=6, kafka=process)
    transactor = opened(process.transactor("t", 10), record(partition, b"open"))
    process.crash()
    for call in host.poll, transactor.commit, process.reader, process.admin.list_topics:
        with pytest.raises(Crashed):
            call()
    transactor.close()
    assert (memory.cluster.next_deadline_ms(), list(memory.members())) == (start_ms + 6000, ["a"])
    memory.clock.advance(6)
    assert (memory.cluster.next_deadline_ms(), memory.members()) == (start_ms + 10_000, {})
    memory.clock.jump(60_000)
    assert memory.end(partition) == 1
    memory.clock.advance(4)
    assert (memory.end(partition), memory.cluster.next_deadline_ms()) == (2, None)


def test_frozen_member_loses_its_partitions_only_past_its_session_timeout(memory):
    topic, process = memory.topic(2), memory.cluster.connect()
    a, b = memory.host(topic, "a", session_timeout_s=6, kafka=process), memory.host(topic, "b")
    memory.settle([a, b], [1, 1])
    a.poll()  # The rebalance's second phase ends with an empty assignment.
    process.freeze()
    memory.clock.advance(5.9)
    process.thaw()
    memory.clock.advance(60)
    assert set(memory.members()) == {"a", "b"}
    process.freeze()
    memory.clock.advance(6)
    memory.settle([b], [2])
    process.thaw()
    with pytest.raises(MustAbort, match="UNKNOWN_MEMBER_ID"):
        opened(memory.transactor()).send_offsets({(topic, 0): GroupOffset(1)}, a.member.metadata())
    owned = sorted(a.owned)
    a.poll()
    assert a.calls[-1] == ("lost", owned)
    memory.settle([a, b], [1, 1])


def test_forced_rebalance_moves_nothing_and_an_expelled_member_rejoins(memory):
    topic = memory.topic()
    a = memory.sole_host(topic)
    before = a.member.metadata()
    memory.cluster.rebalance(memory.group)
    a.poll()
    assert a.member.metadata() != before
    memory.cluster.expel(memory.group, "a")
    memory.settle([a], [1])
    assert a.calls == [("assigned", [0]), ("assigned", []), ("lost", [0]), ("assigned", [0])]


def test_heartbeat_lag_lets_an_expelled_member_read_on_unaware():
    clock = VirtualClock(0)
    cluster = MemoryCluster(clock, heartbeat_lag_s=0.2)
    kafka = cluster.connect()
    kafka.admin.create([TopicSpec("lead", 1), TopicSpec("data", 1)])
    host = Host(kafka, Membership("g", "lead", "a", 6))
    host.poll()
    host.member.assign({("data", 0): 0})
    cluster.expel("g", "a")
    kafka.producer().write(record(("data", 0), b"v"))
    assert (values(host.poll()), host.owned, cluster.next_deadline_ms()) == ([b"v"], {0}, 200)
    clock.advance(0.2)
    host.poll()
    assert host.calls[-1] == ("lost", [0])


def test_hook_surrounds_each_call_and_can_crash_the_caller_there(memory):
    partition, process, steps = memory.partition(), memory.cluster.connect("p"), []

    def hook(connection, operation, phase):
        steps.append((connection.name, operation, phase))
        if operation == "producer.write":
            connection.crash()

    memory.cluster.on_call = hook
    with pytest.raises(Crashed):
        process.producer().write(record(partition, b"v"))
    assert steps == [
        ("p", "kafka.producer", "before"),
        ("p", "kafka.producer", "after"),
        ("p", "producer.write", "before"),
    ]
    assert committed(memory, partition) == []


@pytest.mark.parametrize(
    ("error", "phase"),
    [(TransactorLost, "before"), (TransactorLost, "after"), (Unavailable, "before"), (MustAbort, "after")],
)
def test_commit_of_unknown_outcome_goes_either_way(memory, error, phase):
    partition = memory.partition()
    transactor = opened(memory.transactor(), record(partition, b"v"))
    inject(memory.cluster, "transactor.commit", phase, error("injected"))
    for call in transactor.commit, transactor.abort, transactor.begin:
        with pytest.raises(TransactorLost, match="injected"):
            call()
    assert memory.end(partition) == (2 if phase == "after" else 1)
    memory.transactor()
    assert memory.values(partition) == ([b"v"] if phase == "after" else [])


def test_injected_abort_holds_until_the_transactor_aborts(memory):
    partition = memory.partition()
    transactor = opened(memory.transactor(), record(partition, b"doomed"))
    inject(memory.cluster, "transactor.commit", "before", MustAbort("injected"))
    for _ in range(2):
        with pytest.raises(MustAbort, match="injected"):
            transactor.commit()
    transactor.abort()
    opened(transactor, record(partition, b"next")).commit()
    assert memory.values(partition) == [b"next"]


def test_error_injected_after_a_poll_costs_no_records(memory):
    partition = memory.partition()
    memory.put(partition, b"v")
    reader = memory.reader({partition: 0})
    inject(memory.cluster, "reader.poll", "after", Unavailable("injected"))
    assert values(reader.poll(0, 10)) == [b"v"]
    with pytest.raises(Unavailable):
        reader.poll(0, 10)


def test_late_markers_show_a_commit_one_partition_at_a_time(memory):
    first, second, commits = memory.partition(), memory.partition(), []
    metadata = memory.sole_host(memory.topic()).member.metadata()
    memory.cluster.late_markers = True
    memory.cluster.observe(commits.append)
    transactor = opened(memory.transactor(), record(first, b"1"), record(second, b"2"))
    transactor.send_offsets({first: GroupOffset(7)}, metadata)
    assert committed(memory, first) == commits == []
    transactor.commit()
    [(name, records, offsets)] = commits
    assert records == {partition: memory.cluster.committed(partition) for partition in (first, second)}
    assert (offsets, committed(memory, first)) == ({memory.group: {first: GroupOffset(7)}}, [b"1"])
    assert memory.cluster.pending_markers() == [Marker(name, each) for each in (first, second, memory.group)]
    reader = memory.reader({first: 0, second: 0})
    assert reader.poll(0, 10) == []
    memory.cluster.write_marker(Marker(name, second))
    assert values(reader.poll(0, 10)) == [b"2"]
    with pytest.raises(Unavailable):
        memory.offsets(first, timeout_s=0)
    memory.cluster.write_marker(Marker(name, memory.group))
    assert memory.offsets(first) == {first: GroupOffset(7)}
    memory.cluster.drop_offsets(memory.group)
    assert memory.offsets(first) == {}


@pytest.mark.parametrize("by", ["initialising", "next transaction"])
def test_late_markers_are_completed_by(memory, by):
    partition = memory.partition()
    memory.cluster.late_markers = True
    transactor = opened(memory.transactor(), record(partition, b"v"))
    transactor.commit()
    if by == "initialising":
        memory.transactor()
    else:
        opened(transactor, record(memory.partition(), b"next"))
    assert (memory.cluster.pending_markers(), memory.values(partition)) == ([], [b"v"])


def test_poll_takes_turns_between_partitions_unless_a_hook_chooses(memory):
    first, second = memory.partition(), memory.partition()
    memory.put(first, b"a", b"b", b"c")
    memory.put(second, b"x", b"y", b"z")
    reader = memory.reader({first: 0, second: 0})
    assert values(reader.poll(0, 1) + reader.poll(0, 1)) == [b"a", b"x"]
    memory.cluster.on_poll = lambda *_: {}
    assert reader.poll(0, 10) == []
    memory.cluster.on_poll = lambda _, available, limit: {second: available[second], first: 1}
    assert values(reader.poll(0, 10)) == [b"y", b"z", b"b"]


def test_retention_overtakes_a_reader_only_when_told_to_run(memory):
    by_time, by_size = memory.partition(), memory.partition({"retention.bytes": "4", "retention.ms": "-1"})
    memory.put(by_time, b"old")
    memory.put(by_size, b"1", b"2", b"3")
    memory.clock.advance(8 * 86_400)
    memory.put(by_time, b"new")
    assert committed(memory, by_time) == [b"old", b"new"]
    memory.cluster.expire()
    assert (committed(memory, by_time), committed(memory, by_size)) == ([b"new"], [b"2", b"3"])
    with pytest.raises(OutOfRange):
        memory.reader({by_time: 0}).poll(0, 1)


def test_wait_sleeps_once_with_no_lock_held_and_tries_again(memory):
    partition, sleeps = memory.partition(), []
    reader = memory.reader({partition: 0})

    def on_sleep(duration_s):
        sleeps.append(duration_s)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(memory.put, partition, b"v").result()

    memory.clock.on_sleep = on_sleep
    assert reader.poll(0, 1) == []
    assert (values(reader.poll(5, 1)), sleeps) == ([b"v"], [5])


def test_named_cluster_is_shared_and_wakes_a_waiter_for_a_write_or_a_timeout(app_name):
    one, other, partition = named(app_name), named(app_name), ("t", 0)
    one.admin.create([TopicSpec("t", 1)])
    assert named(app_name + "-other").admin.list_topics() == set()
    reader = other.reader()
    reader.assign({partition: 0})
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(reader.poll, 120, 10)
        opened(one.transactor("t", 0.1), record(partition, b"abandoned"))
        one.producer().write(record(partition, b"behind"))
        assert values(waiting.result(60) or reader.poll(0, 10)) == [b"behind"]


def test_memory_cluster_needs_no_kafka_client():
    code = "import sys, streamshard.testing.kafka; sys.exit('confluent_kafka' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
