"""Records that were fetched for a shard, and how far it has got in each of its inputs."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence

from streamshard.engine.messaging.paused import questions_in
from streamshard.wire.records import Incoming, Partition


class Inbox:
    def __init__(self, stored: Mapping[str, int]) -> None:
        self.next_offsets: dict[Partition, int] = {}
        """Everything below has taken effect. Inputs that this code does not know are carried along."""
        self.moved: dict[Partition, int] = {}
        self.size = 0
        self.stalled: dict[str, int] = {}
        """Topics that wait for a service, and until when."""
        self.held: Collection[str] = ()
        """Topics that the region holds back for a moment."""
        self.ahead: set[Partition] = set()
        """Partitions that wait for slower ones to catch up in event time."""
        self.paused: Mapping[str, bool] = {}
        """Topics whose offsets stay where they are, each with whether its questions are answered."""
        self._queues: dict[Partition, deque[Sequence[Incoming]]] = {}
        self._fetched: dict[Partition, int] = {}
        for name, offset in stored.items():
            topic, _, number = name.rpartition(":")
            self.next_offsets[topic, int(number)] = offset

    def stored(self) -> dict[str, int]:
        return {
            f"{topic}:{number}": offset for (topic, number), offset in self.next_offsets.items() if offset
        }

    def add(self, partition: Partition, records: Sequence[Incoming]) -> None:
        fetched = self._fetched.get(partition) or self.next_offsets.get(partition, 0)
        if records[0].offset() < fetched:
            records = [record for record in records if record.offset() >= fetched]
        if records:
            self._fetched[partition] = records[-1].offset() + 1
        if self.paused and partition[0] in self.paused:
            records = questions_in(records) if self.paused[partition[0]] else ()
        if records:
            self._queues.setdefault(partition, deque()).append(records)
            self.size += len(records)

    def is_blocked(self, topic: str) -> bool:
        return topic in self.stalled or topic in self.held

    def next(self) -> tuple[Partition, Sequence[Incoming]] | None:
        for partition, queue in self._queues.items():
            if not self.is_blocked(partition[0]) and partition not in self.ahead:
                return partition, queue[0]
        return None

    def took(self, partition: Partition, count: int) -> None:
        """Also moves the partition to the back of the line, so that a busy one starves no other."""
        queue = self._queues.pop(partition)
        if count:
            records = queue.popleft()
            if partition[0] not in self.paused:
                self.move(partition, records[count - 1].offset() + 1)
            self.size -= count
            if count < len(records):
                queue.appendleft(records[count:])
        if queue:
            self._queues[partition] = queue

    def waiting(self, partition: Partition) -> bool:
        return partition in self._queues

    def reached(self, partition: Partition, position: int) -> int:
        """How far the partition has taken effect, given the consumer's position, which passes markers."""
        next_offset = self.next_offsets.get(partition, 0)
        is_held = partition in self._queues or partition[0] in self.paused
        return next_offset if is_held else max(position, next_offset)

    def move(self, partition: Partition, next_offset: int) -> None:
        self.next_offsets[partition] = self.moved[partition] = next_offset
