"""Real regions, a real broker and a real PostgreSQL."""

import threading
from concurrent.futures import ThreadPoolExecutor

from fastapi.testclient import TestClient

from benchmarks.harness import postgres as server
from streamshard import Client
from streamshard.examples import orders as example
from tests.support.orders import declare
from tests.support.regions import Regions
from tests.support.waiting import wait_for

KEYS = [f"k{number}" for number in range(20)]


def keep_adding(client, order, stop):
    rounds = 0
    while not stop.wait(0.02):
        for key in KEYS:
            client.send(order.add(key, 1), wait=False)
        client.flush()
        rounds += 1
    return rounds


def test_rows_are_exact_through_a_frozen_region_a_kill_and_an_outage(
    broker, app_name, tmp_path, postgres, pg
):
    app, order = declare(pg.url, app_name, sink=True, shards=4)
    env, stop = {"ORDERS_APP": app_name, "ORDERS_URL": pg.url}, threading.Event()
    settings = {"session_timeout": 2, "transaction_timeout": 5}

    def wait_for_progress():
        least = "SELECT coalesce(min(total), 0) FROM orders"
        before = pg("SELECT coalesce(max(total), 0) FROM orders")
        wait_for(lambda: pg(least) > before, 120)

    with Regions("tests.support.orders:app", broker.address, tmp_path, env=env, settings=settings) as regions:
        first, second = regions.start(state="a"), regions.start(state="b")
        regions.wait_until_hosted(app_name, first, second)
        pg(
            "CREATE FUNCTION back() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'back'; END $$",
            "CREATE TRIGGER t BEFORE UPDATE ON orders FOR EACH ROW WHEN (new.total < old.total) "
            "EXECUTE FUNCTION back()",
        )
        with Client(app, brokers=broker.address) as client, ThreadPoolExecutor(1) as pool:
            load = pool.submit(keep_adding, client, order, stop)
            try:
                wait_for_progress()
                first.freeze()
                wait_for_progress()
                wait_for_progress()
                first.thaw()
                regions.wait_until_hosted(app_name, first, second)
                postgres.stop()
                assert client.call(order.add("during", 10**6)) == 10**6
                wait_for(lambda: "The database failed" in regions.command("status", app_name).stdout)
                first.kill()
                assert second.stop() == 0
            finally:
                stop.set()
                postgres.stop()
                postgres.start()
            rounds = load.result()
        assert regions.start("--until-idle", state="a").wait() == 0
        assert all(server.PASSWORD not in process.log for process in regions.processes)
    assert dict(pg('SELECT "key", total FROM orders')) == dict.fromkeys(KEYS, rounds) | {"during": 10**6}
    appended = pg('SELECT "order", total FROM steps WHERE "order" <> \'during\'')
    assert sorted(appended) == sorted((key, total) for key in KEYS for total in range(1, rounds + 1))


def test_the_example_changes_orders_through_entities_and_finds_them_in_the_mirror(
    broker, tmp_path, pg, monkeypatch
):
    monkeypatch.setenv("DATABASE_URL", pg.url)
    monkeypatch.setenv("STREAMSHARD_BROKERS", broker.address)
    with Regions("streamshard.examples.orders:app", broker.address, tmp_path) as regions:
        regions.wait_until_hosted("orders", regions.start())
        with TestClient(example.api) as http:
            for order, price in [("a", "120.50"), ("a", "120.50"), ("b", "7"), ("c", "300")]:
                line, headers = {"product": "tea", "price": price}, {"Idempotency-Key": "once"}
                assert http.post(f"/orders/{order}/lines", json=line, headers=headers).json() == price
            http.post("/orders/c/close")
            assert http.post("/orders/c/lines", json=line).status_code == 409
            wait_for(lambda: http.get("/orders?over=100").json() == {"a": "120.50"})
