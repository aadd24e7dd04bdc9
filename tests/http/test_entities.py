"""Entities, over a real region's port."""

import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import jsonschema
import openapi_spec_validator
import pytest

from tests.support.serving import error_of
from tests.support.waiting import wait_for

ACCOUNTS = "/v1/entities/Account"
JSON = {"content-type": "application/json"}


def balance(http, key):
    return http.get(f"{ACCOUNTS}/{key}").json().get("state", {}).get("balance")


def test_call_returns_its_result_and_a_read_sees_it(http, key):
    assert error_of(http.get(f"{ACCOUNTS}/{key}"), 404)["type"] == "NoSuchEntity"
    assert http.post(f"{ACCOUNTS}/{key}/deposit", json={"amount": 2**62 + 1}).json() == {"result": 2**62 + 1}
    state = {"balance": 2**62 + 1, "note": "", "rate": "0"}
    assert http.get(f"{ACCOUNTS}/{key}").json() == {"key": key, "state": state}


def test_decimal_keeps_every_digit(http, key):
    body = b'{"note": "", "rate": 0.1000000000000000055511}'
    answer = http.post(f"{ACCOUNTS}/{key}/describe", content=body, headers=JSON)
    assert answer.json() == {"result": "0.1000000000000000055511"}


@pytest.mark.parametrize("text", ["a/b/deposit", "50% ü 😀", "?#&+", "%2F", "\r\n"])
def test_key_is_percent_encoded(http, key, text):
    path = f"{ACCOUNTS}/{quote(key + text, safe='')}"
    assert http.post(f"{path}/deposit", json={"amount": 1}).json() == {"result": 1}
    assert http.get(path).json()["key"] == key + text


def test_idempotency_key_applies_concurrent_repeats_once(http, key):
    def deposit(_):
        return http.post(f"{ACCOUNTS}/{key}/deposit", json={"amount": 5}, headers={"Idempotency-Key": "d-1"})

    with ThreadPoolExecutor(8) as pool:
        assert [answer.json() for answer in pool.map(deposit, range(8))] == [{"result": 5}] * 8
    assert balance(http, key) == 5


def test_send_is_accepted_for_now_or_later(http, key):
    path = f"{ACCOUNTS}/{key}/deposit/send"
    for query, amount in [("?delay=30d", 100), ("?at=2999-01-01T00:00:00+01:00", 200), ("?delay=50ms", 1)]:
        assert http.post(path + query, json={"amount": amount}).status_code == 202
    assert http.post(path, json={"amount": 2}).json() == {"accepted": True}
    wait_for(lambda: balance(http, key) == 3)


def test_status_shows_named_timers(http, key):
    assert http.post(f"{ACCOUNTS}/{key}/remind").json() == {"result": None}
    assert [timer["name"] for timer in http.get(f"{ACCOUNTS}/{key}/status").json()["timers"]] == ["interest"]


def test_refusal_is_422_and_a_fault_is_500(http, key):
    refusal = error_of(http.post(f"{ACCOUNTS}/{key}/withdraw", json={"amount": 7}), 422)
    assert refusal == {"type": "Overdrawn", "message": "insufficient funds", "properties": {"short": 7}}
    fault = error_of(http.post(f"{ACCOUNTS}/{key}/import_from", json={"path": "missing"}), 500)
    assert fault["type"] == "FileNotFoundError"
    assert balance(http, key) is None


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("Acount/KEY/deposit", b"{}", 404, "Account"),
        ("Account/KEY/deposti", b"{}", 404, "deposit"),
        ("Account/KEY/$read", b"{}", 404, "no operation"),
        ("Account/KEY", b"{}", 405, "GET"),
        ("Account/KEY/a/b/deposit", b"{}", 404, "%2F"),
        ("Account/KEY/deposit", b"", 400, "amount"),
        ("Account/KEY/deposit/send", b'{"amount": "5"}', 400, "amount"),
        ("Account/KEY/deposit", b'{"amount": 5, "more": 1}', 400, "more"),
        ("Account/KEY/deposit", b'{"amount": 9223372036854775808}', 400, "amount"),
        ("Account/KEY/deposit", b"[5]", 400, "object"),
        ("Account/KEY/deposit", b'{"amount": 5', 400, "JSON"),
        ("Account/KEY/deposit", b'{"amount": 5}, "op": "withdraw"', 400, "JSON"),
        ("Account/KEY/describe", b'{"note": "\xff"}', 400, ""),
        pytest.param("Account/KEY/deposit", b"[" * 20_000, 400, "JSON", id="deep"),
        pytest.param("Account/KEY/describe", b" " * 50_001, 413, "50,000", id="large"),
        ("Account//deposit", b'{"amount": 5}', 400, "key"),
        ("Account/%FF/deposit", b'{"amount": 5}', 400, "UTF-8"),
        pytest.param(f"Account/{'k' * 1025}/deposit", b'{"amount": 5}', 400, "1,024", id="long-key"),
        ("Account/KEY/deposit?delay=1h", b'{"amount": 5}', 400, "delay"),
        ("Account/KEY/deposit?timeout=0", b'{"amount": 5}', 400, "timeout"),
        ("Account/KEY/deposit/send?dealy=1h", b'{"amount": 5}', 400, "dealy"),
        ("Account/KEY/deposit/send?delay=soon", b'{"amount": 5}', 400, "delay"),
        ("Account/KEY/deposit/send?at=2030-01-01T00:00", b'{"amount": 5}', 400, "zone"),
        ("Account/KEY/deposit/send?delay=1s&at=2030-01-01T00:00Z", b'{"amount": 5}', 400, "delay"),
    ],
)
def test_bad_request_names_its_cause_and_sends_nothing(http, key, path, body, status, words):
    answer = http.post(f"/v1/entities/{path.replace('KEY', key)}", content=body, headers=JSON)
    assert words in error_of(answer, status)["message"]
    assert balance(http, key) is None


def test_body_of_unknown_length_has_the_same_limit(http, key):
    path = f"{ACCOUNTS}/{key}/deposit"
    assert http.post(path, content=iter([b'{"amount"', b": 4}"]), headers=JSON).json() == {"result": 4}
    error_of(http.post(path, content=iter([b" " * 30_000] * 2), headers=JSON), 413)


def test_text_that_is_not_http_gets_a_json_error(http):
    with socket.create_connection((http.base_url.host, http.base_url.port), 60) as connection:
        connection.sendall(b"GET /a key HTTP/1.1\r\n\r\n")
        answer = connection.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 400 ")
    assert b'"BadRequest"' in answer


def test_openapi_describes_the_real_operations_and_answers(http, key):
    document = http.get("/openapi.json").json()
    openapi_spec_validator.validate(document)

    def schema(node):
        return node["content"]["application/json"]["schema"]

    deposit = document["paths"][ACCOUNTS + "/{key}/deposit"]["post"]
    assert deposit["description"] == "Adds to the balance."
    assert schema(deposit["requestBody"])["required"] == ["amount"]
    answer = http.post(f"{ACCOUNTS}/{key}/deposit", json={"amount": 1}).json()
    jsonschema.validate(answer, schema(deposit["responses"]["200"]))
    read = document["paths"][ACCOUNTS + "/{key}"]["get"]
    jsonschema.validate(http.get(f"{ACCOUNTS}/{key}").json(), schema(read["responses"]["200"]))
    approved = document["paths"]["/v1/workflows/transfer/{id}/events/approved"]["post"]
    assert schema(approved["requestBody"])["required"] == ["by"]


def test_dead_letter_is_listed_and_redriven_once(http, key, tmp_path):
    path = tmp_path / "amount"
    http.post(f"{ACCOUNTS}/{key}/import_from/send", json={"path": str(path)})
    (letter,) = wait_for(lambda: http.get("/v1/dead-letters", params={"key": key}).json()["letters"])
    assert letter["error"] == "FileNotFoundError"
    path.write_text("9")
    error_of(http.post("/v1/dead-letters/redrive", json={}), 400)
    choice = {"positions": [letter["position"]]}
    assert [http.post("/v1/dead-letters/redrive", json=choice).json()["sent"] for _ in range(2)] == [1, 0]
    wait_for(lambda: balance(http, key) == 9)
