"""What async operations and steps hold in memory follows `task_bytes`."""

import asyncio

import pytest

from streamshard import App, Context, Entity, op
from streamshard.testing import Cluster

SIZE, COUNT = 400_000, 90
app = App("app", shards=2)
running = []


async def hold():
    running.append(running[-1] + 1)
    await asyncio.sleep(1)
    running.append(running[-1] - 1)


@app.entity
class Upload(Entity):
    done: int = 0

    @op
    async def store(self, data: bytes) -> None:
        await hold()
        self.done += 1


async def store(data: bytes) -> None:
    await hold()


async def download() -> bytes:
    await hold()
    return bytes(SIZE)


@app.workflow
async def upload(ctx: Context, data: bytes) -> None:
    await ctx.run(store, data)


@app.workflow
async def fetch(ctx: Context) -> None:
    await ctx.run(download)


@pytest.mark.parametrize(
    "make",
    [lambda key: Upload.store(key, bytes(SIZE)), lambda key: upload(key, bytes(SIZE)), fetch],
    ids=["operation", "step's input", "step's result"],
)
def test_large_tasks_run_a_few_at_a_time_and_all_finish(make):
    running[:] = [0]
    with Cluster(app, settings={"task_bytes": 8 << 20}) as cluster:
        cluster.send(make("first"))
        cluster.advance(2)
        for number in range(COUNT):
            cluster.send(make(f"k{number}"), wait=False)
        cluster.advance(COUNT)
    assert (len(running), running[-1]) == (2 * COUNT + 3, 0)
    assert 2 <= max(running) <= COUNT * 2 // 3
