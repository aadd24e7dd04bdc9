"""Topics: their settings, and which records they accept."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from streamshard.errors import ConfigurationError, InvalidValue
from streamshard.kafka.protocol import KafkaFailure, SettingRefused, TooFewBrokers, TopicSpec, UnknownTopic
from streamshard.testing.kafka.log import Log
from streamshard.testing.kafka.murmur import positive_hash
from streamshard.wire.records import BY_KEY

_FOREVER = str(2**63 - 1)
DEFAULT_CONFIG = {
    "cleanup.policy": "delete",
    "compression.type": "producer",
    "delete.retention.ms": "86400000",
    "file.delete.delay.ms": "60000",
    "flush.messages": _FOREVER,
    "flush.ms": _FOREVER,
    "index.interval.bytes": "4096",
    "max.compaction.lag.ms": _FOREVER,
    "max.message.bytes": "1048588",
    "message.timestamp.after.max.ms": "3600000",
    "message.timestamp.before.max.ms": _FOREVER,
    "message.timestamp.type": "CreateTime",
    "min.cleanable.dirty.ratio": "0.5",
    "min.compaction.lag.ms": "0",
    "min.insync.replicas": "1",
    "preallocate": "false",
    "retention.bytes": "-1",
    "retention.ms": "604800000",
    "segment.bytes": "1073741824",
    "segment.index.bytes": "10485760",
    "segment.jitter.ms": "0",
    "segment.ms": "604800000",
    "unclean.leader.election.enable": "false",
}
_LEGAL_NAME = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,249}")
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")
_POLICIES = re.compile(r"(compact|delete)( *, *(compact|delete))*")
_BATCH_OVERHEAD_BYTES = 70


def unknown_topic(name: str) -> UnknownTopic:
    return UnknownTopic(f"Topic {name} does not exist.")


@dataclass
class Provider:
    """The ways in which one Kafka differs from another. Replicas are only counted."""

    brokers: int = 1
    defaults: Mapping[str, str] = field(default_factory=dict)
    allows: Callable[[str, str], bool] = lambda name, value: True
    """Whether a topic may be given this setting."""
    has_topic_ids: bool = True


class Topic:
    def __init__(self, topic_id: str, spec: TopicSpec, provider: Provider) -> None:
        if not _LEGAL_NAME.fullmatch(spec.name):
            raise ConfigurationError(
                f"{spec.name!r} cannot name a topic. Use up to 249 letters, digits, '.', '_' and '-'."
            )
        if spec.partitions < 1:
            raise ConfigurationError(f"Topic {spec.name} needs a partition, and was given {spec.partitions}.")
        self.replicas = spec.replication or 1
        if self.replicas > provider.brokers:
            raise TooFewBrokers(
                f"Topic {spec.name} cannot have {self.replicas} replicas: there are not that many brokers."
            )
        self.id = topic_id
        self.name = spec.name
        self.logs: list[Log] = []
        self.config = {**DEFAULT_CONFIG, **provider.defaults}
        self.overrides: dict[str, str] = {}
        self._provider = provider
        self.validator: Callable[[bytes | None], bool] | None = None
        self._keyless_count = 0
        self.configure(spec.config)
        self.grow(spec.partitions)

    def configure(self, config: Mapping[str, str]) -> None:
        for name, value in config.items():
            if not (_is_valid(name, value) and self._provider.allows(name, value)):
                raise SettingRefused(f"Topic {self.name} cannot take the setting {name}={value}.")
        self.config.update(config)
        self.overrides.update(config)
        self.compacts = "compact" in self.config["cleanup.policy"]
        self.deletes = "delete" in self.config["cleanup.policy"]
        self.timestamp_kind = 1 if self.config["message.timestamp.type"] == "CreateTime" else 2
        self._max_payload_bytes = int(self.config["max.message.bytes"]) - _BATCH_OVERHEAD_BYTES

    def grow(self, total: int) -> None:
        self.logs += [Log((self.name, number)) for number in range(len(self.logs), total)]

    def log(self, number: int) -> Log:
        if not 0 <= number < len(self.logs):
            raise UnknownTopic(f"Topic {self.name} has no partition {number}.")
        return self.logs[number]

    def admit(self, key: bytes | None, number: int, size_bytes: int) -> Log:
        """The log for a record, unless the broker would refuse it."""
        if size_bytes > self._max_payload_bytes:
            raise InvalidValue(
                f"A record of {size_bytes} bytes is too large for topic {self.name}, "
                f"whose max.message.bytes is {self.config['max.message.bytes']}."
            )
        if key is None and self.compacts:
            raise KafkaFailure(f"Topic {self.name} is compacted, and refuses a record without a key.")
        if number != BY_KEY:
            return self.log(number)
        if key is not None:
            return self.logs[positive_hash(key) % len(self.logs)]
        self._keyless_count += 1
        return self.logs[self._keyless_count % len(self.logs)]

    def takes_skew(self, skew_ms: int) -> bool:
        """Whether it takes a timestamp that far ahead of the broker's clock."""
        if not skew_ms or self.timestamp_kind != 1:
            return True
        return abs(skew_ms) <= int(
            self.config[f"message.timestamp.{'after' if skew_ms > 0 else 'before'}.max.ms"]
        )

    def compact(self, now_ms: int) -> None:
        if self.compacts:
            lag_ms = int(self.config["min.compaction.lag.ms"])
            tombstone_ms = int(self.config["delete.retention.ms"])
            for log in self.logs:
                log.compact(now_ms, lag_ms, tombstone_ms if tombstone_ms >= 0 else int(_FOREVER))

    def expire(self, now_ms: int) -> None:
        if self.deletes:
            for log in self.logs:
                log.expire(now_ms, int(self.config["retention.ms"]), int(self.config["retention.bytes"]))


def _is_valid(name: str, value: str) -> bool:
    if name not in DEFAULT_CONFIG:
        return False
    if name == "cleanup.policy":
        return bool(_POLICIES.fullmatch(value))
    if _WHOLE_NUMBER.fullmatch(DEFAULT_CONFIG[name]):
        return bool(_WHOLE_NUMBER.fullmatch(value)) and (name != "segment.bytes" or int(value) >= 2**20)
    return True
