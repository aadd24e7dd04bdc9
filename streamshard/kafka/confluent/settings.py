"""The configuration of each kind of client: our tuning, then the user's properties, then what is fixed."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka.confluent.login import with_login
from streamshard.kafka.confluent.monitor import Monitor
from streamshard.kafka.credentials import CALLBACK, HIDDEN, is_secret
from streamshard.kafka.protocol import Membership

Client = TypeVar("Client")

_MIB = 1024 * 1024
_BROKER_BATCH_LIMIT_BYTES = _MIB + 12
_TICK_MS = 100
_NO_TOKEN = (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED)

_ALIASES = {
    "sasl.mechanisms": "sasl.mechanism",
    "queue.buffering.max.ms": "linger.ms",
    "compression.codec": "compression.type",
    "delivery.timeout.ms": "message.timeout.ms",
    "fetch.message.max.bytes": "max.partition.fetch.bytes",
}
_FOR_PRODUCERS = re.compile(
    r"(queue\.buffering|batch|compression|sticky|linger|produce)\.|(message|request)\.timeout\.ms"
    r"|message\.max\.bytes"
)
_FOR_CONSUMERS = re.compile(
    r"(fetch|queued|max\.poll|max\.partition|heartbeat|coordinator|consume|share)\.|check\.crcs"
)

_COMMON: dict[str, object] = {
    "client.id": "streamshard",
    "socket.nagle.disable": True,
    "socket.keepalive.enable": True,
    "socket.connection.setup.timeout.ms": 10_000,
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 1000,
    "retry.backoff.ms": 10,
    "topic.metadata.refresh.fast.interval.ms": 20,
    "topic.metadata.propagation.max.ms": 5000,
    "enable.metrics.push": False,
}
_READING: dict[str, object] = {
    # A new assignment waits for the fetch that is in flight.
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 5,
    "fetch.error.backoff.ms": 50,
    # A queued record costs some 400 bytes beside its own, and one fetch from each broker can land on
    # a full queue. These limits are for the client as a whole, however many partitions it reads.
    "queued.min.messages": 20_000,
    "queued.max.messages.kbytes": 12 * 1024,
    "fetch.max.bytes": 2 * _MIB,
    # Several partitions share each fetch. A larger batch still comes, when its partition's turn is first.
    "max.partition.fetch.bytes": _MIB // 4,
}
_READING_FIXED: dict[str, object] = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
}
_WRITING: dict[str, object] = {
    "queue.buffering.max.messages": 100_000,
    "queue.buffering.max.kbytes": 24 * 1024,
    "batch.size": _MIB // 8,
}
_LEAST_QUEUE = {"queue.buffering.max.messages": 10_000, "queue.buffering.max.kbytes": 4 * 1024}
_WRITING_FIXED: dict[str, object] = {
    "enable.idempotence": True,
    "acks": "all",
    "partitioner": "murmur2_random",
}


class Settings:
    def __init__(self, brokers: str, properties: Mapping[str, str]) -> None:
        self.brokers = brokers
        self._properties = with_login(
            brokers, {_canonical(name): value for name, value in properties.items()}
        )
        secrets = (str(value) for name, value in properties.items() if is_secret(name))
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    @property
    def needs_token(self) -> bool:
        return CALLBACK in self._properties or self._properties.get("sasl.oauthbearer.method") == "oidc"

    def monitor(self) -> Monitor:
        return Monitor(self.brokers, self.scrub)

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text

    def open(
        self, kind: Callable[[dict[str, Any]], Client], config: dict[str, Any], monitor: Monitor
    ) -> Client:
        fixed = {
            "bootstrap.servers": self.brokers,
            "allow.auto.create.topics": False,
            "logger": monitor,
            "error_cb": monitor.on_error,
        }
        try:
            if CALLBACK in config:
                # The client would wait ten seconds for a token, and then not say why there is none.
                config[CALLBACK]()
            return kind({**_COMMON, **config, **fixed})
        except KafkaException as error:
            reason = self.scrub(error.args[0].str())
            is_away = error.args[0].code() in _NO_TOKEN
        except (Unavailable, ImportError, RuntimeError, ValueError) as error:
            reason, is_away = self.scrub(str(error)), isinstance(error, Unavailable)
        if is_away:
            raise Unavailable(f"Could not log in to Kafka at {self.brokers}. {reason}")
        raise ConfigurationError(f"The Kafka properties do not work: {reason}")

    def admin(self) -> dict[str, Any]:
        return self._users(_FOR_PRODUCERS, _FOR_CONSUMERS)

    def reader(self, group: str) -> dict[str, Any]:
        tuned = {**_READING, **self._users(_FOR_PRODUCERS)}
        return {**tuned, **_READING_FIXED, "group.id": group}

    def offsets_reader(self, group: str) -> dict[str, Any]:
        # With read_committed, librdkafka asks again for as long as a transaction holds an offset back.
        return {**self.reader(group), "retry.backoff.ms": 10, "retry.backoff.max.ms": 20}

    def member(self, membership: Membership) -> dict[str, Any]:
        session_ms = round(membership.session_timeout_s * 1000)
        return {
            "heartbeat.interval.ms": max(1, min(200, session_ms // 3) - _TICK_MS // 2),
            "max.poll.interval.ms": max(300_000, session_ms),
            **self.reader(membership.group),
            # librdkafka sends a heartbeat only when something wakes its main thread, which otherwise
            # happens twice a second. Nothing reads the statistics: their timer is the alarm clock.
            "statistics.interval.ms": _TICK_MS,
            "group.protocol": "classic",
            "group.instance.id": membership.instance_id,
            "session.timeout.ms": session_ms,
            "partition.assignment.strategy": membership.assignor,
        }

    def producer(self) -> dict[str, Any]:
        tuned = {
            "linger.ms": 0,
            "message.timeout.ms": 120_000,
            "message.max.bytes": _BROKER_BATCH_LIMIT_BYTES,
        }
        return {**_WRITING, **tuned, **self._users(_FOR_CONSUMERS), **_WRITING_FIXED}

    def transactor(self, transactional_id: str, timeout_s: float) -> dict[str, Any]:
        tuned = {
            # A commit sends whatever lingers, so this only sizes the batches of a large transaction.
            "linger.ms": 5,
            # The broker refuses a transaction until it has written the markers of the last one.
            "retry.backoff.ms": 1,
            # Each topic's own limit decides, and some topics allow more than the default.
            "message.max.bytes": 16 * _MIB,
        }
        config = {**_WRITING, **tuned, **self._users(_FOR_CONSUMERS), **_WRITING_FIXED}
        # A small queue is a sender's way to wait for Kafka. Here it would fail a commit, or outlast it.
        for name, least in _LEAST_QUEUE.items():
            if not str(config[name]).isdecimal() or 0 < int(str(config[name])) < least:
                config[name] = least
        # librdkafka derives these from the transaction's timeout, and refuses longer ones.
        config.pop("message.timeout.ms", None)
        config.pop("socket.timeout.ms", None)
        timeout_ms = max(1000, round(timeout_s * 1000))
        return {**config, "transactional.id": transactional_id, "transaction.timeout.ms": timeout_ms}

    def _users(self, *excluded: re.Pattern[str]) -> dict[str, Any]:
        return {
            name: value
            for name, value in self._properties.items()
            if not any(p.match(name) for p in excluded)
        }


def check_known(name: str, value: object) -> None:
    """Has librdkafka judge one property, without making a client."""
    # Properties are applied in order, so reaching the second proves that the first was accepted.
    stop = "streamshard.end.of.check"
    try:
        confluent_kafka.Producer({name: value, stop: ""})
    except KafkaException as error:
        reason = error.args[0].str()
    except (TypeError, ValueError):
        reason = ""
    if stop in reason:
        return
    if reason.startswith(("No such configuration property", "Java ")):
        raise ConfigurationError(
            f"There is no Kafka property {name}. Use librdkafka's names, which differ from Java's in places."
        )
    allowed = re.search(r"outside allowed range (\S+)", reason)
    hint = f"It takes {allowed[1]}." if allowed else "librdkafka's CONFIGURATION.md lists what it takes."
    raise ConfigurationError(f"The Kafka property {name} has a value that librdkafka refuses. {hint}")


def _canonical(name: str) -> str:
    """One spelling for each property, so that the user's replaces ours."""
    if not name.startswith("topic.metadata."):
        name = name.removeprefix("topic.")
    return _ALIASES.get(name, name)
