"""What a client does with bad input, no region, or a Kafka that refuses it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pytest

from streamshard import (
    AsyncClient,
    Call,
    Client,
    ConfigurationError,
    InvalidValue,
    StreamshardError,
    Unavailable,
)
from streamshard.kafka import connect
from tests.support import savings as apps
from tests.support.regions import committed
from tests.support.waiting import wait_for


@pytest.fixture
def savings(tmp_path):
    return apps.install(tmp_path)


@pytest.fixture
def memory(savings):
    return f"memory://{savings.name}"


@pytest.fixture
def inbox(savings, memory):
    with closing(connect(memory)) as kafka:
        yield lambda: committed(kafka, f"{savings.name}.Account")


BAD = {
    "empty key": (lambda c, a: c.send(a.deposit("", 1)), "key is empty"),
    "key not text": (lambda c, a: c.send(a.deposit(7, 1)), "key must be text"),
    "long key": (lambda c, a: c.send(a.deposit("k" * 1_025, 1)), "1,025 bytes, and the limit is 1,024"),
    "wrong type": (lambda c, a: c.send(a.deposit("k", "5")), "amount"),
    "large": (lambda c, a: c.send(a.describe("k", "x" * 1_000_000)), "the limit is 1,000,000"),
    "not a call": (lambda c, a: c.send(a.deposit), "Expected a call"),
    "long id": (lambda c, a: c.send(a.deposit("k", 1), id="i" * 257), "message id"),
    "no zone": (lambda c, a: c.send(a.deposit("k", 1), at=datetime(2040, 1, 1)), "zone"),
    "negative delay": (lambda c, a: c.send(a.deposit("k", 1), delay=-1), "delay"),
    "no time": (lambda c, a: c.call(a.deposit("k", 1), timeout=0), "timeout"),
    "not JSON": (lambda c, a: c.send(Call.named("Account", "deposit", "k", {"amount": object()})), "amount"),
    "read of no key": (lambda c, a: c.read(a, ""), "key is empty"),
}


@pytest.mark.parametrize(("action", "message"), BAD.values(), ids=BAD)
def test_bad_input_is_refused_and_nothing_is_sent(savings, memory, inbox, action, message):
    async def asynchronously():
        async with AsyncClient(savings.app, memory) as client:
            await action(client, savings.Account)

    with Client(savings.app, memory) as client, pytest.raises(InvalidValue, match=message):
        action(client, savings.Account)
    with pytest.raises(InvalidValue, match=message):
        asyncio.run(asynchronously())
    assert inbox() == []


def test_unknown_app_and_unknown_type_are_named(savings, memory):
    with pytest.raises(ConfigurationError, match=f"no app named {savings.name}"):
        Client(savings.name, memory)
    with Client(savings.app, memory) as client:
        for action in (lambda: client.send(Call.named("Acount", "x", "k")), lambda: client.list("Acount")):
            with pytest.raises(ConfigurationError, match=r"no type named 'Acount'\. Did you mean Account"):
                action()


def test_client_reads_the_variables_and_the_file_of_the_command_line(savings, memory, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMSHARD_BROKERS", memory)
    (tmp_path / "strict.toml").write_text("create_topics = false")
    with pytest.raises(ConfigurationError, match="create_topics is off"):
        Client(savings.app, config=tmp_path / "strict.toml")
    with pytest.raises(ConfigurationError, match="acks cannot be set"):
        Client(savings.app, config={"kafka": {"acks": "1"}})
    Client(savings.app).close()
    Client(savings.name, memory).close()


def test_call_with_no_region_times_out_and_stays_in_the_inbox(savings, memory, inbox):
    with Client(savings.app, memory) as client:
        with pytest.raises(TimeoutError, match="Is a region running"):
            client.call(savings.Account.deposit("alice", 1), timeout=0.05)
        assert client.read(savings.Account, "alice") is None
    assert [record.key() for record in inbox()] == [b"alice"]


def test_closing_wakes_the_callers_and_ends_the_threads(savings, memory, inbox):
    before = set(threading.enumerate())
    client = Client(savings.app, memory)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(client.call, savings.Account.deposit("alice", 1), timeout=200)
        wait_for(inbox)
        client.close()
        with pytest.raises(StreamshardError, match="closed while it waited"):
            waiting.result()
    with pytest.raises(StreamshardError, match="client is closed"):
        client.send(savings.Account.deposit("alice", 1))
    client.close()
    assert set(threading.enumerate()) <= before


def test_closing_an_async_client_wakes_its_callers(savings, memory, inbox):
    async def scenario():
        async with AsyncClient(savings.app, memory) as client:
            waiting = asyncio.create_task(client.call(savings.Account.deposit("alice", 1), timeout=200))
            await asyncio.to_thread(wait_for, inbox)
        with pytest.raises(StreamshardError, match="closed while it waited"):
            await waiting
        with pytest.raises(StreamshardError, match="client is closed"):
            await client.send(savings.Account.deposit("alice", 1))

    asyncio.run(scenario())


def test_async_calls_time_out_each_at_its_own_deadline_and_free_their_room(savings, memory, monkeypatch):
    monkeypatch.setattr("streamshard.client.dispatcher.MAX_WAITING", 3)

    async def scenario():
        async with AsyncClient(savings.app, memory) as client:

            def call(timeout):
                return asyncio.create_task(client.call(savings.Account.deposit("a", 1), timeout=timeout))

            with pytest.raises(TimeoutError):
                await call(0.5)
            patient, later, sooner = call(200), call(0.2), call(0.05)
            for hurried in (sooner, later):
                with pytest.raises(TimeoutError, match="Is a region running"):
                    await hurried
            others = [call(200), call(200)]
            with pytest.raises(Unavailable, match="too many messages outstanding"):
                await call(0.05)
            signal = asyncio.create_task(client.send(savings.Account.deposit("a", 1)))
            await asyncio.sleep(0)
            assert patient.cancel()
            await signal
            assert not any(other.done() for other in others)
        await asyncio.gather(*others, return_exceptions=True)

    asyncio.run(scenario())


def test_async_client_says_so_on_a_second_event_loop(savings, memory):
    client = AsyncClient(savings.app, memory)
    asyncio.run(client.send(savings.Account.deposit("alice", 1)))
    with pytest.raises(StreamshardError, match="another event loop"):
        asyncio.run(client.send(savings.Account.deposit("alice", 1)))
    asyncio.run(client.close())


def test_async_signals_keep_their_order_through_a_small_queue(savings, broker):
    async def scenario():
        config = {"kafka": {"queue.buffering.max.messages": 1_000}}
        async with AsyncClient(savings.app, broker.address, config=config) as client:
            calls = [Call.named("Account", "deposit", "alice", {"amount": n}) for n in range(3_500)]
            await asyncio.gather(*(client.send(call, wait=False) for call in calls))
        return [call.encode() for call in calls]

    sent = asyncio.run(scenario())
    with closing(connect(broker.address)) as kafka:
        assert [record.value() for record in committed(kafka, f"{savings.name}.Account")] == sent


def test_signal_that_kafka_refuses_is_reported_by_send_flush_or_close(savings, broker):
    topic, large = f"{savings.name}.Account", savings.Account.describe("alice", "x" * 5_000)

    def refused():
        return pytest.raises(InvalidValue, match=f"too large for {topic}")

    def is_refused():
        try:
            client.send(large)
        except InvalidValue:
            return True
        return False

    async def asynchronously():
        client = AsyncClient(savings.name, broker.address)
        with refused():
            await client.send(large)
        await client.send(large, wait=False)
        with refused():
            await client.flush()
        await client.flush()
        await client.send(large, wait=False)
        with refused():
            await client.close()

    client = Client(savings.app, broker.address)
    with closing(connect(broker.address)) as kafka:
        kafka.admin.set_config(topic, {"max.message.bytes": "1000"})
    wait_for(is_refused)
    client.send(large, wait=False)
    with refused():
        client.flush()
    client.flush()
    client.send(large, wait=False)
    with refused():
        client.close()
    asyncio.run(asynchronously())
