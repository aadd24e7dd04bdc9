"""Asks for metadata at moments when librdkafka would wait for one of its timers instead."""

import contextlib
from collections.abc import Iterable

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

_TIMEOUT_S = 0.25
_ANY_TOPIC = "__transaction_state"


def refresh(client: Consumer | Producer, topics: Iterable[str]) -> None:
    """Sends the requests and does not wait: an answer that comes later still updates the client."""
    for topic in topics:
        with contextlib.suppress(KafkaException):
            client.list_topics(topic, 0.001)


def warm_up(client: Producer) -> None:
    """Saves a new producer the 500 ms that it waits if it wants its id before it has a connection."""
    # The first answer ends the bootstrap connection, so only the second leaves one open.
    with contextlib.suppress(KafkaException):
        client.list_topics(_ANY_TOPIC, _TIMEOUT_S)
        client.list_topics(_ANY_TOPIC, _TIMEOUT_S)


def topic_error(client: Consumer | Producer, topic: str) -> KafkaError | None:
    """Why a topic cannot be seen, which librdkafka does not always report. None also if no answer comes."""
    try:
        found = client.list_topics(topic, _TIMEOUT_S).topics.get(topic)
    except KafkaException:
        return None
    error: KafkaError | None = found and found.error
    return error
