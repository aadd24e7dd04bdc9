"""Warms a new broker, so that the first contender does not pay for it."""

from confluent_kafka import Consumer, Producer, TopicPartition

TRANSACTIONS = 300


def warm_up(config: dict[str, object], topic: str) -> None:
    """Makes the broker create its internal topics, and compile the path of a transaction."""
    consumer = Consumer({**config, "group.id": topic, "enable.auto.commit": False})
    producer = Producer({**config, "transactional.id": topic, "retry.backoff.ms": 1, "linger.ms": 0})
    try:
        consumer.assign([TopicPartition(topic, 0, 0)])
        producer.init_transactions(60)
        for number in range(TRANSACTIONS):
            producer.begin_transaction()
            for _ in range(20):
                producer.produce(topic, b"warm", partition=0)
            offsets = [TopicPartition(topic, 0, number)]
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), 60)
            producer.commit_transaction(60)
    finally:
        consumer.close()
