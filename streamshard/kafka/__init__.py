"""The way to Kafka: its protocols, and `connect`."""

from collections.abc import Mapping
from types import MappingProxyType

from streamshard.kafka.properties import check_properties
from streamshard.kafka.protocol import (
    Admin,
    GroupMember,
    GroupOffset,
    IdentityTaken,
    Kafka,
    KafkaFailure,
    Member,
    Membership,
    MustAbort,
    OutOfRange,
    Producer,
    Reader,
    Rebalances,
    TopicInfo,
    TopicSpec,
    Transactor,
    TransactorLost,
    UnknownTopic,
)

__all__ = [
    "Admin",
    "GroupMember",
    "GroupOffset",
    "IdentityTaken",
    "Kafka",
    "KafkaFailure",
    "Member",
    "Membership",
    "MustAbort",
    "OutOfRange",
    "Producer",
    "Reader",
    "Rebalances",
    "TopicInfo",
    "TopicSpec",
    "Transactor",
    "TransactorLost",
    "UnknownTopic",
    "connect",
]


def connect(brokers: str, properties: Mapping[str, str] = MappingProxyType({})) -> Kafka:
    """Reaches the cluster at `HOST:PORT,...`.

    Raises `Unavailable` within 10 s if no broker answers, and `ConfigurationError` for a bad property,
    a refused login or a failed TLS handshake.
    """
    check_properties(properties)
    from streamshard.kafka.confluent.cluster import ConfluentKafka

    return ConfluentKafka(brokers, properties)
