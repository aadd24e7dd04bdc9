"""The loops that drive every request-and-reply contender, over HTTP or not."""

from __future__ import annotations

import asyncio
import itertools
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

_OPENING = 100
"""Requests before the clock starts, so that every client has met every partition."""


@dataclass(frozen=True)
class Load:
    in_flight: int
    warm_up_s: float
    measure_s: float
    per_s: int = 0
    """If set, requests leave by the clock, however many are in flight."""


@dataclass(frozen=True)
class Timing:
    per_s: float
    median_ms: float
    p99_ms: float
    client_cpu: float  # The share of one core that the client's process used.

    def details(self) -> dict[str, float]:
        return {"median ms": self.median_ms, "p99 ms": self.p99_ms, "client CPU %": self.client_cpu * 100}


async def drive(request: Callable[[int], Awaitable[None]], load: Load) -> Timing:
    return await (_pace if load.per_s else _flood)(request, load)


async def _pace(request: Callable[[int], Awaitable[None]], load: Load) -> Timing:
    """A request is timed from when it was due, so a client that falls behind hides no delay."""

    async def timed(number: int, due_s: float) -> float:
        await request(number)
        return time.perf_counter() - due_s

    await asyncio.gather(*map(request, range(_OPENING)))
    began_s, began_cpu_s, tasks = time.perf_counter(), time.process_time(), []
    for sent in range(round((load.warm_up_s + load.measure_s) * load.per_s)):
        due_s = began_s + sent / load.per_s
        await asyncio.sleep(due_s - time.perf_counter())
        tasks.append(asyncio.create_task(timed(_OPENING + sent, due_s)))
    latencies_s = (await asyncio.gather(*tasks))[round(load.warm_up_s * load.per_s) :]
    took_s = time.perf_counter() - began_s
    return Timing(
        len(tasks) / took_s, *percentiles_ms(latencies_s), (time.process_time() - began_cpu_s) / took_s
    )


async def _flood(request: Callable[[int], Awaitable[None]], load: Load) -> Timing:
    """Keeps `in_flight` numbered requests open, until all that overlap the measured span have ended."""
    numbers = itertools.count()
    await request(next(numbers))  # Waits out start-up and the group join.
    from_s = time.perf_counter() + load.warm_up_s
    until_s = from_s + load.measure_s
    spans: list[tuple[float, float]] = []
    unfinished = load.in_flight

    async def work() -> None:
        nonlocal unfinished
        end_s = time.perf_counter()
        while unfinished:
            start_s = end_s
            await request(next(numbers))
            end_s = time.perf_counter()
            if start_s < until_s and end_s > from_s:
                spans.append((start_s, end_s))
                unfinished -= end_s >= until_s

    began_s, began_cpu_s = time.perf_counter(), time.process_time()
    await asyncio.gather(*(work() for _ in range(load.in_flight)))
    client_cpu = (time.process_time() - began_cpu_s) / (time.perf_counter() - began_s)
    # Replies come in bursts, so a request that crosses an edge of the span counts for its share inside.
    done = sum((min(end, until_s) - max(start, from_s)) / (end - start) for start, end in spans)
    return Timing(done / load.measure_s, *percentiles_ms([end - start for start, end in spans]), client_cpu)


def percentiles_ms(latencies_s: Sequence[float]) -> tuple[float, float]:
    """The median and the 99th percentile."""
    ordered = sorted(latencies_s)
    return statistics.median(ordered) * 1000, ordered[int(len(ordered) * 0.99)] * 1000
