"""`streamshard events`."""

import sys
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import click

from streamshard.admin.cluster import ClusterView
from streamshard.admin.coordinator import LogEntry
from streamshard.cli.common.apps import app_or_name, name_of_app
from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.output import counted, note, print_json, printable
from streamshard.coordinator.events import (
    Event,
    ProxyRegistered,
    ProxyTerminated,
    RegionRegistered,
    RegionTerminated,
    ShardHomeAllocated,
    ShardHomeDeallocated,
    Snapshot,
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@click.command(epilog=examples("streamshard events bank:app", "streamshard events bank --follow --json"))
@click.argument("app")
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they happen.")
@common(prints=True)
def events(invocation: Invocation, app: str, follow: bool) -> None:
    """Print the coordinator log: which regions came and went, and which shards they hosted.

    APP may be the app's bare name. Old events are trimmed away, once a snapshot covers them.
    """
    name = name_of_app(app_or_name(app))
    is_empty = True
    with closing(ClusterView(invocation.kafka, invocation.clock, name).events(follow=follow)) as entries:
        for entry in entries:
            is_empty = False
            if invocation.as_json:
                print_json(entry.to_json())
            else:
                sys.stdout.write(printable(_line(entry)) + "\n")
            if follow:
                sys.stdout.flush()
    if is_empty:
        note(f"No region of {name} has run yet.")


def _line(entry: LogEntry) -> str:
    time, parts = "-", []
    if entry.event is not None:
        with suppress(OverflowError):
            at = _EPOCH + timedelta(milliseconds=entry.event.at_ms)
            time = at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        parts.append(_describe(entry.event))
    if entry.problem:
        parts.append(f"(skipped: {entry.problem})")
    return f"{entry.offset:6}  {time:24}  {' '.join(parts)}"


def _describe(event: Event | Snapshot) -> str:
    match event:
        case RegionRegistered():
            details = [event.role and f"role {event.role}", event.standby and "standby", event.http]
            extra = "".join(f", {detail}" for detail in details if detail)
            return f"region {event.region} registered on {event.host}, process {event.pid}{extra}"
        case RegionTerminated():
            return f"region {event.region} terminated: {event.reason}"
        case ProxyRegistered():
            extra = f", {event.http}" if event.http else ""
            return f"proxy {event.proxy} registered on {event.host}, process {event.pid}{extra}"
        case ProxyTerminated():
            return f"proxy {event.proxy} terminated"
        case ShardHomeAllocated() | ShardHomeDeallocated():
            role = f" of role {event.role}" if event.role else ""
            change = "allocated to" if isinstance(event, ShardHomeAllocated) else "deallocated from"
            return f"shard {event.shard}{role} {change} {event.region}, epoch {event.epoch}"
        case Snapshot():
            held = f"{counted(len(event.regions), 'region')} and {counted(len(event.homes), 'home')}"
            return f"snapshot of {held}, before offset {event.next_offset}"
