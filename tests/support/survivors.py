"""An app with everything that must outlive its process. Files in the working directory steer it."""

import asyncio
import os
import signal
import time
from pathlib import Path

from streamshard import App, Entity, Retry, op

NAME_VARIABLE = "SURVIVORS_APP"


def declare(name):
    """Returns the app and its two entity types."""
    app, out = App(name, shards=2, topics=[f"{name}-out"]), f"{name}-out"

    @app.entity
    class Worker(Entity):
        log: list[str] = []

        @op
        def note(self, label: str) -> int:
            self.log.append(label)
            self.ctx.emit(out, label[:20])
            return len(self.log)

        @op
        async def fetch(self, label: str) -> None:
            Path(f"fetching-{os.getpid()}").write_text(self.ctx.message.id)
            while not Path("open").exists():
                await asyncio.sleep(0.02)
            self.note(label)

        @op(retry=Retry(attempts=100_000, backoff=0.1, max_backoff=0.1))
        def flaky(self, label: str) -> None:
            self.note(label)
            Path("open").read_text()

        @op
        def watch(self) -> None:
            self.ctx.send(Worker.look(self.ctx.key), every=0.1)

        @op
        def look(self) -> None:
            if Path("open").exists():
                self.note("seen")
                self.ctx.cancel_timer("look")

        @op
        def fragile(self, label: str) -> None:
            Path("open").read_text()
            self.note(label[:20])

        @op
        def poison(self, how: str) -> None:
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(3_600)

        @op(timeout=0.2)
        def block(self) -> None:
            Path("blocked").touch()
            time.sleep(3_600)

        @op
        async def poison_async(self) -> None:
            os.kill(os.getpid(), signal.SIGKILL)

    @app.entity(remember=True)
    class Beacon(Entity):
        def on_start(self):
            Path(f"beacon-{os.getpid()}").touch()

        def on_stop(self):
            while Path("stuck").exists():
                time.sleep(0.1)

    return app, Worker, Beacon


app = declare(os.environ.get(NAME_VARIABLE, "survivors"))[0]
