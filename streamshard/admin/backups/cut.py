"""Finds offsets of all an app's partitions, below which every transaction lies wholly or not at all.

Every transaction of a region or a redrive writes to an *anchor*: an engine topic, a changelog or the dead
letters. A cut is taken in this order:

1. Read the anchors' stable offsets, and then the inputs' ends.
2. Read the compacted topics up to those offsets.
3. See that no transaction is open below the inputs' ends.
4. See that the anchors still end at the offsets of step 1.

A transaction with a record in the cut has ended by step 3, so by step 4 it had ended before step 1, and all
its records are in. Nothing was written past the cut while it was read, so compaction has replaced no record
in it with a later one.

Nothing here trusts a region. A busy app would never stand still for long enough, though, so its regions are
asked to put off their next commit for that moment. They go on working into the open batch.
"""

import itertools
from contextlib import ExitStack, closing
from dataclasses import dataclass

import msgspec

from streamshard.admin.moving.spool import Spool
from streamshard.admin.moving.stored_app import OnProgress, StoredApp
from streamshard.clock import Clock
from streamshard.errors import DataLoss, Unavailable
from streamshard.kafka import Kafka, OutOfRange
from streamshard.kafka.waiting import blocking_part
from streamshard.wire import keys
from streamshard.wire.records import Partition
from streamshard.wire.reports import HOLD, LONGEST_HOLD_MS

_TIMEOUT_S = 300
_STALL_TIMEOUT_S = 120
_FIRST_HOLD_MS = 500
_NEAR_S = 0.1
_MOST_PASSES = 5
_POLL_S = 0.005
_OWN_KEYS = (keys.CHECKPOINT, keys.ORIGINS, keys.MOVES)


@dataclass(frozen=True)
class Cut:
    at_ms: int
    ends: dict[Partition, int]
    first_letters: dict[Partition, int]
    """Where the dead letters began, before the cut."""
    held_ms: int
    """For how long regions were asked to put off commits, in all."""


class Follower:
    """Reads the compacted topics into a spool. After `cut`, the spool holds them as of that cut."""

    def __init__(
        self, kafka: Kafka, clock: Clock, app: StoredApp, spool: Spool, on_progress: OnProgress
    ) -> None:
        self.own: dict[Partition, dict[bytes, bytes]] = {}
        """Each shard's checkpoint, origins and moves, by its partition of the engine topic."""
        self._admin, self._clock, self._app = kafka.admin, clock, app
        self._spool, self._on_progress = spool, on_progress
        self._compacted = app.partitions(app.compacted)
        self._letters = app.partitions([app.topics.dead_letters])
        self._inputs = app.partitions(app.inputs)
        self._held_ms = 0
        self._began_s = clock.monotonic_s()
        with ExitStack() as opened:
            self._producer = opened.enter_context(closing(kafka.producer()))
            self._reader = opened.enter_context(closing(kafka.reader()))
            self._reader.assign(dict.fromkeys(self._compacted, 0))
            self._opened = opened.pop_all()

    def cut(self) -> Cut:
        clock = self._clock
        self._catch_up()
        deadline_s = clock.monotonic_s() + _TIMEOUT_S
        first_letters = self._admin.first_offsets(self._letters)
        ends = self._try(clock.monotonic_s() + _NEAR_S)
        attempts = itertools.count()
        while ends is None:
            if clock.monotonic_s() > deadline_s:
                raise Unavailable(
                    f"{self._app.topics.app} did not stand still for a moment in {_TIMEOUT_S} s. It writes "
                    "faster than this machine reads, a transaction stays open, or it has busy regions of a "
                    "release that had no backups. Nothing was written."
                )
            ends = self._try_held(next(attempts))
        self._check_deletions()
        return Cut(clock.now_ms(), ends, first_letters, self._held_ms)

    def close(self) -> None:
        self._opened.close()

    def _try_held(self, attempt: int) -> dict[Partition, int] | None:
        """Every other attempt names a time ahead, for regions that hear late because they are far behind."""
        clock = self._clock
        hold_ms = min(_FIRST_HOLD_MS << attempt // 2, LONGEST_HOLD_MS)
        lead_s = min(1 << attempt // 2, 30) if attempt % 2 else 0
        if attempt:
            clock.sleep(min(attempt, 5) * hold_ms / 1000)
        self._catch_up()
        start_s = clock.monotonic_s() + lead_s
        self._ask(hold_ms, clock.now_ms() + lead_s * 1000 if lead_s else 0)
        try:
            while clock.monotonic_s() < start_s:
                self._poll(0.05)
            return self._try(start_s + hold_ms / 1000)
        finally:
            self._held_ms += max(round((clock.monotonic_s() - start_s) * 1000), 0)
            self._ask(0, 0)

    def _ask(self, hold_ms: int, from_ms: int) -> None:
        query = msgspec.json.encode({"op": HOLD, "args": {"ms": hold_ms, "from_ms": from_ms}})
        self._producer.write((self._app.topics.queries, query, None, 0, None))
        self._producer.flush(_STALL_TIMEOUT_S)

    def _try(self, deadline_s: float) -> dict[Partition, int] | None:
        admin, anchors = self._admin, [*self._compacted, *self._letters]
        while True:
            stable, ends = admin.stable_offsets(anchors), admin.end_offsets([*anchors, *self._inputs])
            if stable.items() <= ends.items():
                while not self._has_reached(ends) and self._clock.monotonic_s() < deadline_s:
                    self._poll(_POLL_S)
                while not (is_settled := self._is_settled(ends)) and self._clock.monotonic_s() < deadline_s:
                    self._clock.sleep(_POLL_S)
                if is_settled and self._has_reached(ends) and admin.end_offsets(anchors) == stable:
                    return ends
            if self._clock.monotonic_s() >= deadline_s:
                return None
            self._poll(_POLL_S)

    def _is_settled(self, ends: dict[Partition, int]) -> bool:
        return all(offset >= ends[each] for each, offset in self._admin.stable_offsets(self._inputs).items())

    def _catch_up(self) -> None:
        """Until a pass is short, so that little is left to read during a hold."""
        clock = self._clock
        for _ in range(_MOST_PASSES):
            began_s = moved_s = clock.monotonic_s()
            ends, done = self._admin.end_offsets(self._compacted), -1
            while not self._has_reached(ends):
                self._poll(0.02)
                if (reached := sum(self._reader.positions(self._compacted).values())) != done:
                    done, moved_s = reached, clock.monotonic_s()
                    self._on_progress("Reading", done, sum(ends.values()))
                elif clock.monotonic_s() - moved_s > _STALL_TIMEOUT_S:
                    raise Unavailable(
                        f"Reading {self._app.topics.app} made no progress for {_STALL_TIMEOUT_S} s. "
                        "A broker is away, or a transaction is still open."
                    )
            if clock.monotonic_s() - began_s < _NEAR_S:
                return

    def _has_reached(self, ends: dict[Partition, int]) -> bool:
        return all(offset >= ends[each] for each, offset in self._reader.positions(self._compacted).items())

    def _poll(self, timeout_s: float) -> None:
        try:
            fetched = self._reader.poll(blocking_part(timeout_s), 10_000)
        except OutOfRange as error:
            topic, shard = error.partition
            raise DataLoss(f"The start of {topic}[{shard}] was deleted, so no copy would be whole.") from None
        for topic, shard, records in fetched:
            batch = {record.key() or b"": record.value() for record in records}
            self._spool.add((topic, shard), batch)
            if topic in self._app.engines:
                own = {key: data for key in _OWN_KEYS if (data := batch.get(key)) is not None}
                self.own.setdefault((topic, shard), {}).update(own)

    def _check_deletions(self) -> None:
        """A tombstone outlives the value that it deletes by `delete.retention.ms`, and no longer."""
        took_ms = (self._clock.monotonic_s() - self._began_s) * 1000
        for topic, config in self._admin.configs(self._app.compacted).items():
            if took_ms > int(config.get("delete.retention.ms", 1 << 62)):
                raise Unavailable(
                    f"Reading took {took_ms / 1000:.1f} s, which is longer than the delete.retention.ms of "
                    f"{topic}, so the copy could hold something that was deleted. Raise that setting."
                )
