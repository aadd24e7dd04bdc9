"""Saves an in-memory cluster and a state directory as files, and starts a cluster from them."""

import gzip
import io
import tarfile

import msgspec

from streamshard.kafka import TopicSpec
from streamshard.model.durations import to_datetime
from streamshard.region.process import slots
from streamshard.store.rocks import RocksStores
from streamshard.testing import Cluster

TOPICS = "topics.json.gz"
STATE = "state.tar.gz"
# These hold the writer's paths and settings, and RocksDB makes them anew.
_NOT_DATA = ("LOG", "LOCK", "OPTIONS", "lock")


class Saved(msgspec.Struct):
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class Topic(msgspec.Struct):
    id: str
    config: dict[str, str]
    end_offsets: list[int]
    first_offsets: list[int]
    partitions: list[list[Saved]]


class Archive(msgspec.Struct):
    now_ms: int
    topics: dict[str, Topic]

    def records(self, topic):
        return [record for records in self.topics[topic].partitions for record in records]


def take(cluster):
    topics = {
        name: Topic(
            topic.id,
            topic.config,
            [log.end_offset for log in topic.logs],
            [log.first_offset for log in topic.logs],
            [[_saved(record) for record in cluster.kafka.committed(log.partition)] for log in topic.logs],
        )
        for name, topic in cluster.kafka._broker.topics.items()
    }
    return Archive(cluster.clock.now_ms(), topics)


def write(directory, archive, state_dir):
    (directory / TOPICS).write_bytes(gzip.compress(msgspec.json.encode(archive), mtime=0))
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path in sorted(state_dir.rglob("*")):
            if path.is_file() and not path.name.startswith(_NOT_DATA):
                member = tarfile.TarInfo(path.relative_to(state_dir).as_posix())
                member.size = path.stat().st_size
                tar.addfile(member, io.BytesIO(path.read_bytes()))
    (directory / STATE).write_bytes(gzip.compress(packed.getvalue(), mtime=0))


def read(directory):
    return msgspec.json.decode(gzip.decompress((directory / TOPICS).read_bytes()), type=Archive)


def unpack_state(directory, state_dir):
    with tarfile.open(directory / STATE) as tar:
        for member in tar:
            path = state_dir / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(tar.extractfile(member).read())


class OnDisk(Cluster):
    """One region, with a real slot and RocksDB, on the topics of an archive if one is given."""

    def __init__(self, app, state_dir, archive=None, **options):
        self._archive = archive
        with slots.claim(state_dir, app.name) as slot:
            self.slot = slot
        when = {"now": to_datetime(archive.now_ms + 1_000)} if archive else {}
        super().__init__(app, **when, **options)

    def turn(self, region):
        with self._driver.inside():
            region.turn()

    def _start(self, name, role, app=None):
        if not self.disks:
            self.disks[self.slot.name] = RocksStores(self.slot.directory, 8 << 20)
        super()._start(self.slot.name, role, app)

    def _create(self, topics):
        for name, saved in self._archive.topics.items() if self._archive else ():
            self._connection.admin.create([TopicSpec(name, len(saved.partitions), saved.config)])
            topic = self.kafka._broker.topics[name]
            topic.id = saved.id
            for number, log in enumerate(topic.logs):
                for record in saved.partitions[number]:
                    log.end_offset = record.offset
                    log.append(record.key, record.value, record.headers, (1, record.timestamp_ms))
                log.first_offset, log.end_offset = saved.first_offsets[number], saved.end_offsets[number]
        super()._create(topics)


def _saved(record):
    """A traceback names the files of the machine that wrote it."""
    headers = [
        (name, b"" if name.endswith(".traceback") else value) for name, value in record.headers() or ()
    ]
    return Saved(record.offset(), record.timestamp()[1], record.key(), record.value(), headers)
