"""A real cluster, and the clients that reach it."""

import re
from collections.abc import Callable, Mapping

import confluent_kafka

from streamshard.errors import ConfigurationError
from streamshard.kafka.confluent.admin import ConfluentAdmin
from streamshard.kafka.confluent.member import ConfluentMember
from streamshard.kafka.confluent.producer import ConfluentProducer
from streamshard.kafka.confluent.reader import ConfluentReader
from streamshard.kafka.confluent.settings import Settings
from streamshard.kafka.confluent.transactor import ConfluentTransactor
from streamshard.kafka.protocol import Admin, Member, Membership, Producer, Reader, Rebalances, Transactor

_ADDRESS = re.compile(r"(\w+://)?([\w.-]+|\[[\w:.%]+\])(:(?P<port>\d{1,5}))?")
_murmur2: Callable[[bytes, int], int] = confluent_kafka.murmur2


def partition_for(key: str, partitions: int) -> int:
    return _murmur2(key.encode(), partitions)


class ConfluentKafka:
    def __init__(self, brokers: str, properties: Mapping[str, str]) -> None:
        self._settings = Settings(_checked(brokers), properties)
        self._admin = ConfluentAdmin(self._settings)

    @property
    def admin(self) -> Admin:
        return self._admin

    @property
    def partition_for(self) -> Callable[[str, int], int]:
        return partition_for

    def reader(self) -> Reader:
        return ConfluentReader(self._settings)

    def member(self, membership: Membership, rebalances: Rebalances) -> Member:
        return ConfluentMember(self._settings, membership, rebalances)

    def producer(self) -> Producer:
        return ConfluentProducer(self._settings)

    def transactor(
        self, transactional_id: str, timeout_s: float, batch_bytes: int | None = None
    ) -> Transactor:
        return ConfluentTransactor(self._settings, transactional_id, timeout_s, batch_bytes)

    def close(self) -> None:
        self._admin.close()


def _checked(brokers: str) -> str:
    addresses = [address.strip() for address in brokers.split(",") if address.strip()]
    matches = [_ADDRESS.fullmatch(address) for address in addresses]
    if not matches or not all(match and 0 < int(match["port"] or 9092) <= 65535 for match in matches):
        # The text is left out, since a URL may hold a password.
        raise ConfigurationError("Give the brokers as HOST:PORT, with commas between them: localhost:9092.")
    return ",".join(addresses)
