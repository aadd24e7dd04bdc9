"""A port whose Kafka is away."""

import time
from contextlib import closing

from streamshard.kafka import connect
from tests.support.regions import committed
from tests.support.serving import ANY_PORT, client_for, error_of, shop
from tests.support.waiting import wait_for


def test_requests_get_503_and_have_no_effect_until_kafka_is_back(own_broker, app_name, tmp_path):
    def send(key):
        return http.post(f"/v1/entities/Account/{key}/deposit/send", json={"amount": 1})

    with shop(own_broker.address, tmp_path, app_name) as regions:
        with client_for(regions.spawn("proxy", regions.app, *ANY_PORT)) as http:
            assert send("before").status_code == 202
            time.sleep(0.1)  # For that long, an answer vouches for Kafka.
            own_broker.kill()
            for refused in (send("during"), http.get("/v1/entities/Account/during")):
                assert "was not sent" in error_of(refused, 503)["message"]
                assert refused.headers["retry-after"] == "1"
            assert http.get("/v1/app").status_code == 200
            own_broker.start()
            wait_for(lambda: send("after").status_code == 202, 100)
        with closing(connect(own_broker.address)) as kafka:
            keys = {record.key() for record in committed(kafka, f"{app_name}.Account")}
    assert keys == {b"before", b"after"}
