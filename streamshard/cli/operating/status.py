"""`streamshard status`."""

from collections import Counter
from datetime import timedelta
from typing import Any

import click
import msgspec

from streamshard.admin.cluster import STATUS_TIMEOUT_S, ClusterView
from streamshard.admin.overview import ClusterStatus, RegionStatus, ShardStatus, TableStatus, WatermarkStatus
from streamshard.cli.common.apps import app_or_name, name_of_app
from streamshard.cli.common.frame import Invocation, Seconds, common, examples
from streamshard.cli.common.messages import check_key
from streamshard.cli.common.output import counted, note, print_json, print_table, printable
from streamshard.cli.operating.pause import note_holds
from streamshard.model.durations import to_datetime
from streamshard.wire import formats
from streamshard.wire.reports import LimitReport, ScheduleReport, entity_counts


@click.command(
    epilog=examples(
        "streamshard status bank:app",
        "streamshard status bank --json --active-keys",
        "streamshard status bank --where Account alice",
    )
)
@click.argument("app")
@click.option(
    "--where", nargs=2, metavar="TYPE KEY", help="Print only that key's shard, and the shard's home."
)
@click.option("--active-keys", is_flag=True, help="Also list the keys of entities that are in memory.")
@click.option("--timeout", type=Seconds(), default=STATUS_TIMEOUT_S, help="How long regions have to answer.")
@common(prints=True)
def status(
    invocation: Invocation, app: str, where: tuple[str, str] | None, active_keys: bool, timeout: float
) -> None:
    """Show the regions, and each shard's home, state, lag and counts.

    APP may be the app's bare name. A region that does not answer is named, and the rest is still shown.
    With --json, the whole status is one object.
    """
    name = name_of_app(app_or_name(app))
    if where:
        check_key(where[1])
    view = ClusterView(invocation.kafka, invocation.clock, name)
    if where:
        invocation.print_rows([msgspec.structs.asdict(view.locate(*where))])
        return
    found = view.status(keys=active_keys, timeout_s=timeout)
    if invocation.as_json:
        print_json(found)
    else:
        _print_tables(found)
    note_holds(name, found.paused)
    if count := found.resharding_to:
        note(f"A reshard holds up all input. If it has stopped: `streamshard reshard {app} --shards {count}`")
    if kept := sum(shard.kept_workflows or 0 for shard in found.shards):
        note(f"{counted(kept, 'failed workflow')} kept: `streamshard workflow list {app} --state kept`")
    if stuck := sum(shard.suspended_workflows or 0 for shard in found.shards):
        note(f"{counted(stuck, 'workflow')} suspended: `streamshard workflow list {app} --state suspended`")
    if found.silent:
        note(f"No answer within {timeout:g} s from: {', '.join(found.silent)}.")
    if all(region.state == "gone" for region in found.regions):
        note(f"No region of {name} is running. Any lag and counts are as of each shard's last commit.")
    else:
        for role in found.roles_without_region:
            named, flag = (f"role {role}", f" --role {role}") if role else ("default role", "")
            note(f"The {named} has no region, so its messages wait. Start one with `streamshard run{flag}`.")
    if found.incomplete:
        note(f"Some {' and '.join(found.incomplete)} may be missing, since not every shard runs.")
    if found.format < formats.LATEST:
        note(
            f"{name} is stored in format {found.format}. {found.format_obstacle or 'That is about to rise.'}"
        )
    if found.skipped_events:
        skipped = counted(found.skipped_events, "record")
        note(f"{skipped} of the coordinator log made no sense and had no effect. See `streamshard events`.")


def _print_tables(found: ClusterStatus) -> None:
    totals: Counter[str] = Counter()
    for shard in found.shards:
        totals.update(shard.counts)
    click.echo(printable(_headline(found)))
    if (watermark := found.watermark) is not None:
        click.echo(printable(_watermark_line(watermark)))
    _print([_region_row(region) for region in found.regions])
    _print([{"proxy": p.proxy, "host": p.host, "pid": p.pid, "http": p.http} for p in found.proxies])
    _print([_shard_row(shard) for shard in found.shards])
    _print([_table_row(table) for table in found.tables])
    _print([_schedule_row(schedule) for schedule in found.schedules])
    _print([_limit_row(limit) for limit in found.limits])
    is_partial = any(shard.active is None for shard in found.shards)
    types = sorted(entity_counts(totals))
    _print([{"type": name, "entities": _amount(totals[name], is_partial)} for name in types])
    _print(
        [
            {"shard": shard.shard, "type": type_name, "active key": key}
            for shard in found.shards
            for type_name, keys in shard.keys.items()
            for key in keys
        ]
    )


def _headline(found: ClusterStatus) -> str:
    answering = counted(len(found.regions) - len(found.silent), "region")
    running = sum(shard.state == "running" for shard in found.shards)
    lags = [shard.lag for shard in found.shards if shard.lag is not None]
    lag = f"{sum(lags):,}" if len(lags) == len(found.shards) else _amount(sum(lags), True)
    names = sorted({hold.name for hold in found.paused})
    paused = "" if not names else ", paused" if "" in names else f", paused: {', '.join(names)}"
    shards = counted(len(found.shards), "shard")
    return f"{found.app}: {answering}, {running} of {shards} running, lag {lag}{paused}"


def _watermark_line(watermark: WatermarkStatus) -> str:
    said = "The watermark has not started"
    if watermark.time is not None and watermark.lag_ms is not None:
        lag = timedelta(seconds=watermark.lag_ms // 1000)
        said = f"The watermark is {watermark.time.isoformat()}, {lag} behind the clock"
    counts = [(watermark.late_records, "late record"), (len(watermark.idle), "idle partition")]
    more = "".join(f"; {counted(count, what)}" for count, what in counts if count)
    waiting = f"; waiting for slower ones: {', '.join(watermark.ahead)}" if watermark.ahead else ""
    return f"{said}, held back by {watermark.held_by}{more}{waiting}."


def _region_row(region: RegionStatus) -> dict[str, Any]:
    return {
        "region": region.name,
        "role": region.role or None,
        "state": region.state,
        "host": region.host,
        "pid": region.pid,
        "shards": len(region.shards),
        "standby": "yes" if region.standby else None,
        "http": region.http,
        "problem": region.report.problem or None if region.report else None,
    }


def _table_row(table: TableStatus) -> dict[str, Any]:
    lag = _amount(table.lag, table.is_partial)
    return {
        "table": table.table,
        "kind": table.kind,
        "topic": table.topic,
        "lag": lag,
        "problem": table.problem or None,
    }


def _amount(known: int, is_partial: bool) -> int | str:
    return known if not is_partial else f"at least {known:,}" if known else "unknown"


def _schedule_row(schedule: ScheduleReport) -> dict[str, Any]:
    last, following = (
        "never" if ms is None else to_datetime(ms).isoformat() for ms in (schedule.last_ms, schedule.next_ms)
    )
    return {
        "schedule": schedule.name,
        "cron": schedule.cron,
        "zone": schedule.tz,
        "last run": last,
        "next run": following,
    }


def _limit_row(limit: LimitReport) -> dict[str, Any]:
    return {
        "limit": limit.name,
        "rate": limit.rate and f"{limit.rate:,} in {limit.per_ms / 1000:g} s",
        "concurrency": limit.concurrency,
        "held": limit.held,
        "waiting": limit.waiting,
        "granted": limit.granted,
    }


def _shard_row(shard: ShardStatus) -> dict[str, Any]:
    is_restoring = shard.state == "restoring" and shard.to_restore > 0
    return {
        "role": shard.role or None,
        "shard": shard.shard,
        "home": shard.home,
        "state": f"restoring {100 * shard.restored // shard.to_restore}%" if is_restoring else shard.state,
        "epoch": shard.epoch,
        "lag": shard.lag,
        "entities": shard.entities,
        "active": shard.active,
        "timers": shard.counts.get("$timers") or None,
        "waiting events": shard.counts.get("$events") or None,
        "mail": shard.counts.get("$mail") or None,
        "dead letters": shard.dead_letters or None,
        "kept runs": shard.kept_workflows or None,
        "suspended runs": shard.suspended_workflows or None,
        "standbys": len(shard.standbys) or None,
        "problem": shard.problem or None,
    }


def _print(rows: list[dict[str, Any]]) -> None:
    """Leaves out a column that is empty in every row."""
    if rows:
        columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        click.echo()
        print_table(columns, ([row[name] for name in columns] for row in rows))
