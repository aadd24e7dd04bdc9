"""Steps behind one limit, which note when they start."""

import time

from benchmarks.harness.region import app_name
from streamshard import App, Context, step

RATE = 200

app = App(app_name(), shards=12)
provider = app.limit("provider", rate=RATE, per=1)
never_enough = app.limit("never-enough", rate=1, per=24 * 3600)


@step(limit=provider)
async def charge() -> float:
    return time.time()


@step(limit=never_enough)
async def queue_up() -> None: ...


@app.workflow
async def purchase(ctx: Context) -> float:
    return await ctx.run(charge)


@app.workflow
async def applicant(ctx: Context) -> None:
    await ctx.run(queue_up)
