"""Workflows that are long in steps, or in time."""

import time
from datetime import timedelta

from benchmarks.harness.region import app_name
from streamshard import App, Context, Entity, op

app = App(app_name(), shards=12)


@app.entity
class Stopwatch(Entity):
    laps: int = 0

    @op
    def lap(self) -> float:
        self.laps += 1
        return time.perf_counter()


@app.workflow
async def march(ctx: Context, steps: int, window: int) -> tuple[float, float]:
    """Returns the mean seconds of a step, over a window from step 10 and over the last one."""
    marks = dict.fromkeys([10, 10 + window, steps - window, steps], 0.0)
    for step in range(1, steps + 1):
        now_s = await ctx.call(Stopwatch.lap(ctx.id))
        if step in marks:
            marks[step] = now_s
    return (marks[10 + window] - marks[10]) / window, (marks[steps] - marks[steps - window]) / window


@app.workflow
async def reminder(ctx: Context, customer: str) -> None:
    await ctx.sleep(timedelta(days=30))
    await ctx.call(Stopwatch.lap(customer))
