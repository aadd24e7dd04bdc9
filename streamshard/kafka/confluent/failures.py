"""librdkafka's errors, as ours."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException

from streamshard.errors import ConfigurationError, StreamshardError
from streamshard.kafka.confluent.monitor import Monitor
from streamshard.kafka.protocol import KafkaFailure, SettingRefused, TooFewBrokers, UnknownTopic

NO_TOPIC = frozenset(
    {
        KafkaError.UNKNOWN_TOPIC_OR_PART,
        KafkaError.UNKNOWN_TOPIC_ID,
        KafkaError._UNKNOWN_TOPIC,
        KafkaError._UNKNOWN_PARTITION,
    }
)
PASSING = frozenset(
    {
        KafkaError._ALL_BROKERS_DOWN,
        KafkaError._MSG_TIMED_OUT,
        KafkaError._NOENT,  # No partition of a request has a leader.
        KafkaError._RESOLVE,
        KafkaError._TIMED_OUT,
        KafkaError._TIMED_OUT_QUEUE,
        KafkaError._TRANSPORT,
        KafkaError._WAIT_COORD,
        KafkaError._DESTROY_BROKER,
        KafkaError._AUTHENTICATION,
        KafkaError._SSL,
        KafkaError.BROKER_NOT_AVAILABLE,
        KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
        KafkaError.COORDINATOR_NOT_AVAILABLE,
        KafkaError.CONCURRENT_TRANSACTIONS,
        KafkaError.FENCED_LEADER_EPOCH,
        KafkaError.KAFKA_STORAGE_ERROR,
        KafkaError.LEADER_NOT_AVAILABLE,
        KafkaError.NETWORK_EXCEPTION,
        KafkaError.NOT_CONTROLLER,
        KafkaError.NOT_COORDINATOR,
        KafkaError.NOT_ENOUGH_REPLICAS,
        KafkaError.NOT_LEADER_FOR_PARTITION,
        KafkaError.OFFSET_NOT_AVAILABLE,
        KafkaError.REPLICA_NOT_AVAILABLE,
        KafkaError.REQUEST_TIMED_OUT,
        KafkaError.UNKNOWN_LEADER_EPOCH,
        KafkaError.UNSTABLE_OFFSET_COMMIT,
    }
)
"""What an outage or an election causes. It may be gone at the next try."""

_INVALID: dict[int, type[StreamshardError]] = {
    KafkaError.INVALID_CONFIG: SettingRefused,
    KafkaError.POLICY_VIOLATION: SettingRefused,
    KafkaError.INVALID_REPLICATION_FACTOR: TooFewBrokers,
    KafkaError.INVALID_SESSION_TIMEOUT: ConfigurationError,
    KafkaError.INVALID_TRANSACTION_TIMEOUT: ConfigurationError,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL: ConfigurationError,
    KafkaError.TOPIC_EXCEPTION: ConfigurationError,
}


class Attempt(NamedTuple):
    """What a request was for, and the ACL operation that it needs on each kind of resource."""

    doing: str
    operation: str = "Describe"
    topics: Collection[str] = ()
    group: str = ""
    transactional_id: str = ""


def missing_acl(error: KafkaError, attempt: Attempt) -> ConfigurationError | None:
    match error.code():
        case KafkaError.TOPIC_AUTHORIZATION_FAILED:
            acl = f"{attempt.operation} on Topic {listed(attempt.topics)}"
        case KafkaError.GROUP_AUTHORIZATION_FAILED:
            acl = f"{attempt.operation} on Group {attempt.group}"
        case KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
            acl = f"Write on TransactionalId {attempt.transactional_id}"
        case KafkaError.CLUSTER_AUTHORIZATION_FAILED if attempt.operation == "Write":
            acl = f"Write on Topic {listed(attempt.topics)}, or IdempotentWrite on the Cluster"
        case KafkaError.CLUSTER_AUTHORIZATION_FAILED:
            acl = f"{attempt.operation} on the Cluster"
        case _:
            return None
    return ConfigurationError(
        f"Could not {attempt.doing}: this account lacks the ACL {acl}. Have an operator grant it."
    )


def failure(error: KafkaError, attempt: Attempt, monitor: Monitor) -> StreamshardError:
    if denied := missing_acl(error, attempt):
        return denied
    code = error.code()
    if code in PASSING:
        return monitor.timed_out(attempt.doing)
    if code in NO_TOPIC:
        return UnknownTopic(
            f"Could not {attempt.doing}: no such topic or partition ({listed(attempt.topics)})."
        )
    if code == KafkaError.INVALID_REQUEST and attempt.operation in ("Create", "AlterConfigs"):
        code = KafkaError.INVALID_CONFIG  # Amazon MSK refuses some settings this way.
    return _INVALID.get(code, KafkaFailure)(f"Could not {attempt.doing}: {error.str()}")


def listed(topics: Collection[str]) -> str:
    names = sorted(topics)
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


@contextmanager
def unmasked() -> Iterator[None]:
    """For any call that serves a client's events.

    confluent-kafka sets its exception for a fatal error, and then still runs the callbacks that follow.
    Python reports that as a `SystemError`, caused by the exception that was meant.
    """
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, KafkaException):
            cause = cause.__cause__ or cause.__context__
        raise cause or KafkaException(KafkaError(KafkaError._FATAL, str(error), fatal=True)) from None


def poll_error(consumer: Consumer, timeout_s: float) -> KafkaError | None:
    """Serves a consumer that fetches nothing. Returns its next error, whether that is raised or an event."""
    try:
        with unmasked():
            event = consumer.poll(timeout_s)
    except KafkaException as raised:
        error: KafkaError = raised.args[0]
        return error
    return None if event is None else event.error()
