"""Topics, offsets and groups."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from typing import Any

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from streamshard.clock import SystemClock
from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka.confluent.connection import TIMEOUT_S, AdminConnection
from streamshard.kafka.confluent.coordinators import Coordinators
from streamshard.kafka.confluent.failures import NO_TOPIC, Attempt, listed
from streamshard.kafka.confluent.offsets import CommittedOffsets
from streamshard.kafka.confluent.settings import Settings
from streamshard.kafka.protocol import GroupMember, GroupOffset, TopicInfo, TopicSpec, UnknownTopic
from streamshard.wire.records import Partition

_CHANGE_TIMEOUT_S = 60.0
_LEADER_PATIENCE_S = 4.0
"""librdkafka waits out a request's whole timeout for a dead leader, even once another is elected."""

_NO_SUCH_RECORD = -1

_clock = SystemClock()


def _rights(described: Any) -> frozenset[str]:
    return frozenset(each.name.title().replace("_", "") for each in described.authorized_operations or ())


class ConfluentAdmin:
    def __init__(self, settings: Settings) -> None:
        self._connection = AdminConnection(settings)
        self._client, self._monitor = self._connection.client, self._connection.monitor
        self._ask = self._connection.ask
        self._coordinators = Coordinators(settings)
        self._committed = CommittedOffsets(settings)

    def cluster_id(self) -> str:
        return str(self._cluster().cluster_id)

    def broker_count(self) -> int:
        return len(self._cluster().nodes)

    def describe(self, topics: Collection[str]) -> dict[str, TopicInfo]:
        return {
            name: TopicInfo(
                str(found.topic_id),
                len(found.partitions),
                min((len(partition.replicas) for partition in found.partitions), default=0),
            )
            for name, found in self._topics(topics).items()
        }

    def topic_rights(self, topics: Collection[str]) -> dict[str, frozenset[str]]:
        found = self._topics(topics, with_rights=True)
        return {name: rights for name, topic in found.items() if (rights := _rights(topic))}

    def group_rights(self, group: str) -> frozenset[str] | None:
        found = self._group(group, with_rights=True)
        return (_rights(found) or None) if found else None

    def list_topics(self) -> set[str]:
        topics = self._metadata(None, TIMEOUT_S).topics
        return {name for name in topics if name not in ("__consumer_offsets", "__transaction_state")}

    def answers(self, topic: str, timeout_s: float) -> bool:
        try:
            self._metadata(topic, timeout_s)
        except Unavailable:
            return False
        return True

    def _metadata(self, topic: str | None, timeout_s: float) -> Any:
        """Unlike the other requests, this one goes to whichever broker is up."""

        def request(_: list[str], left_s: float) -> dict[str, Future[Any]]:
            answer: Future[Any] = Future()
            try:
                answer.set_result(self._client.list_topics(topic, timeout=left_s))
            except KafkaException as error:
                answer.set_exception(error)
            return {"": answer}

        return self._ask([""], request, lambda _: Attempt("list topics"), timeout_s=timeout_s)[""]

    def configs(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        return self._settings(topics, lambda _: True)

    def overrides(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        return self._settings(topics, lambda source: source is ConfigSource.DYNAMIC_TOPIC_CONFIG)

    def create(self, specs: Collection[TopicSpec]) -> None:
        by_name = {spec.name: spec for spec in specs}

        def request(names: list[str], left_s: float) -> Mapping[str, Future[Any]]:
            topics = [
                NewTopic(spec.name, spec.partitions, spec.replication or -1, config=dict(spec.config))
                for spec in map(by_name.__getitem__, names)
            ]
            return self._client.create_topics(topics, request_timeout=left_s, operation_timeout=left_s)

        # Kafka wants the right to create even for a topic that exists.
        try:
            missing = by_name.keys() - self.describe(by_name).keys()
        except ConfigurationError:
            missing = set(by_name)
        self._ask(
            missing,
            request,
            lambda name: Attempt(f"create topic {name}", "Create", [name]),
            harmless={KafkaError.TOPIC_ALREADY_EXISTS},
            timeout_s=_CHANGE_TIMEOUT_S,
        )
        self._until(lambda: self._are_usable(dict.fromkeys(by_name, 1)), f"create {listed(by_name)}")

    def delete(self, topics: Collection[str]) -> None:
        self._ask(
            topics,
            lambda names, left_s: self._client.delete_topics(names, request_timeout=left_s),
            lambda name: Attempt(f"delete topic {name}", "Delete", [name]),
            harmless=NO_TOPIC,
            timeout_s=_CHANGE_TIMEOUT_S,
        )
        self._until(lambda: not self.describe(topics), f"delete {listed(topics)}")

    def add_partitions(self, topic: str, total: int) -> None:
        attempt = Attempt(f"add partitions to {topic}", "Alter", [topic])
        self._ask(
            [topic],
            lambda _, left_s: self._client.create_partitions(
                [NewPartitions(topic, total)], request_timeout=left_s
            ),
            lambda _: attempt,
        )
        self._until(lambda: self._are_usable({topic: total}), attempt.doing)

    def set_config(self, topic: str, config: Mapping[str, str]) -> None:
        entries = [ConfigEntry(k, v, incremental_operation=AlterConfigOpType.SET) for k, v in config.items()]
        attempt = Attempt(f"change the settings of {topic}", "AlterConfigs", [topic])
        self._ask(
            [ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)] if entries else [],
            lambda resources, left_s: self._client.incremental_alter_configs(
                resources, request_timeout=left_s
            ),
            lambda _: attempt,
        )
        # Brokers learn of it a moment later. They may also respell a value, so this proves nothing.
        with contextlib.suppress(Unavailable):
            self._until(lambda: config.items() <= self.configs([topic])[topic].items(), attempt.doing, 3.0)

    def first_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def stable_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.latest(), is_stable=True)  # type: ignore[no-untyped-call]

    def offsets_at(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, int]:
        # The ends come first, since a record that arrives between the two requests may be new.
        ends = self.end_offsets(partitions)
        spec = OffsetSpec.for_timestamp(max(time_ms, 0))
        found = self._offsets(partitions, spec, least=_NO_SUCH_RECORD)
        return {each: ends[each] if offset == _NO_SUCH_RECORD else offset for each, offset in found.items()}

    def delete_before(self, first_offsets: Mapping[Partition, int]) -> None:
        self._check_exist(first_offsets)
        self._ask(
            [TopicPartition(*partition, offset) for partition, offset in first_offsets.items()],
            lambda parts, left_s: self._client.delete_records(parts, request_timeout=left_s),
            lambda part: Attempt(f"delete old records of {part.topic}", "Delete", [part.topic]),
        )

    def group_offsets(
        self, group: str, partitions: Collection[Partition], timeout_s: float
    ) -> dict[Partition, GroupOffset]:
        return self._committed.read(group, partitions, timeout_s) if partitions else {}

    def group_members(self, group: str) -> list[GroupMember]:
        found = self._group(group)
        return [
            GroupMember(
                member.group_instance_id,
                frozenset((p.topic, p.partition) for p in member.assignment.topic_partitions),
            )
            for member in (found.members if found else ())
        ]

    def delete_group(self, group: str) -> None:
        self._coordinators.ask(
            lambda client, limit_s: client.delete_consumer_groups([group], request_timeout=limit_s),
            Attempt(f"delete group {group}", "Delete", group=group),
            harmless={KafkaError.GROUP_ID_NOT_FOUND},
        )

    def close(self) -> None:
        self._committed.close()
        self._coordinators.close()
        self._connection.close()

    def _cluster(self) -> Any:
        return self._ask(
            [""],
            lambda _, left_s: {"": self._client.describe_cluster(request_timeout=left_s)},
            lambda _: Attempt("describe the cluster"),
        )[""]

    def _topics(self, topics: Collection[str], *, with_rights: bool = False) -> dict[str, Any]:
        return self._ask(
            topics,
            lambda names, left_s: self._client.describe_topics(
                TopicCollection(names), request_timeout=left_s, include_authorized_operations=with_rights
            ),
            lambda name: Attempt(f"describe topic {name}", "Describe", [name]),
            harmless=NO_TOPIC,
        )

    def _group(self, group: str, *, with_rights: bool = False) -> Any:
        return self._coordinators.ask(
            lambda client, limit_s: client.describe_consumer_groups(
                [group], request_timeout=limit_s, include_authorized_operations=with_rights
            ),
            Attempt(f"describe group {group}", "Describe", group=group),
            harmless={KafkaError.GROUP_ID_NOT_FOUND},
        )

    def _settings(
        self, topics: Collection[str], is_wanted: Callable[[ConfigSource], bool]
    ) -> dict[str, dict[str, str]]:
        answers = self._ask(
            [ConfigResource(ResourceType.TOPIC, name) for name in topics],
            lambda resources, left_s: self._client.describe_configs(resources, request_timeout=left_s),
            lambda topic: Attempt(f"read the settings of {topic.name}", "DescribeConfigs", [topic.name]),
        )
        return {
            topic.name: {
                name: entry.value
                for name, entry in entries.items()
                if entry.value is not None and is_wanted(ConfigSource(entry.source))
            }
            for topic, entries in answers.items()
        }

    def _offsets(
        self, partitions: Collection[Partition], spec: OffsetSpec, least: int = 0, *, is_stable: bool = False
    ) -> dict[Partition, int]:
        """If the request to one leader fails, librdkafka gives its partitions no error and the offset -1001.

        Taken for a changelog's end, that would finish a restore before it began.
        """
        offsets: dict[Partition, int] = {}
        deadline_s, patience_s = _clock.monotonic_s() + TIMEOUT_S, _LEADER_PATIENCE_S
        while missing := [partition for partition in partitions if partition not in offsets]:
            if (left_s := deadline_s - _clock.monotonic_s()) <= 0:
                raise self._monitor.timed_out(f"read the offsets of {listed({t for t, _ in missing})}")
            answers = self._ask_leaders(missing, spec, patience_s, left_s, is_stable)
            offsets |= {partition: offset for partition, offset in answers.items() if offset >= least}
            if min(answers.values()) < least:
                patience_s *= 2
                _clock.sleep(0.05)
        return offsets

    def _ask_leaders(
        self,
        partitions: Collection[Partition],
        spec: OffsetSpec,
        patience_s: float,
        timeout_s: float,
        is_stable: bool,
    ) -> dict[Partition, int]:
        self._check_exist(partitions)
        answers = self._ask(
            [TopicPartition(*partition) for partition in partitions],
            lambda parts, left_s: self._client.list_offsets(
                dict.fromkeys(parts, spec),
                isolation_level=IsolationLevel.READ_COMMITTED
                if is_stable
                else IsolationLevel.READ_UNCOMMITTED,
                request_timeout=min(left_s, patience_s),
            ),
            lambda part: Attempt(f"read the offsets of {part.topic}", "Describe", [part.topic]),
            timeout_s=timeout_s,
        )
        return {(part.topic, part.partition): found.offset for part, found in answers.items()}

    def _check_exist(self, partitions: Collection[Partition]) -> None:
        # librdkafka would look for the leader of a missing partition until the request timed out.
        known = self.describe({topic for topic, _ in partitions})
        for topic, number in partitions:
            if topic not in known:
                raise UnknownTopic(f"Topic {topic} does not exist.")
            if not 0 <= number < known[topic].partitions:
                raise UnknownTopic(f"Topic {topic} has no partition {number}.")

    def _are_usable(self, least_partitions: Mapping[str, int]) -> bool:
        """Whether the leader of every partition answers."""
        known = self.describe(least_partitions)
        if any(name not in known or known[name].partitions < n for name, n in least_partitions.items()):
            return False
        try:
            self.end_offsets([(name, n) for name, info in known.items() for n in range(info.partitions)])
        except (UnknownTopic, Unavailable):  # A broker takes a while to make thousands of partitions.
            return False
        return True

    def _until(self, is_done: Callable[[], bool], doing: str, timeout_s: float = _CHANGE_TIMEOUT_S) -> None:
        deadline_s = _clock.monotonic_s() + timeout_s
        while not is_done():
            if _clock.monotonic_s() > deadline_s:
                raise self._monitor.timed_out(doing)
            _clock.sleep(0.01)
