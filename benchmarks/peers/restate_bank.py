# mypy: disable-error-code="import-not-found, untyped-decorator"
"""The bank on Restate. Granian serves it, in the peers' environment."""

from typing import Any

import restate

account = restate.VirtualObject("Account")
bank = restate.Service("Bank")

CREDIT = 1_000_000


@account.handler()
async def deposit(ctx: restate.ObjectContext, arguments: dict[str, int]) -> int:
    balance, count = await ctx.get("account") or (0, 0)
    balance += arguments["amount"]
    ctx.set("account", (balance, count + 1))
    return int(balance)


@account.handler()
async def withdraw(ctx: restate.ObjectContext, arguments: dict[str, int]) -> int:
    balance, count = await ctx.get("account") or (0, 0)
    balance -= arguments["amount"]
    if balance < -CREDIT:
        raise restate.TerminalError("insufficient funds")
    ctx.set("account", (balance, count))
    return int(balance)


@account.handler(kind="shared")
async def read(ctx: restate.ObjectSharedContext, arguments: dict[str, int]) -> int:
    balance, _ = await ctx.get("account") or (0, 0)
    return int(balance)


@bank.handler()
async def transfer(ctx: restate.Context, order: dict[str, Any]) -> int:
    """A saga: it takes no locks, and gives the money back if the deposit is refused."""
    arguments = {"amount": order["amount"]}
    left = await ctx.object_call(withdraw, order["source"], arguments)
    try:
        await ctx.object_call(deposit, order["target"], arguments)
    except restate.TerminalError:
        await ctx.object_call(deposit, order["source"], arguments)
        raise
    return int(left)


app = restate.app([account, bank])
