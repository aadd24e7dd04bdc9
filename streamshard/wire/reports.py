"""What a region says of itself, to `status`, the dashboard and the metrics.

Anyone can ask: a record on the queries topic with the header `streamshard.reply` and the value
`{"op": "status"}`, or `{"op": "status", "args": {"keys": true}}`. Every region answers on the replies
topic, under that token, with `{"result": <RegionReport>}`, and every proxy with `{"proxy": ...}`.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Literal

import msgspec

from streamshard.errors import StreamshardError
from streamshard.wire import formats
from streamshard.wire.options import LATEST_MS, reply_options
from streamshard.wire.records import Incoming, headers_of
from streamshard.wire.topics import BUILT_IN

HOLD = "hold"
"""Asks regions to put off their next commit, for a backup's cut."""
LONGEST_HOLD_MS = 4_000
STATUS = "status"
KEYS_SHOWN = 1_000
"""The most active keys of one type that a region lists."""

_MOST_ANSWERS = 100
"""For each poll, so that a flood of questions cannot starve the shards."""

COMMIT_BUCKETS_S = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)

ShardState = Literal["fencing", "restoring", "running", "handing off", "backoff", "standby"]


class ShardReport(msgspec.Struct):
    shard: int
    state: ShardState
    epoch: int = 0
    lag: int = 0
    """Input offsets that have not taken effect, as of the last look at the ends of the inputs."""
    restored: int = 0
    """Changelog offsets that this restore, or this standby, has passed."""
    to_restore: int = 0
    """And how many it has to pass in all."""
    counts: dict[str, int] = {}
    """Stored entities by type, and the engine's own: `$timers`, `$mail`, `$gates`, `$dead_letters`, ..."""
    active: int = 0
    keys: dict[str, list[str]] = {}
    """Active keys by type, if they were asked for."""
    problem: str = ""
    """Why it does not run, or what it waits for."""


class TableReport(msgspec.Struct):
    """A mirror or a sink, for the shards of one region."""

    table: str
    kind: str
    topic: str
    lag: int
    """Offsets of the topic that have not reached the database."""
    rows: int
    """Written or deleted since the region started."""
    problem: str = ""


class WatermarkReport(msgspec.Struct):
    time_ms: int
    """That of the last stage. Zero until time has started."""
    held_by: str
    """A partition, an entity or a shard, and why."""
    partitions: dict[str, str] = {}
    """This region's that are `idle`, or wait since they are `ahead`, by `topic:partition`."""
    is_backfill: bool = False


class ScheduleReport(msgspec.Struct):
    name: str
    cron: str
    tz: str
    last_ms: int | None
    """The due time of its latest run."""
    next_ms: int | None


class LimitReport(msgspec.Struct):
    name: str
    rate: int | None
    per_ms: int
    concurrency: int | None
    held: int
    """Permits that are out."""
    waiting: int
    granted: int
    """In the app's whole life."""


class RegionReport(msgspec.Struct):
    version: int
    region: str
    role: str
    at_ms: int
    is_ready: bool
    """It has joined its group, and every shard that it was assigned runs."""
    shards: list[ShardReport]
    active: int
    tasks: int
    counters: dict[str, int]
    """Since it started: messages, commits, aborts, rebalances, restores, restored_records, shard_failures,
    dead_letters, failures, retries, duplicates, forwarded, timers_fired, timer_delay_ms, and others.
    """
    commit_counts: list[int]
    """Commits by duration: one count for each of `COMMIT_BUCKETS_S`, and one for the slower ones."""
    commit_total_s: float
    problem: str = ""
    is_refused: bool = False
    """Kafka refuses its commits, for its clock or its account, so it has given up its shards."""
    max_format: int = 1
    """The newest stored format that it agrees to."""
    tables: list[TableReport] = []
    watermark: WatermarkReport | None = None
    """In an app that uses event time."""
    schedules: list[ScheduleReport] = []
    limits: list[LimitReport] = []
    """Both only those whose built-in entity is in one of its shards."""
    stalled_ms: int = 0
    """If its loop is in one long piece of work, the age of this report. It then lists no keys."""


class _Arguments(msgspec.Struct):
    keys: bool = False
    ms: Annotated[int, msgspec.Meta(ge=0, le=LATEST_MS)] = 0
    from_ms: Annotated[int, msgspec.Meta(ge=0, le=LATEST_MS)] = 0


class _Question(msgspec.Struct):
    op: str
    args: _Arguments = msgspec.field(default_factory=_Arguments)


def questions_in(records: Iterable[Incoming]) -> list[tuple[tuple[int, bytes], bool]]:
    """Where to answer each `status`, and whether with keys."""
    found = []
    for record, arguments in _asked(STATUS, records):
        with suppress(StreamshardError):
            if (reply := reply_options(headers_of(record) or []).reply) is not None:
                found.append((reply, arguments.keys))
    return found[-_MOST_ANSWERS:]


def holds_in(records: Iterable[Incoming]) -> list[tuple[int, int]]:
    """The `ms` and `from_ms` of each hold."""
    return [(arguments.ms, arguments.from_ms) for _, arguments in _asked(HOLD, records)]


def _asked(op: str, records: Iterable[Incoming]) -> Iterator[tuple[Incoming, _Arguments]]:
    """Other records of the queries topic are ignored."""
    for record in records:
        try:
            question = msgspec.json.decode(record.value() or b"", type=_Question)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue
        if question.op == op:
            yield record, question.args


class _Answer(msgspec.Struct):
    result: RegionReport


def entity_counts(counts: Mapping[str, int]) -> dict[str, int]:
    """Of a shard's counts, those of the app's own entity types."""
    return {name: count for name, count in counts.items() if name[0] != "$" and name not in BUILT_IN}


def report_in(value: bytes | None) -> RegionReport | None:
    try:
        return msgspec.json.decode(value or b"", type=_Answer).result
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def format_obstacle(
    roles: Iterable[str], members: Mapping[str, str], answers: Mapping[str, RegionReport]
) -> str:
    """Why the app cannot move to the latest format now. `members` gives each group member's role."""
    if earlier := sorted(name for name, report in answers.items() if report.max_format < formats.LATEST):
        return f"These regions run an earlier release, or set max_format: {', '.join(earlier)}."
    if silent := sorted(members.keys() - answers.keys()):
        return f"These regions have not said which release they run: {', '.join(silent)}."
    if idle := sorted(set(roles) - set(members.values())):
        return f"These roles have no region: {', '.join(role or 'the default' for role in idle)}."
    return ""
