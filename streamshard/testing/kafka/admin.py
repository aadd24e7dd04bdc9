"""The in-memory `Admin`."""

from collections.abc import Collection, Mapping

from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka.protocol import (
    NO_TOPIC_ID,
    GroupMember,
    GroupOffset,
    KafkaFailure,
    TopicInfo,
    TopicSpec,
)
from streamshard.testing.kafka.groups import Instance
from streamshard.testing.kafka.process import Client, hooked
from streamshard.wire.records import Partition


class MemoryAdmin(Client):
    @hooked("admin.cluster_id")
    def cluster_id(self) -> str:
        return self._broker.cluster_id

    @hooked("admin.broker_count")
    def broker_count(self) -> int:
        return self._broker.provider.brokers

    @hooked("admin.describe")
    def describe(self, topics: Collection[str]) -> dict[str, TopicInfo]:
        with self._broker:
            found = (self._broker.topics.get(name) for name in sorted(topics))
            has_ids = self._broker.provider.has_topic_ids
            return {
                topic.name: TopicInfo(topic.id if has_ids else NO_TOPIC_ID, len(topic.logs), topic.replicas)
                for topic in found
                if topic
            }

    @hooked("admin.topic_rights")
    def topic_rights(self, topics: Collection[str]) -> dict[str, frozenset[str]]:
        return {}

    @hooked("admin.group_rights")
    def group_rights(self, group: str) -> frozenset[str] | None:
        return None

    @hooked("admin.list_topics")
    def list_topics(self) -> set[str]:
        with self._broker:
            return set(self._broker.topics)

    def answers(self, topic: str, timeout_s: float) -> bool:
        try:
            self.describe([topic])
        except Unavailable:
            return False
        return True

    @hooked("admin.configs")
    def configs(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        with self._broker:
            return {name: dict(self._broker.topic(name).config) for name in sorted(topics)}

    @hooked("admin.overrides")
    def overrides(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        with self._broker:
            return {name: dict(self._broker.topic(name).overrides) for name in sorted(topics)}

    @hooked("admin.create")
    def create(self, specs: Collection[TopicSpec]) -> None:
        with self._broker:
            for spec in specs:
                if spec.name not in self._broker.topics:
                    self._broker.create_topic(spec)

    @hooked("admin.delete")
    def delete(self, topics: Collection[str]) -> None:
        with self._broker:
            for name in sorted(topics):
                if self._broker.topics.pop(name, None):
                    for group in self._broker.groups.values():
                        group.offsets.drop_topic(name)
                    self._broker.topic_changed(name)

    @hooked("admin.add_partitions")
    def add_partitions(self, topic: str, total: int) -> None:
        with self._broker:
            found = self._broker.topic(topic)
            if total <= len(found.logs):
                raise KafkaFailure(f"Topic {topic} has {len(found.logs)} partitions, so {total} adds none.")
            found.grow(total)
            self._broker.topic_changed(topic)

    @hooked("admin.set_config")
    def set_config(self, topic: str, config: Mapping[str, str]) -> None:
        with self._broker:
            self._broker.topic(topic).configure(config)

    @hooked("admin.first_offsets")
    def first_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        with self._broker:
            return {partition: self._broker.log(partition).first_offset for partition in sorted(partitions)}

    @hooked("admin.end_offsets")
    def end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        with self._broker:
            return {partition: self._broker.log(partition).end_offset for partition in sorted(partitions)}

    @hooked("admin.stable_offsets")
    def stable_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        with self._broker:
            return {partition: self._broker.log(partition).stable_offset for partition in sorted(partitions)}

    @hooked("admin.offsets_at")
    def offsets_at(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, int]:
        with self._broker:
            logs = {partition: self._broker.log(partition) for partition in sorted(partitions)}
            return {
                partition: next(
                    (r.offset() for r in log.records if r.timestamp()[1] >= time_ms), log.end_offset
                )
                for partition, log in logs.items()
            }

    @hooked("admin.delete_before")
    def delete_before(self, first_offsets: Mapping[Partition, int]) -> None:
        with self._broker:
            for (topic, number), offset in first_offsets.items():
                log = self._broker.log((topic, number))
                if not self._broker.topic(topic).deletes:
                    raise ConfigurationError(
                        f"Records of {topic} cannot be deleted: its policy is compact alone."
                    )
                if not 0 <= offset <= log.end_offset:
                    raise KafkaFailure(f"Offset {offset} is outside {topic}[{number}].")
                log.delete_before(offset)
                self._broker.changed()

    @hooked("admin.group_offsets")
    def group_offsets(
        self, group: str, partitions: Collection[Partition], timeout_s: float
    ) -> dict[Partition, GroupOffset]:
        wanted = sorted(partitions)
        offsets = self._broker.wait(lambda: self._broker.group(group).offsets.stable(wanted), timeout_s)
        if offsets is None:
            raise Unavailable(f"An open transaction held the offsets of group {group} for {timeout_s:g} s.")
        return offsets

    @hooked("admin.group_members")
    def group_members(self, group: str) -> list[GroupMember]:
        with self._broker:
            found = self._broker.group(group)
            return [
                GroupMember(instance_id, frozenset() if found.rebalancing else _partitions(instance))
                for instance_id, instance in sorted(found.instances.items())
            ]

    @hooked("admin.delete_group")
    def delete_group(self, group: str) -> None:
        with self._broker:
            found = self._broker.group(group)
            if found.instances:
                raise KafkaFailure(f"Group {group} cannot be deleted while it has members. Stop them first.")
            found.offsets.drop_committed()


def _partitions(instance: Instance) -> frozenset[Partition]:
    return frozenset((instance.membership.topic, number) for number in instance.share)
