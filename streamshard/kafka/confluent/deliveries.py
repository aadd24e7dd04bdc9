"""What the delivery reports of one transaction say."""

from typing import Any

from confluent_kafka import KafkaError

from streamshard.errors import StreamshardError
from streamshard.kafka.confluent.failures import NO_TOPIC, Attempt, missing_acl
from streamshard.kafka.protocol import ClockRefused, Refused
from streamshard.wire.records import Partition

_REFUSALS = frozenset(
    {
        KafkaError.INVALID_MSG,
        KafkaError.INVALID_RECORD,
        KafkaError.MSG_SIZE_TOO_LARGE,
        KafkaError.POLICY_VIOLATION,
        KafkaError.RECORD_LIST_TOO_LARGE,
        KafkaError.TOPIC_EXCEPTION,
        KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
        KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT,
        *NO_TOPIC,
    }
)


class Deliveries:
    """Any error also fails the transaction, for which librdkafka names no cause."""

    def __init__(self) -> None:
        self.landed: dict[Partition, int] = {}
        self.unplaced_topic: str | None = None
        """A broker may confirm a repeated batch without saying where the first went."""
        self.has_failed = False
        self.refusal: StreamshardError | None = None
        """The first failure that sending again would not cure."""

    def track(self, error: KafkaError | None, message: Any) -> None:
        partition, offset = (message.topic(), message.partition()), message.offset()
        if error is not None:
            self.note(error, message)
        elif offset is None or offset < 0:
            self.unplaced_topic = partition[0]
        elif offset >= self.landed.get(partition, 0):
            self.landed[partition] = offset + 1

    def note(self, error: KafkaError | None, message: Any) -> None:
        if error is None:
            return
        topic, refusal, self.has_failed = message.topic(), self.refusal, True
        if isinstance(refusal, Refused) and refusal.topic == topic and error.code() in _REFUSALS:
            refusal.keys.add(message.key())
        elif refusal is None and error.code() == KafkaError.INVALID_TIMESTAMP:
            self.refusal = ClockRefused(topic)
        elif refusal is None and error.code() in _REFUSALS:
            self.refusal = Refused(topic, f"{error.str()}.", [message.key()])
        elif refusal is None:
            self.refusal = missing_acl(error, Attempt(f"write to {topic}", "Write", [topic]))
