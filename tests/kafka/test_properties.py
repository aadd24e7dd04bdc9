"""The properties and addresses that users give."""

import socket
import traceback
from contextlib import closing

import pytest

from streamshard.clock import SystemClock
from streamshard.devbroker import free_port
from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka import TopicSpec, connect
from streamshard.kafka.credentials import is_secret, redact
from streamshard.kafka.properties import _RANGES, check_properties
from streamshard.kafka.scan import scan
from streamshard.wire.limits import ENGINE_RECORD_BYTES, ENGINE_TOPIC_BYTES, RECORD_BYTES

SECRET = "correct-horse"


@pytest.mark.parametrize(
    "name",
    [
        "acks",
        "request.required.acks",
        "topic.request.required.acks",
        "topic.auto.offset.reset",
        "topic.partitioner",
        "isolation.level",
        "enable.idempotence",
        "enable.auto.commit",
        "auto.commit.enable",
        "transactional.id",
        "group.instance.id",
        "metadata.broker.list",
        "topic.blacklist",
        "test.mock.num.brokers",
        "error_cb",
    ],
)
def test_property_that_is_ours_is_refused_by_name_with_a_reason(name):
    with pytest.raises(ConfigurationError, match=rf"{name} cannot be set: \w+") as raised:
        check_properties({name: SECRET})
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("lingre.ms", "no Kafka property lingre.ms"),
        ("sasl.jaas.config", "no Kafka property sasl.jaas.config"),
        ("ssl.truststore.location", "no Kafka property ssl.truststore.location"),
        ("security.protocol", "security.protocol has a value"),
        ("batch.size", "batch.size has a value"),
    ],
)
def test_unknown_property_or_bad_value_is_refused_without_the_value(name, says):
    with pytest.raises(ConfigurationError, match=says) as raised:
        check_properties({name: SECRET})
    assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        ("batch.size", 4_000_000, "at most 1000000"),
        ("batch.size", "1MB", "no unit"),
        ("message.max.bytes", "1000000", "at least 2097164"),
        ("topic.request.timeout.ms", "5", "at least 1000"),
    ],
)
def test_value_that_would_fail_commits_is_refused(name, value, says):
    with pytest.raises(ConfigurationError, match=f"{name} must be .*{says}"):
        check_properties({name: value})


@pytest.mark.parametrize(
    "properties",
    [
        {name: least for name, (least, _, _) in _RANGES.items() if "timeout" not in name},
        {"queue.buffering.max.kbytes": "1", "queue.buffering.max.messages": "1"},
        {"batch.size": 1_000_000, "message.max.bytes": 100_000_000, "linger.ms": 100},
    ],
)
def test_the_largest_records_commit_and_are_read_at_the_ends_of_each_range(broker, app_name, properties):
    small, large = f"{app_name}.small", f"{app_name}.large"
    records = [(small, b"x" * 50_000, b"k", 0, None)] * 50
    records += [(large, b"x" * ENGINE_RECORD_BYTES, b"k", 0, None)] * 3
    with closing(connect(broker.address, properties)) as kafka:
        limits = {small: RECORD_BYTES + 1_000, large: ENGINE_TOPIC_BYTES}
        kafka.admin.create([TopicSpec(t, 1, {"max.message.bytes": str(n)}) for t, n in limits.items()])
        with closing(kafka.transactor(app_name, 60)) as transactor:
            transactor.begin()
            transactor.write(records)
            transactor.commit()
        assert sum(len(batch.records) for batch in scan(kafka, SystemClock(), [(small, 0), (large, 0)])) == 53


def test_tuning_and_login_properties_are_accepted_in_silence(capfd):
    properties = {"linger.ms": "3", "topic.compression.type": "lz4", "sasl.password": SECRET, "debug": "all"}
    assert check_properties(properties) is None
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "name",
    [
        "sasl.password",
        "ssl.key.password",
        "ssl.key.pem",
        "ssl.keystore.password",
        "sasl.oauthbearer.config",
        "sasl.oauthbearer.client.secret",
        "sasl.oauthbearer.assertion.private.key.pem",
        "sasl.oauthbearer.assertion.private.key.passphrase",
        "basic.auth.user.info",
    ],
)
def test_secrets_are_redacted(name):
    assert is_secret(name)
    shown = redact({name: SECRET, "ssl.key.location": "key.pem"})
    assert SECRET not in shown[name]
    assert shown["ssl.key.location"] == "key.pem"


@pytest.mark.parametrize(
    "brokers", ["", " , ", "127.0.0.1:port", "127.0.0.1:70000", f"me:{SECRET}@127.0.0.1:1"]
)
def test_malformed_address_is_refused(brokers):
    with pytest.raises(ConfigurationError, match="HOST:PORT") as raised:
        connect(brokers)
    assert SECRET not in str(raised.value)


def test_unreachable_broker_is_one_short_error(caplog, capfd):
    with socket.socket() as held_but_not_listening:
        held_but_not_listening.bind(("127.0.0.1", port := free_port()))
        with pytest.raises(Unavailable, match=f"No Kafka broker answers at 127.0.0.1:{port}") as raised:
            connect(f"127.0.0.1:{port}")
    assert len(str(raised.value)) < 250
    assert (caplog.text, capfd.readouterr().err) == ("", "")
