"""A bank whose accounts can refuse a deposit, so that a transfer is refused halfway."""

import os

from streamshard import App, Context, Entity, Event, OperationError, op

NAME_VARIABLE = "LEDGER_BANK"
Approved = Event("approved", bool)


class Refused(OperationError): ...


def declare(name):
    app = App(name, shards=6, topics=[f"{name}-ledger"])

    @app.entity
    class Account(Entity):
        balance: int = 0

        @op
        def book(self, transfer: str, amount: int, refuse: bool = False) -> int:
            self.balance += amount
            self.ctx.emit(f"{name}-ledger", {"transfer": transfer, "amount": amount, "balance": self.balance})
            if refuse or self.balance < 0:
                raise Refused("refused" if refuse else "overdrawn")
            return self.balance

    @app.workflow
    async def transfer(ctx: Context, source: str, target: str, amount: int, refuse: bool = False) -> int:
        async with ctx.transaction((Account, source), (Account, target)):
            left = await ctx.call(Account.book(source, ctx.id, -amount))
            await ctx.call(Account.book(target, ctx.id, amount, refuse))
        return left

    @app.workflow
    async def escrow(ctx: Context, account: str, amount: int) -> int:
        async with ctx.transaction((Account, account)):
            balance = await ctx.call(Account.book(account, ctx.id, amount))
            if not await ctx.wait_for(Approved):
                raise Refused("not approved")
        return balance

    return app


app = declare(os.environ.get(NAME_VARIABLE, "ledger-bank"))
