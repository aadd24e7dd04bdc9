"""What a message costs when one thing grows tenfold, and what a region costs when nothing happens."""

from __future__ import annotations

import threading
import time
import urllib.request
from dataclasses import dataclass, replace
from functools import partial

from benchmarks.apps.backlog import Backlog, JsonSender
from benchmarks.harness.lab import Lab
from benchmarks.harness.process import free_ports, is_listening
from benchmarks.harness.region import Deployment
from benchmarks.harness.workload import RunFailed, Sample, Target, Workload
from benchmarks.workloads.deposits import drain
from streamshard import Call, Client

APP = "benchmarks.apps.growing:app"
BUDGET_MB = 400
SCRAPE_EVERY_S = 1.0


@dataclass(frozen=True)
class Size:
    keys: int = 1_000
    messages: int = 600_000
    shards: int = 12
    types: int = 1
    items: int = 0

    def backlog(self, lab: Lab) -> Backlog:
        return Backlog(self.keys, max(lab.scaled(self.messages) // self.keys, 1))


def deposits(size: Size, lab: Lab, *, is_scraped: bool = False) -> Sample:
    deployment = lab.once(size, partial(_load, size, lab))
    ledger = f"{deployment.name}-ledger"
    if not lab.topics(ledger):
        lab.create_topic(ledger)
        deployment.create_topics()
    (port,) = free_ports(1)
    is_over, pages = threading.Event(), list[bytes]()
    scraper = threading.Thread(target=_scrape, args=(port, is_over, pages), daemon=True)
    if is_scraped:
        scraper.start()
    try:
        region = deployment.run(*(["--http", f"127.0.0.1:{port}"] if is_scraped else []))
        sample = drain(lab, region, ledger, size.backlog(lab))
    finally:
        is_over.set()
    if is_scraped and not any(b"streamshard_messages" in page for page in pages):
        raise RunFailed("No scrape returned the region's metrics.")
    deployment.forget(keep=("schemas", *(f"Account{number}" for number in range(size.types))))
    return sample


def idle(lab: Lab) -> Sample:
    deployment = Deployment.create(lab, APP)
    with deployment.run() as region:
        with Client(deployment.name, lab.brokers) as client:
            for number in range(100):
                client.call(Call.named("Account0", "deposit", f"a{number}", {"amount": 1}))
        time.sleep(2)
        start_s, used_s = time.monotonic(), region.cpu_s()
        time.sleep(max(10 * lab.scale, 2))
        percent = 100 * (region.cpu_s() - used_s) / (time.monotonic() - start_s)
        sample = Sample(percent, region.peak_memory_mb())
    deployment.forget()
    return sample


def _load(size: Size, lab: Lab) -> Deployment:
    env = {"BENCH_SHARDS": str(size.shards), "BENCH_TYPES": str(size.types), "BENCH_ITEMS": str(size.items)}
    deployment = Deployment.create(lab, APP, env)
    lab.delete_topics([f"{deployment.name}-ledger"])  # The harness reads one of its own width.
    senders = [JsonSender(lab.brokers, f"{deployment.name}.Account{n}", 100) for n in range(size.types)]
    backlog = size.backlog(lab)
    by_type = [backlog.accounts()[number :: size.types] for number in range(size.types)]
    for accounts, amount in backlog.each_round():
        for sender, own in zip(senders, by_type if size.types > 1 else [accounts], strict=True):
            sender.send(own, amount)
    for sender in senders:
        sender.flush()
    return deployment


def _scrape(port: int, is_over: threading.Event, pages: list[bytes]) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while not is_over.wait(SCRAPE_EVERY_S):
        try:
            if is_listening(port):
                with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=10) as page:
                    pages.append(page.read())
        except OSError:
            continue  # The region is stopping.


_BASE = Size()
_MANY_KEYS = Size(keys=100_000, messages=2_000_000)
_TENFOLD = {
    "10k-keys": replace(_BASE, keys=10_000),
    "6M-backlog": replace(_BASE, messages=6_000_000),
    "120-shards": replace(_BASE, shards=120),
    "10-types": replace(_BASE, types=10),
}

WORKLOADS = [
    Workload(
        "growth",
        "600,000 deposits over 1,000 keys, 12 shards and one type, and ten times each of those",
        "messages/s",
        {name: partial(deposits, size) for name, size in {"base": _BASE, **_TENFOLD}.items()},
        [
            target
            for name in _TENFOLD
            for target in (
                Target(name, ">=", 0.5, against=("base",)),
                Target(name, "<", BUDGET_MB, metric="memory_mb"),
            )
        ],
    ),
    Workload(
        "past-the-cache",
        "2 million deposits over as many keys as stay in memory, and over ten times that",
        "messages/s",
        {
            "100k-keys": partial(deposits, _MANY_KEYS),
            "1M-keys": partial(deposits, replace(_MANY_KEYS, keys=1_000_000)),
        },
        [
            Target("1M-keys", ">=", 0.5, against=("100k-keys",)),
            Target("1M-keys", "<", BUDGET_MB, metric="memory_mb"),
        ],
    ),
    Workload(
        "long-list",
        "Deposits to 24 entities that each also hold a list",
        "messages/s",
        {
            "empty": partial(deposits, replace(_BASE, keys=24)),
            "10k-items": partial(deposits, replace(_BASE, keys=24, items=10_000)),
        },
        [Target("10k-items", ">=", 0.5, against=("empty",))],
        note="An operation never reads or copies the list. Each commit still writes the entity whole.",
    ),
    Workload(
        "metrics",
        "1.5 million deposits, with and without a scrape of /metrics every second",
        "messages/s",
        {
            "off": partial(deposits, replace(_BASE, messages=1_500_000)),
            "scraped": partial(deposits, replace(_BASE, messages=1_500_000), is_scraped=True),
        },
        [Target("scraped", ">=", 0.95, against=("off",))],
    ),
    Workload(
        "idle",
        "A region with 12 shards and nothing to do",
        "% of a core",
        {"streamshard": idle},
        [Target("streamshard", "<", 2)],
        lower_is_better=True,
    ),
]
