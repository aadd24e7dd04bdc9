"""What Kafka says of some shards' topics, at one moment."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from streamshard.clock import Clock
from streamshard.errors import DataLoss
from streamshard.kafka.protocol import Kafka, TopicInfo
from streamshard.kafka.scan import scan
from streamshard.region.layout import Layout
from streamshard.region.world import Job
from streamshard.wire.records import Partition

_DEFAULT_TOMBSTONE_MS = 86_400_000
_NEVER_MS = 1 << 62


@dataclass(frozen=True)
class OffsetSnapshot:
    at_ms: int
    """Just before the offsets were read."""
    cluster_id: str
    topics: dict[str, TopicInfo]
    tombstone_ms: dict[str, int]
    """How long each compacted topic keeps a deletion."""
    first_offsets: dict[Partition, int]
    end_offsets: dict[Partition, int]
    reset_ids: frozenset[str]
    """Of the topics that `reset` has deleted."""
    start_offsets: dict[Partition, int]
    """For the sources that start at a time."""


def snapshot_offsets(
    kafka: Kafka, clock: Clock, layout: Layout, shards: Collection[int]
) -> Job[OffsetSnapshot]:
    admin, resets = kafka.admin, layout.topics.resets
    found = admin.describe([*layout.prefixes, *layout.input_topics, resets])
    if missing := [topic for topic in (*layout.prefixes, *layout.inboxes) if topic not in found]:
        raise DataLoss(f"Topic {missing[0]} was deleted while {layout.topics.app} was running.")
    configs = admin.configs(layout.prefixes)
    for topic, config in configs.items():
        if (policy := config.get("cleanup.policy")) != "compact":
            raise DataLoss(
                f"Topic {topic} has cleanup.policy={policy}, so retention would delete state. "
                "Set cleanup.policy=compact."
            )
    batches = scan(kafka, clock, [(resets, 0)]) if resets in found else ()
    reset_ids = {(r.key() or b"").decode(errors="replace") for batch in batches for r in batch.records}
    yield
    partitions = [p for shard in shards for p in (*layout.changelogs(shard), *layout.inputs(shard, found))]
    at_ms = clock.now_ms()
    first_offsets = admin.first_offsets(partitions)
    yield
    # High watermarks: committed state can lie behind another transaction that is still open.
    end_offsets = admin.end_offsets(partitions)
    start_offsets: dict[Partition, int] = {}
    for topic, source in layout.sources.items():
        if isinstance(source.start, int) and (own := [p for p in partitions if p[0] == topic]):
            start_offsets |= admin.offsets_at(own, source.start)
    return OffsetSnapshot(
        at_ms=at_ms,
        cluster_id=admin.cluster_id(),
        topics=found,
        tombstone_ms={topic: _tombstone_ms(config) for topic, config in configs.items()},
        first_offsets=first_offsets,
        end_offsets=end_offsets,
        reset_ids=frozenset(reset_ids),
        start_offsets=start_offsets,
    )


def _tombstone_ms(config: Mapping[str, str]) -> int:
    """Redpanda says -1 where it never drops one."""
    kept_ms = int(config.get("delete.retention.ms") or _DEFAULT_TOMBSTONE_MS)
    return _NEVER_MS if kept_ms < 0 else kept_ms
