"""The ways to call a bank, behind one interface, so that one loop drives them all.

The app takes its name from the environment when it is imported, so only a child imports it.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import dataclass

import msgspec

from benchmarks.harness.http import HttpClient

APP = "benchmarks.apps.bank:app"
TIMEOUT_S = 60


@dataclass(frozen=True)
class Teller:
    deposit: Callable[[str, int], Awaitable[int]]
    transfer: Callable[[str, str, str, int], Awaitable[int]]
    balance: Callable[[str], Awaitable[int]]


Opener = Callable[[], AbstractAsyncContextManager[Teller]]


@asynccontextmanager
async def async_client(brokers: str) -> AsyncIterator[Teller]:
    from benchmarks.apps import bank
    from streamshard import AsyncClient

    async def deposit(key: str, amount: int) -> int:
        return await client.call(bank.Account.deposit(key, amount), timeout=TIMEOUT_S)

    async def transfer(order: str, source: str, target: str, amount: int) -> int:
        return await client.call(bank.transfer(order, source, target, amount), timeout=TIMEOUT_S)

    async def balance(key: str) -> int:
        account = await client.read(bank.Account, key)
        return account.balance if account else 0

    async with AsyncClient(bank.app, brokers=brokers) as client:
        yield Teller(deposit, transfer, balance)


class _Reply(msgspec.Struct):
    result: int


@asynccontextmanager
async def streamshard_http(port: int) -> AsyncIterator[Teller]:
    decode = msgspec.json.Decoder(_Reply).decode

    async def deposit(key: str, amount: int) -> int:
        return decode(
            await http.post(f"/v1/entities/Account/{key}/deposit", b'{"amount":%d}' % amount)
        ).result

    async def unused(*arguments: object) -> int:
        raise NotImplementedError("Only deposits are measured over streamshard's HTTP.")

    with closing(HttpClient(port)) as http:
        yield Teller(deposit, unused, unused)


@asynccontextmanager
async def restate_http(port: int) -> AsyncIterator[Teller]:
    async def deposit(key: str, amount: int) -> int:
        return int(await http.post(f"/Account/{key}/deposit", b'{"amount":%d}' % amount))

    async def transfer(order: str, source: str, target: str, amount: int) -> int:
        body = msgspec.json.encode({"source": source, "target": target, "amount": amount})
        return int(await http.post("/Bank/transfer", body))

    async def balance(key: str) -> int:
        return int(await http.post(f"/Account/{key}/read", b"{}"))

    with closing(HttpClient(port)) as http:
        yield Teller(deposit, transfer, balance)
