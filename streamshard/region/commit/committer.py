"""The order of a commit, and what each of its failures means.

The polling thread writes the records and captures the group's metadata. The commit lane sends the offsets
and ends the transaction, while the next batch is processed. At most one batch is in flight.
"""

import logging
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import chain, islice, repeat
from typing import Any

from streamshard.catalog import Catalog
from streamshard.codec import Schema
from streamshard.engine.effects import Effects
from streamshard.errors import ConfigurationError, StreamshardError, Unavailable
from streamshard.kafka.protocol import GroupOffset, KafkaFailure, Refused, Transactor, TransactorLost
from streamshard.region.commit.obstacles import Obstacle, Obstacles, is_about_region
from streamshard.region.commit.screen import Screen
from streamshard.region.world import Job, World
from streamshard.wire.records import Outgoing, Partition

log = logging.getLogger("streamshard.region")

_LANE = "commit"
_PROMPT_RESENDS = 2
_MOST_RESENDS = 12
_RESEND_PAUSE_MS = 25
_REPLACE_PAUSE_MS = 500
_MOST_TIMEOUTS = 4
"""How many transaction timeouts a commit may take, which is more than its steps' own limits."""
_CUT_OFF_PATIENCE_S = 2.0
_SLOW_S = 1.0


class CommitResult(Enum):
    COMMITTED = "committed"
    ABORTED = "aborted"
    REFUSED = "refused"
    """Sending it again would not help."""
    UNKNOWN = "unknown"


@dataclass(eq=False)
class Batch:
    effects: list[Effects]
    at_ms: int
    started_s: float
    is_abandoned: bool = False
    """It may still commit, but it is never sent again."""
    is_sending_offsets: bool = False
    aborts: int = 0
    result: CommitResult = CommitResult.UNKNOWN
    cause: str = ""
    refusal: Refused | ConfigurationError | None = None
    is_hopeless: bool = False
    """Its refused record would be sent again, since no operation can be failed for it."""
    next_offsets: dict[Partition, int] = field(default_factory=dict)
    """Once committed: the offset after its last record in each compacted partition."""


class Committer:
    def __init__(self, world: World, catalog: Catalog, screen: Screen, region: str, timeout_s: float) -> None:
        self.batch: Batch | None = None
        self.future: Future[Any] | None = None
        """What the commit lane is doing: a commit, or making a transactor."""
        self.retry_ms: int | None = None
        self.unpublished: list[Schema] = []
        self.problem = ""
        self.obstacles = Obstacles(world.clock, timeout_s)
        self._screen = screen
        self._world = world
        self._catalog = catalog
        self._redirects = {old: new for old, new in catalog.redirects.items() if old != new}
        self._id = catalog.topics.transactional_id(region)
        self._timeout_s = timeout_s
        self._transactor: Transactor | None = None
        self._is_closed = False
        self._lane, self._stuck_lanes, self._sent_s = _LANE, 0, 0.0
        self._replace()

    @property
    def is_idle(self) -> bool:
        return self.batch is None and self.future is None and self._transactor is not None

    @property
    def is_slow(self) -> bool:
        """It waits for Kafka, so there is no hurry in looking for its outcome."""
        return not self.is_idle and self._world.clock.monotonic_s() - self._sent_s > _SLOW_S

    def may_write(self, shard: int) -> bool:
        """Whether something that this region sent for the shard could still commit."""
        if self.batch is None:
            return not self.is_idle
        return any(effects.shard == shard for effects in self.batch.effects)

    def start(self, effects: list[Effects], metadata: object) -> None:
        clock = self._world.clock
        self.batch = Batch(effects, clock.now_ms(), clock.monotonic_s())
        self.send(metadata)

    def send(self, metadata: object) -> None:
        batch, transactor = self.batch, self._transactor
        if batch is None or transactor is None or self.future is not None:
            raise RuntimeError("A batch was sent while the commit lane was busy.")
        failure: StreamshardError | None = None
        self.retry_ms = None
        try:
            transactor.begin()
            records: Iterable[Outgoing] = chain.from_iterable(e.records for e in batch.effects)
            if redirects := self._redirects:
                records = ((redirects.get(record[0], record[0]), *record[1:]) for record in records)
            transactor.write(records)
            _write_changes(transactor, batch.effects)
        except (KafkaFailure, ConfigurationError) as error:
            failure = error
        job = self._commit(batch, transactor, metadata, self.unpublished[:], failure)
        self._sent_s = self._world.clock.monotonic_s()
        self.future = self._world.runner.submit(self._lane, job)

    @property
    def is_resend_due(self) -> bool:
        return self.batch is not None and self.future is None and self._is_retry_due

    def poll(self) -> Batch | None:
        """Returns a batch whose fate is settled. One that aborted stays, to be sent again, while it may."""
        future, batch = self.future, self.batch
        if future is None:
            if batch is not None and batch.is_abandoned:
                self.batch = self.retry_ms = None
                return batch
            if self._transactor is None and self._is_retry_due:
                self._replace()
            return None
        if not future.done():
            return None if batch is None else self._give_up_if_stuck(batch)
        self.future = None
        if batch is None:
            self._replaced(future)
            return None
        del self.unpublished[: future.result()]
        if batch.result is CommitResult.ABORTED:
            batch.aborts += 1
            if batch.aborts <= _MOST_RESENDS and not batch.is_abandoned:
                pause_ms = _RESEND_PAUSE_MS * max(batch.aborts - _PROMPT_RESENDS, 0)
                self.retry_ms = self._world.clock.now_ms() + pause_ms
                return None
        return self._settled(batch)

    def try_out(self, samples: list[Outgoing]) -> None:
        """While idle. Writes them in a transaction that it aborts. If that fails, an obstacle is found."""
        transactor, self._transactor = self._transactor, None
        if transactor is not None:
            self.future = self._world.runner.submit(self._lane, self._try_out(transactor, samples))

    def reconnect(self) -> None:
        """While idle. A transactor would take minutes to notice partitions that were added."""
        self._replace()

    def close(self) -> None:
        self._is_closed = True
        if self._transactor is not None and (self.future is None or self.future.done()):
            self._transactor.close()

    @property
    def _is_retry_due(self) -> bool:
        # A clock that was set back must not prolong the pause.
        left_ms = (self.retry_ms or 0) - self._world.clock.now_ms()
        return not 0 < left_ms <= _REPLACE_PAUSE_MS

    def _commit(
        self,
        batch: Batch,
        transactor: Transactor,
        metadata: object,
        schemas: list[Schema],
        failure: StreamshardError | None,
    ) -> Job[int]:
        """Returns how many schemas it published."""
        published = 0
        try:
            if failure is not None:
                raise failure
            if schemas:
                self._catalog.publish(schemas)
                published = len(schemas)
            yield
            batch.is_sending_offsets = True
            try:
                transactor.send_offsets(self._offsets(batch.effects), metadata)
            finally:
                batch.is_sending_offsets = False
            yield
            batch.next_offsets, batch.result = transactor.commit(), CommitResult.COMMITTED
        except TransactorLost as error:
            batch.result, batch.cause = CommitResult.UNKNOWN, str(error)
        except (Refused, ConfigurationError) as error:
            # The transactor's successor aborts it. This one could wait for a topic that is gone.
            batch.result, batch.cause, batch.refusal = CommitResult.REFUSED, str(error), error
        except (KafkaFailure, Unavailable) as error:
            batch.cause = str(error)
            yield
            try:
                transactor.abort()
                batch.result = CommitResult.ABORTED
            except TransactorLost:
                batch.result = CommitResult.UNKNOWN
        finally:
            if self._is_closed:
                transactor.close()
        return published

    def _try_out(self, transactor: Transactor, samples: list[Outgoing]) -> Job[None]:
        try:
            transactor.begin()
            transactor.write_tracked(samples)
            transactor.flush()
        except StreamshardError as error:
            if is_about_region(error) or not isinstance(error, Refused):
                self.obstacles.found = Obstacle(str(error), is_about_region(error), samples)
        yield from self._initialise(transactor)

    def _settled(self, batch: Batch) -> Batch:
        self.batch = None
        if batch.result is CommitResult.COMMITTED:
            self.obstacles.note_commit()
        elif is_about_region(batch.refusal) or not (batch.is_abandoned or batch.refusal):
            self.obstacles.note_failure(batch.refusal or Unavailable(batch.cause), batch.effects)
        elif isinstance(batch.refusal, Refused):
            batch.is_hopeless = not self._screen.learn(batch.refusal)
        if batch.result in (CommitResult.UNKNOWN, CommitResult.REFUSED):
            self._replace()
        return batch

    def _offsets(self, effects: Iterable[Effects]) -> dict[Partition, GroupOffset]:
        offsets = {}
        for each in effects:
            # Kafka fences a transaction only through its offsets, so a shard
            # that only fired a timer sends its unchanged offset too.
            offsets[self._catalog.topics.shards, each.shard] = GroupOffset(0, each.note.encode())
            for partition, next_offset in each.next_offsets.items():
                offsets[partition] = GroupOffset(next_offset)
        return offsets

    def _give_up_if_stuck(self, batch: Batch) -> Batch | None:
        """librdkafka ignores the timeout of `send_offsets` while it looks for the group's coordinator.

        That step gets one timeout, after which Kafka aborts the transaction anyway. After a broker's restart
        it may wait for a connection that it has discarded, so then it gets less.
        """
        limit_s = self._timeout_s * (1 if batch.is_sending_offsets else _MOST_TIMEOUTS)
        if (
            (batch.is_sending_offsets or batch.is_abandoned)
            and self._transactor
            and self._transactor.was_cut_off
        ):
            limit_s = min(limit_s, _CUT_OFF_PATIENCE_S)
        if self._world.clock.monotonic_s() - self._sent_s <= limit_s:
            return None
        self._stuck_lanes += 1
        self._lane = f"{_LANE}-{self._stuck_lanes}"
        # A copy, since the job may yet end and give its own result.
        cause = f"Kafka did not answer within {limit_s:g} s."
        return self._settled(replace(batch, result=CommitResult.UNKNOWN, cause=cause))

    def _replace(self) -> None:
        old, self._transactor, self.retry_ms = self._transactor, None, None
        self._sent_s = self._world.clock.monotonic_s()
        self.future = self._world.runner.submit(self._lane, self._initialise(old))

    def _initialise(self, old: Transactor | None) -> Job[None]:
        """Once this returns, whatever was sent under this id before has committed or never will."""
        if old is not None:
            old.close()
        yield
        self._transactor = self._world.kafka.transactor(self._id, self._timeout_s, self._screen.batch_bytes)
        if self._is_closed:
            self._transactor.close()

    def _replaced(self, future: Future[Any]) -> None:
        try:
            future.result()
        except StreamshardError as error:
            self.obstacles.note_failure(error, [])
            if self.problem != str(error) and not isinstance(error, ConfigurationError):
                log.warning("Waiting for Kafka, and nothing is lost meanwhile. %s", error)
            self.problem = str(error)
            self.retry_ms = self._world.clock.now_ms() + _REPLACE_PAUSE_MS
        else:
            self.problem = ""


def _write_changes(transactor: Transactor, effects: list[Effects]) -> None:
    """Only a partition's last record is tracked, which is enough to know the store's position."""
    earlier: list[Iterable[Outgoing]] = []
    last: list[Outgoing] = []
    for each in effects:
        for topic, changes in each.changes.items():
            records = zip(repeat(topic), changes.values(), changes, repeat(each.shard), repeat(None))
            earlier.append(islice(records, len(changes) - 1))
            key = next(reversed(changes))
            last.append((topic, changes[key], key, each.shard, None))
    transactor.write(chain.from_iterable(earlier))
    transactor.write_tracked(last)
