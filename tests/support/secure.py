"""A real broker that wants a login and checks ACLs. The session fixture `secure_broker` gives one.

    account = secure_broker.account()
    secure_broker.allow(account, "topic", app_name, "Read", "Write", prefixed=True)
    kafka = connect(account.address, account.properties)

`secure_broker.root` may do anything. An account starts with no rights.
"""

import contextlib
import uuid
from typing import NamedTuple

import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import serialization

from streamshard.devbroker import Broker
from tests.support.broker import TEST_PROPERTIES
from tests.support.waiting import wait_for

_RESOURCES = {
    "topic": ResourceType.TOPIC,
    "group": ResourceType.GROUP,
    "transactional_id": ResourceType.TRANSACTIONAL_ID,
}
_OPERATIONS = {
    name.replace("_", "").lower(): operation for name, operation in AclOperation.__members__.items()
}
_LOGIN = "org.apache.kafka.common.security"


class Account(NamedTuple):
    name: str
    address: str
    properties: dict


class SecureBroker:
    """Listens for SCRAM, PLAIN and OAUTHBEARER over TLS, and for mutual TLS."""

    def __init__(self, directory):
        self._directory = directory
        self._ca = trustme.CA()
        self.ca_path = self._write("ca.pem", self._ca.cert_pem.bytes())
        self._plain_password = f"plain-{uuid.uuid4().hex}"
        self._broker = Broker(
            properties=self._server_properties(), listeners={"SASL": "SASL_SSL", "MUTUAL": "SSL"}
        )
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._broker)
            self._admin = cleanup.enter_context(AdminClient({"bootstrap.servers": self._broker.address}))
            self.root = self.account("root")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def account(self, name=None):
        """A new SCRAM account."""
        name, password = name or f"user-{uuid.uuid4().hex[:8]}", f"scram-{uuid.uuid4().hex}"
        credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
        change = UserScramCredentialUpsertion(name, credential, password.encode())
        self._admin.alter_user_scram_credentials([change])[name].result(60)
        # The broker applies changes in order, so once it has a later ACL it has the password too.
        self.allow(Account(name, "", {}), "group", f"unused-{name}", "Describe")
        login = {"sasl.mechanism": "SCRAM-SHA-256", "sasl.username": name, "sasl.password": password}
        return self._sasl_account(name, login)

    def allow(self, account, resource, name, *operations, prefixed=False):
        """Grants operations, such as "Read" or "DescribeConfigs", on a topic, group or transactional_id."""
        pattern = ResourcePatternType.PREFIXED if prefixed else ResourcePatternType.LITERAL
        subject = (_RESOURCES[resource], name, pattern, f"User:{account.name}", "*")
        acls = [
            AclBinding(*subject, _OPERATIONS[each.lower()], AclPermissionType.ALLOW) for each in operations
        ]
        for answer in self._admin.create_acls(acls).values():
            answer.result(60)
        granted = AclBindingFilter(*subject, AclOperation.ANY, AclPermissionType.ALLOW)
        wait_for(lambda: set(acls) <= set(self._admin.describe_acls(granted).result(60)), what="the ACLs")

    def plain_root(self):
        login = {"sasl.mechanism": "PLAIN", "sasl.username": "root", "sasl.password": self._plain_password}
        return self._sasl_account("root", login)

    def oauth_root(self):
        login = {
            "sasl.mechanism": "OAUTHBEARER",
            "enable.sasl.oauthbearer.unsecure.jwt": "true",
            "sasl.oauthbearer.config": "principal=root",
        }
        return self._sasl_account("root", login)

    def mutual_tls_root(self):
        certificate = self._ca.issue_cert("root.invalid", common_name="root")
        properties = {
            "security.protocol": "SSL",
            "ssl.ca.location": self.ca_path,
            "ssl.certificate.pem": certificate.cert_chain_pems[0].bytes().decode(),
            "ssl.key.pem": certificate.private_key_pem.bytes().decode(),
        }
        return Account("root", self._broker.address_of("MUTUAL"), properties)

    def _sasl_account(self, name, login):
        properties = {"security.protocol": "SASL_SSL", "ssl.ca.location": self.ca_path, **login}
        return Account(name, self._broker.address_of("SASL"), properties)

    def _server_properties(self):
        certificate = self._ca.issue_cert("127.0.0.1")
        # Kafka reads a key in PKCS #8 only.
        key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        sasl = "listener.name.sasl"
        return {
            **TEST_PROPERTIES,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            # The broker's own connections, and this class's, come through listeners with no login.
            "super.users": "User:ANONYMOUS;User:root",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._write("broker.pem", key + certificate.cert_chain_pems[0].bytes()),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_path,
            "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]+).*$/$1/,DEFAULT",
            "listener.name.mutual.ssl.client.auth": "required",
            f"{sasl}.sasl.enabled.mechanisms": "SCRAM-SHA-256,PLAIN,OAUTHBEARER",
            f"{sasl}.scram-sha-256.sasl.jaas.config": f"{_LOGIN}.scram.ScramLoginModule required;",
            f"{sasl}.plain.sasl.jaas.config": (
                f'{_LOGIN}.plain.PlainLoginModule required user_root="{self._plain_password}";'
            ),
            f"{sasl}.oauthbearer.sasl.jaas.config": (
                f"{_LOGIN}.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker";'
            ),
        }

    def _write(self, name, content):
        path = self._directory / name
        path.write_bytes(content)
        return str(path)
