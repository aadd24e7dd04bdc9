"""What each feature leaves of the rate of plain deposits, and an everyday app beside the peers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchmarks.apps import payments
from benchmarks.apps.backlog import Backlog
from benchmarks.harness.checks import Entry, Receipt, WrongOutput
from benchmarks.harness.lab import Lab
from benchmarks.harness.region import Deployment
from benchmarks.harness.workload import Sample, Target, Workload
from benchmarks.peers import streams
from benchmarks.workloads.deposits import drain, drain_peer
from streamshard import Client

APP = "benchmarks.apps.features:app"
KEYS = 1000


@dataclass(frozen=True)
class Feature:
    """`name` picks the app. `audit` checks what an account stores, where its output does not show that."""

    name: str = "plain"
    form: payments.Form = payments.signal
    rounds: int = 600
    has_source: bool = False
    has_repeats: bool = False
    entry: type[Entry] = Entry
    audit: Callable[[Client, str, Backlog], None] | None = None
    env: dict[str, str] = field(default_factory=dict, hash=False)

    def backlog(self, lab: Lab) -> Backlog:
        kind = payments.Scattered if self.form is payments.payment_by_id else Backlog
        return kind(KEYS, lab.scaled(self.rounds, least=2), self.entry)


def run_streamshard(feature: Feature, lab: Lab) -> Sample:
    backlog = feature.backlog(lab)
    env = {"BENCH_FEATURE": feature.name, **feature.env}
    if feature.has_source:
        env["BENCH_PAYMENTS"] = _source(lab, feature, backlog)
    deployment = Deployment.create(lab, APP, env)
    if not feature.has_source:
        topic = f"{deployment.name}.Account"
        payments.load(backlog, feature.form, lab.brokers, topic, repeats=feature.has_repeats)

    def audit() -> None:
        if feature.audit:
            with Client(deployment.name, lab.brokers) as client:
                for account in backlog.accounts()[::50]:
                    feature.audit(client, account, backlog)

    sample = drain(lab, deployment.run(), f"{deployment.name}-ledger", backlog, audit)
    deployment.forget()
    return sample


def run_peer(start: streams.Starter, feature: Feature, lab: Lab) -> Sample:
    backlog = feature.backlog(lab)
    return drain_peer(lab, start, _source(lab, feature, backlog), backlog, program="everyday")


def _source(lab: Lab, feature: Feature, backlog: Backlog) -> str:
    def load() -> str:
        topic = lab.name("payments")
        lab.create_topic(topic)
        payments.load(backlog, feature.form, lab.brokers, topic, repeats=feature.has_repeats)
        return topic

    return lab.once((backlog, feature.form, feature.has_repeats), load)


def _audit_timer(client: Client, account: str, backlog: Backlog) -> None:
    _require(account, "timers", len(client.status("Account", account).timers), 1)


def _audit_dict(client: Client, account: str, backlog: Backlog) -> None:
    wanted = {f"shop-{number}": sum(backlog.amounts()[number::100]) for number in range(100)}
    _require(account, "shops", (client.read("Account", account) or {}).get("shops"), wanted)


def _audit_list(client: Client, account: str, backlog: Backlog) -> None:
    recent = (client.read("Account", account) or {}).get("recent", [])
    wanted = [(0, 0)] * 100 + list(enumerate(backlog.amounts(), 1))
    _require(account, "movements", [(each["number"], each["amount"]) for each in recent], wanted[-100:])


def _require(account: str, what: str, found: Any, wanted: Any) -> None:
    if found != wanted:
        raise WrongOutput(f"{account} has the {what} {found}, not {wanted}.")


_EXPORTING = {"OTEL_TRACES_EXPORTER": "console"}
_SHARES = {
    "source": (Feature(form=payments.payment_by_account, has_source=True), 0.6),
    "source-other-key": (Feature(form=payments.payment_by_id, has_source=True, rounds=400), 0.4),
    "id": (Feature(form=payments.with_id, has_repeats=True, rounds=400), 0.4),
    "ttl": (Feature("ttl"), 0.8),
    "middleware": (Feature("middleware"), 0.65),
    "timer": (Feature("timer", audit=_audit_timer, rounds=400), 0.4),
    "dataclass": (Feature("dataclass", payments.order, entry=Receipt, rounds=400), 0.5),
    "dict": (Feature("dict", audit=_audit_dict, rounds=400), 0.5),
    "list": (Feature("list", audit=_audit_list, rounds=150), 0.15),
    "unsampled-trace": (Feature(form=payments.with_unsampled_trace, env=_EXPORTING), 0.7),
    "own-header": (Feature(form=payments.with_own_header), 0.7),
}
_EVERYDAY = partial(Feature, "everyday", payments.payment_by_id, has_source=True, has_repeats=True)

WORKLOADS = [
    Workload(
        "features",
        "Deposits over 1,000 keys, each with one feature",
        "messages/s",
        {
            "plain": partial(run_streamshard, Feature(rounds=1000)),
            **{name: partial(run_streamshard, feature) for name, (feature, _) in _SHARES.items()},
        },
        [Target(name, ">=", share, against=("plain",)) for name, (_, share) in _SHARES.items()],
    ),
    Workload(
        "everyday",
        "A million payments from a topic with another key, with ids, a ttl and a typed emit",
        "messages/s",
        {
            "streamshard": partial(run_streamshard, _EVERYDAY(rounds=1000)),
            "kafka-streams": partial(run_peer, streams.kafka_streams, _EVERYDAY(rounds=1000)),
            "quix": partial(run_peer, streams.quix, _EVERYDAY(rounds=150)),
        },
        [
            Target("streamshard", ">=", 1, against=("kafka-streams",)),
            Target("streamshard", ">=", 3, against=("quix",)),
        ],
        note="Quix gets 150,000 payments, which leaves it fewer ids to keep.",
    ),
]
