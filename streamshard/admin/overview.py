"""The cluster's status, and how it is put together from the log and the regions' answers."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Literal

import msgspec

from streamshard.coordinator.events import ProxyRegistered, Shard
from streamshard.coordinator.state import ClusterState
from streamshard.model.durations import to_datetime
from streamshard.wire import formats
from streamshard.wire.pauses import Hold
from streamshard.wire.reports import (
    LimitReport,
    RegionReport,
    ScheduleReport,
    ShardReport,
    ShardState,
    entity_counts,
)

RegionState = Literal["ready", "starting", "silent", "gone"]
"""The last two did not answer. A silent region is still in its group, and one that is gone is not."""


class RegionStatus(msgspec.Struct):
    name: str
    role: str
    state: RegionState
    shards: list[int]
    host: str | None = None
    pid: int | None = None
    http: str | None = None
    standby: bool = False
    report: RegionReport | None = None


class ShardStatus(msgspec.Struct):
    role: str
    shard: int
    home: str | None
    state: ShardState | Literal["unknown", "unallocated"]
    """Unknown, if its home did not answer."""
    epoch: int = 0
    lag: int | None = None
    """Input offsets that have not taken effect. None, here and below, if that cannot be told."""
    entities: int | None = None
    dead_letters: int | None = None
    kept_workflows: int | None = None
    suspended_workflows: int | None = None
    active: int | None = None
    restored: int = 0
    to_restore: int = 0
    counts: dict[str, int] = {}
    """As in `ShardReport`, and only from a region that answered."""
    keys: dict[str, list[str]] = {}
    standbys: list[str] = []
    problem: str = ""


class WatermarkStatus(msgspec.Struct):
    time: datetime | None
    """None until time has started."""
    lag_ms: int | None
    held_by: str
    late_records: int
    """Since the regions that answered started."""
    idle: list[str]
    ahead: list[str]
    """Partitions that wait for slower ones."""


class TableStatus(msgspec.Struct):
    """A mirror or a sink, over all regions that answered."""

    table: str
    kind: str
    topic: str
    lag: int = 0
    is_partial: bool = False
    """Some of its shards do not run, so the lag is at least that."""
    problem: str = ""


class ClusterStatus(msgspec.Struct):
    app: str
    at_ms: int
    regions: list[RegionStatus]
    proxies: list[ProxyRegistered]
    """Those that answered."""
    shards: list[ShardStatus]
    silent: list[str]
    """The regions that did not answer. If there is any, the rest is a partial answer."""
    skipped_events: int
    paused: list[Hold] = []
    resharding_to: int | None = None
    """The count of a reshard that has begun and not finished."""
    roles_without_region: list[str] = []
    tables: list[TableStatus] = []
    incomplete: list[str] = []
    """`schedules` or `limits`, if a shard that does not run may hold more of them."""
    format: int = formats.LATEST
    """The stored format."""
    format_obstacle: str = ""
    """Why that is not the latest yet."""
    watermark: WatermarkStatus | None = None
    """In an app that uses event time, if any region answered."""
    schedules: list[ScheduleReport] = []
    limits: list[LimitReport] = []


def watermark_status(answers: Iterable[RegionReport], now_ms: int) -> WatermarkStatus | None:
    reports = [(each, each.watermark) for each in answers if each.watermark is not None]
    if not reports:
        return None
    latest = max((watermark for _, watermark in reports), key=lambda each: each.time_ms)
    states = {name: state for _, watermark in reports for name, state in watermark.partitions.items()}
    return WatermarkStatus(
        to_datetime(latest.time_ms) if latest.time_ms else None,
        max(now_ms - latest.time_ms, 0) if latest.time_ms else None,
        latest.held_by,
        sum(report.counters.get("late_records", 0) for report, _ in reports),
        sorted(name for name, state in states.items() if state == "idle"),
        sorted(name for name, state in states.items() if state == "ahead"),
    )


def table_statuses(regions: Iterable[RegionStatus], shards: Iterable[ShardStatus]) -> list[TableStatus]:
    lacking = {shard.role for shard in shards if shard.state != "running"}
    tables: dict[tuple[str, str], TableStatus] = {}
    for region in regions:
        for each in region.report.tables if region.report else ():
            table = tables.setdefault(
                (each.table, each.topic), TableStatus(each.table, each.kind, each.topic)
            )
            table.lag += each.lag
            table.is_partial |= region.role in lacking
            table.problem = table.problem or each.problem
    return list(tables.values())


def region_statuses(
    state: ClusterState, members: Mapping[str, str], reports: Mapping[str, RegionReport]
) -> list[RegionStatus]:
    """`members` gives the role of each region that is in a group."""
    statuses = []
    for name in {*state.regions, *members, *reports}:
        if (report := reports.get(name)) is not None:
            hosted = sorted(shard.shard for shard in report.shards if shard.state != "standby")
            status = RegionStatus(name, report.role, "ready" if report.is_ready else "starting", hosted)
        elif name in members:
            status = RegionStatus(name, members[name], "silent", sorted(n for _, n in state.shards_of(name)))
        else:
            status = RegionStatus(name, state.regions[name].role, "gone", [])
        status.report = report
        if (known := state.regions.get(name)) is not None:
            status.host, status.pid, status.http, status.standby = (
                known.host,
                known.pid,
                known.http,
                known.standby,
            )
        statuses.append(status)
    return sorted(statuses, key=lambda status: (status.role, status.name))


def shard_statuses(
    shards: Collection[Shard], state: ClusterState, regions: Collection[RegionStatus]
) -> list[ShardStatus]:
    claims: dict[Shard, list[tuple[str, ShardReport]]] = {shard: [] for shard in shards}
    for region in regions:
        for report in region.report.shards if region.report else ():
            claims.get((region.role, report.shard), []).append((region.name, report))
    silent = {region.name for region in regions if region.state == "silent"}
    epochs = state.epochs
    statuses = []
    for shard, claimed in claims.items():
        if hosts := [(name, report) for name, report in claimed if report.state != "standby"]:
            # Answers are not of one instant, so in a handoff two regions may name the shard.
            status = _reported(shard, *max(hosts, key=lambda h: (h[1].state != "handing off", h[1].epoch)))
        elif (home := state.homes.get(shard)) is not None and home.region in silent:
            status = ShardStatus(*shard, home.region, "unknown")
        else:
            status = ShardStatus(*shard, None, "unallocated")
        status.epoch = status.epoch or epochs.get(shard, 0)
        status.standbys = [name for name, report in claimed if report.state == "standby"]
        statuses.append(status)
    return statuses


def _reported(shard: Shard, region: str, report: ShardReport) -> ShardStatus:
    status = ShardStatus(*shard, region, report.state, report.epoch, problem=report.problem)
    status.restored, status.to_restore = report.restored, report.to_restore
    if report.state in ("running", "handing off"):
        status.lag, status.active, status.counts, status.keys = (
            report.lag,
            report.active,
            report.counts,
            report.keys,
        )
        status.entities = sum(entity_counts(report.counts).values())
        status.dead_letters = report.counts.get("$dead_letters", 0)
        status.kept_workflows = report.counts.get("$kept", 0)
        status.suspended_workflows = report.counts.get("$suspended", 0)
    return status
