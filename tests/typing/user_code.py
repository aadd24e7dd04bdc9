"""Users' code for mypy. Each mistake has an ignore comment, which `--strict` rejects if it is not needed."""

from datetime import timedelta
from typing import Any, assert_type

from streamshard import App, AsyncClient, Call, Client, Context, Entity, Event, Retry, op, step

app = App("typed")
Paid = Event("paid", int)


@app.entity(idle_timeout=timedelta(minutes=1))
class Account(Entity):
    balance: int = 0

    @op
    def deposit(self, amount: int, note: str = "") -> int:
        self.ctx.send(Account.deposit("bank", 1), delay=5)
        self.ctx.send(Account.deposit("bank", "1"))  # type: ignore[arg-type]
        self.ctx.send(self.deposit(1))  # type: ignore[arg-type]
        self.balance = "much"  # type: ignore[assignment]
        return assert_type(self.deposit(amount), int)

    @op(retry=Retry(attempts=3), timeout=5)
    async def rating(self) -> str:
        return assert_type(await self.rating(), str)


@step(timeout=5)
async def charge(cents: int) -> bool:
    return cents > 0


@app.workflow
async def transfer(ctx: Context, source: str, amount: int) -> float:
    async with ctx.transaction((Account, source)):
        assert_type(await ctx.call(Account.deposit(source, amount)), int)
    assert_type(await ctx.run(charge, amount), bool)
    assert_type(await ctx.wait_for(Paid, timeout=60), int)
    both = ctx.gather(ctx.call(Account.deposit(source, 1)), ctx.call(Account.rating(source)))
    assert_type(await both, tuple[int, str])
    await ctx.run(charge, "5")  # type: ignore[call-overload]
    return await ctx.call(Account.rating(source))  # type: ignore[arg-type]


def blocking(client: Client) -> None:
    assert_type(Account.deposit("alice", 5), Call[int])
    assert_type(client.call(Account.deposit("alice", amount=5, note="rent"), timeout=10), int)
    assert_type(client.call(Account.rating("alice")), str)
    assert_type(client.call(transfer("t-1", "alice", 30)), float)
    assert_type(client.call(Call.named("Account", "deposit", "alice", {"amount": 5})), Any)
    assert_type(client.read(Account, "alice"), Account | None)
    assert_type(client.read("Account", "alice"), dict[str, Any] | None)
    assert_type(next(client.list(Account)), tuple[str, Account])

    client.send(Account.deposit("alice", "5"))  # type: ignore[arg-type]
    client.send(Account.deposit(7, 5))  # type: ignore[arg-type]
    client.send(Account.deposit("alice"))  # type: ignore[call-arg]
    client.send(Account.deposit("alice", 5, memo=""))  # type: ignore[call-arg]
    client.send(Account.deposet("alice", 5))  # type: ignore[attr-defined]
    client.send(transfer("t-1", "alice", "30"))  # type: ignore[arg-type]
    client.call(Account.deposit("alice", 5)).upper()  # type: ignore[attr-defined]
    print(client.read(Account, "alice").balance)  # type: ignore[union-attr]


async def awaiting(client: AsyncClient) -> None:
    assert_type(await client.call(Account.deposit("alice", 5)), int)
    assert_type(await client.read(Account, "alice"), Account | None)
    async for pair in client.list(Account):
        assert_type(pair, tuple[str, Account])
    await client.send(Account.deposit("alice", 5.0))  # type: ignore[arg-type]
    (await client.call(transfer("t-1", "alice", 30))).upper()  # type: ignore[attr-defined]
