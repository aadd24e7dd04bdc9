"""An app whose one workflow runs any script that a test gives it."""

import asyncio

from streamshard import App, Context, Entity, Event, Json, OperationError, op

Go = Event("go")
Number = Event("number", int)


class Refused(OperationError): ...


class Vault:
    """`vault.script(function)` registers an `async def` of `ctx`, and returns the call that starts it."""

    def __init__(self, name="vault", **workflow_options):
        self.app = app = App(name, shards=4, topics=[f"{name}-out"])
        self.out = out = f"{name}-out"
        self.scripts = scripts = {}

        @app.entity
        class Box(Entity):
            items: list[str] = []

            @op
            def add(self, item: str) -> list[str]:
                self.items.append(item)
                self.ctx.emit(out, item)
                return self.items

            @op
            def refuse(self) -> None:
                raise Refused("no")

            @op
            async def add_slowly(self, item: str) -> None:
                await asyncio.sleep(5)
                self.items.append(item)

            @op
            def forward(self, to: str, item: str, delay: int = 0) -> None:
                self.ctx.send(Box.add(to, item), delay=delay or None)

            @op
            def remove(self) -> None:
                self.ctx.delete()

            @op
            def launch(self, id: str, delay: int) -> None:
                self.ctx.send(run(id), delay=delay or None)

            @op
            def message_id(self) -> str:
                return self.ctx.message.id

        @app.workflow(**workflow_options)
        async def run(ctx: Context, round: int = 0) -> Json:
            script = scripts[ctx.id]
            return await (script(ctx, round) if script.__code__.co_argcount == 2 else script(ctx))

        self.Box, self.run = Box, run

    def script(self, function, id=None):
        self.scripts[id or function.__name__] = function
        return self.run(id or function.__name__)

    def holder(self, *keys, transaction=False):
        """Locks the boxes, adds to each, and holds them until the event `go`."""

        async def holder(ctx):
            section = ctx.transaction if transaction else ctx.lock
            async with section(*((self.Box, key) for key in keys)):
                for key in keys:
                    await ctx.call(self.Box.add(key, "held"))
                await ctx.wait_for(Go)

        return self.script(holder)

    def contents(self, client):
        return {key: box.items for key, box in client.list(self.Box)}
