"""An app whose code ends its process in each way, and from each place, and code that only takes long."""

import asyncio
import ctypes
import os
import signal
import time
from pathlib import Path

from streamshard import App, Context, Entity, op

_LIMIT_BYTES = 400 << 20


def die(how):
    match how:
        case "exit":
            time.sleep(0.1)
            os._exit(9)
        case "kill":
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        case "segfault":
            time.sleep(0.1)
            ctypes.string_at(1)
        case "silently":
            ctypes.CDLL(None)._exit(9)
        case "memory":
            held = []
            while len(held) << 23 < _LIMIT_BYTES:
                held.append(b"x" * (1 << 23))
                time.sleep(0.005)
            die("silently")


def build(name, end=die):
    app = App(name, shards=1, topics=[f"{name}-in"])

    @app.entity
    class Job(Entity):
        done: int = 0

        @op
        def finish(self) -> None:
            self.done += 1

        @op
        def plain(self, how: str) -> None:
            end(how)

        @op
        async def awaiting(self, how: str) -> None:
            await asyncio.sleep(0.2)
            await asyncio.gather(asyncio.sleep(0), _later(end, how))

        @op(timeout=60)
        def threaded(self, how: str) -> None:
            end(how)

        @op
        def slow(self, mark: str) -> None:
            with Path(mark).open("a") as file:
                file.write(".")
            time.sleep(1)
            self.done += 1

        @op
        async def wait(self, seconds: float) -> None:
            await asyncio.sleep(seconds)
            self.done += 1

    @app.entity(remember=True)
    class Daemon(Entity):
        hook: str = ""

        def on_start(self):
            if self.hook == "on_start":
                end("exit")

        def on_stop(self):
            if self.hook == "on_stop":
                end("exit")

        async def background(self):
            if self.hook == "background":
                await asyncio.sleep(5)
                end("exit")

        @op
        def arm(self, hook: str) -> None:
            self.hook = hook

        @op
        def rest(self) -> None:
            self.ctx.passivate()

    @app.source(f"{name}-in", start="earliest")
    def route(ctx, record):
        if record.value == b"poison":
            end("exit")
        ctx.send(Job.finish("fed"))

    async def step(how: str) -> None:
        if how:
            end(how)

    @app.workflow
    async def flow(ctx: Context, where: str) -> None:
        await ctx.run(step, "exit" if where == "step" else "")
        if where == "code":
            end("exit")

    return app, Job, Daemon, flow


async def _later(end, how):
    await asyncio.sleep(0.05)
    end(how)


if "CULPRITS_APP" in os.environ:
    app = build(os.environ["CULPRITS_APP"])[0]
