"""The librdkafka properties that users may pass. A value never appears in an error."""

import re
from collections.abc import Mapping

from streamshard.errors import ConfigurationError
from streamshard.kafka.credentials import CALLBACK, METADATA_LOGIN, MSK_IAM
from streamshard.wire.limits import ENGINE_TOPIC_BYTES, RECORD_BYTES

_EXACTLY_ONCE = "exactly-once processing depends on it"
_ORDER = "records must be written once and in order"
_ROUTING = "a key's partition must be the same for every client"
_POSITIONS = "streamshard stores its positions in its own transactions"
_GROUP = "streamshard sets up the consumer group from the app and the region's settings"
_LOGS = "streamshard reads the client's events itself, and passes them to the logger streamshard.kafka"

_REFUSED = {
    "bootstrap.servers": "give the addresses with --brokers or the `brokers` setting",
    "metadata.broker.list": "give the addresses with --brokers or the `brokers` setting",
    "isolation.level": "records of aborted transactions must never be read",
    "transactional.id": "each region derives its own, which fences its predecessor",
    "transaction.timeout.ms": "it is one of the region's own settings",
    "enable.idempotence": _EXACTLY_ONCE,
    "enable.gapless.guarantee": _EXACTLY_ONCE,
    "acks": "a write counts only once every in-sync replica has it",
    "request.required.acks": "a write counts only once every in-sync replica has it",
    "retries": _ORDER,
    "message.send.max.retries": _ORDER,
    "max.in.flight": _ORDER,
    "max.in.flight.requests.per.connection": _ORDER,
    "queuing.strategy": _ORDER,
    "partitioner": _ROUTING,
    "enable.auto.commit": _POSITIONS,
    "auto.commit.enable": _POSITIONS,
    "auto.commit.interval.ms": _POSITIONS,
    "enable.auto.offset.store": _POSITIONS,
    "offset.store.method": _POSITIONS,
    "offset.store.path": _POSITIONS,
    "offset.store.sync.interval.ms": _POSITIONS,
    "auto.offset.reset": "records that are gone must be reported, never skipped",
    "enable.partition.eof": "a restore needs it to find the end of a changelog",
    "allow.auto.create.topics": "a topic made that way has the wrong partitions and retention",
    "topic.blacklist": "it hides topics from the app",
    "group.id": _GROUP,
    "group.instance.id": _GROUP,
    "group.protocol": _GROUP,
    "group.protocol.type": _GROUP,
    "group.remote.assignor": _GROUP,
    "partition.assignment.strategy": _GROUP,
    "session.timeout.ms": _GROUP,
    "delivery.report.only.error": "streamshard needs every delivery report",
    "test.mock.num.brokers": "the mock cluster has no real transactions",
    "default.topic.config": "give each of its properties by name",
    "enabled_events": _LOGS,
    "log.connection.close": _LOGS,
    "log.queue": _LOGS,
    "log_level": _LOGS,
    "logger": _LOGS,
}

_ANY = 2**31 - 1
_HASTY = "a commit would fail whenever a broker is slow"
_RANGES = {
    "batch.size": (1, RECORD_BYTES, "a topic would refuse a larger batch, and so every commit under load"),
    "message.max.bytes": (
        ENGINE_TOPIC_BYTES,
        _ANY,
        "the largest record would fail every commit that holds it",
    ),
    "receive.message.max.bytes": (8 << 20, _ANY, "the largest record could not be read back"),
    "request.timeout.ms": (1_000, _ANY, _HASTY),
    "socket.timeout.ms": (1_000, _ANY, _HASTY),
    "retry.backoff.max.ms": (1, 5_000, "one retry would outlast a commit's timeout"),
}


def check_properties(properties: Mapping[str, object]) -> None:
    """Raises `ConfigurationError` for a property that is ours to set, unknown, or has a bad value.

    Each is judged alone. Whether they work together shows when a client opens.
    """
    properties = {name: value for name, value in properties.items() if not _is_login(name, value)}
    for name, value in properties.items():
        if reason := _refusal(name):
            raise ConfigurationError(f"The Kafka property {name} cannot be set: {reason}. Remove it.")
        if not isinstance(value, str | int | float) or "\0" in f"{name}{value}":
            raise ConfigurationError(
                f"The Kafka property {name!r} must be plain text, a number or a boolean."
            )
    if properties:
        from streamshard.kafka.confluent.settings import check_known

        for name, value in properties.items():
            check_known(name, value)
            _check_range(name, value)


def _is_login(name: str, value: object) -> bool:
    """One that librdkafka cannot judge alone."""
    is_msk = name in ("sasl.mechanism", "sasl.mechanisms") and str(value).upper() == MSK_IAM
    return is_msk or name == CALLBACK or (name, value) == (METADATA_LOGIN, "aws_iam")


def _check_range(name: str, value: object) -> None:
    if (limits := _RANGES.get(name.removeprefix("topic."))) is None:
        return
    least, most, reason = limits
    # librdkafka would read "1MB" as 1, and "010" as 8.
    if not re.fullmatch(r"[1-9][0-9]*", str(value).strip()):
        raise ConfigurationError(f"The Kafka property {name} must be a whole number, with no unit.")
    if not least <= (number := int(str(value))) <= most:
        bound = f"at least {least}" if number < least else f"at most {most}"
        raise ConfigurationError(f"The Kafka property {name} must be {bound}: {reason}.")


def _refusal(name: str) -> str | None:
    # librdkafka also takes a topic's property with `topic.` in front.
    bare = name.removeprefix("topic.")
    if bare.endswith("_cb") or bare in ("on_delivery", "on_commit"):
        return "streamshard serves its clients' events itself"
    return _REFUSED.get(name) or _REFUSED.get(bare)
