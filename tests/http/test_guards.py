"""Who may use the port."""

from contextlib import ExitStack

import pytest

from streamshard.errors import ConfigurationError
from streamshard.http.exchange import HttpError
from streamshard.http.guards import Guards
from streamshard.http.port import check_access, open_port, parse_address
from streamshard.settings import Settings
from tests.support.serving import error_of


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"host": "other.example"},
        {"host": "other.example", "origin": "http://other.example"},
        {"sec-fetch-site": "cross-site"},
    ],
    ids=str,
)
def test_page_from_another_site_can_neither_act_nor_read(http, key, headers):
    path = f"/v1/entities/Account/{key}"
    error_of(http.post(f"{path}/deposit", json={"amount": 1}, headers=headers), 403)
    error_of(http.get("/v1/cluster", headers=headers), 403)
    error_of(http.get(path), 404)


@pytest.mark.parametrize("kind", ["text/plain", "application/x-www-form-urlencoded", None])
def test_body_that_a_form_could_send_is_refused(http, key, kind):
    path, headers = f"/v1/entities/Account/{key}", {"content-type": kind} if kind else {}
    error_of(http.post(f"{path}/deposit", content=b'{"amount": 1}', headers=headers), 415)
    error_of(http.get(path), 404)


def test_own_page_may_act_and_no_preflight_is_granted(http, key):
    path, origin = f"/v1/entities/Account/{key}/deposit", str(http.base_url).rstrip("/")
    assert http.post(path, json={"amount": 1}, headers={"origin": origin}).json() == {"result": 1}
    preflight = http.options(path, headers={"origin": "https://other.example"})
    assert preflight.status_code == 405
    assert "access-control-allow-origin" not in preflight.headers


def test_declared_host_names_are_the_only_ones_served():
    guards = Guards(Settings(http_token="secret", http_hosts=("bank.example",)), "0.0.0.0")
    guards.check_site({b"host": b"localhost:8080", b"origin": b"https://bank.example"}, is_page=False)
    guards.check_site({b"host": b"bank.example"}, is_page=False)
    with pytest.raises(HttpError, match="http_hosts"):
        guards.check_site({b"host": b"other.example"}, is_page=False)


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1"])
def test_address_beyond_loopback_needs_a_token_or_the_flag(address):
    with pytest.raises(ConfigurationError, match=r"STREAMSHARD_HTTP_TOKEN.*--no-http-auth"):
        check_access(Settings(), address)
    check_access(Settings(http_token="secret"), address)
    check_access(Settings(http_auth=False), address)


def test_port_that_is_taken_is_named():
    with open_port(Settings(http="127.0.0.1:0")) as port, ExitStack() as second:
        taken = Settings(http=port.address)
        with pytest.raises(ConfigurationError, match="Another program"):
            second.enter_context(open_port(taken))


def test_address_is_a_host_and_a_port():
    assert [parse_address(text) for text in ("8080", "[::1]:80")] == [("127.0.0.1", 8080), ("::1", 80)]
    for text in ("localhost", "localhost:99999", "http://localhost:80"):
        with pytest.raises(ConfigurationError, match="HOST:PORT"):
            parse_address(text)
