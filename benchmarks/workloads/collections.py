"""What a `Map` or a `Log` leaves of the rate of plain deposits, and whether its size matters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from benchmarks.apps.backlog import Backlog, JsonSender, load_json
from benchmarks.harness.checks import WrongOutput
from benchmarks.harness.lab import Lab
from benchmarks.harness.region import Deployment
from benchmarks.harness.workload import Sample, Target, Workload
from benchmarks.workloads import features
from benchmarks.workloads.deposits import drain
from streamshard import Client

APP = "benchmarks.apps.collections:app"
_FILLED_AT_ONCE = 10_000


@dataclass(frozen=True)
class Use:
    """Each of `keys` accounts starts with `size` items in `field`, and gets `rounds` deposits."""

    name: str
    field: str
    keys: int
    size: int
    rounds: int


def run(use: Use, lab: Lab) -> Sample:
    backlog, size = Backlog(use.keys, lab.scaled(use.rounds, least=2)), use.size
    if size > _FILLED_AT_ONCE:
        size = lab.scaled(size, least=100)
    deployment, directory = Deployment.create(lab, APP, {"BENCH_USE": use.name}), lab.path("state")
    topic = f"{deployment.name}.Account"
    if size:
        sender = JsonSender(lab.brokers, topic, linger_ms=100)
        for done in range(0, size, _FILLED_AT_ONCE):
            arguments = use.field.encode(), min(size - done, _FILLED_AT_ONCE)
            sender.send_value(
                backlog.accounts(), b'{"op":"fill","args":{"field":"%b","count":%d}}' % arguments
            )
        sender.flush()
        with deployment.run("--until-idle", state_dir=directory) as filling:
            filling.finish(timeout_s=600)
    load_json(backlog, lab.brokers, topic)

    def audit() -> None:
        with Client(deployment.name, lab.brokers) as client:
            for account in backlog.accounts()[::100]:
                _audit(client, account, use, size, backlog.amounts())

    sample = drain(lab, deployment.run(state_dir=directory), f"{deployment.name}-ledger", backlog, audit)
    deployment.forget()
    return sample


def _audit(client: Client, account: str, use: Use, size: int, amounts: list[int]) -> None:
    read = partial(client.items, "Account", account, use.field)
    found: object = (client.read("Account", account) or {})[use.field]["length"]
    wanted: object = size
    if use.name == "update":
        found, wanted = (
            dict(read()),
            {f"shop-{n}": sum(amounts[n::100]) for n in range(min(len(amounts), 100))},
        )
    elif use.name == "append":
        found = found, [(number, item["amount"]) for number, item in read(reverse=True, limit=2)]
        wanted = size, list(enumerate(amounts, size))[:-3:-1]
    elif use.name == "put":
        found = found, read(start=len(amounts) * 2_654_435_761 % size, limit=1)[0][1]["amount"]
        wanted = size, amounts[-1]
    if found != wanted:
        raise WrongOutput(f"{account} has {found} in {use.field}, not {wanted}.")


_SIZES = {"hundred": 100, "million": 1_000_000}
_FIELDS = {"put": "movements", "get": "movements", "append": "recent"}

WORKLOADS = [
    Workload(
        "collections",
        "Deposits over 1,000 keys, each of which also uses a collection",
        "messages/s",
        {
            "plain": partial(features.run_streamshard, features.Feature(rounds=800)),
            "log": partial(run, Use("append", "recent", 1000, 100, 200)),
            "map": partial(run, Use("update", "shops", 1000, 0, 300)),
            "scan": partial(run, Use("scan", "movements", 1000, 200, 8)),
        },
        [
            Target("log", ">=", 0.3, against=("plain",)),
            Target("map", ">=", 0.3, against=("plain",)),
            Target("scan", ">=", 0.01, against=("plain",)),
        ],
        note="`log` appends and keeps the last 100, `map` updates one of 100, `scan` reads 200 items.",
    ),
    Workload(
        "large-collections",
        "Deposits to one key, each of which uses a collection of a hundred items or of a million",
        "messages/s",
        {
            f"{name}-{label}": partial(run, Use(name, field, 1, size, 150_000))
            for name, field in _FIELDS.items()
            for label, size in _SIZES.items()
        },
        [
            *(Target(f"{name}-million", ">=", 0.67, against=(f"{name}-hundred",)) for name in _FIELDS),
            *(Target(f"{name}-million", "<", 300, metric="memory_mb") for name in _FIELDS),
        ],
        note="Keys are spread over the whole map. An append also removes the oldest item.",
    ),
]
