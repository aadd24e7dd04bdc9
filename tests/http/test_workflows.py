"""Workflows, over a real region's port."""

import pytest

from tests.support.serving import error_of
from tests.support.waiting import wait_for

TRANSFERS = "/v1/workflows/transfer"


@pytest.fixture
def order(http, key):
    http.post(f"/v1/entities/Account/{key}-a/deposit", json={"amount": 100}).raise_for_status()
    return {"source": f"{key}-a", "target": f"{key}-b", "amount": 30}


def balance(http, key):
    return http.get(f"/v1/entities/Account/{key}").json()["state"]["balance"]


def start_and_wait_for_review(http, id, order):
    assert http.post(f"{TRANSFERS}/{id}/send", json={**order, "reviewed": True}).status_code == 202

    def waiting():
        status = http.get(f"{TRANSFERS}/{id}").json()
        return status if [step["kind"] for step in status.get("waiting_for", ())] == ["wait"] else None

    return wait_for(waiting)


def test_workflow_runs_once_for_its_id(http, key, order):
    for _ in range(2):
        assert http.post(f"{TRANSFERS}/{key}%2F1", json=order).json() == {"result": 70}
    assert http.get(f"{TRANSFERS}/{key}%2F1/result").json() == {"result": 70}
    assert http.get(f"{TRANSFERS}/{key}%2F1").json()["state"] == "completed"
    assert (balance(http, order["source"]), balance(http, order["target"])) == (70, 30)


def test_event_lets_a_waiting_workflow_go_on(http, key, order):
    status = start_and_wait_for_review(http, key, order)
    assert [lock["key"] for lock in status["locks"]] == [order["source"], order["target"]]
    _, withdrawal, review = status["history"]
    assert withdrawal["at_ms"] <= withdrawal["ended_ms"] == review["at_ms"]
    assert error_of(http.get(f"{TRANSFERS}/{key}/result?timeout=50ms"), 504)["type"] == "Timeout"
    assert "by" in error_of(http.post(f"{TRANSFERS}/{key}/events/approved", json={"by": 5}), 400)["message"]
    assert http.post(f"{TRANSFERS}/{key}/events/approved", json={"by": "carol"}).status_code == 202
    assert http.get(f"{TRANSFERS}/{key}/result").json() == {"result": 70}


def test_cancelled_workflow_is_409_and_changes_nothing(http, key, order):
    start_and_wait_for_review(http, key, order)
    assert http.post(f"{TRANSFERS}/{key}/cancel").json() == {"result": True}
    assert error_of(http.get(f"{TRANSFERS}/{key}/result"), 409)["type"] == "Cancelled"
    assert http.post(f"{TRANSFERS}/{key}/cancel").json() == {"result": False}
    assert balance(http, order["source"]) == 100


def test_failed_workflow_shows_its_refusal_without_a_traceback(http, key, order):
    refusal = error_of(http.post(f"{TRANSFERS}/{key}", json={**order, "amount": 101}), 422)
    assert (refusal["type"], refusal["properties"]) == ("Overdrawn", {"short": 1})
    status = http.get(f"{TRANSFERS}/{key}")
    assert (status.json()["state"], status.json()["error"]) == ("failed", refusal)
    assert "Traceback" not in status.text
    listed = http.get(TRANSFERS, params={"state": "failed"}).json()["workflows"]
    assert (listed[0]["id"], {run["state"] for run in listed}) == (key, {"failed"})
    assert "running" in error_of(http.get(TRANSFERS, params={"state": "late"}), 400)["message"]


def test_mistakes_start_nothing(http, key, order):
    assert "transfer" in error_of(http.post(f"/v1/workflows/transfr/{key}", json=order), 404)["message"]
    assert "source" in error_of(http.post(f"{TRANSFERS}/{key}/send", json={}), 400)["message"]
    assert "name" in error_of(http.post(f"{TRANSFERS}/{key}/events/a%20b"), 400)["message"]
    error_of(http.post(f"{TRANSFERS}/{key}/cancel", json={"force": True}), 400)
    for path in ("", "/result"):
        assert error_of(http.get(f"{TRANSFERS}/{key}{path}"), 404)["type"] == "NoSuchWorkflow"


def test_a_failed_run_is_started_paged_retried_and_deleted(http, key, order):
    for id in (f"{key}-1", f"{key}-2"):
        assert http.post(f"{TRANSFERS}/{id}", json={**order, "amount": 101}).status_code == 422
    run = f"{TRANSFERS}/{key}-1"
    assert http.post(f"{run}/start", json=order).json() == {"result": {"is_new": False, "state": "failed"}}
    page = http.get(TRANSFERS, params={"after": key, "limit": 1, "since": "2020-01-01T00:00:00Z"}).json()
    assert ([each["id"] for each in page["workflows"]], page["next"]) == ([f"{key}-1"], f"{key}-1")
    steps = http.get(f"{run}/history?first=1").json()["result"]
    assert (steps[0]["step"], steps[0]["arguments"], steps[0]["outcome"]) == (1, {"amount": 101}, "failed")

    http.post(f"/v1/entities/Account/{order['source']}/deposit", json={"amount": 1}).raise_for_status()
    assert error_of(http.post(f"{run}/retry", json={"from_step": 99}), 409)["type"] == "CannotRetry"
    error_of(http.post(f"{run}/retry", json={"from_step": True}), 400)
    error_of(http.get(TRANSFERS, params={"limit": 0}), 400)
    assert http.post(f"{run}/retry").json() == {"result": True}
    assert http.get(f"{run}/result").json() == {"result": 0}
    assert [http.post(f"{run}/{what}").json()["result"] for what in ("accept", "delete", "delete")] == [
        False,
        True,
        False,
    ]
