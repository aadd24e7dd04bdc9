"""One shard's part in the watermark: what it reports in each round, and the work that it then releases."""

from collections.abc import Collection, Iterator
from typing import Protocol

from streamshard.engine.environment import Environment
from streamshard.engine.messaging.inbox import Inbox
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.messaging.signals import Signal
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.partitions import Partitions
from streamshard.engine.time.watermark import Result
from streamshard.wire import keyspaces
from streamshard.wire.event_time import EventProgress, Hold, TimeReport, raise_all
from streamshard.wire.messages import Failure
from streamshard.wire.options import LATE
from streamshard.wire.records import Partition

_SKEW_PAUSE_MS = 100


class Stage(Protocol):
    """The entities of one type."""

    @property
    def first_ms(self) -> int | None:
        """Of the next entry that could be released."""

    @property
    def has_work(self) -> bool: ...

    def holds(self) -> Iterator[tuple[str, Hold]]:
        """Each with the stage that it stems from."""

    def next_release(self) -> str | None:
        """Names the entry that is due, if one is."""

    def release(self, limit: int, fail_with: Failure | None) -> int: ...


class EventOutbox(Outbox):
    """Keeps the time of the earliest event of each stage that leaves."""

    sent_ms: dict[str, int]
    has_sent = False

    def take_signals(self) -> list[Signal]:
        self.note_signals()
        return super().take_signals()

    def note_signals(self) -> None:
        sent_ms = self.sent_ms
        for signal in self.signals:
            if (event := signal.options.event) is not None and event.kind != LATE:
                time_ms = signal.options.timestamp_ms or 0
                if event.stage not in sent_ms or time_ms < sent_ms[event.stage]:
                    sent_ms[event.stage], self.has_sent = time_ms, True


class ShardTime:
    def __init__(self, env: Environment, number: int, clock: ShardClock, store: SystemStore, inbox: Inbox):
        self.progress = progress = store.load(keyspaces.EVENT_PROGRESS, b"") or EventProgress()
        self.outbox = EventOutbox(env, number, store.counts)
        self.outbox.sent_ms = progress.sent_ms
        self.partitions = Partitions(inbox, progress.latest_ms)
        self.stages: list[Stage] = []
        self.committed = self._flying = progress.round, progress.report
        self.has_news = True
        """A report now could let the watermark move."""
        self.is_dirty = False
        """`progress` has changed."""
        self._is_awaiting = True
        self._env, self._clock, self._store = env, clock, store
        self.follows_clock = not any(source.timing for source in env.app.sources.values())
        self._reported_ms = 0

    @classmethod
    def of(
        cls, env: Environment, number: int, clock: ShardClock, store: SystemStore, inbox: Inbox
    ) -> "ShardTime | None":
        has_part = env.app.uses_event_time and env.settings.role in env.app.event_roles
        return cls(env, number, clock, store, inbox) if has_part else None

    def open(self, inputs: Collection[Partition]) -> None:
        """A topic that does not exist yet holds time back as an empty partition would."""
        sources = self._env.app.sources.values()
        timings = {
            each.topic: each.timing
            for each in sources
            if each.timing and each.role == self._env.settings.role
        }
        partitions = {*inputs, *((topic, 0) for topic in timings if self.outbox.shard == 0)}
        self.partitions.open(
            {p: timings[p[0]] for p in sorted(partitions) if p[0] in timings}, self._clock.wall_ms
        )

    @property
    def has_work(self) -> bool:
        return any(stage.has_work for stage in self.stages)

    @property
    def is_busy(self) -> bool:
        return (self._is_awaiting or self.has_news or bool(self.progress.sent_ms)) and self._env.format >= 2

    @property
    def wants_round(self) -> bool:
        if self.has_news or self.progress.sent_ms:
            return True
        return (wake_ms := self.next_wake_ms) is not None and wake_ms <= self._clock.wall_ms

    @property
    def next_wake_ms(self) -> int | None:
        """When the clock alone gives it news."""
        if self._env.format < 2:
            return None
        if not self.follows_clock:
            return self.partitions.next_idle_ms
        firsts_ms = [first_ms for stage in self.stages if (first_ms := stage.first_ms) is not None]
        due_ms = min((ms + 1 for ms in firsts_ms if ms >= self.watermark_ms("")), default=None)
        if due_ms is not None and due_ms <= self._reported_ms:
            return self._reported_ms + _SKEW_PAUSE_MS  # Another region's clock is behind.
        return due_ms

    def watermark_ms(self, stage: str) -> int:
        return self.progress.watermarks_ms.get(stage, 0)

    def took(self, partition: Partition, count: int) -> None:
        self.partitions.took(partition, count, self._clock.wall_ms, may_wait=not self._env.is_backfill)
        self.has_news = self.is_dirty = True

    def must_reach(self, time_ms: int) -> None:
        """A backfill ends no earlier."""
        if time_ms > self.progress.finish_ms:
            self.progress.finish_ms, self.is_dirty = time_ms, True
            self.has_news |= self._env.is_backfill

    def report(self, round: int, at_end: Collection[Partition], at_ms: int) -> None:
        """Once it has taken all that its inboxes held at that time, which is after the round began."""
        progress, is_backfill = self.progress, self._env.is_backfill
        report = self.partitions.report(at_end, at_ms, is_backfill=is_backfill)
        if is_backfill:
            report.finish_ms = max([progress.finish_ms, *(ms + 1 for ms in progress.latest_ms.values())])
        elif self.follows_clock:
            report.slowest = Hold(at_ms, "the clock")
        self.outbox.note_signals()
        sent = [(stage, Hold(ms, "signals on their way")) for stage, ms in progress.sent_ms.items()]
        for stage, hold in (*sent, *(held for each in self.stages for held in each.holds())):
            report = report.merge(TimeReport(None, {stage: hold}, 0, report.finish_ms))
        progress.round, progress.report, self._reported_ms = round, report, at_ms
        progress.sent_ms.clear()
        self.has_news, self.is_dirty, self._is_awaiting = bool(sent), True, True

    def learn(self, watermarks_ms: dict[str, int], result: Result | None) -> None:
        """With a `result`, the round is over."""
        self.is_dirty |= raise_all(self.progress.watermarks_ms, watermarks_ms)
        if result is not None:
            self._is_awaiting = False
            self.partitions.follow(None if self._env.is_backfill else result.slowest_ms)

    def next_release(self) -> str | None:
        return next(filter(None, (stage.next_release() for stage in self.stages)), None)

    def release(self, limit: int, fail_with: Failure | None) -> int:
        done = 0
        for stage in self.stages:
            done += stage.release(limit - done, fail_with)
        self.has_news |= done > 0
        return done

    def flush(self) -> None:
        if (self.is_dirty or self.outbox.has_sent) and self._env.format >= 2:
            self._store.save(keyspaces.EVENT_PROGRESS, b"", self.progress)
        self.is_dirty = self.outbox.has_sent = False
        self._flying = self.progress.round, self.progress.report

    def landed(self) -> None:
        self.committed = self._flying
