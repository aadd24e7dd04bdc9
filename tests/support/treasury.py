"""An app with something of every stored kind, for backups and reshards."""

import os

from streamshard import App, Context, Entity, Event, Map, OperationError, op

Approved = Event("approved", bool)


class Refused(OperationError): ...


def declare(name="treasury", shards=4, outputs="treasury"):
    """A copy under another name has the same `outputs`, as the same code would."""
    ledger = f"{outputs}-ledger"
    app = App(name, shards=shards, topics=[ledger])

    @app.entity
    class Account(Entity):
        balance: int = 0
        heard: list[str] = []
        last: dict[str, int] = {}
        out_of_order: int = 0
        notes: Map[str, int]

        @op
        def deposit(self, amount: int) -> int:
            self.balance += amount
            self.ctx.emit(ledger, {"amount": amount})
            return self.balance

        @op
        def pay(self, to: str, amount: int, delay: float = 0) -> None:
            self.balance -= amount
            self.ctx.send(Account.deposit(to, amount), delay=delay or None)

        @op
        def count(self, sender: str, number: int, onward: str = "") -> None:
            self.out_of_order += number != self.last.get(sender, 0) + 1
            self.last[sender] = number
            if onward:
                self.ctx.send(Account.count(onward, f"{sender}/{self.ctx.key}", number))

        @op
        def remind(self, to: str, delay: float) -> None:
            self.ctx.send(Account.hear(to), delay=delay, name="reminder")

        @op
        def forget(self) -> None:
            self.ctx.cancel_timer("reminder")

        @op
        def hear(self) -> None:
            self.heard.append(self.ctx.message.id)

        @op
        def note(self, name: str, value: int) -> int:
            self.notes[name] = value
            return len(self.notes)

        @op
        def shout(self, topic: str) -> None:
            self.ctx.emit(topic, "hello")

        @op
        def close(self) -> None:
            self.ctx.delete()

        @op
        def refuse(self) -> None:
            raise Refused(self.ctx.key)

    @app.workflow
    async def transfer(ctx: Context, source: str, target: str, amount: int) -> None:
        async with ctx.transaction((Account, source), (Account, target)):
            await ctx.call(Account.deposit(source, -amount))
            await ctx.call(Account.deposit(target, amount))

    @app.workflow
    async def escrow(ctx: Context, source: str, target: str, amount: int) -> bool:
        async with ctx.transaction((Account, source)):
            await ctx.call(Account.pay(source, target, amount))
            ctx.send(Account.hear(target))
            return await ctx.wait_for(Approved, timeout=3_600)

    @app.workflow
    async def nap(ctx: Context, account: str) -> None:
        await ctx.sleep(60)
        await ctx.call(Account.deposit(account, 1))

    @app.source(f"{outputs}-payments", start="earliest")
    def route(ctx, record):
        ctx.send(Account.deposit(record.key.decode(), record.json(int)))

    app.Account, app.transfer, app.escrow, app.nap = Account, transfer, escrow, nap
    return app


_NAME = os.environ.get("TREASURY", "treasury")
app = declare(_NAME, outputs=os.environ.get("TREASURY_OUTPUTS", _NAME))
