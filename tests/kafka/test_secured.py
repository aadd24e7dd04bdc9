"""Logins, TLS and ACLs, on the real broker."""

import logging
import traceback
from contextlib import closing

import pytest
import trustme

from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka import GroupOffset, TopicSpec, connect
from tests.support.group import joined
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def root(secure_broker):
    with closing(connect(secure_broker.root.address, secure_broker.root.properties)) as kafka:
        yield kafka


@pytest.fixture
def topic(root, app_name):
    root.admin.create([TopicSpec(app_name, 1)])
    return app_name


@pytest.fixture
def having(secure_broker, app_name):
    """Connects as a new account with these operations on the resources named after `app_name`."""
    opened = []

    def connect_with(**rights):
        account = secure_broker.account()
        for resource, operations in rights.items():
            secure_broker.allow(account, resource, app_name, *operations.split(), prefixed=True)
        opened.append(connect(account.address, account.properties))
        return opened[-1]

    yield connect_with
    for kafka in opened:
        kafka.close()


def write(kafka, topic):
    with closing(kafka.producer()) as producer:
        producer.write((topic, b"plain", b"k", 0, None))
        producer.flush(60)


def transact(kafka, name, topic, metadata=None):
    with closing(kafka.transactor(name, 30)) as transactor:
        transactor.begin()
        transactor.write([(topic, b"transactional", b"k", 0, None)])
        if metadata:
            transactor.send_offsets({(topic, 0): GroupOffset(1)}, metadata)
        transactor.commit()


def read(kafka, topic, count):
    values = []
    with closing(kafka.reader()) as reader:
        reader.assign({(topic, 0): 0})

        def has_all():
            values.extend(record.value() for batch in reader.poll(0.1, 10) for record in batch.records)
            return len(values) >= count

        wait_for(has_all)
    return values


def use_every_client(kafka, name):
    write(kafka, name)
    with closing(joined(kafka, name, name)) as member:
        transact(kafka, name, name, member.metadata())
    assert read(kafka, name, 2) == [b"plain", b"transactional"]
    assert kafka.admin.group_offsets(name, [(name, 0)], 60) == {(name, 0): GroupOffset(1)}


def refusal(address, properties):
    with pytest.raises(ConfigurationError) as raised:
        connect(address, properties)
    return "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("login", ["plain_root", "oauth_root", "mutual_tls_root"])
def test_every_kind_of_client_logs_in(secure_broker, topic, login):
    account = getattr(secure_broker, login)()
    with closing(connect(account.address, account.properties)) as kafka:
        use_every_client(kafka, topic)


def test_every_kind_of_client_works_quietly_with_scram_and_the_least_acls(having, topic, caplog, capfd):
    use_every_client(having(topic="Read Write", group="Read", transactional_id="Write"), topic)
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []
    assert capfd.readouterr().err == ""


def test_creating_a_topic_that_exists_needs_no_right_to_create(having, topic):
    kafka = having(topic="Describe")
    kafka.admin.create([TopicSpec(topic, 5)])
    assert kafka.admin.describe([topic])[topic].partitions == 1


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "PLAIN"])
def test_wrong_password_is_named_and_never_shown(secure_broker, caplog, mechanism):
    caplog.set_level(logging.DEBUG, "streamshard.kafka")
    secret = "not-the-" + "password"
    changes = {"sasl.mechanism": mechanism, "sasl.password": secret, "debug": "all"}
    text = refusal(secure_broker.root.address, secure_broker.root.properties | changes)
    assert "refused the login" in text
    assert caplog.records
    assert secret not in text + caplog.text


def test_unknown_certificate_authority_is_a_tls_error(secure_broker, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    properties = secure_broker.root.properties | {"ssl.ca.location": str(tmp_path / "other.pem")}
    text = refusal(secure_broker.root.address, properties)
    assert "TLS handshake" in text
    assert "certificate verify failed" in text
    assert properties["sasl.password"] not in text


def test_missing_client_certificate_is_a_tls_error(secure_broker):
    properties = {"security.protocol": "SSL", "ssl.ca.location": secure_broker.ca_path}
    assert "TLS handshake" in refusal(secure_broker.mutual_tls_root().address, properties)


def test_missing_certificate_file_is_named(secure_broker, tmp_path):
    properties = secure_broker.root.properties | {"ssl.ca.location": str(tmp_path / "absent.pem")}
    assert "ssl.ca.location" in refusal(secure_broker.root.address, properties)


@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SSL"])
def test_listener_that_hangs_up_points_to_the_protocol(secure_broker, protocol):
    properties = {"security.protocol": protocol, "ssl.ca.location": secure_broker.ca_path}
    with pytest.raises(Unavailable, match=r"security\.protocol"):
        connect(secure_broker.root.address, properties)


ALL_BUT_TOPIC = {"group": "Read", "transactional_id": "Write"}
MISSING = {
    "describe": ({}, lambda k, n: k.admin.describe([n]), "Describe on Topic {}"),
    "offsets": ({}, lambda k, n: k.admin.end_offsets([(n, 0)]), "Describe on Topic {}"),
    "create": (
        {"topic": "Describe"},
        lambda k, n: k.admin.create([TopicSpec(n + "x", 1)]),
        "Create on Topic {}x",
    ),
    "configs": ({"topic": "Read"}, lambda k, n: k.admin.configs([n]), "DescribeConfigs on Topic {}"),
    "delete": ({"topic": "Read"}, lambda k, n: k.admin.delete([n]), "Delete on Topic {}"),
    "trim": ({"topic": "Read"}, lambda k, n: k.admin.delete_before({(n, 0): 0}), "Delete on Topic {}"),
    "read": ({"topic": "Write"}, lambda k, n: read(k, n, 1), "Read on Topic {}"),
    "read-unseen": ({}, lambda k, n: read(k, n, 1), "Read on Topic {}"),
    "write": ({"topic": "Read"}, write, "Write on Topic {}"),
    "write-unseen": ({}, write, "Write on Topic {}"),
    "transact": ({"topic": "Read", **ALL_BUT_TOPIC}, lambda k, n: transact(k, n, n), "Write on Topic {}"),
    "transact-unseen": (ALL_BUT_TOPIC, lambda k, n: transact(k, n, n), "Write on Topic {}"),
    "id": ({"topic": "Write"}, lambda k, n: transact(k, n, n), "Write on TransactionalId {}"),
    "join": ({"topic": "Read"}, lambda k, n: joined(k, n, n), "Read on Group {}"),
    "subscribe": (ALL_BUT_TOPIC, lambda k, n: joined(k, n, n), "Read on Topic {}"),
    "members": ({}, lambda k, n: k.admin.group_members(n), "Describe on Group {}"),
    "group-offsets": ({"topic": "Read"}, lambda k, n: k.admin.group_offsets(n, [(n, 0)], 30), "on Group {}"),
    "commit-offsets": ({"topic": "Write", **ALL_BUT_TOPIC}, use_every_client, "Read on Topic {}"),
}


@pytest.mark.parametrize(("rights", "action", "named"), MISSING.values(), ids=MISSING)
def test_missing_acl_is_named(having, topic, rights, action, named):
    with pytest.raises(ConfigurationError, match=named.format(topic)):
        action(having(**rights), topic)
