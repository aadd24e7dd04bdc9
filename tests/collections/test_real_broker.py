"""One collection's way from a real region to every reader: HTTP, both clients, commands and plain Avro."""

import asyncio
import io
import json
from contextlib import closing
from functools import partial

import fastavro
import jsonschema
import openapi_spec_validator

from streamshard import AsyncClient
from streamshard.clock import SystemClock
from streamshard.kafka import connect
from streamshard.kafka.scan import scan
from tests.support.invoking import invoke
from tests.support.regions import Regions
from tests.support.serving import ANY_PORT, client_for, error_of, wait_until_ready

ANN = "/v1/entities/Reader/ann"
VISITS = [*range(5), *range(1105, 1110)]


def test_items_reach_every_reader_with_a_region_and_without(broker, tmp_path, app_name):
    run = partial(invoke, brokers=broker.address)

    async def visits():
        async with AsyncClient(app_name, broker.address) as client:
            return [number for _, number in await client.items("Reader", "ann", "visits")]

    def check_readers():
        assert asyncio.run(visits()) == VISITS
        rows = run(
            "state",
            "items",
            app_name,
            "Reader",
            "ann",
            "shelf",
            "--stop",
            '["b"]',
            "--reverse",
            "--limit",
            1,
            "--json",
        )
        assert rows.rows == [{"key": ["a", 1108], "value": "t1108"}]

    with Regions(
        "tests.support.library:app", broker.address, tmp_path, env={"LIBRARY_APP": app_name}
    ) as regions:
        process = regions.start(*ANY_PORT, state="a")
        with client_for(process) as http:
            wait_until_ready(http)
            assert http.post(f"{ANN}/borrow", json={"count": 1110}).status_code == 200
            assert http.post(f"{ANN}/forget", json={"start": 5, "stop": 1105}).json() == {"result": 1100}
            assert http.post(f"{ANN}/fees").json() == {"result": "552.50"}
            check_http(http)
        check_readers()
        assert process.stop() == 0
        check_readers()
        assert read_as_the_manual_says(broker, app_name) == VISITS
        verified = regions.command("replay", regions.app, "--verify", "--state-dir", tmp_path / "a")
        assert verified.returncode == 0, verified.stderr


def check_http(http):
    for reverse, expected in (("false", VISITS), ("true", VISITS[::-1])):
        found, following = [], {}
        while following is not None:
            page = http.get(
                f"{ANN}/items/visits", params={"limit": 4, "reverse": reverse, **following}
            ).json()
            found, following = found + [item["value"] for item in page["items"]], page["next"]
        assert found == expected
    document = http.get("/openapi.json").json()
    openapi_spec_validator.validate(document)
    for path in ("/items/loans", ""):
        answer = document["paths"]["/v1/entities/Reader/{key}" + path]["get"]["responses"]["200"]
        jsonschema.validate(http.get(ANN + path).json(), answer["content"]["application/json"]["schema"])
    assert "loans" in error_of(http.get(f"{ANN}/items/loan"), 404)["message"]
    for query in ("start=x", "limit=1001", "reverse=1", "stop=1.5"):
        assert query.partition("=")[0] in error_of(http.get(f"{ANN}/items/loans?{query}"), 400)["message"]


def read_as_the_manual_says(broker, app_name):
    """With nothing of streamshard's but its Kafka client."""

    def table(topic, partitions):
        batches = scan(
            kafka, SystemClock(), [(f"{app_name}.{topic}", number) for number in range(partitions)]
        )
        latest = {record.key(): record.value() for batch in batches for record in batch.records}
        return {key: value for key, value in sorted(latest.items()) if value is not None}

    def decode(value):
        schema = json.loads(schemas[b"schema/" + value[2:10].hex().encode()])
        return fastavro.schemaless_reader(io.BytesIO(value[10:]), schema)

    with closing(connect(broker.address, {})) as kafka:
        schemas, states, engine = table("schemas", 1), table("Reader.changelog", 2), table("engine", 2)
    assert list(states) == [b"ann"]
    segments, prefix, found = decode(states[b"ann"])["visits"]["segments"], b"\x01vReader\0\0\x03ann", []
    for key, value in engine.items():
        if key.startswith(prefix):
            number, position = int.from_bytes(key[len(prefix) :][:8]), key[len(prefix) + 8 :]
            if [each for each in segments if each["start"] <= position][-1]["number"] == number:
                found.append((position, decode(value)["value"]))
    return [value for _, value in sorted(found)]
