"""What a reader holds does not depend on how well its records were compressed."""

import itertools
import subprocess
import sys

import pytest
from confluent_kafka import Producer

from streamshard.kafka.confluent.prefetch import Prefetch
from streamshard.kafka.protocol import TopicSpec

MIB = 1 << 20
READ_SLOWLY = """
import sys, time, psutil
from streamshard.kafka import connect
reader, left = connect(sys.argv[1]).reader(), int(sys.argv[3])
start = peak = psutil.Process().memory_info().rss
reader.assign({(sys.argv[2], number): 0 for number in range(8)})
while left:
    left -= sum(len(fetched.records) for fetched in reader.poll(0.1, 5000))
    peak = max(peak, psutil.Process().memory_info().rss)
    time.sleep(0.005)
print((peak - start) >> 20)
"""


class Queue:
    def __init__(self, records):
        self.records = records

    def consume(self, count, timeout_s):
        taken, self.records = self.records[:count], self.records[count:]
        return taken


def fetch_sizes(prefetch, drains, *, ratio=1, round_trip_s=0.02, lag=10**9, record_bytes=1000, times=None):
    for now_s in itertools.islice(times or itertools.count(0, round_trip_s), drains):
        prefetch.drain(Queue([b"x" * record_bytes] * int(prefetch.fetch_bytes * ratio / record_bytes)), None)
        prefetch.resize(now_s, lambda: lag)
    return prefetch.fetch_bytes


@pytest.mark.parametrize(
    ("how", "expected"),
    [({}, MIB), ({"ratio": 1000}, 16 << 10), ({"lag": 0}, 16 << 10), ({"round_trip_s": 0.001}, 128 << 10)],
    ids=["distant broker", "compressed", "no backlog", "near broker"],
)
def test_fetches_widen_only_where_that_helps_and_is_safe(how, expected):
    assert fetch_sizes(Prefetch(2 * MIB), 40, **how) == expected


@pytest.mark.parametrize("how", [{"ratio": 100}, {"ratio": 0.001, "times": [60]}], ids=["inflated", "quiet"])
def test_wide_fetches_narrow_again(how):
    prefetch = Prefetch(2 * MIB)
    assert fetch_sizes(prefetch, 40) == MIB
    assert fetch_sizes(prefetch, 1, **how) == 16 << 10


@pytest.mark.broker
def test_compressed_backlog_is_not_held_whole(broker, real_kafka, app_name):
    real_kafka.admin.create([TopicSpec(app_name, 8)])
    producer, count = Producer({"bootstrap.servers": broker.address, "compression.type": "zstd"}), 1000
    value = b"item,1,available\n" * 30_000
    for number in range(count):
        producer.produce(app_name, value, partition=number % 8)
        if number % 100 == 99:
            producer.flush()
    command = [sys.executable, "-c", READ_SLOWLY, broker.address, app_name, str(count)]
    assert int(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout) < 250


def test_the_tail_of_a_drain_is_filled_up_in_order():
    prefetch, records = Prefetch(2 * MIB), [b"%d" % number for number in range(30)]
    prefetch.drain(Queue(records[:15]), None)
    assert (prefetch.take(10), prefetch.is_low(10)) == (records[:10], True)
    prefetch.drain(Queue(records[15:]), None)
    assert (prefetch.take(10), prefetch.is_low(10)) == (records[10:20], False)


def test_large_records_are_not_drained_while_a_slice_of_them_is_held():
    prefetch = Prefetch(2 * MIB)
    prefetch.drain(Queue([b"x" * MIB] * 20), None)
    assert len(prefetch.take(5000)) < 10
    assert not prefetch.is_low(5000)
