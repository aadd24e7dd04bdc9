"""What streamshard needs from Kafka. Apache Kafka and the in-memory cluster both provide it.

Every call that waits has a bound, and raises `Unavailable` past it. No error of the client library
escapes: a refused login or a missing ACL is a `ConfigurationError` that names it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from streamshard.errors import ConfigurationError, StreamshardError
from streamshard.wire.records import Fetched, Outgoing, Partition


class KafkaFailure(StreamshardError):
    """Kafka refused a request, for a reason that has no class of its own."""


class UnknownTopic(KafkaFailure):
    """A topic does not exist."""


class OutOfRange(KafkaFailure):
    """A reader's position is not in its partition. That partition delivers nothing until assigned again."""

    def __init__(self, partition: Partition) -> None:
        super().__init__(f"The next offset to read from {partition[0]}[{partition[1]}] is not in the log.")
        self.partition = partition


class MustAbort(KafkaFailure):
    """The open transaction did not commit and never will. After `abort`, the transactor works again."""


class Refused(MustAbort):
    """Kafka will never take these records, however often they are sent.

    A transactor may say so only when they are sent a second time, and raise a plain `MustAbort` at first.
    """

    def __init__(self, topic: str, reason: str, keys: Iterable[bytes | None] = ()) -> None:
        super().__init__(f"Kafka refused a record for {topic}: {reason}")
        self.topic = topic
        self.keys = set(keys)
        """Of the records that may be at fault. Kafka refuses whole batches."""


class ClockRefused(Refused):
    """The topic's limits on timestamps rule out any record from this machine."""

    def __init__(self, topic: str) -> None:
        super().__init__(
            topic,
            "its timestamp is too far from the broker's time. Set this machine's clock right. By default "
            "Kafka 4 refuses a clock that is an hour ahead (message.timestamp.after.max.ms).",
        )


class TransactorLost(KafkaFailure):
    """The transactor was fenced, or its transaction's outcome is unknown. It must be replaced."""


class IdentityTaken(KafkaFailure):
    """Another process joined the group with this member's instance id."""


class SettingRefused(ConfigurationError):
    """The cluster does not let a topic have a setting, or that value of it."""


class TooFewBrokers(ConfigurationError):
    """A topic cannot have that many replicas."""


NO_TOPIC_ID = "A" * 22
"""What a broker without topic ids gives for every topic."""


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partitions: int
    config: Mapping[str, str] = field(default_factory=dict)
    replication: int | None = None
    """None takes the cluster's default."""


class TopicInfo(NamedTuple):
    id: str
    partitions: int
    replicas: int = 1
    """Of the partition that has the fewest."""


class GroupOffset(NamedTuple):
    next_offset: int
    note: str = ""
    """Kafka's offset metadata."""


class GroupMember(NamedTuple):
    instance_id: str | None
    partitions: frozenset[Partition]


class Admin(Protocol):
    """Safe across threads."""

    def cluster_id(self) -> str: ...

    def broker_count(self) -> int:
        """Of those that are up."""

    def describe(self, topics: Collection[str]) -> dict[str, TopicInfo]:
        """Leaves out topics that do not exist, and never creates one."""

    def list_topics(self) -> set[str]: ...

    def answers(self, topic: str, timeout_s: float) -> bool:
        """Whether any broker answers a question about the topic in time."""

    def configs(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        """Each topic's effective settings, defaults included."""

    def overrides(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        """The settings that each topic has of its own, and not from the cluster's defaults."""

    def topic_rights(self, topics: Collection[str]) -> dict[str, frozenset[str]]:
        """This account's ACL operations, such as `Read`. Without the topics of which Kafka does not say."""

    def group_rights(self, group: str) -> frozenset[str] | None:
        """The same for a group. None if Kafka does not say."""

    def create(self, specs: Collection[TopicSpec]) -> None:
        """Returns once every topic can be used. One that exists is left as it is."""

    def delete(self, topics: Collection[str]) -> None:
        """Returns once they are gone. One that does not exist is no error."""

    def add_partitions(self, topic: str, total: int) -> None: ...

    def set_config(self, topic: str, config: Mapping[str, str]) -> None: ...

    def first_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]: ...

    def end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """High watermarks, which lie beyond any open transaction's records."""

    def stable_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Where the first open transaction begins, or else the end."""

    def offsets_at(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, int]:
        """The offset of the first record with that timestamp or a later one, or else the end."""

    def delete_before(self, first_offsets: Mapping[Partition, int]) -> None: ...

    def group_offsets(
        self, group: str, partitions: Collection[Partition], timeout_s: float
    ) -> dict[Partition, GroupOffset]:
        """Committed offsets, without the partitions that have none.

        Waits for any transaction that has sent an offset for one of them, and is `Unavailable` if it must
        wait past the timeout.
        """

    def group_members(self, group: str) -> list[GroupMember]:
        """Empty if the group does not exist. During a rebalance, members may show no partitions."""

    def delete_group(self, group: str) -> None:
        """Fails while the group has members. One that does not exist is no error."""


class Reader(Protocol):
    """A `read_committed` consumer of partitions chosen by hand. For one thread at a time."""

    def assign(self, next_offsets: Mapping[Partition, int]) -> None:
        """Adds partitions that are not assigned yet."""

    def unassign(self, partitions: Collection[Partition]) -> None:
        """Ignores those that are not assigned."""

    def poll(self, timeout_s: float, max_records: int) -> list[Fetched]:
        """Returns as soon as there is anything, and possibly early with nothing. `max_records` may be 0.

        A broker that is away gives nothing, and no error. An error never costs records: those fetched
        beside it are returned, and it is raised by the next call.
        """

    def positions(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """For each assigned partition, an offset below which `poll` has returned every committed record.

        It starts at the assigned offset. With further polls it reaches the high watermark, over markers,
        aborted records and compacted gaps, but it never passes an open transaction. Makes no request.
        """

    def pause(self, partitions: Collection[Partition]) -> None: ...

    def resume(self, partitions: Collection[Partition]) -> None:
        """Goes on from the first record that `poll` has not returned."""

    def close(self) -> None: ...


class Rebalances(Protocol):
    """Called inside a member's `poll` and `leave`, with partition numbers of the topic it subscribes to.

    They may use the member, apart from `leave` and `close`, and may not raise. Inside one, `poll` only reads.
    """

    def assigned(self, numbers: Sequence[int]) -> None:
        """Called after every rebalance that this member completes, even with nothing new."""

    def revoked(self, numbers: Sequence[int]) -> None: ...

    def lost(self, numbers: Sequence[int]) -> None: ...


@dataclass(frozen=True)
class Membership:
    group: str
    topic: str
    instance_id: str
    session_timeout_s: float
    assignor: str = "cooperative-sticky"


class Member(Reader, Protocol):
    """A static member of a consumer group, which also reads partitions that it adds by hand.

    `poll` never returns records of the subscribed topic, or of a partition unassigned during the call.
    It raises `IdentityTaken`. `close` alone keeps the member's place until its session times out.
    """

    def metadata(self) -> object:
        """The member id and generation as of now, for `Transactor.send_offsets`."""

    def leave(self) -> None:
        """Revokes everything, and has the group reassign it at once."""


class Producer(Protocol):
    """Idempotent and ordered, outside transactions. Safe across threads."""

    def write(self, record: Outgoing, done: Callable[[StreamshardError | None], None] | None = None) -> None:
        """Queues a record, waiting a bounded time for room. An oversize one is an `InvalidValue`.

        `done` is called once, from any thread and with no further call needed, when Kafka has the record
        or never will confirm it. Without `done`, the next `flush` raises the failure.
        """

    def flush(self, timeout_s: float) -> None: ...

    def drain(self, timeout_s: float) -> bool:
        """Whether all earlier records were settled in time. Their failures are left for `flush`."""

    def close(self) -> None: ...


class Transactor(Protocol):
    """A transactional producer. For one thread at a time.

    Every failure of `begin`, `write`, `send_offsets` and `commit` is a `MustAbort` or a `TransactorLost`,
    or a `ConfigurationError` for a missing right. After any failed `write`, `commit` fails too.
    """

    @property
    def was_cut_off(self) -> bool:
        """Whether it has lost a broker. It may then wait for a coordinator that has moved. For any thread."""

    def begin(self) -> None: ...

    def write(self, records: Iterable[Outgoing]) -> None: ...

    def write_tracked(self, records: Iterable[Outgoing]) -> None:
        """Like `write`, and `commit` reports where they landed. Slower for each record."""

    def flush(self) -> None:
        """Waits until Kafka has taken every tracked record, and fails as `commit` would."""

    def send_offsets(self, offsets: Mapping[Partition, GroupOffset], metadata: object) -> None: ...

    def commit(self) -> dict[Partition, int]:
        """Returns the offset after each partition's last tracked record.

        A timeout or a broken connection is a `TransactorLost`: a request that is still in the network
        could otherwise end this producer's next transaction.
        """

    def abort(self) -> None:
        """Any failure is a `TransactorLost`."""

    def close(self) -> None:
        """Does not wait for the broker, or end an open transaction."""


class Kafka(Protocol):
    """A way to reach one cluster. It owns `admin`; callers close whatever else they open."""

    @property
    def admin(self) -> Admin: ...

    @property
    def partition_for(self) -> Callable[[str, int], int]:
        """Java's murmur2 choice for a key's UTF-8 bytes, among so many partitions."""

    def reader(self) -> Reader: ...

    def member(self, membership: Membership, rebalances: Rebalances) -> Member: ...

    def producer(self) -> Producer: ...

    def transactor(
        self, transactional_id: str, timeout_s: float, batch_bytes: int | None = None
    ) -> Transactor:
        """Initialises the id, which fences its last holder and ends that one's open transaction.

        `timeout_s` is how long the broker lets a transaction stay open. `batch_bytes` is for a topic whose
        `max.message.bytes` is small, since that limits a whole batch.
        """

    def close(self) -> None: ...
