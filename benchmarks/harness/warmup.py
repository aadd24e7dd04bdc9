"""Warms a new broker, so that the first contender does not pay for it."""

from confluent_kafka import Consumer, Producer, TopicPartition

TRANSACTIONS = 6000
"""The JVM optimises a method after some thousands of calls."""


def warm_up(config: dict[str, object], topic: str, partitions: int, transactions: int) -> None:
    """Makes the broker create its internal topics, and compile the paths of a transaction and a fetch."""
    consumer = Consumer({**config, "group.id": topic, "enable.auto.commit": False})
    producer = Producer({**config, "transactional.id": topic, "retry.backoff.ms": 1, "linger.ms": 1})
    try:
        consumer.assign([TopicPartition(topic, partition, 0) for partition in range(partitions)])
        producer.init_transactions(60)
        for number in range(transactions):
            producer.begin_transaction()
            offsets = [TopicPartition(topic, 0, number)]
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), 60)
            for index in range(20):
                producer.produce(topic, b"warm", partition=(number + index % 2) % partitions)
            producer.commit_transaction(60)
            consumer.consume(1000, 0)
    finally:
        consumer.close()
