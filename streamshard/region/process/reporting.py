"""A region's report on itself, and its answers to those who ask for it."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Annotated

import msgspec

from streamshard.errors import StreamshardError
from streamshard.kafka.protocol import Producer
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.assignment.shards import ShardAssignment
from streamshard.region.deaths import notes
from streamshard.wire.limits import RECORD_BYTES
from streamshard.wire.options import LATEST_MS, reply_options
from streamshard.wire.records import Incoming, headers_of
from streamshard.wire.reports import HOLD, KEYS_SHOWN, STATUS, RegionReport, ShardReport

_MOST_ANSWERS = 100
"""For each poll, so that a flood of questions cannot starve the shards."""


class _Arguments(msgspec.Struct):
    keys: bool = False
    ms: Annotated[int, msgspec.Meta(ge=0, le=LATEST_MS)] = 0
    from_ms: Annotated[int, msgspec.Meta(ge=0, le=LATEST_MS)] = 0


class _Query(msgspec.Struct):
    op: str
    args: _Arguments = msgspec.field(default_factory=_Arguments)


def shard_reports(hosting: Hosting, with_keys: bool) -> list[ShardReport]:
    reports = [_shard_report(hosting, assignment) for _, assignment in sorted(hosting.assignments.items())]
    room: dict[str, int] = {}
    for report in reports if with_keys else ():
        for name, host in (
            hosting.runs[report.shard].shard.hosts.items() if report.shard in hosting.runs else ()
        ):
            report.keys[name] = host.active_keys()[: room.setdefault(name, KEYS_SHOWN)]
            room[name] -= len(report.keys[name])
    return reports


def answer(
    records: Iterable[Incoming],
    report: Callable[[bool], RegionReport],
    producer: Producer,
    hosting: Hosting,
    hold: Callable[[int, int], None],
) -> None:
    """A question that cannot be read, or answered, is ignored: its asker names this region as silent."""
    layout = hosting.layout
    questions = [record for record in records if not (record.key() or b"").startswith(notes.KEY_PREFIX)]
    for record in questions[-_MOST_ANSWERS:]:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError, StreamshardError):
            query = msgspec.json.decode(record.value() or b"", type=_Query)
            reply = reply_options(headers_of(record) or []).reply
            if query.op == HOLD:
                hold(query.args.ms, query.args.from_ms)
            elif query.op == STATUS and reply is not None and reply[0] < layout.shards:
                value = msgspec.json.encode({"result": report(query.args.keys)})
                if len(value) > RECORD_BYTES:
                    value = msgspec.json.encode({"result": report(False)})
                producer.write((layout.topics.replies, value, reply[1], reply[0], None), lambda _: None)


def _shard_report(hosting: Hosting, assignment: ShardAssignment) -> ShardReport:
    state = assignment.state if assignment.is_assigned else "standby"
    report = ShardReport(assignment.number, state, problem=assignment.problem)
    if (run := hosting.runs.get(assignment.number)) is not None:
        shard = run.shard
        report.epoch = shard.epoch
        report.lag = sum(max(end - shard.inbox.next_offsets[p], 0) for p, end in run.ends.items())
        report.counts = {name: count for name, count in shard.store.counts.items() if count}
        report.active = sum(len(residents) for residents in shard.residents)
        if shard.inbox.stalled:
            report.problem = f"It waits for a service, to read {', '.join(shard.inbox.stalled)}."
        elif shard.queue.is_watched:
            report.problem = "Its last host died, so its work is watched until it has caught up."
    elif (replica := hosting.restorer.reading.get(assignment.number)) is not None:
        report.restored, report.to_restore = replica.total - replica.remaining, replica.total
    return report
