"""Commands that serve HTTP on a loopback port of their own choice, and clients for them."""

import re

import httpx

from tests.support.regions import PATIENCE_S, Regions
from tests.support.waiting import wait_for

ANY_PORT = ("--http", "127.0.0.1:0")


def shop(brokers, directory, name, **settings):
    return Regions("tests.support.shop:app", brokers, directory, env={"SHOP_APP": name}, settings=settings)


def client_for(process, announcement="dashboard at http://", **options):
    process.wait_for_log(announcement)
    port = wait_for(lambda: re.search(re.escape(announcement) + r"\S+:(\d+)/", process.log))[1]
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE_S, trust_env=False, **options)


def wait_until_ready(http):
    wait_for(lambda: http.get("/readyz").status_code == 200, PATIENCE_S, "/readyz to pass")


def error_of(response, status):
    __tracebackhide__ = True
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    assert "traceback" not in response.text.lower()
    return response.json()["error"]


def depot(brokers, directory, name, shards=4, **settings):
    env = {
        "DEPOT_APP": name,
        "DEPOT_SHARDS": str(shards),
        "DEPOT_DATABASE": f"sqlite:///{directory}/depot.db",
    }
    return Regions("tests.support.depot:app", brokers, directory, env=env, settings=settings)
