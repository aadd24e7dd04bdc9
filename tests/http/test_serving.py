"""The commands that serve the port: `run`, with and without workers, and `proxy`."""

from concurrent.futures import ThreadPoolExecutor

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.serving import ANY_PORT, client_for, error_of, shop, wait_until_ready
from tests.support.waiting import wait_for

ALICE = "/v1/entities/Account/alice"


def messages_by_region(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = [each for family in families for each in family.samples]
    return {s.labels["region"]: s.value for s in samples if s.name == "streamshard_messages_total"}


def test_metrics_count_messages(http, key):
    (before,) = messages_by_region(http).values()
    http.post(f"/v1/entities/Account/{key}/deposit", json={"amount": 1})
    wait_for(lambda: sum(messages_by_region(http).values()) > before)


def test_proxy_hosts_no_shards_and_routes_requests(served, key):
    proxy = served.regions.spawn("proxy", served.regions.app, *ANY_PORT, env={"STREAMSHARD_HTTP_TOKEN": "s3"})
    path = f"/v1/entities/Account/{key}/deposit"
    with client_for(proxy) as http, ThreadPoolExecutor() as pool:
        for headers in ({}, {"authorization": "Bearer s"}):
            refused = http.post(path, json={"amount": 1}, headers=headers)
            assert error_of(refused, 401)["type"] == "Unauthorized"
            assert refused.headers["www-authenticate"] == "Bearer"
        statuses = [http.get(each).status_code for each in ("/metrics", "/v1/cluster", "/readyz", "/")]
        assert statuses == [401, 401, 200, 200]
        http.headers["authorization"] = "Bearer s3"
        assert http.post(path, json={"amount": 5}).json() == {"result": 5}
        cluster = served.http.get("/v1/cluster").json()
        assert proxy.pid in [each["pid"] for each in cluster["proxies"]]
        assert [region["pid"] for region in cluster["regions"]] == [served.process.pid]
        home = http.get(f"/v1/cluster/homes/Account/{key}").json()
        assert home["shard"] == served.regions.kafka.partition_for(key, 4)
        assert home["region"] == cluster["regions"][0]["name"]
        transfer = f"/v1/workflows/transfer/{key}"
        order = {"source": key, "target": f"{key}-b", "amount": 1, "reviewed": True}
        cut_short = pool.submit(http.post, f"{transfer}?timeout=1h", json=order)
        wait_for(lambda: served.http.get(transfer).status_code == 200)
        assert proxy.stop() == 0
        assert "Idempotency-Key" in error_of(cut_short.result(), 504)["message"]
    assert proxy.pid not in [each["pid"] for each in served.http.get("/v1/cluster").json()["proxies"]]


def test_server_with_no_shards_yet_is_alive_sheds_load_and_loses_nothing(broker, app_name, tmp_path):
    with (
        shop(broker.address, tmp_path, app_name, http_max_requests=1) as regions,
        ThreadPoolExecutor() as pool,
    ):
        waiting = regions.start(*ANY_PORT, "--min-regions", "2")
        with client_for(waiting) as http:
            assert (http.get("/healthz").status_code, http.get("/readyz").status_code) == (200, 503)

            def deposit(id, timeout):
                path, headers = f"{ALICE}/deposit?timeout={timeout}", {"idempotency-key": id}
                return http.post(path, json={"amount": 5}, headers=headers)

            wait_for(lambda: deposit("first", "50ms").status_code == 504)
            calls = [pool.submit(deposit, "second", "100s") for _ in range(2)]
            (shed,) = wait_for(lambda: [call for call in calls if call.done()])
            assert error_of(shed.result(), 503)["type"] == "Overloaded"
            assert shed.result().headers["retry-after"] == "1"
            assert http.get("/healthz").status_code == 200
            regions.start("--min-regions", "2")
            calls.remove(shed)
            assert calls[0].result().json() == {"result": 10}
            assert deposit("first", "100s").json() == {"result": 5}
            wait_until_ready(http)


def test_workers_share_one_port_which_outlives_any_of_them(broker, app_name, tmp_path):
    with shop(broker.address, tmp_path, app_name) as regions:
        supervisor = regions.start(*ANY_PORT, "--workers", "2")
        with client_for(supervisor, limits=httpx.Limits(max_keepalive_connections=0)) as http:
            # Readiness comes and goes while the workers share out the shards.
            wait_for(lambda: http.get("/readyz").json() == {"ok": True, "workers": ["ready", "ready"]})
            assert len(messages_by_region(http)) == 2
            assert http.post(f"{ALICE}/deposit", json={"amount": 1}).json() == {"result": 1}
            worker = supervisor.workers()[0]
            worker.kill()
            wait_for(lambda: worker not in supervisor.workers())
            assert http.post(f"{ALICE}/deposit?timeout=100s", json={"amount": 1}).json() == {"result": 2}
        assert supervisor.stop() == 0
