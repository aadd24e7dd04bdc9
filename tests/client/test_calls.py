"""Both clients, against a real region on the real broker."""

import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest

from streamshard import AsyncClient, Call, Client, OperationError
from tests.support import savings as apps
from tests.support.waiting import wait_for

PATIENCE_S = 120


@pytest.fixture(scope="module")
def savings(broker, tmp_path_factory):
    with apps.running(broker, tmp_path_factory.mktemp("savings")) as module:
        yield module


@pytest.fixture(scope="module")
def client(savings, broker):
    with Client(savings.app, broker.address) as opened:
        yield opened


@pytest.fixture
def key(app_name):
    return app_name


def test_call_gets_the_result_or_the_error(savings, client, key):
    account = savings.Account
    client.send(account.deposit(key, 100))
    assert client.call(account.deposit(key, 5)) == 105
    assert str(client.call(account.describe(key, "rainy day", Decimal("1.50")))) == "1.50"
    with pytest.raises(savings.Overdrawn, match="insufficient funds"):
        client.call(account.withdraw(key, 106))
    with pytest.raises(OperationError) as raised:
        client.call(account.share(key, 0))
    assert raised.value.type_name == "ZeroDivisionError"
    assert "self.balance // ways" in raised.value.traceback


def test_client_with_only_the_name_needs_none_of_the_code(savings, broker, key):
    with Client(savings.name, broker.address) as named:
        named.send(Call.named("Account", "deposit", key, {"amount": 5}))
        assert named.call(Call.named("Account", "describe", key, {"note": "n", "rate": "0.25"})) == "0.25"
        state = {"balance": 5, "rate": "0.25", "note": "n"}
        assert named.read("Account", key) == state
        assert dict(named.list("Account"))[key] == state
        with pytest.raises(OperationError, match="deposet"):
            named.call(Call.named("Account", "deposet", key))
        with pytest.raises(OperationError, match="amount"):
            named.call(Call.named("Account", "deposit", key, {"amount": "five"}))


def test_threads_share_a_client_and_each_gets_its_own_replies(savings, client, key):
    def deposit(thread):
        own = [client.call(savings.Account.deposit(f"{key}-{thread}", thread)) for _ in range(5)]
        return own, client.call(savings.Account.deposit(key, 1))

    with ThreadPoolExecutor(8) as pool:
        own, shared = zip(*pool.map(deposit, range(1, 9)), strict=True)
    assert list(own) == [[thread * n for n in range(1, 6)] for thread in range(1, 9)]
    assert sorted(shared) == list(range(1, 9))


def test_read_sees_every_call_that_has_returned(savings, client, key):
    assert client.read(savings.Account, key) is None
    for total in range(1, 6):
        client.call(savings.Account.deposit(key, 1))
        assert client.read(savings.Account, key).balance == total
    assert dict(client.list(savings.Account))[key].balance == 5
    client.call(savings.Account.close(key))
    assert client.read(savings.Account, key) is None
    assert key not in dict(client.list(savings.Account))


def test_call_that_timed_out_is_safe_to_repeat_with_its_id(savings, client, key):
    # The region may answer even within a millisecond, and the repeat must be right either way.
    try:
        first = client.call(savings.Account.deposit(key, 5), id="once", timeout=0.001)
    except TimeoutError:
        first = 5
    assert (first, client.call(savings.Account.deposit(key, 5), id="once")) == (5, 5)
    assert client.call(Call.named("Account", "deposit", key, {"amount": 5}), id="once") == 5
    assert client.read(savings.Account, key).balance == 5


def test_busy_entity_times_out_and_can_still_be_read_and_asked(savings, client, key):
    client.call(savings.Account.deposit(key, 1))
    client.send(savings.Account.stall(key))
    with pytest.raises(TimeoutError, match="may still take effect"):
        client.call(savings.Account.deposit(key, 1), timeout=timedelta(milliseconds=100))
    status = client.status(savings.Account, key)
    assert (status.exists, [message.operation for message in status.messages]) == (True, ["stall", "deposit"])
    assert client.read(savings.Account, key).balance == 1


def test_signals_that_are_not_waited_for_keep_their_order(savings, client, key):
    for number in range(500):
        client.send(savings.Account.describe(key, str(number)), wait=False)
        client.send(savings.Account.deposit(key, 1), wait=False)
    client.flush()
    found = client.read(savings.Account, key)
    assert (found.note, found.balance) == ("499", 500)


def test_delayed_signal_comes_no_earlier_than_asked(savings, client, key):
    start_s = time.time()
    client.send(savings.Account.deposit(key, 1), delay=0.3)
    client.send(savings.Account.deposit(key, 100), delay=timedelta(days=1))
    assert wait_for(lambda: client.read(savings.Account, key)).balance == 1
    assert time.time() - start_s >= 0.299


def test_client_works_on_both_sides_of_a_fork(savings, broker, key):
    script = f"""
import os, sys
from streamshard import Call, Client
client = Client({savings.name!r}, {broker.address!r})
deposit = Call.named("Account", "deposit", {key!r}, {{"amount": 1}})
print(client.call(deposit), flush=True)
if os.fork() == 0:
    print(client.call(deposit), flush=True)
    client.send(deposit, wait=False)
    sys.exit()
print(os.wait()[1], client.call(deposit))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.stdout.split() == ["1", "2", "0", "4"], done.stderr


def test_async_client_calls_reads_and_lists(savings, broker, key):
    account = savings.Account

    async def scenario():
        async with AsyncClient(savings.app, broker.address) as client:
            totals = await asyncio.gather(*(client.call(account.deposit(key, 1)) for _ in range(300)))
            assert totals == list(range(1, 301))
            with pytest.raises(savings.Overdrawn):
                await client.call(account.withdraw(key, 301))
            await client.send(account.withdraw(key, 100), wait=False)
            await client.send(account.withdraw(key, 100))
            await client.flush()
            assert (await client.read(account, key)).balance == 100
            assert await client.read("Account", f"{key}-nobody") is None
            assert {k: state.balance async for k, state in client.list(account)}[key] == 100
            await client.start(account, f"{key}-started")
            assert (await client.status(account, f"{key}-started")).active

    asyncio.run(scenario())


def test_async_call_that_times_out_or_is_cancelled_leaves_the_client_working(savings, broker, key):
    async def scenario():
        client = AsyncClient(savings.name, broker.address)
        try:
            await client.send(Call.named("Account", "stall", key))
            await client.status("Account", key)
            with pytest.raises(TimeoutError, match="may still take effect"):
                await client.call(Call.named("Account", "close", key), timeout=0.1)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.call(Call.named("Account", "close", key)), 0.05)
            assert await client.call(Call.named("Account", "deposit", f"{key}-2", {"amount": 2})) == 2
        finally:
            await client.close()

    asyncio.run(scenario())
