"""A limit and a schedule, for regions on a real broker. Each attempt notes its start in a file."""

import asyncio
import os
import time
from pathlib import Path

from streamshard import App, Context, Entity, op, step

RATE = 15


def declare(name):
    app = App(name, shards=4)

    @step(limit=app.limit("provider", rate=RATE, concurrency=10))
    async def charge(id: str) -> None:
        with Path("starts.txt").open("a") as starts:
            starts.write(f"{time.time()} {id}\n")
        await asyncio.sleep(0.2)

    @app.workflow
    async def pay(ctx: Context) -> None:
        await ctx.run(charge, ctx.id)

    @app.entity
    class Diary(Entity):
        seconds: list[int] = []

        @op
        def note(self, second: int) -> None:
            self.seconds.append(second)

    app.schedule("each", "* * * * * *", lambda due: Diary.note("diary", int(due.timestamp())), catch_up=True)
    app.pay, app.Diary = pay, Diary
    return app


app = declare(os.environ.get("THROTTLED", "throttled"))
