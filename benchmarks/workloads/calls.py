"""Deposits that return the new balance: many in flight, and one alone."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from benchmarks.apps import tellers
from benchmarks.harness.checks import LedgerCheck, check_replies
from benchmarks.harness.lab import Lab
from benchmarks.harness.ledger import Ledger
from benchmarks.harness.load import Load, Timing, drive
from benchmarks.harness.process import free_ports, in_child, is_listening, stop_all
from benchmarks.harness.region import Deployment
from benchmarks.harness.workload import Sample, Target, Workload
from benchmarks.peers.restate_server import CAVEAT, restate

KEYS = 1000
AMOUNT = 5
MANY = 512


def make_calls(open_teller: tellers.Opener, load: Load, keys: int = KEYS) -> tuple[Timing, dict[str, int]]:
    """Returns the timing, and the number of deposits to each account."""
    replies: defaultdict[str, list[int]] = defaultdict(list)

    async def session() -> Timing:
        async def call(number: int) -> None:
            account = f"a{number % keys}"
            replies[account].append(await teller.deposit(account, AMOUNT))

        async with open_teller() as teller:
            return await drive(call, load)

    timing = asyncio.run(session())
    check_replies(replies, AMOUNT)
    return timing, {account: len(balances) for account, balances in replies.items()}


def checked_calls(
    deployment: Deployment, load: Load, stop: Callable[[], None], keys: int = KEYS, port: int | None = None
) -> Timing:
    """`stop` ends the regions, after which no repeat can reach the ledger."""
    lab = deployment.lab
    opener = partial(tellers.streamshard_http, port) if port else partial(tellers.async_client, lab.brokers)
    try:
        timing, deposits = in_child(make_calls, opener, load, keys, env=deployment.env)
    finally:
        stop()
    check = LedgerCheck(deposits, [AMOUNT] * max(deposits.values()))
    with Ledger(lab, f"{deployment.name}-ledger", check) as ledger:
        ledger.finish()
    return timing


def run_streamshard(in_flight: int, lab: Lab, *, http: bool = False) -> Sample:
    deployment = Deployment.create(lab, tellers.APP)
    port, peaks_mb = free_ports(1)[0] if http else None, list[float]()
    with deployment.run(*(["--http", f"127.0.0.1:{port}"] if port else [])) as region:
        if port:
            region.wait_until(partial(is_listening, port), "its HTTP port")
        stop = partial(stop_all, [region], peaks_mb)
        timing = checked_calls(deployment, _load(lab, in_flight), stop, port=port)
    deployment.forget()
    return _sample(timing, in_flight, max(peaks_mb))


def run_restate(in_flight: int, lab: Lab) -> Sample:
    with restate(lab) as server:
        timing, _ = in_child(make_calls, partial(tellers.restate_http, server.port), _load(lab, in_flight))
        return _sample(timing, in_flight, server.peak_memory_mb())


def _load(lab: Lab, in_flight: int) -> Load:
    return Load(in_flight, warm_up_s=1, measure_s=max(1, (2 if in_flight == 1 else 4) * lab.scale))


def _sample(timing: Timing, in_flight: int, memory_mb: float) -> Sample:
    if in_flight == 1:
        return Sample(timing.median_ms, memory_mb, {"p99 ms": timing.p99_ms})
    return Sample(timing.per_s, memory_mb, timing.details())


WORKLOADS = [
    Workload(
        "calls",
        f"Calls, {MANY} in flight",
        "calls/s",
        {
            "streamshard": partial(run_streamshard, MANY),
            "streamshard-http": partial(run_streamshard, MANY, http=True),
            "restate": partial(run_restate, MANY),
        },
        [
            Target("streamshard", ">=", 10, against=("restate",)),
            Target("streamshard-http", ">=", 2, against=("restate",)),
        ],
        note=CAVEAT,
    ),
    Workload(
        "one-call",
        "One call alone",
        "ms",
        {"streamshard": partial(run_streamshard, 1), "restate": partial(run_restate, 1)},
        [Target("streamshard", "<=", 2, against=("restate",))],
        lower_is_better=True,
        note=CAVEAT,
    ),
]
