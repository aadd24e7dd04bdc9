"""The one catalogue of metrics, and their Prometheus text form.

Every value comes from a region's report, so measuring costs the region nothing more. Each sample has the
label `region`, which lets one port serve several workers. An entity's key is never a label.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple, get_args

from streamshard.wire.reports import (
    COMMIT_BUCKETS_S,
    LimitReport,
    RegionReport,
    ScheduleReport,
    ShardReport,
    ShardState,
    TableReport,
    entity_counts,
)

_PREFIX = "streamshard_"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Sample(NamedTuple):
    value: float
    labels: Mapping[str, object] = {}
    suffix: str = ""


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    """Beside `region`."""
    help: str
    samples: Callable[[RegionReport], Iterable[Sample]]

    @property
    def series(self) -> tuple[str, ...]:
        """The names that a query can use."""
        suffixes = ("_bucket", "_sum", "_count") if self.kind == "histogram" else ("",)
        return tuple(self.name + suffix for suffix in suffixes)


def render(reports: Sequence[RegionReport]) -> str:
    """Of two reports from one region the later counts, since Prometheus refuses a repeated series."""
    latest = {report.region: report for report in sorted(reports, key=lambda report: report.at_ms)}
    lines = []
    for metric in CATALOGUE:
        lines += [f"# HELP {metric.name} {metric.help}", f"# TYPE {metric.name} {metric.kind}"]
        for region in sorted(latest):
            for value, labels, suffix in metric.samples(latest[region]):
                lines.append(f"{metric.name}{suffix}{{{_labels({'region': region, **labels})}}} {value}")
    return "\n".join(lines) + "\n"


def _labels(labels: Mapping[str, object]) -> str:
    return ",".join(f'{name}="{str(value).translate(_ESCAPES)}"' for name, value in labels.items())


def _gauge(name: str, text: str, read: Callable[[RegionReport], float]) -> Metric:
    return Metric(_PREFIX + name, "gauge", (), text, lambda report: [Sample(read(report))])


def _counter(name: str, text: str) -> Metric:
    """It starts at 0 and not absent, so that `increase` sees the first event."""
    return Metric(
        f"{_PREFIX}{name}_total", "counter", (), text, lambda report: [Sample(report.counters.get(name, 0))]
    )


def _by_shard(name: str, text: str, read: Callable[[ShardReport], int]) -> Metric:
    def samples(report: RegionReport) -> Iterator[Sample]:
        return (Sample(read(shard), {"shard": shard.shard}) for shard in _hosted(report))

    return Metric(_PREFIX + name, "gauge", ("shard",), text, samples)


def _stored(name: str, text: str, count: str) -> Metric:
    return _by_shard(name, text, lambda shard: shard.counts.get(count, 0))


def _by_table(
    name: str, kind: Literal["counter", "gauge"], text: str, read: Callable[[TableReport], int]
) -> Metric:
    def samples(report: RegionReport) -> Iterator[Sample]:
        totals: Counter[tuple[str, str]] = Counter()
        for table in report.tables:
            totals[table.table, table.kind] += read(table)
        return (Sample(total, {"table": table, "kind": kind}) for (table, kind), total in totals.items())

    return Metric(_PREFIX + name, kind, ("table", "kind"), text, samples)


def _by_limit(
    name: str, kind: Literal["counter", "gauge"], text: str, read: Callable[[LimitReport], int]
) -> Metric:
    def samples(report: RegionReport) -> Iterator[Sample]:
        return (Sample(read(limit), {"limit": limit.name}) for limit in report.limits)

    return Metric(_PREFIX + name, kind, ("limit",), text, samples)


def _by_schedule(name: str, text: str, read: Callable[[ScheduleReport], int | None]) -> Metric:
    def samples(report: RegionReport) -> Iterator[Sample]:
        for schedule in report.schedules:
            if (time_ms := read(schedule)) is not None:
                yield Sample(time_ms / 1000, {"schedule": schedule.name})

    return Metric(_PREFIX + name, "gauge", ("schedule",), text, samples)


def _hosted(report: RegionReport) -> list[ShardReport]:
    """A standby's copy would count a shard twice in a sum."""
    return [shard for shard in report.shards if shard.state != "standby"]


def _role(report: RegionReport) -> Iterator[Sample]:
    yield Sample(1, {"role": report.role})


def _shards(report: RegionReport) -> Iterator[Sample]:
    for state in get_args(ShardState):
        yield Sample(sum(shard.state == state for shard in report.shards), {"state": state})


def _entities(report: RegionReport) -> Iterator[Sample]:
    for shard in _hosted(report):
        for name, count in sorted(entity_counts(shard.counts).items()):
            yield Sample(count, {"shard": shard.shard, "type": name})


def _commit_seconds(report: RegionReport) -> Iterator[Sample]:
    for bound, count in zip([*COMMIT_BUCKETS_S, "+Inf"], accumulate(report.commit_counts), strict=False):
        yield Sample(count, {"le": bound}, "_bucket")
    yield Sample(report.commit_total_s, suffix="_sum")
    yield Sample(sum(report.commit_counts), suffix="_count")


def _timer_delay(report: RegionReport) -> Iterator[Sample]:
    yield Sample(report.counters.get("timer_delay_ms", 0) / 1000)


def _watermark(report: RegionReport) -> Iterator[Sample]:
    if report.watermark is not None and report.watermark.time_ms:
        yield Sample(report.watermark.time_ms / 1000)


def _watermark_lag(report: RegionReport) -> Iterator[Sample]:
    return (Sample(max(report.at_ms / 1000 - sample.value, 0)) for sample in _watermark(report))


def _held_by(report: RegionReport) -> Iterator[Sample]:
    if report.watermark is not None:
        yield Sample(1, {"by": report.watermark.held_by.partition(", which")[0]})


def _left_to_restore(shard: ShardReport) -> int:
    return max(shard.to_restore - shard.restored, 0) if shard.state == "restoring" else 0


def _standby_lag(report: RegionReport) -> int:
    return sum(max(s.to_restore - s.restored, 0) for s in report.shards if s.state == "standby")


CATALOGUE = (
    Metric(f"{_PREFIX}region_info", "gauge", ("role",), "Always 1.", _role),
    _gauge("ready", "1 when the region is in its group and all its shards run.", lambda r: int(r.is_ready)),
    _gauge("report_timestamp_seconds", "When the region's loop last reported.", lambda r: r.at_ms / 1000),
    Metric(f"{_PREFIX}shards", "gauge", ("state",), "Shards in each state.", _shards),
    _counter("messages", "Messages processed."),
    _by_shard("lag", "Input offsets that have not taken effect.", lambda shard: shard.lag),
    _counter("commits", "Transactions committed."),
    Metric(f"{_PREFIX}commit_seconds", "histogram", (), "How long a commit took.", _commit_seconds),
    _counter("aborts", "Transactions aborted. A few are routine in a rebalance."),
    _counter("rebalances", "Changes to the region's assignment."),
    _by_shard("shard_epoch", "How often the shard has been taken up.", lambda shard: shard.epoch),
    _counter("shard_failures", "Shards that failed, to start again after a backoff."),
    _counter("restores", "Restores of a shard."),
    _counter("restored_records", "Changelog records replayed."),
    _by_shard("restore_remaining", "Changelog offsets that a restore has yet to pass.", _left_to_restore),
    _gauge("standby_lag", "Changelog offsets that standby copies have yet to pass.", _standby_lag),
    Metric(f"{_PREFIX}entities", "gauge", ("shard", "type"), "Stored entities and workflows.", _entities),
    _gauge("active_entities", "Entities and workflows in memory.", lambda report: report.active),
    _gauge("tasks", "Async operations and workflow steps in flight.", lambda report: report.tasks),
    _stored("parked_messages", "Messages in mailboxes, behind a lock, a retry or async work.", "$mail"),
    _stored("timers", "Pending timers.", "$timers"),
    _counter("timers_fired", "Timers that fell due and fired."),
    Metric(
        f"{_PREFIX}timer_delay_seconds_total", "counter", (), "How late they fired, in all.", _timer_delay
    ),
    Metric(f"{_PREFIX}watermark_seconds", "gauge", (), "The watermark, as a Unix time.", _watermark),
    Metric(f"{_PREFIX}watermark_lag_seconds", "gauge", (), "How far it is behind the clock.", _watermark_lag),
    Metric(f"{_PREFIX}watermark_held", "gauge", ("by",), "Always 1. Names what holds it back.", _held_by),
    _stored("waiting_events", "Ordered messages, event timers and windows that wait for it.", "$events"),
    _counter("late_records", "Source records that were late."),
    _counter("late_messages", "Messages that came for a closed window, or too late to run in order."),
    _counter("windows_closed", "Windows that the watermark closed."),
    _counter("bad_table_records", "Records of a table that were skipped."),
    _counter("failures", "Operations that failed for good, refusals included."),
    _counter("retries", "Attempts that failed and will be repeated."),
    _counter("hook_failures", "Failures of on_start, on_stop and background."),
    _counter("waits_for_newer_code", "Messages that had to wait for a later release of the app."),
    _stored("running_workflows", "Runs that have not ended, suspended ones included.", "$workflows"),
    _stored("kept_workflows", "Failed runs that wait to be retried or deleted.", "$kept"),
    _stored("suspended_workflows", "Runs whose code cannot go on.", "$suspended"),
    _counter("workflows_started", "Runs started."),
    _counter("workflows_completed", "Runs that returned a result."),
    _counter("workflows_failed", "Runs that failed, refusals included."),
    _counter("workflows_cancelled", "Runs that ended as cancelled."),
    _counter("workflows_retried", "Failed runs that were retried."),
    _by_schedule(
        "schedule_last_run_seconds", "When its latest run was due, as a Unix time.", lambda s: s.last_ms
    ),
    _by_schedule(
        "schedule_next_run_seconds", "When its next run is due, as a Unix time.", lambda s: s.next_ms
    ),
    _by_limit("limit_held", "gauge", "Permits that are out.", lambda limit: limit.held),
    _by_limit("limit_waiting", "gauge", "Attempts that wait for a permit.", lambda limit: limit.waiting),
    _by_limit("limit_granted_total", "counter", "Permits granted.", lambda limit: limit.granted),
    _counter("dead_letters", "Dead letters written."),
    _counter("duplicates", "Messages dropped because their id was seen before."),
    _counter("forwarded", "Records that came on the wrong partition, and were forwarded."),
    _by_table(
        "sql_lag", "gauge", "Offsets that a mirror or a sink has yet to write.", lambda table: table.lag
    ),
    _by_table("sql_failing", "gauge", "1 while a mirror or a sink cannot write.", lambda t: bool(t.problem)),
    _by_table("sql_rows_total", "counter", "Rows written or deleted.", lambda table: table.rows),
)
