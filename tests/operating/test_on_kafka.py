"""The runbooks, the commands, the routes and the deadline of an erasure, beside a real region."""

import asyncio
import os
import re
import secrets
import shlex
import uuid
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from streamshard import AsyncClient, Call, Client, RepairConflict
from streamshard.kafka import TopicSpec
from streamshard.kafka.protocol import OutOfRange
from tests.support.invoking import invoke
from tests.support.regions import ROOT, Regions, committed
from tests.support.serving import ANY_PORT, client_for, error_of, wait_until_ready
from tests.support.waiting import wait_for

ERASE_WITHIN_S = 16


@contextmanager
def running(broker, directory, **settings):
    """The app's module is copied, so that this process can import it under the app's name too."""
    name = f"t_operating_{uuid.uuid4().hex[:8]}"
    source = (ROOT / "tests/support/customers.py").read_text()
    (directory / f"{name}.py").write_text(source.replace('"customers"', repr(name)))
    with Regions(f"{name}:app", broker.address, directory, settings=settings) as regions:
        regions.kafka.admin.create([TopicSpec(f"{name}-orders", 2)])
        process = regions.start(*ANY_PORT, state="state")
        with client_for(process) as http:
            wait_until_ready(http)
            with Client(name, broker.address) as client:
                yield SimpleNamespace(
                    name=name, regions=regions, http=http, client=client, directory=directory
                )
        assert "Traceback" not in process.log


@pytest.fixture(scope="module")
def shop(broker, tmp_path_factory):
    with running(broker, tmp_path_factory.mktemp("shop")) as started:
        yield started


@pytest.fixture
def run(broker, shop, monkeypatch):
    monkeypatch.chdir(shop.directory)
    monkeypatch.syspath_prepend(shop.directory)
    return partial(invoke, brokers=broker.address)


def message(operation, key, **arguments):
    return Call.named("Customer", operation, key, arguments)


def test_runbooks_run_as_written(shop, run):
    (shop.directory / "customers.csv").write_text("id,credit\nc-1,10\nc-2,20\n")
    for key in ("bob", "eve"):
        shop.client.send(message("deposit", key, amount=-1))
        shop.client.call(message("deposit", key, amount=0))
    said = {}
    for page in ("repairs.md", "erasing.md"):
        for line in re.findall(
            r"^\$ streamshard (.*)", (ROOT / "docs" / page).read_text("utf-8"), re.MULTILINE
        ):
            result = run(*shlex.split(line.replace(" shop", f" {shop.name}")))
            assert result.code == 0, (line, result)
            said[page, line.partition(" shop")[0]] = result.out + result.err
    assert "paused: Customer" in said["repairs.md", "status"]
    assert "balance: 700 -> 70" in said["repairs.md", "state set"]
    assert re.findall(r" (set|delete|erase) ", said["repairs.md", "state repairs"]) == [
        "set",
        "set",
        "delete",
    ]
    assert re.findall(r" (set|delete|erase) ", said["erasing.md", "state repairs"]) == ["erase"]
    assert "Discarded 1 dead letter" in said["repairs.md", "dead-letters discard"]
    balances = [shop.client.read("Customer", key)["balance"] for key in ("bob", "eve", "c-1", "c-2")]
    assert balances == [5, 0, 10, 20]


def test_commands_that_destroy_need_yes_and_mistakes_change_nothing(shop, run):
    shop.client.call(message("deposit", "kept", amount=3))
    shop.client.send(message("deposit", "kept", amount=-3))
    before = shop.client.read("Customer", "kept")
    for words in (
        ["state", "delete", shop.name, "Customer", "kept"],
        ["state", "erase", shop.name, "Customer", "kept"],
    ):
        refused = run(*words)
        assert (refused.code, "--yes" in refused.err) == (2, True)
    assert "discard 1 dead letter" in run("dead-letters", "discard", shop.name, "--key", "kept").err
    setting = partial(run, "state", "set", f"{shop.name}:app", "Customer", "kept")
    assert (setting('{"balance": "x"}').code, setting("[1]").code) == (2, 2)
    conflict = setting('{"balance": 1}', "--if", '{"balance": 2}')
    assert (conflict.code, "has balance = 3" in conflict.err) == (1, True)
    assert run("dead-letters", "redrive", shop.name, "--args", '{"amount": 1}').code == 2
    typo = run("dead-letters", "redrive", shop.name, "--key", "kept", "--args", '{"amout": 1}')
    assert (typo.code, "Did you mean amount?" in typo.out) == (3, True)
    assert shop.client.read("Customer", "kept") == before
    assert len(run("dead-letters", "discard", shop.name, "--key", "kept", "--yes", "--json").rows) == 1


def test_erasure_that_times_out_names_the_lock_and_still_happens(shop, run):
    client = shop.client
    assert run("workflow", "start", shop.name, "hold", "h-1", '{"key": "locked"}').code == 0
    wait_for(lambda: client.status("Customer", "locked").locked_by)
    waited = run("state", "erase", shop.name, "Customer", "locked", "--yes", "--timeout", "1s")
    assert (waited.code, "locked by the workflow hold 'h-1'" in waited.err) == (1, True)
    assert run("workflow", "notify", shop.name, "hold", "h-1", "go", "null").code == 0
    wait_for(lambda: [each.action for each in client.repairs("Customer", "locked")] == ["erase"])
    assert client.read("Customer", "locked") is None


@pytest.mark.parametrize("form", ["--json", "--csv"])
def test_what_state_list_prints_loads_back(shop, run, form):
    fields = {"email": "=x", "rate": "0.10", "born": "2000-01-02", "address": {"city": "Bern"}}
    shop.client.repair("Customer", "listed", fields)
    shop.client.repair("Customer", "plain", {"balance": -5})
    before = dict(shop.client.list("Customer"))
    (shop.directory / "listed").write_text(run("state", "list", shop.name, "Customer", form).out)
    shop.client.repair("Customer", "listed", {"email": "", "born": None})
    shop.client.delete("Customer", "plain")
    loaded = run("state", "load", f"{shop.name}:app", "Customer", "--file", "listed")
    assert (loaded.code, "its items are not loaded" in loaded.err) == (0, True), loaded
    assert {key: shop.client.read("Customer", key) for key in before} == before
    assert [each.file for each in shop.client.repairs("Customer", "plain")][-1] == "listed"


def test_routes_pause_repair_erase_and_measure(shop, run):
    http, path = shop.http, "/v1/repairs/Customer/a%2Fb"
    assert [each["name"] for each in http.post("/v1/pause", json={}).json()["paused"]] == [""]
    shop.client.send(message("deposit", "a/b", amount=2))
    with closing(shop.regions.kafka.producer()) as producer:
        producer.write((f"{shop.name}-orders", b'{"amount": 4}', None, 0, None))
        producer.flush(30)
    assert run("state", "set", shop.name, "Till", "queued", '{"total": 1}', "--json").rows == [
        {"queued": True}
    ]
    assert http.get("/v1/cluster").json()["paused"][0]["by"] == "http"
    error_of(http.get("/v1/entities/Customer/a%2Fb"), 404)
    assert http.post("/v1/resume", json={}).json() == {"paused": []}
    wait_for(lambda: shop.client.read("Till", "shop") == {"total": 4})
    assert shop.client.read("Till", "queued") == {"total": 1}

    body = {"fields": {"rate": 0.1}, "expect": {"balance": 2}, "by": "kim"}
    assert http.post(f"{path}/set", json=body).json() == {
        "created": False,
        "before": {"rate": "0"},
        "after": {"rate": "0.1"},
    }
    error_of(http.post(f"{path}/set", json=body | {"expect": {"balance": 3}}), 409)
    error_of(http.post(f"{path}/set", json={"fields": {"rate": []}}), 400)
    error_of(http.post("/v1/pause", json={"type": "Nobody"}), 404)
    error_of(http.get("/v1/top?seconds=nan"), 400)
    assert [each["by"] for each in http.get(path).json()["repairs"]] == ["kim"]
    assert http.post(f"{path}/delete", json={}).json() == {"deleted": True}
    assert http.post(f"{path}/erase", json={}).json()["obstacles"] == []
    assert len(http.get("/v1/top?seconds=0.1").json()["regions"]) == 1

    for key in ("mended", "given-up"):
        shop.client.send(message("deposit", key, amount=-1))
        shop.client.read("Customer", key)
    assert (
        http.post("/v1/dead-letters/redrive", json={"key": "mended", "args": {"amount": 1}}).json()["sent"]
        == 1
    )
    assert http.post("/v1/dead-letters/discard", json={"key": "given-up"}).json() == {"discarded": 1}
    error_of(http.post("/v1/dead-letters/discard", json={}), 400)
    assert {"/v1/pause", "/v1/top", "/v1/repairs/{type}/{key}/erase"} <= http.get("/openapi.json").json()[
        "paths"
    ].keys()


def test_async_client_has_the_same_methods(shop, broker):
    async def main():
        async with AsyncClient(shop.name, broker.address) as client:
            assert len(await client.pause("Till")) == 1
            assert await client.resume() == []
            await client.repair("Till", "async", {"total": 1})
            with pytest.raises(RepairConflict):
                await client.repair("Till", "async", {"total": 1}, expect={"total": 0})
            assert await client.delete("Till", "async")
            assert [each.action async for each in client.repairs("Till", "async")] == ["set", "delete"]
            assert not (await client.erase("Till", "async")).existed
            assert (await client.top(0.1)).silent == []

    asyncio.run(main())


def test_old_bytes_leave_the_topics_and_the_files_of_broker_and_stores(broker, tmp_path):
    key, email = secrets.token_urlsafe(15), secrets.token_urlsafe(15)
    with running(broker, tmp_path, erase_within=ERASE_WITHIN_S) as shop:
        client, kafka = shop.client, shop.regions.kafka

        topics = [topic for topic in kafka.admin.list_topics() if topic.startswith(f"{shop.name}.")]

        def is_clean(topic):
            try:
                return not _holds(committed(kafka, topic), key, email)
            except OutOfRange:  # Its start was deleted during the read, which therefore proves nothing.
                return False

        def on_disk():
            folders = {"store": tmp_path / "state"}
            if broker.data_dir:
                folders |= {each.name: each for each in Path(broker.data_dir, "logs").glob(f"{shop.name}.*")}
            return {
                name
                for name, folder in folders.items()
                if any(key.encode() in data or email.encode() in data for data in _files(folder))
            }

        shard_of = client.core.shard_of
        neighbour = next(f"other-{n}" for n in range(6, 99) if shard_of(f"other-{n}") == shard_of(key))
        for number in range(6):
            client.send(message("deposit", f"other-{number}", amount=-1))
        client.call(message("register", key, email=email), id=email)
        client.call(message("remind", key, text=email, after_s=3_600))
        client.send(message("deposit", key, amount=-1, memo=email))
        client.send(message("deposit", neighbour, amount=-1))  # It stays open, in the same segment.
        client.call(message("deposit", neighbour, amount=0))
        for name in ("Customer", "Customer.changelog", "engine", "dead-letters"):
            wait_for(lambda name=name: not is_clean(f"{shop.name}.{name}"), what=f"traces in {name}")
        client.erase("Customer", "someone-else")  # From now on the stores are flushed often.
        wait_for(lambda: "store" in on_disk(), what="traces in a store")
        assert client.erase("Customer", key).obstacles == []
        wait_for(lambda: not on_disk(), 4 * ERASE_WITHIN_S, what="the files to go")
        for topic in topics:
            wait_for(partial(is_clean, topic), 4 * ERASE_WITHIN_S, what=f"the traces in {topic} to go")
    letters = invoke("dead-letters", "list", shop.name, "--json", brokers=broker.address).rows
    expected = [neighbour, *(f"other-{number}" for number in range(6))]
    assert sorted(letter["key"] for letter in letters) == sorted(expected)


def _holds(records, *texts):
    return any(text in repr((each.key(), each.value(), each.headers())) for each in records for text in texts)


def _files(directory):
    for folder, _, names in os.walk(directory):
        for name in names:
            if name.partition(".")[2].startswith(("index", "timeindex")):
                continue  # Only offsets, in large sparse files.
            with suppress(FileNotFoundError):
                yield Path(folder, name).read_bytes()
