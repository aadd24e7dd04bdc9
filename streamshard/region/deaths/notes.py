"""A watched shard's notes, on the queries topic: outside any transaction, and on no local disk.

The key names the shard and its epoch, so a region that has lost the shard misleads nobody.
"""

import threading

import msgspec

from streamshard.engine.crash_watch import Evidence, Note
from streamshard.errors import StreamshardError
from streamshard.kafka.protocol import Producer
from streamshard.kafka.scan import scan_between
from streamshard.region.layout import Layout
from streamshard.region.world import Job, World

KEY_PREFIX = b"$note:"
_MOST_READ = 20_000
_READ_TIMEOUT_S = 5


class _Value(msgspec.Struct):
    version: int
    running: dict[str, Evidence]


class Notes:
    def __init__(self, world: World, layout: Layout, producer: Producer) -> None:
        self._world = world
        self._role = layout.role
        self._partition = (layout.topics.queries, 0)
        self._producer = producer

    def write(self, shard: int, epoch: int, note: Note) -> threading.Event:
        """The event is set once Kafka has the note, or never will."""
        settled, value = threading.Event(), msgspec.json.encode(_Value(1, dict(note)))
        try:
            self._producer.write(
                (self._partition[0], value, self._key(shard, epoch), 0, None), lambda _: settled.set()
            )
        except StreamshardError:
            settled.set()
        return settled

    def last(self, shard: int, epoch: int) -> Job[Note]:
        """Empty if there is none, or Kafka cannot say. That costs one more death at most."""
        kafka, partition, key, value = self._world.kafka, self._partition, self._key(shard, epoch), None
        yield
        try:
            ends = kafka.admin.end_offsets([partition])
            first = max(kafka.admin.first_offsets([partition])[partition], ends[partition] - _MOST_READ)
            for fetched in scan_between(kafka, self._world.clock, {partition: first}, ends, _READ_TIMEOUT_S):
                value = next((r.value() for r in reversed(fetched.records) if r.key() == key), value)
            return msgspec.json.decode(value or b"", type=_Value).running
        except (StreamshardError, msgspec.DecodeError):
            return {}

    def _key(self, shard: int, epoch: int) -> bytes:
        return KEY_PREFIX + f"{self._role}:{shard}:{epoch}".encode()
