"""The settings under which Kafka drops an erased entity's old bytes in time, and what stands in the way.

Kafka deletes only whole segments, and compacts all but the newest. So segments must roll, compaction must
run whether or not it is worth while, and a tombstone, which holds a key, must go in its turn.
"""

from collections.abc import Mapping

from streamshard.catalog import safety
from streamshard.catalog.catalog import Catalog
from streamshard.catalog.entries import FORMAT, Mark
from streamshard.catalog.topics import delete_refusal
from streamshard.errors import ConfigurationError
from streamshard.kafka.protocol import Admin, KafkaFailure
from streamshard.wire.repairs import PURGE_STEPS

HAS_ERASED = Mark(FORMAT, "erased")
"""From here on, every region keeps old bytes within the deadline."""

_KAFKA_DEFAULTS = {
    "segment.ms": 7 * 86_400_000,
    "delete.retention.ms": 86_400_000,
    "max.compaction.lag.ms": -1,
    "retention.ms": -1,
    "file.delete.delay.ms": 60_000,
}


def step_ms(within_ms: int) -> int:
    return max(within_ms // PURGE_STEPS, 1)


def meet_deadline(admin: Admin, catalog: Catalog, within_ms: int, now_ms: int) -> list[str]:
    """Lowers each setting that would keep old bytes for too long. Returns what is still in the way."""
    topics, step, placements = catalog.topics, step_ms(within_ms), catalog.placements
    compacted = [topics.changelog(name) for name, each in placements.items() if each.kind == "entity"]
    compacted += map(topics.engine, catalog.roles)
    trimmed = [*map(topics.inbox, placements), topics.redriven, topics.dead_letters]
    expiring = [topics.replies, topics.queries, topics.redriven_rows, topics.event_time]
    found = admin.describe([*compacted, *trimmed, *expiring])
    obstacles = [
        f"{hold.name or topics.app} has been paused for so long that its waiting input keeps older "
        "records on the brokers' disks. Resume it."
        for hold in catalog.pauses.holds
        if hold.at_ms < now_ms - 2 * step and hold.name not in catalog.source_placements
    ]
    for topic, config in sorted(admin.configs(list(found)).items()):
        bounds = {"segment.ms": step, "file.delete.delay.ms": step}
        if topic in compacted:
            bounds |= {"max.compaction.lag.ms": step, "delete.retention.ms": step}
        elif topic in expiring:
            bounds |= {"segment.ms": 2 * step, "retention.ms": 2 * step}
        elif safety.is_trimmed(catalog, topic, config):
            bounds["segment.ms"] = 2 * step
            if refusal := delete_refusal(admin, topic):
                obstacles.append(f"This account cannot delete the records of {topic}. {refusal}")
        elif _is_over(config, "retention.ms", 4 * step):
            obstacles.append(
                f"Regions do not trim {topic}, and it has retention.ms={config.get('retention.ms')}. Run "
                f"`streamshard topics create --trim` with retention.ms=-1, or lower that to {4 * step}."
            )
        wanted = {name: str(bound) for name, bound in bounds.items() if _is_over(config, name, bound)}
        try:
            if wanted:
                admin.set_config(topic, wanted)
        except (ConfigurationError, KafkaFailure) as error:
            said = ", ".join(f"{name}={value}" for name, value in wanted.items())
            obstacles.append(f"Topic {topic} needs {said}, which this account could not set. {error}")
    return obstacles


def _is_over(config: Mapping[str, str], name: str, bound_ms: int) -> bool:
    return not 0 <= int(config.get(name) or _KAFKA_DEFAULTS[name]) <= bound_ms
