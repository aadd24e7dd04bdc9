"""A region's report on itself, and its answers to those who ask for it."""

import contextlib
from collections.abc import Callable, Iterable

import msgspec

from streamshard.errors import StreamshardError
from streamshard.kafka.protocol import Producer
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.assignment.shards import ShardAssignment
from streamshard.region.layout import Layout
from streamshard.wire.limits import RECORD_BYTES
from streamshard.wire.records import Incoming
from streamshard.wire.reports import KEYS_SHOWN, RegionReport, ShardReport, questions_in

_STALLED_MS = 2_000


def shard_reports(hosting: Hosting, with_keys: bool, unchanged: Iterable[ShardReport]) -> list[ShardReport]:
    known = {report.shard: report for report in unchanged}
    reports = [
        known.get(n) or _shard_report(hosting, each) for n, each in sorted(hosting.assignments.items())
    ]
    room: dict[str, int] = {}
    for report in reports if with_keys else ():
        for name, host in (
            hosting.runs[report.shard].shard.hosts.items() if report.shard in hosting.runs else ()
        ):
            report.keys[name] = host.active_keys()[: room.setdefault(name, KEYS_SHOWN)]
            room[name] -= len(report.keys[name])
    return reports


def answer(
    records: Iterable[Incoming], report: Callable[[bool], RegionReport], producer: Producer, layout: Layout
) -> None:
    """A question that cannot be answered is ignored: its asker names this region as silent."""
    for (partition, token), with_keys in questions_in(records):
        with contextlib.suppress(StreamshardError):
            if partition < layout.shards:
                value = msgspec.json.encode({"result": report(with_keys)})
                if len(value) > RECORD_BYTES:
                    value = msgspec.json.encode({"result": report(False)})
                producer.write((layout.topics.replies, value, token, partition, None), lambda _: None)


def as_of(report: RegionReport, now_ms: int) -> RegionReport:
    """The last report of a loop that cannot make a new one."""
    age_ms, problem = max(now_ms - report.at_ms, 1), report.problem
    if age_ms >= _STALLED_MS:
        problem = (
            f"One piece of work has held it up for {age_ms // 1000} s. Its figures are from before that."
        )
    return msgspec.structs.replace(report, stalled_ms=age_ms, problem=problem)


def _shard_report(hosting: Hosting, assignment: ShardAssignment) -> ShardReport:
    state = assignment.state if assignment.is_assigned else "standby"
    report = ShardReport(assignment.number, state, problem=assignment.problem)
    if (run := hosting.runs.get(assignment.number)) is not None:
        shard = run.shard
        report.epoch = shard.epoch
        behind = sum(max(end - shard.inbox.next_offsets[p], 0) for p, end in run.ends.items())
        report.lag = max(behind, shard.inbox.size)  # What was fetched may be newer than those ends.
        report.counts = {name: count for name, count in shard.store.counts.items() if count}
        report.active = sum(len(residents) for residents in shard.residents)
        if shard.inbox.stalled:
            report.problem = f"It waits for a service, to read {', '.join(shard.inbox.stalled)}."
        elif shard.queue.is_watched:
            report.problem = "Its last host died, so its work is watched until it has caught up."
    elif (replica := hosting.restorer.reading.get(assignment.number)) is not None:
        report.restored, report.to_restore = replica.total - replica.remaining, replica.total
    return report
