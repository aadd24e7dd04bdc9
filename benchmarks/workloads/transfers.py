"""Transfers between random accounts, with every balance checked afterwards."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Callable
from functools import partial

from benchmarks.apps import tellers
from benchmarks.harness.checks import check_transfers
from benchmarks.harness.lab import Lab
from benchmarks.harness.load import Load, Timing, drive
from benchmarks.harness.process import in_child, stop_all
from benchmarks.harness.region import Deployment
from benchmarks.harness.workload import Sample, Target, Workload
from benchmarks.peers.restate_server import CAVEAT, restate

ACCOUNTS = [f"a{number}" for number in range(10_000)]
IN_FLIGHT = 256


def make_transfers(open_teller: tellers.Opener, load: Load) -> Timing:
    chance = random.Random(0)
    done: list[tuple[str, str, int]] = []

    async def session() -> Timing:
        async def transfer(number: int) -> None:
            source, target = chance.sample(ACCOUNTS, 2)
            amount = chance.randint(1, 100)
            await teller.transfer(f"t{number}", source, target, amount)
            done.append((source, target, amount))

        async with open_teller() as teller:
            timing = await drive(transfer, load)
            touched = {account for source, target, _ in done for account in (source, target)}
            check_transfers(done, await _balances(teller, touched))
            return timing

    return asyncio.run(session())


async def _balances(teller: tellers.Teller, accounts: set[str]) -> dict[str, int]:
    balances: dict[str, int] = {}
    unread = iter(accounts)

    async def read() -> None:
        for account in unread:
            balances[account] = await teller.balance(account)

    await asyncio.gather(*(read() for _ in range(IN_FLIGHT)))
    return balances


def checked_transfers(deployment: Deployment, load: Load, stop: Callable[[], None]) -> Timing:
    opener = partial(tellers.async_client, deployment.lab.brokers)
    try:
        return in_child(make_transfers, opener, load, env=deployment.env)
    finally:
        stop()


def run_streamshard(lab: Lab, env: dict[str, str] | None = None) -> Sample:
    deployment = Deployment.create(lab, tellers.APP, env)
    peaks_mb: list[float] = []
    with deployment.run() as region:
        timing = checked_transfers(deployment, _load(lab), partial(stop_all, [region], peaks_mb))
    deployment.forget()
    return Sample(timing.per_s, max(peaks_mb), timing.details())


def run_restate(lab: Lab) -> Sample:
    with restate(lab) as server:
        timing = in_child(make_transfers, partial(tellers.restate_http, server.port), _load(lab))
        return Sample(timing.per_s, server.peak_memory_mb(), timing.details())


def _load(lab: Lab) -> Load:
    return Load(IN_FLIGHT, warm_up_s=1.5, measure_s=max(1, 5 * lab.scale))


WORKLOADS = [
    Workload(
        "transfers",
        f"Transfers among 10,000 accounts, {IN_FLIGHT} in flight",
        "transfers/s",
        {"streamshard": run_streamshard, "restate": run_restate},
        [Target("streamshard", ">=", 6, against=("restate",))],
        note=f"Restate runs a saga with no locks, and streamshard a transaction. {CAVEAT}",
    ),
    Workload(
        "history",
        "The same transfers, with and without a history of each completed run",
        "transfers/s",
        {"default": run_streamshard, "none": partial(run_streamshard, env={"BENCH_NO_HISTORY": "1"})},
        [Target("default", ">=", 0.9, against=("none",))],
    ),
]
