"""Which topics and partitions make up the shards of one role."""

from collections.abc import Mapping

from streamshard.kafka.protocol import TopicInfo
from streamshard.model.app import App
from streamshard.wire import keys
from streamshard.wire.records import Partition
from streamshard.wire.topics import Topics


class Layout:
    def __init__(self, app: App, role: str) -> None:
        self.topics = topics = Topics(app.name)
        self.role = role
        self._app = app
        self.group = topics.group(role)
        self.sources = {topic: source for topic, source in app.sources.items() if source.role == role}
        self.inboxes = [topics.inbox(name) for name, declared in app.types.items() if declared.role == role]
        if self.sources:
            self.inboxes.append(topics.redriven)
        self.prefixes = {topics.engine(role): b""}
        """The compacted topics, and what goes before their keys in a store."""
        for name, entity_type in app.entities.items():
            if entity_type.role == role:
                self.prefixes[topics.changelog(name)] = keys.state_prefix(name)

    @property
    def shards(self) -> int:
        return self._app.shards

    @property
    def input_topics(self) -> list[str]:
        return [*self.inboxes, *self.sources]

    def changelogs(self, shard: int) -> list[Partition]:
        return [(topic, shard) for topic in self.prefixes]

    def inputs(self, shard: int, found: Mapping[str, TopicInfo]) -> list[Partition]:
        """A source that does not exist has no partitions."""
        partitions = [(topic, shard) for topic in self.inboxes]
        for topic in self.sources:
            if topic in found:
                partitions += [(topic, n) for n in range(shard, found[topic].partitions, self.shards)]
        return partitions

    def shard_of(self, partition: Partition) -> int:
        return partition[1] % self.shards
