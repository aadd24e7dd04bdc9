"""The bank's workflows. A workflow's id is its request's."""

import asyncio

from simulator.bank import MEMORY, PATIENT, Account, Overdrawn, app, to_ms
from streamshard import Context, Event, step

Paid = Event("paid", int)


@app.workflow(retention=MEMORY)
async def transfer(ctx: Context, source: str, target: str, amount: int, wait_ms: int, timeout_ms: int) -> str:
    """The credit comes first, so a refusal has something to undo."""
    async with ctx.transaction((Account, source), (Account, target), timeout=timeout_ms / 1000 or None):
        if wait_ms:
            await ctx.call(Account.settle(target, f"{ctx.id}/credit", amount, wait_ms, 0))
        else:
            await ctx.call(Account.deposit(target, f"{ctx.id}/credit", amount))
        return await ctx.call(Account.withdraw(source, ctx.id, amount))


@app.workflow(retention=MEMORY)
async def inspect(ctx: Context, keys: list[str], wait_ms: int, timeout_ms: int) -> str:
    """Makes two entries in each account, under one lock."""
    async with ctx.lock(*[(Account, key) for key in keys], timeout=timeout_ms / 1000 or None):
        opened = await ctx.gather(*[ctx.call(Account.deposit(k, f"{ctx.id}/open-{k}", 0)) for k in keys])
        await ctx.sleep(wait_ms / 1000)
        for key in keys:
            await ctx.call(Account.deposit(key, f"{ctx.id}/shut-{key}", 0))
    return opened[0]


@app.workflow(retention=MEMORY)
async def retire(ctx: Context, key: str, heir: str, witness: str, ending: str) -> str:
    """Deletes an account in a transaction, and then commits, creates it again or fails."""
    async with ctx.transaction((Account, key)):
        receipt = await ctx.call(Account.close(key, ctx.id, heir))
        ctx.send(Account.deposit(witness, f"{ctx.id}/notice", 0))
        if ending == "reopen":
            await ctx.call(Account.flaky(key, f"{ctx.id}/reopen", 0, 1))
        elif ending == "fail":
            await ctx.call(Account.withdraw(key, ctx.id, 1))
    return receipt


@step(retry=PATIENT, timeout=5)
async def convert(amount: int, wait_ms: int) -> int:
    await asyncio.sleep(wait_ms / 1000)
    return amount


@app.workflow(retention=MEMORY)
async def order(ctx: Context, key: str, wait_ms: int) -> str:
    """Books what two events pay. The first is raced against a timer until it comes."""
    first: int | None = None
    while first is None:
        _, first = await ctx.race(paid=ctx.wait_for(Paid), late=ctx.sleep(0.5))
    second, first = await ctx.gather(ctx.wait_for(Paid), ctx.run(convert, first, wait_ms))
    return await ctx.call(instalments(f"{ctx.id}/child", ctx.id, key, first - second, wait_ms, 1))


@app.workflow(retention=MEMORY)
async def instalments(ctx: Context, id: str, key: str, amount: int, wait_ms: int, left: int) -> str:
    due_ms = to_ms(ctx.now()) + wait_ms
    await ctx.sleep(wait_ms / 1000)
    # The account's shard has another clock, so its entry could not show this.
    if to_ms(ctx.now()) < due_ms:
        raise RuntimeError("A sleep ended early.")
    if left:
        ctx.send(Account.deposit(key, f"{id}/part{left}", 0))
        ctx.continue_as_new(id, key, amount, wait_ms, left - 1)
    return await ctx.call(Account.deposit(key, id, amount))


@app.workflow(retention=MEMORY)
async def trip(ctx: Context, key: str, other: str, wait_ms: int, is_refused: bool) -> str:
    """A saga of two bookings, of which the second is in a transaction."""
    async with ctx.saga() as saga:
        await ctx.call(Account.settle(key, f"{ctx.id}/book1", 0, wait_ms, 0))
        saga.undo(Account.deposit(key, f"{ctx.id}/unbook1", 0))
        saga.undo(convert, 0, wait_ms)
        async with ctx.transaction((Account, other)):
            receipt = await ctx.call(Account.deposit(other, ctx.id, 0))
            saga.undo(Account.flaky(other, f"{ctx.id}/unbook2", 0, 1))
        await ctx.sleep(wait_ms / 1000)
        if is_refused:
            raise Overdrawn(ctx.id)
    return receipt


@step(retry=PATIENT)
async def read_clock() -> int:
    return round(asyncio.get_running_loop().time() * 1000)


@app.workflow(retention=MEMORY)
async def mend(ctx: Context, key: str, other: str, from_ms: int, in_transaction: bool) -> str:
    """Fails, and is kept, until `from_ms`. Its stamp changes if a retry repeats the step or the draw."""

    async def book() -> str:
        stamp = (await ctx.run(read_clock) + ctx.uuid().int) % 10**9 + 1
        beside = ctx.call(Account.deposit(other, f"{ctx.id}/beside", 0))
        return (await ctx.gather(ctx.call(Account.deposit_from(key, ctx.id, from_ms, stamp)), beside))[0]

    ctx.send(Account.deposit(key, f"{ctx.id}/before", 0))
    if not in_transaction:
        return await book()
    async with ctx.transaction((Account, key), (Account, other)):
        return await book()


# Journals name the code that wrote them, which would make a seed's trace depend on who imported it.
for _workflow in app.workflows.values():
    _workflow.code_version = b"bank"
