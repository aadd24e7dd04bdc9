"""One way to drive either kind of Kafka. They differ only in how time passes."""

import functools
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from streamshard.kafka.protocol import Membership, TopicSpec
from streamshard.testing.clock import VirtualClock
from streamshard.testing.kafka import MemoryCluster
from tests.support.waiting import wait_for


def record(partition, value, key=b"k", headers=None):
    return partition[0], value, key, partition[1], headers


def values(fetched):
    return [each.value() for batch in fetched for each in batch.records]


class Host:
    """A member, and what its callbacks were told."""

    def __init__(self, kafka, membership):
        self.calls = []
        self.owned = set()
        self.on_revoked = lambda: None
        self.member = kafka.member(membership, self)

    def assigned(self, numbers):
        self.calls.append(("assigned", list(numbers)))
        self.owned.update(numbers)

    def revoked(self, numbers):
        self.calls.append(("revoked", list(numbers)))
        self.owned.difference_update(numbers)
        self.on_revoked()

    def lost(self, numbers):
        self.calls.append(("lost", list(numbers)))
        self.owned.difference_update(numbers)

    def poll(self):
        return self.member.poll(0, 100)


class World:
    def __init__(self, name, kafka):
        self.group = name
        self.kafka = kafka
        self.admin = kafka.admin
        self._names = (f"{name}.{number}" for number in itertools.count())
        self._clients = []

    def name(self):
        return next(self._names)

    def topic(self, partitions=1, config=None):
        spec = TopicSpec(self.name(), partitions, config or {})
        self.admin.create([spec])
        return spec.name

    def partition(self, config=None):
        return self.topic(1, config), 0

    @functools.cached_property
    def producer(self):
        return self._own(self.kafka.producer())

    def transactor(self, name="t", timeout_s=60):
        return self._own(self.kafka.transactor(f"{self.group}-{name}", timeout_s))

    def reader(self, next_offsets):
        reader = self._own(self.kafka.reader())
        reader.assign(next_offsets)
        return reader

    def host(self, topic, name, session_timeout_s=30, assignor="cooperative-sticky", kafka=None):
        host = Host(kafka or self.kafka, Membership(self.group, topic, name, session_timeout_s, assignor))
        self._own(host.member)
        return host

    def settle(self, hosts, counts):
        """Polls until the hosts own so many partitions, and the group agrees."""

        def is_settled():
            for host in hosts:
                host.poll()
            if sorted(len(host.owned) for host in hosts) != sorted(counts):
                return False
            shares = sorted(sorted(n for _, n in member.partitions) for member in self.members().values())
            return shares == sorted(sorted(host.owned) for host in hosts)

        self.until(is_settled)

    def sole_host(self, topic, count=1):
        host = self.host(topic, "a")
        self.settle([host], [count])
        return host

    def members(self):
        return {member.instance_id: member for member in self.admin.group_members(self.group)}

    def offsets(self, *partitions, timeout_s=30):
        return self.admin.group_offsets(self.group, partitions, timeout_s)

    def put(self, partition, *contents, key=b"k"):
        for value in contents:
            self.producer.write(record(partition, value, key))
        self.producer.flush(30)

    def end(self, partition):
        return self.admin.end_offsets([partition])[partition]

    def reach(self, partition, end_offset):
        self.until(lambda: self.end(partition) == end_offset)

    def drain(self, reader, partition, position):
        """The records that the reader returns on its way to exactly that position."""
        records = self._poll_to(reader, partition, position)
        assert reader.positions([partition]) == {partition: position}
        return records

    def _poll_to(self, reader, partition, position):
        records = []

        def has_arrived():
            records.extend(each for batch in reader.poll(0.02, 100) for each in batch.records)
            return reader.positions([partition])[partition] >= position

        self.until(has_arrived)
        return records

    def read(self, partition, start=0):
        end_offset = self.end(partition)
        reader = self.reader({partition: start})
        try:
            # A commit returns before its marker is written, so the log may yet grow by that marker.
            records = self._poll_to(reader, partition, end_offset)
            assert reader.positions([partition])[partition] <= self.end(partition)
            return records
        finally:
            reader.close()

    def values(self, partition, start=0):
        return [each.value() for each in self.read(partition, start)]

    def close(self):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda client: client.close(), self._clients))

    def _own(self, client):
        self._clients.append(client)
        return client


class RealWorld(World):
    def now_ms(self):
        return time.time_ns() // 1_000_000

    def until(self, condition):
        return wait_for(condition)


class MemoryWorld(World):
    def __init__(self, name):
        self.clock = VirtualClock()
        self.cluster = MemoryCluster(self.clock)
        super().__init__(name, self.cluster.connect())

    def now_ms(self):
        return self.clock.now_ms()

    def until(self, condition):
        for _ in range(1200):
            if value := condition():
                return value
            self.clock.advance(0.05)
            self.cluster.compact()
            self.cluster.expire()
        raise AssertionError(f"{condition.__qualname__} did not hold within a virtual minute.")
