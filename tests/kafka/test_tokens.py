"""Logins with a token. AWS's signers are stand-ins, and every endpoint is on loopback."""

import base64
import json
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from streamshard.config import load_settings
from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka import TopicSpec, connect
from streamshard.kafka.confluent import connection, login
from tests.kafka.test_secured import use_every_client

SIGNER = "aws_msk_iam_sasl_signer.MSKAuthTokenProvider"
AUTOWIRE = "confluent_kafka._oauthbearer.aws.aws_autowire"
AWS_IAM = {
    "sasl.oauthbearer.method": "oidc",
    "sasl.oauthbearer.metadata.authentication.type": "aws_iam",
    "sasl.oauthbearer.config": "region=eu-west-1,audience=kafka",
}


def token(_=None):
    now = int(time.time())
    parts = ({"alg": "none"}, {"sub": "root", "iat": now - 5, "exp": now + 900})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
    return ".".join(encoded) + ".", now + 900


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    regions = []

    def generate_auth_token(region):
        regions.append(region)
        return token()[0], token()[1] * 1000

    monkeypatch.setitem(sys.modules, SIGNER, SimpleNamespace(generate_auth_token=generate_auth_token))
    monkeypatch.setitem(sys.modules, AUTOWIRE, SimpleNamespace(create_handler=lambda *_: token))
    monkeypatch.setitem(sys.modules, "bank_login", SimpleNamespace(token=token))
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    return regions


@pytest.fixture
def nobody():
    with socket.socket() as held_but_not_listening:
        held_but_not_listening.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held_but_not_listening.getsockname()[1]}"


@pytest.fixture
def endpoint():
    """Answers with the status that its path names."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            answer = {"access_token": token()[0]} if self.path == "/200" else {"error": "no"}
            body = json.dumps(answer).encode()
            self.send_response(int(self.path[1:]))
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def oidc(url):
    return {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.client.id": "bank",
        "sasl.oauthbearer.client.secret": "correct-horse",
        "sasl.oauthbearer.token.endpoint.url": f"http://{url}",
    }


def test_every_kind_of_client_logs_in_with_each_token(secure_broker, app_name, endpoint, stand_ins):
    logins = {
        "function": {"oauth_cb": token},
        "named": load_settings(environ={"STREAMSHARD_KAFKA_OAUTH_CB": "bank_login:token"}).kafka,
        "msk": {"sasl.mechanisms": "AWS_MSK_IAM", "sasl.oauthbearer.config": "region=eu-west-1"},
        "aws": AWS_IAM,
        "oidc": oidc(f"{endpoint}/200"),
    }

    def use(name):
        properties = {"ssl.ca.location": secure_broker.ca_path, **logins[name]}
        settings = load_settings(properties=properties, environ={})
        with closing(connect(secure_broker.root.address, settings.kafka)) as kafka:
            kafka.admin.create([TopicSpec(f"{app_name}-{name}", 1)])
            use_every_client(kafka, f"{app_name}-{name}")

    # Side by side, since confluent-kafka sleeps for a second in each client that has a callback.
    with ThreadPoolExecutor(len(logins)) as threads:
        list(threads.map(use, logins))
    assert stand_ins == ["eu-west-1"]


def test_msk_takes_its_region_from_the_brokers_names(stand_ins):
    brokers = "boot-abc.c1.kafka-serverless.ap-south-1.amazonaws.com:9098"
    properties = login.with_login(brokers, {"sasl.mechanism": "AWS_MSK_IAM"})
    assert properties["oauth_cb"]()[1] == pytest.approx(time.time() + 900, abs=60)
    assert (stand_ins, properties["security.protocol"]) == (["ap-south-1"], "SASL_SSL")


@pytest.mark.parametrize(
    ("properties", "says"),
    [
        ({"oauth_cb": "bank_login:absent"}, "must name a function"),
        ({"oauth_cb": lambda _: "token"}, "must return"),
        ({"oauth_cb": lambda _: ("token", time.time() * 1000)}, "in seconds"),
        ({"oauth_cb": token, "security.protocol": "SSL"}, "needs sasl.mechanism=OAUTHBEARER"),
        ({"sasl.mechanism": "AWS_MSK_IAM"}, "needs the AWS region"),
        (AWS_IAM | {"sasl.oauthbearer.method": "default"}, "method=oidc"),
    ],
)
def test_a_login_that_cannot_work_says_why(nobody, properties, says):
    with pytest.raises(ConfigurationError, match=says):
        connect(nobody, properties)


def test_msk_without_its_extra_names_it(nobody, monkeypatch):
    monkeypatch.setitem(sys.modules, SIGNER, None)
    with pytest.raises(ConfigurationError, match=r"streamshard\[msk\]"):
        connect(nobody, {"sasl.mechanism": "AWS_MSK_IAM", "sasl.oauthbearer.config": "region=eu-west-1"})


def test_an_endpoint_that_is_away_is_unavailable_unlike_one_that_refuses(nobody, endpoint, monkeypatch):
    with pytest.raises(ConfigurationError, match="refused the login"):
        connect(nobody, oidc(f"{endpoint}/401"))
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_S", 0.5)
    for url in (f"{nobody}/token", f"{endpoint}/404"):
        with pytest.raises(Unavailable, match="needs a token"):
            connect(nobody, oidc(url))


def test_a_token_serves_until_it_expires_while_its_callback_fails(monkeypatch, nobody):
    clock, answers = SimpleNamespace(), [("first", 1100), ("second", 1300)]
    monkeypatch.setattr(login, "_clock", clock)
    tokens = login.Tokens(lambda _: answers.pop(0), None)
    for now_s, expected in ((1000, "first"), (1049, "first"), (1051, "second"), (1299, "second")):
        clock.now_ms = lambda now_s=now_s: now_s * 1000
        assert tokens()[0] == expected
    clock.now_ms = lambda: 1_300_000
    with pytest.raises(Unavailable, match="IndexError"):
        connect(nobody, {"oauth_cb": tokens})
