"""An app that both the first release and today's code can run. Run as a script, it is a client."""

import os

from streamshard import App, Client, Context, Entity, Event, op

Approved = Event("approved", int)


def declare(name):
    app = App(name, shards=4, topics=[f"{name}-log"])

    @app.entity(ttl=3600)
    class Account(Entity):
        balance: int = 0

        @op
        def book(self, number: int) -> int:
            self.balance += 1
            self.ctx.emit(f"{name}-log", number)
            self.ctx.send(Tally.count(self.ctx.key), delay=0.3)
            self.ctx.send(Tally.remind(self.ctx.key), delay=0.5, name="reminder")
            return self.balance

    @app.entity
    class Tally(Entity):
        counted: int = 0
        moved: int = 0
        is_reminded: bool = False

        @op
        def count(self) -> None:
            self.counted += 1

        @op
        def remind(self) -> None:
            self.is_reminded = True

        @op
        def move(self, amount: int) -> None:
            self.moved += amount

    @app.workflow
    async def transfer(ctx: Context, source: str, target: str, waits: bool = False) -> int:
        async with ctx.transaction((Tally, source), (Tally, target)):
            await ctx.call(Tally.move(source, -1))
            await ctx.sleep(0.05)
            await ctx.call(Tally.move(target, 1))
            return await ctx.wait_for(Approved) if waits else 1

    return app


app = declare(os.environ.get("ROLLING_APP", "rolling"))

if __name__ == "__main__":
    Account = app.entities["Account"].cls
    with Client(app) as client:
        client.send(Account.book("old client", 0))
        print(client.call(Account.book("old client", 1)), client.read(Account, "old client").balance)
