"""What the real client must get right beyond the contract: librdkafka's pitfalls, limits and resources."""

import gc
import logging
import random
import signal
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import confluent_kafka
import psutil
import pytest

from streamshard.errors import InvalidValue, Unavailable
from streamshard.kafka import GroupOffset, Membership, MustAbort, TopicSpec, connect
from streamshard.kafka.confluent.cluster import partition_for
from streamshard.kafka.confluent.failures import unmasked
from streamshard.kafka.protocol import TransactorLost
from streamshard.wire.records import BY_KEY
from tests.support.group import Owned, joined
from tests.support.waiting import wait_for

PARTITIONS = 4


@pytest.fixture
def own():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield lambda client: stack.enter_context(closing(client))


@pytest.fixture
def kafka(broker, own):
    return own(connect(broker.address))


@pytest.fixture
def topic(kafka, app_name):
    kafka.admin.create([TopicSpec(app_name, PARTITIONS), TopicSpec(f"{app_name}.shards", PARTITIONS)])
    return app_name


def every(topic):
    return [(topic, number) for number in range(PARTITIONS)]


def fill(kafka, topic, each):
    """Numbers each partition's records from 0, in committed transactions with aborted ones between them."""
    with closing(kafka.transactor(f"{topic}-filler", 30)) as transactor:
        for start in range(0, each, each // 5):
            transactor.begin()
            transactor.write((topic, b"-1", None, n % PARTITIONS, None) for n in range(30_000 // 5))
            transactor.abort()
            transactor.begin()
            numbers = range(start, start + each // 5)
            transactor.write((topic, b"%d" % n, None, p, None) for n in numbers for p in range(PARTITIONS))
            transactor.commit()


def collect(seen, batches):
    for batch in batches:
        seen[batch.partition].extend(int(record.value()) for record in batch.records)
    return sum(map(len, seen.values()))


def read_all(reader, topic, count):
    found = []
    reader.assign(dict.fromkeys(every(topic), 0))

    def has_all():
        found.extend(
            (batch.partition, record) for batch in reader.poll(0.1, 1000) for record in batch.records
        )
        return len(found) >= count

    wait_for(has_all)
    return found


@pytest.mark.parametrize(
    ("key", "hashed"), [("21", 1173551340), ("foobar", 1357151166), ("a-little-bit-long-string", 1161502112)]
)
def test_partition_is_javas_for_known_hashes(key, hashed):
    assert partition_for(key, 2**31 - 1) == hashed


def test_keys_land_where_partition_for_says(kafka, topic, own):
    keys = [f"{stem}{n}" for stem in ("a\0", "\0", "ключ", "é", "🔑", "x" * 1000) for n in range(10)]
    records = [(topic, b"", key.encode(), BY_KEY, None) for key in keys]
    producer, transactor = own(kafka.producer()), own(kafka.transactor(topic, 30))
    for record in records:
        producer.write(record)
    transactor.begin()
    transactor.write(records)
    transactor.commit()
    memory = own(connect(f"memory://{topic}"))
    for partition, record in read_all(own(kafka.reader()), topic, 2 * len(keys)):
        key = record.key().decode()
        assert partition == kafka.partition_for(key, PARTITIONS) == memory.partition_for(key, PARTITIONS)


def test_nothing_is_lost_or_repeated_through_pauses_and_rebalances(kafka, topic, own):
    each, chance, seen = 20_000, random.Random(1), defaultdict(list)
    fill(kafka, topic, each)
    owned = Owned()
    member = own(joined(kafka, topic, f"{topic}.shards", owned=owned))
    member.assign(dict.fromkeys(every(topic), 0))

    def visit():
        with closing(joined(kafka, topic, f"{topic}.shards", "visitor")) as visitor:
            visitor.leave()

    def turn():
        some = chance.sample(every(topic), chance.randint(1, PARTITIONS))
        if (action := chance.random()) < 0.1:
            member.pause(some)
            batches = member.poll(0, 100)
            collect(seen, batches)
            assert {(batch.topic, batch.partition) for batch in batches}.isdisjoint(some)
            member.resume(some)
        elif action < 0.15:
            positions = member.positions(some)
            member.unassign(some)
            member.assign(positions)
        count = collect(seen, member.poll(0.02, chance.choice([1, 50, 2000])))
        return count >= each * PARTITIONS and visiting.done()

    with ThreadPoolExecutor(1) as pool:
        visiting = pool.submit(visit)
        wait_for(lambda: any(turn() for _ in range(50)), 120)
        visiting.result()
    assert seen == {number: list(range(each)) for number in range(PARTITIONS)}


def test_signal_handler_that_raises_costs_no_records(kafka, topic, own):
    each, seen, interrupts = 20_000, defaultdict(list), []
    fill(kafka, topic, each)
    reader = own(kafka.reader())
    reader.assign(dict.fromkeys(every(topic), 0))

    def interrupt(_, frame):
        if frame.f_code.co_name in ("_take", "_sort", "_accept") and len(interrupts) < 10:
            interrupts.append(frame.f_code.co_name)
            raise KeyboardInterrupt

    def turn():
        try:
            return collect(seen, reader.poll(0.05, 5000)) >= each * PARTITIONS
        except KeyboardInterrupt:
            return False

    wait_for(lambda: collect(seen, reader.poll(0.05, 1)))
    previous = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    try:
        wait_for(turn)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    assert interrupts
    assert seen == {number: list(range(each)) for number in range(PARTITIONS)}


def test_revoked_commits_on_another_thread_and_unassigns(kafka, topic, own):
    shards, transactor = f"{topic}.shards", own(kafka.transactor(topic, 30))

    def commit(numbers, metadata):
        transactor.begin()
        transactor.write([(topic, b"last words", None, number, None) for number in numbers])
        transactor.send_offsets({(shards, number): GroupOffset(7) for number in numbers}, metadata)
        transactor.commit()

    class Committing(Owned):
        def revoked(self, numbers):
            pool.submit(commit, numbers, member.metadata()).result()
            member.unassign([(topic, number) for number in numbers])
            super().revoked(numbers)

    owned = Committing()
    with ThreadPoolExecutor(1) as pool:
        member = own(joined(kafka, topic, shards, owned=owned))
        member.assign(dict.fromkeys(every(topic), 0))
        member.leave()
    assert owned.numbers == set()
    assert member.poll(0.1, 10) == []
    assert kafka.admin.group_offsets(topic, every(shards), 30) == dict.fromkeys(every(shards), GroupOffset(7))
    wait_for(
        lambda: not kafka.admin.group_members(topic), 20, "the member to be gone before its session ends"
    )


def test_transaction_of_many_records_at_the_size_limit_commits(kafka, topic, own):
    value, count = b"x" * 1024 * 1023, 40
    transactor = own(kafka.transactor(topic, 60))
    transactor.begin()
    transactor.write([(topic, value, b"k" * 900, n % 2, None) for n in range(count)])
    transactor.commit()
    assert [record.value() for _, record in read_all(own(kafka.reader()), topic, count)] == [value] * count


@pytest.mark.parametrize("size_bytes", [1_048_540, 2_000_000])
def test_oversize_record_is_an_invalid_value_whoever_refuses_it(kafka, topic, own, size_bytes):
    producer = own(kafka.producer())

    def send(value):
        producer.write((topic, value, None, 0, None))
        producer.flush(60)

    with pytest.raises(InvalidValue, match=f"{size_bytes:,} bytes"):
        send(b"x" * size_bytes)
    send(b"next")
    assert [record.value() for _, record in read_all(own(kafka.reader()), topic, 1)] == [b"next"]


@pytest.fixture
def holding(kafka, topic, own):
    """A transactor that has sent offsets before, and so holds small writes back, in a new transaction."""
    member, transactor = own(joined(kafka, topic, f"{topic}.shards")), own(kafka.transactor(topic, 30))
    transactor.begin()
    transactor.send_offsets({(topic, 0): GroupOffset(0)}, member.metadata())
    transactor.commit()
    transactor._clear_at_s = float("inf")  # As if no time had passed since.
    transactor.begin()
    return transactor


def test_held_records_keep_their_order_and_never_survive_an_abort(kafka, topic, own, holding):
    holding.write([(topic, b"-1", None, 0, None)])
    holding.write_tracked([(topic, b"-1", None, 0, None)])
    holding.abort()
    holding.begin()
    holding.write_tracked([(topic, b"0", None, 0, None)])
    holding.commit()
    assert [record.value() for _, record in read_all(own(kafka.reader()), topic, 1)] == [b"0"]


def test_records_past_the_hold_follow_the_held_ones(kafka, topic, own, holding):
    holding.write((topic, b"%d" % n, None, 0, None) for n in range(10))
    holding.write_tracked((topic, b"%d" % n, None, 0, None) for n in range(10, 10_000))
    assert holding.commit() == {(topic, 0): 10_000}
    assert [int(record.value()) for _, record in read_all(own(kafka.reader()), topic, 10_000)] == [
        *range(10_000)
    ]


@pytest.mark.parametrize("end", ["abort", "commit"])
def test_fatal_error_that_comes_with_delivery_reports_loses_the_transactor(kafka, topic, own, end):
    fenced = own(kafka.transactor(topic, 30))
    fenced.begin()
    fenced.write_tracked([(topic, b"", None, 0, None)])
    wait_for(lambda: kafka.admin.end_offsets([(topic, 0)])[topic, 0])
    own(kafka.transactor(topic, 30))
    fenced.write_tracked([(topic, b"", None, 0, None)] * 100)
    with pytest.raises(TransactorLost):
        getattr(fenced, end)()


def test_fatal_error_behind_a_system_error_is_raised_itself():
    fatal = confluent_kafka.KafkaException(confluent_kafka.KafkaError(confluent_kafka.KafkaError._FENCED))
    with pytest.raises(confluent_kafka.KafkaException) as raised, unmasked():
        raise SystemError("a callback returned a result with an exception set") from fatal
    assert raised.value is fatal


def test_held_record_that_cannot_be_written_fails_the_commit(topic, holding):
    holding.write([(topic, b"good", None, 0, None), (topic, 5, None, 0, None)])
    with pytest.raises(MustAbort):
        holding.commit()


def test_records_of_a_transaction_left_open_reach_the_log(kafka, topic, holding):
    holding.write([(topic, b"open", None, 0, None)])
    wait_for(lambda: kafka.admin.end_offsets([(topic, 0)]) == {(topic, 0): 1})


def test_flush_waits_only_for_earlier_records(kafka, topic, own):
    producer, stop, confirmed = own(kafka.producer()), threading.Event(), []

    def write_nonstop():
        while not stop.is_set():
            producer.write((topic, b"", None, 1, None))

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write_nonstop)
        try:
            producer.write((topic, b"", None, 0, None), confirmed.append)
            producer.flush(60)
            assert confirmed == [None]
        finally:
            stop.set()
        writing.result()


def test_users_properties_reach_each_client_without_a_warning(broker, topic, own, caplog, capfd):
    properties = {"compression.codec": "lz4", "topic.request.timeout.ms": "9000", "fetch.min.bytes": "1"}
    properties |= {
        "queue.buffering.max.ms": "2",
        "message.max.bytes": "3000000",
        "max.poll.interval.ms": "60000",
    }
    kafka = own(connect(broker.address, properties))
    producer = own(kafka.producer())
    # Only the user's limit lets this into the queue, and only their compression into the topic.
    producer.write((topic, b"x" * 2_000_000, None, 0, None))
    producer.flush(60)
    own(kafka.transactor(topic, 30))
    read_all(own(joined(kafka, topic, f"{topic}.shards")), topic, 1)
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []
    assert capfd.readouterr().err == ""


def test_close_returns_while_an_assignment_waits_for_its_callback(kafka, topic):
    for number in range(10):
        group, owned = f"{topic}-{number}", Owned()
        member = kafka.member(Membership(group, topic, "one", 30), owned)
        wait_for(lambda group=group: kafka.admin.group_members(group))
        member.close()
        assert not owned.numbers
    assert "streamshard-close" not in [thread.name for thread in threading.enumerate()]


def test_close_frees_every_thread_and_descriptor(broker, topic):
    process = psutil.Process()

    def in_use():
        return process.num_threads(), process.num_fds()

    gc.collect()
    threads, descriptors = in_use()
    kafka = connect(broker.address)
    clients = [kafka.reader(), kafka.member(Membership(topic, topic, "one", 30), Owned()), kafka.producer()]
    transactor = kafka.transactor(topic, 30)
    transactor.begin()
    # The kept traceback must not keep the client alive.
    with pytest.raises(MustAbort) as _kept:
        transactor.write([(topic, b"open", None, 0, None), (topic, 5, None, 0, None)])
    assert in_use() > (threads, descriptors)
    for client in (*clients, transactor, kafka) * 2:
        client.close()
    wait_for(lambda: in_use()[0] <= threads and in_use()[1] <= descriptors, 10)


def test_creating_waits_for_leaders_that_are_slow_to_answer(kafka, app_name, monkeypatch):
    end_offsets, timeouts = kafka.admin.end_offsets, [Unavailable("Kafka did not answer in time.")]

    def slow_at_first(partitions):
        if timeouts:
            raise timeouts.pop()
        return end_offsets(partitions)

    monkeypatch.setattr(kafka.admin, "end_offsets", slow_at_first)
    kafka.admin.create([TopicSpec(app_name, 2)])
    assert (timeouts, end_offsets([(app_name, 1)])) == ([], {(app_name, 1): 0})
