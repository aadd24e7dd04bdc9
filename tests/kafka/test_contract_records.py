"""Producers and readers, outside transactions."""

from concurrent.futures import ThreadPoolExecutor

import confluent_kafka
import pytest

from streamshard.errors import InvalidValue
from streamshard.kafka.protocol import KafkaFailure, OutOfRange, UnknownTopic
from streamshard.wire.records import BY_KEY
from tests.support.contract import record, values


def test_records_come_back_in_order_as_they_were_written(world):
    partition = world.partition()
    written = [(b"k", b"v", [("a", b"1"), ("a", None)]), (None, None, None), (b"", b"", None)]
    before_ms = world.now_ms()
    for key, value, headers in written:
        world.producer.write(record(partition, value, key, headers))
    world.producer.flush(30)
    records = world.read(partition)
    assert [(each.key(), each.value(), each.headers()) for each in records] == written
    assert [each.offset() for each in records] == [0, 1, 2]
    kind, at_ms = records[0].timestamp()
    assert kind == 1
    assert before_ms <= at_ms <= world.now_ms()


def test_poll_with_no_room_takes_nothing_and_loses_nothing(world):
    partition = world.partition()
    world.put(partition, b"first", b"second")
    reader = world.reader({partition: 0})
    world.until(lambda: reader.poll(0.1, 1))
    assert [reader.poll(timeout_s, 0) for timeout_s in (0, 0.05)] == [[], []]
    assert [each.value() for each in world.drain(reader, partition, 2)] == [b"second"]


def test_partition_for_is_javas_murmur2(world):
    keys = [text[:size] for text in ("abcdefghijklm", "žluťoučký 🐎 kůň") for size in range(14)]
    for count in 12, 1_000_003:
        expected = [confluent_kafka.murmur2(key.encode(), count) for key in keys]
        assert [world.kafka.partition_for(key, count) for key in keys] == expected


def test_by_key_follows_partition_for_and_a_keyless_record_lands_somewhere(world):
    topic = world.topic(3)
    keys = [f"key-{number}" for number in range(20)]
    for key in [*map(str.encode, keys), None]:
        world.producer.write((topic, b"", key, BY_KEY, None))
    world.producer.flush(30)
    found = {each.key(): number for number in range(3) for each in world.read((topic, number))}
    assert found.pop(None) in range(3)
    assert found == {key.encode(): world.kafka.partition_for(key, 3) for key in keys}


def test_done_is_called_once_with_no_further_call(world):
    partition, outcomes = world.partition(), []
    world.producer.write(record(partition, b"v"), outcomes.append)
    world.until(lambda: outcomes)
    assert world.end(partition) == 1
    world.producer.flush(30)
    assert outcomes == [None]


def test_failure_goes_to_done_or_else_to_the_next_flush(world):
    partition, outcomes = world.partition({"cleanup.policy": "compact"}), []
    world.producer.write(record(partition, b"v", key=None), outcomes.append)
    world.producer.flush(30)
    assert [type(outcome) for outcome in outcomes] == [KafkaFailure]
    with pytest.raises(KafkaFailure):
        world.put(partition, b"v", key=None)
    world.put(partition, b"kept")
    assert world.values(partition) == [b"kept"]


def test_record_for_a_missing_partition_fails(world):
    topic = world.topic()
    with pytest.raises(UnknownTopic):
        world.put((topic, 1), b"v")


def test_oversize_record_is_an_invalid_value(world):
    partition, small = world.partition(), world.partition({"max.message.bytes": "1000"})
    with pytest.raises(InvalidValue):
        world.producer.write(record(partition, bytes(1_048_576)))
    with pytest.raises(InvalidValue):
        world.put(small, bytes(930))
    world.put(partition, bytes(1_048_000))
    world.put(small, bytes(929))
    assert (world.end(partition), world.end(small)) == (1, 1)


def test_producer_is_safe_across_threads(world):
    partition = world.partition()
    sent = [b"%d" % number for number in range(200)]
    world.producer.flush(30)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: world.put(partition, *sent, key=key), [b"a", b"b", b"c", b"d"]))
    records = world.read(partition)
    assert [each.offset() for each in records] == list(range(800))
    assert [each.value() for each in records if each.key() == b"c"] == sent


def test_poll_keeps_to_its_limit_and_never_returns_an_empty_batch(world):
    topic = world.topic(2)
    for number in 0, 1:
        world.put((topic, number), b"a", b"b", b"c")
    reader, seen = world.reader({(topic, 0): 0, (topic, 1): 1}), {0: [], 1: []}

    def has_all():
        fetched = reader.poll(0.05, 2)
        assert len(values(fetched)) <= 2
        for batch in fetched:
            assert (batch.topic, bool(batch.records)) == (topic, True)
            seen[batch.partition] += values([batch])
        return len(seen[0]) + len(seen[1]) == 5

    world.until(has_all)
    assert seen == {0: [b"a", b"b", b"c"], 1: [b"b", b"c"]}


def test_poll_returns_as_soon_as_there_is_anything(world):
    partition = world.partition()
    world.put(partition, b"v")
    reader, started_ms = world.reader({partition: 0}), world.now_ms()
    assert values(world.until(lambda: reader.poll(100, 1000))) == [b"v"]
    assert world.now_ms() - started_ms < 100_000


def test_assign_leaves_an_assigned_partition_where_it_is(world):
    partition = world.partition()
    world.put(partition, b"a", b"b")
    reader = world.reader({partition: 1})
    reader.assign({partition: 0})
    assert reader.positions([partition, ("other", 0)]) == {partition: 1}
    assert [each.value() for each in world.drain(reader, partition, 2)] == [b"b"]


def test_unassigned_partition_is_silent_until_it_is_assigned_again(world):
    partition = world.partition()
    world.put(partition, b"a", b"b")
    reader = world.reader({partition: 0})
    world.until(lambda: reader.poll(0.05, 1))
    reader.unassign([partition, ("other", 0)])
    assert (reader.poll(0.1, 10), reader.positions([partition])) == ([], {})
    reader.assign({partition: 0})
    assert len(world.drain(reader, partition, 2)) == 2


def test_resume_goes_on_from_the_first_record_not_returned(world):
    partition = world.partition()
    world.put(partition, b"a", b"b", b"c")
    reader = world.reader({partition: 0})
    assert values(world.until(lambda: reader.poll(0.05, 1))) == [b"a"]
    reader.pause([partition])
    assert (reader.poll(0.1, 10), reader.positions([partition])) == ([], {partition: 1})
    reader.resume([partition])
    assert [each.value() for each in world.drain(reader, partition, 3)] == [b"b", b"c"]


@pytest.mark.parametrize("position", [0, 9])
def test_position_outside_the_log_is_raised_once_and_costs_no_records(world, position):
    topic = world.topic(2)
    bad, good = (topic, 0), (topic, 1)
    world.put(bad, b"gone", b"left")
    world.put(good, b"good")
    world.admin.delete_before({bad: 1})
    reader, seen, errors = world.reader({bad: position, good: 0}), [], []

    def poll():
        try:
            seen.extend(values(reader.poll(0.05, 10)))
        except OutOfRange as error:
            errors.append(error.partition)
        return seen and errors

    world.until(poll)
    poll()
    assert (seen, errors) == ([b"good"], [bad])
    reader.assign({bad: 1})
    assert [each.value() for each in world.drain(reader, bad, 2)] == [b"left"]


def test_closed_clients_refuse_work(world):
    partition = world.partition()
    reader = world.reader({partition: 0})
    for client, use in (
        (reader, lambda: reader.poll(0, 1)),
        (world.producer, lambda: world.put(partition, b"")),
    ):
        client.close()
        with pytest.raises(KafkaFailure):
            use()
