"""Accounts, and transfers between them that are all or nothing.

streamshard run streamshard.examples.bank:app
streamshard call streamshard.examples.bank:app Account deposit alice '{"amount": 100}'
streamshard workflow start bank transfer t-1 '{"source": "alice", "target": "bob", "amount": 30}' --wait
"""

from streamshard import App, Context, Entity, OperationError, op

app = App("bank", shards=12, topics=["ledger"])


class Overdrawn(OperationError): ...


class BadAmount(OperationError): ...


@app.entity
class Account(Entity):
    balance: int = 0

    @op
    def deposit(self, amount: int) -> int:
        if amount < 0:
            raise BadAmount(f"cannot deposit {amount}")
        self.balance += amount
        self.ctx.emit("ledger", {"account": self.ctx.key, "amount": amount})
        return self.balance

    @op
    def withdraw(self, amount: int) -> int:
        if amount < 0:
            raise BadAmount(f"cannot withdraw {amount}")
        self.balance -= amount
        if self.balance < 0:
            raise Overdrawn("insufficient funds")  # Undoes this operation's changes and sends.
        return self.balance


@app.workflow
async def transfer(ctx: Context, source: str, target: str, amount: int) -> int:
    async with ctx.transaction((Account, source), (Account, target)):
        left = await ctx.call(Account.withdraw(source, amount))
        await ctx.call(Account.deposit(target, amount))
    return left
