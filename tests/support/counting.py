"""An app of counters that emit each new total, and a load whose exact outputs are known."""

import asyncio
import os
import threading
from collections import Counter as Tally

from streamshard import App, Call, Entity, op


def build(name, shards=4, journal=None):
    """`journal` is a list that gets each hook and each attempt of `slow`."""
    app = App(name, shards=shards, topics=[f"{name}-totals"])
    note = (lambda _: None) if journal is None else journal.append

    @app.entity
    class Counter(Entity):
        total: int = 0
        padding: str = ""

        def on_stop(self):
            note(("stop", self.ctx.key))

        @op
        def add(self, number: int) -> int:
            self.total += 1
            self.ctx.emit(f"{name}-totals", [number, self.total])
            return self.total

        @op
        async def slow(self, number: int, seconds: float) -> int:
            note(("slow", self.ctx.key))
            await asyncio.sleep(seconds)
            return self.add(number)

        @op
        def tick(self) -> None:
            self.ctx.send(Counter.add(self.ctx.key, 0), every=0.1)

        @op
        def pad(self, size: int) -> None:
            self.padding = "x" * size

        @op
        def fail(self) -> None:
            raise ValueError("as asked")

    return app


def add(key, number):
    return Call.named("Counter", "add", key, {"number": number})


class Load:
    """Sends each key the numbers from 1 up. As a context manager, it sends nonstop on a thread."""

    def __init__(self, client, keys=16):
        self.keys = [f"k{number}" for number in range(keys)] if isinstance(keys, int) else list(keys)
        self.sent = Tally()
        self._client = client

    @property
    def expected(self):
        return {key: [[number, number] for number in range(1, count + 1)] for key, count in self.sent.items()}

    def send(self, *keys, **options):
        """One message to each of these keys, or to every key."""
        for key in keys or self.keys:
            self._client.send(add(key, self.sent[key] + 1), wait=False, **options)
            self.sent[key] += 1

    def __enter__(self):
        self._is_over, self._error = threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, kind, *_):
        self._is_over.set()
        self._thread.join()
        if self._error is not None:
            raise self._error
        if kind is None:
            self._client.flush()

    def _run(self):
        try:
            while not self._is_over.wait(0.08):
                self.send()
        except Exception as error:
            self._error = error


if "COUNTING_APP" in os.environ:
    app = build(os.environ["COUNTING_APP"])
