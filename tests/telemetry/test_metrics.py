"""The metrics as Prometheus's own parser reads them, and the files that name them."""

import json
import re
from pathlib import Path

import msgspec
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from streamshard.telemetry.metrics import CATALOGUE, render
from streamshard.wire.reports import (
    LimitReport,
    RegionReport,
    ScheduleReport,
    ShardReport,
    TableReport,
    WatermarkReport,
)

ROOT = Path(__file__).parents[2]

REPORT = RegionReport(
    version=1,
    region="a",
    role="",
    at_ms=1_700_000_000_500,
    is_ready=False,
    tables=[TableReport("orders", "mirror", "bank.Order.changelog", lag=3, rows=9)],
    shards=[
        ShardReport(0, "running", 3, 7, counts={"Account": 2, "$mail": 5}, keys={"Account": ["alice"]}),
        ShardReport(1, "restoring", restored=40, to_restore=100),
        ShardReport(2, "standby", restored=8, to_restore=9, counts={"Account": 50}),
    ],
    schedules=[ScheduleReport("nightly", "0 2 * * *", "UTC", 1_699_927_200_000, 1_700_013_600_000)],
    limits=[LimitReport("payments", 10, 1_000, None, held=2, waiting=30, granted=400)],
    watermark=WatermarkReport(1_699_999_000_000, "flights[0]"),
    active=2,
    tasks=1,
    counters={"messages": 12, "timer_delay_ms": 1_500},
    commit_counts=[1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 1],
    commit_total_s=20.25,
)


def samples(*reports):
    families = text_string_to_metric_families(render(reports))
    return [sample for family in families for sample in family.samples]


def values(name, *reports):
    return {
        tuple(sample.labels.values()): sample.value
        for sample in samples(*reports)
        if sample.name == f"streamshard_{name}"
    }


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ready", {("a",): 0}),
        ("report_timestamp_seconds", {("a",): 1_700_000_000.5}),
        ("messages_total", {("a",): 12}),
        ("dead_letters_total", {("a",): 0}),
        ("timer_delay_seconds_total", {("a",): 1.5}),
        ("lag", {("a", "0"): 7, ("a", "1"): 0}),
        ("parked_messages", {("a", "0"): 5, ("a", "1"): 0}),
        ("restore_remaining", {("a", "0"): 0, ("a", "1"): 60}),
        ("limit_waiting", {("a", "payments"): 30}),
        ("schedule_next_run_seconds", {("a", "nightly"): 1_700_013_600}),
        ("standby_lag", {("a",): 1}),
        ("entities", {("a", "0", "Account"): 2}),
        ("commit_seconds_count", {("a",): 4}),
        ("commit_seconds_sum", {("a",): 20.25}),
    ],
)
def test_report_becomes_samples(name, expected):
    assert values(name, REPORT) == expected


def test_histogram_buckets_are_cumulative():
    buckets = values("commit_seconds_bucket", REPORT)
    assert [buckets["a", bound] for bound in ("0.002", "0.005", "0.01", "10.0", "+Inf")] == [1, 1, 3, 3, 4]


def test_each_region_appears_once_with_its_latest_report():
    later = msgspec.structs.replace(REPORT, at_ms=REPORT.at_ms + 1, counters={"messages": 13})
    other = msgspec.structs.replace(REPORT, region="b")
    assert values("messages_total", later, other, REPORT) == {("a",): 13, ("b",): 12}
    assert len(samples(later, other, REPORT)) == 2 * len(samples(REPORT))


def test_label_text_stays_text_and_keys_are_never_labels():
    name = 'a"} 1\nother{x="\\'
    report = msgspec.structs.replace(REPORT, region=name)
    assert values("ready", report) == {(name,): 0}
    assert "alice" not in render([report])


def test_samples_have_the_names_and_labels_of_the_catalogue():
    rendered = {(sample.name, *(n for n in sample.labels if n != "le")) for sample in samples(REPORT)}
    assert rendered == {(name, "region", *metric.labels) for metric in CATALOGUE for name in metric.series}


def queries():
    dashboard = json.loads((ROOT / "config/grafana-dashboard.json").read_text())
    (group,) = yaml.safe_load((ROOT / "config/prometheus-alerts.yml").read_text())["groups"]
    yield from (target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
    yield from (each["query"] for each in dashboard["templating"]["list"] if each["type"] == "query")
    yield from (rule["expr"] for rule in group["rules"])


def test_dashboard_and_alerts_name_only_metrics_and_labels_that_exist():
    labels = {sample.name: {"job", *sample.labels} for sample in samples(REPORT)}
    for query in queries():
        names = re.findall(r"streamshard_\w+", query)
        assert names, query
        for name in names:
            assert name in labels, query
            assert {*re.findall(r"by \((\w+)\)", query)} <= labels[name]
        for name, matchers in re.findall(r"(streamshard_\w+)\{([^}]*)\}", query):
            assert {*re.findall(r"(\w+)(?:[=!]~|!?=)\"", matchers)} <= labels[name], query


def test_manual_lists_the_catalogue_and_nothing_else():
    page = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"streamshard_\w+", page)) == {metric.name for metric in CATALOGUE}
    for metric in CATALOGUE:
        labels = ", ".join(f"`{label}`" for label in metric.labels)
        assert f"| `{metric.name}` | {metric.kind} | {labels} | {metric.help} |" in page
