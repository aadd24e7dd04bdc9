"""What was written to the in-memory cluster, in one order across partitions."""

from dataclasses import dataclass

from streamshard.testing.kafka import Commit, MemoryCluster, Record
from streamshard.wire.records import Partition


@dataclass(frozen=True)
class Emitted:
    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes | None]
    partition: int
    offset: int
    timestamp_ms: int


class CommitOrder:
    """Kafka orders a partition only. This orders a topic by time, then by commit, then by partition."""

    def __init__(self, kafka: MemoryCluster) -> None:
        self._kafka = kafka
        self._admin = kafka.connect("records").admin
        self._commits = 0
        self._commit_of: dict[tuple[Partition, int], int] = {}
        kafka.observe(self._note)

    def read(self, topic: str) -> list[Emitted]:
        ranked: list[tuple[tuple[int, int, int, int], Emitted]] = []
        for number in range(self._admin.describe([topic])[topic].partitions):
            latest = (0, 0)
            for record in self._kafka.committed((topic, number)):
                # A record that was fed has no commit, and a clock can be set back.
                latest = max(latest, (record.timestamp()[1], self.rank(topic, (number, record.offset()))))
                ranked.append(((*latest, number, record.offset()), _emitted(number, record)))
        return [emitted for _, emitted in sorted(ranked, key=lambda entry: entry[0])]

    def rank(self, topic: str, position: tuple[int, int]) -> int:
        """The number of the commit that wrote a record, given its partition and offset."""
        return self._commit_of.get(((topic, position[0]), position[1]), 0)

    def _note(self, commit: Commit) -> None:
        self._commits += 1
        for partition, records in commit.records.items():
            for record in records:
                self._commit_of[partition, record.offset()] = self._commits


def as_bytes(text: str | bytes | None) -> bytes | None:
    return text.encode() if isinstance(text, str) else text


def _emitted(partition: int, record: Record) -> Emitted:
    headers = dict(record.headers() or ())
    return Emitted(record.key(), record.value(), headers, partition, record.offset(), record.timestamp()[1])
