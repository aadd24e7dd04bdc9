"""Takes a region's shards through the rounds of `engine/time/watermark.py`.

No region leads. Each announces what its shards have committed, in one record, and each concludes a round from
the same reports. Any may start the next, and none does unless it has news. An announcement says only what is
committed, so it can be repeated, lost or sent by a region that was fenced, and the topic needs no history.
"""

import contextlib
import logging
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import reduce

import msgspec

from streamshard.engine.environment import Environment
from streamshard.engine.time.shard_time import ShardTime
from streamshard.engine.time.watermark import Result, conclude
from streamshard.errors import ConfigurationError, StoreError, StreamshardError
from streamshard.kafka.protocol import Producer
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.world import Job, World
from streamshard.wire.event_time import SOURCES, Announcement, TimeReport, raise_all
from streamshard.wire.records import Incoming, Partition
from streamshard.wire.reports import WatermarkReport

log = logging.getLogger("streamshard.region")

_VERSION = 1
_PERIOD_S = 0.1
_RETRY_S = 0.5
_ASK_S, _LONGEST_ASK_S = 1.0, 30.0
_SILENT_S = 3.0


@dataclass(frozen=True)
class _Look:
    round: int
    at_ms: int
    runs: list[RunningShard]
    ends: dict[Partition, int]


class Rounds:
    def __init__(self, world: World, env: Environment, hosting: Hosting, producer: Producer) -> None:
        self.partition = (env.topics.event_time, 0)
        self._world, self._env, self._hosting, self._producer = world, env, hosting, producer
        self._roles = env.app.event_roles
        self._inboxes = frozenset(env.entity_topics.values())
        self._round = 0
        self._heard: dict[str, set[int]] = {role: set() for role in self._roles}
        self._report: TimeReport | None = None
        self._is_over = True
        self._result: Result | None = None
        self._watermarks_ms: dict[str, int] = {}
        self._starts = 0
        self._unreported: dict[RunningShard, ShardTime] = {}
        self._uncommitted: dict[RunningShard, ShardTime] = {}
        self._future: Future[_Look] | None = None
        self._look: _Look | None = None
        self._began_s = self._rest_until_s = self._retry_s = self._ask_at_s = 0.0
        self._is_steady = True
        """No region has had to ask since the last round ended."""
        self._ask_s = _ASK_S
        self._must_answer = False

    @property
    def is_waiting(self) -> bool:
        """For something that no poll would return: a look, or the markers behind an inbox's last record."""
        return bool(self._unreported) and not self._env.pauses.holds

    @property
    def next_wake_s(self) -> float | None:
        now_s = self._world.clock.monotonic_s()
        if (until_s := max(self._rest_until_s, self._retry_s)) > now_s:
            return until_s
        return None if self._is_over else self._ask_at_s

    def hear(self, records: Iterable[Incoming]) -> None:
        for record in records:
            said = Announcement.decode(record.value())
            if said is not None and (said.version, said.layout) == (_VERSION, self._layout):
                self._must_answer |= said.is_asking
                self._take(said)

    def advance(self) -> bool:
        """For each turn, before its commit. Returns whether anything happened."""
        if self._env.format < 2:
            return False
        now_s, has_happened = self._world.clock.monotonic_s(), False
        if self._starts != self._hosting.starts:
            self._welcome()
            has_happened = True
        if self._uncommitted:
            has_happened |= self._announce_committed()
        if self._is_over and now_s >= self._rest_until_s and self._is_wanted:
            self._begin(self._round + 1)
        if self._unreported:
            has_happened |= self._collect_reports(now_s)
        is_asking = not self._is_over and now_s >= self._ask_at_s
        if is_asking:
            self._ask_s = min(2 * self._ask_s, _LONGEST_ASK_S)
            self._ask_at_s = now_s + self._ask_s
        if is_asking or self._must_answer:
            self._must_answer = False
            self._announce(_times(self._hosting.runs.values()), is_asking=is_asking)
        return has_happened

    def report(self) -> WatermarkReport:
        stages, result = self._env.app.stages, self._result
        watermark_ms = self._watermarks_ms.get(stages[-1] if stages else SOURCES, 0)
        held_by = "the first round" if result is None else result.least.what
        if self._env.format < 2:
            held_by = "regions of an earlier release"
        elif not self._is_over and self._world.clock.monotonic_s() - self._began_s > _SILENT_S:
            held_by = self._silent()
        elif not any(source.timing for source in self._env.app.sources.values()) and held_by == "the clock":
            watermark_ms = self._world.clock.now_ms()
        partitions = {
            f"{topic}:{number}": "idle"
            if each.is_idle
            else "ahead"
            if (topic, number) in run.shard.inbox.ahead
            else ""
            for run, time in _times(self._hosting.runs.values()).items()
            for (topic, number), each in time.partitions.times.items()
        }
        return WatermarkReport(
            watermark_ms,
            held_by,
            {name: state for name, state in partitions.items() if state},
            self._env.is_backfill,
        )

    @property
    def _layout(self) -> str:
        return f"{self._env.incarnation}/{self._env.app.shards}"

    @property
    def _is_wanted(self) -> bool:
        return any(time.wants_round for time in _times(self._hosting.awake.runs.values()).values())

    def _silent(self) -> str:
        role, shard = next(
            (role, shard)
            for role in self._roles
            for shard in range(self._env.app.shards)
            if shard not in self._heard[role]
        )
        name = f"shard {shard} of the role {role}" if role else f"shard {shard}"
        return f"{name}, which is not running or is behind its inboxes"

    def _welcome(self) -> None:
        """Shards have started. They bring their last reports, which this region may never have heard."""
        self._starts, times = self._hosting.starts, _times(self._hosting.runs.values())
        self._announce(times, is_asking=True)
        self._is_steady = False
        for run, time in times.items():
            self._teach(run, time, self._result if self._is_over else None)
            if time.progress.round < self._round:
                self._unreported[run] = time

    def _begin(self, round: int) -> None:
        self._round, self._report, self._is_over, self._look = round, None, False, None
        self._heard = {role: set() for role in self._roles}
        self._began_s, self._ask_s = self._world.clock.monotonic_s(), _ASK_S
        self._ask_at_s = self._began_s + _ASK_S
        times = _times(self._hosting.runs.values())
        self._unreported = {run: time for run, time in times.items() if time.progress.round < round}

    def _take(self, said: Announcement) -> None:
        self._is_steady &= not said.is_asking
        if raise_all(self._watermarks_ms, said.watermarks_ms):
            self._teach_all(None)
        if said.round > self._round:
            self._begin(said.round)
        if said.round < self._round or self._is_over or said.role not in self._heard:
            return
        self._heard[said.role].update(shard for shard in said.shards if 0 <= shard < self._env.app.shards)
        self._report = report = said.report if self._report is None else self._report.merge(said.report)
        if all(len(shards) == self._env.app.shards for shards in self._heard.values()):
            self._is_over, self._result = True, conclude(report, self._env.app.stages)
            raise_all(self._watermarks_ms, self._result.watermarks_ms)
            self._teach_all(self._result)
            self._env.counters["watermark_rounds"] += 1
            # Steady traffic must not keep a core busy with rounds.
            now_s = self._world.clock.monotonic_s()
            took_s = now_s - self._began_s
            self._rest_until_s = now_s + min(2 * took_s, _PERIOD_S - took_s) * self._is_steady
            self._is_steady = True

    def _teach_all(self, result: Result | None) -> None:
        for run, time in _times(self._hosting.runs.values()).items():
            self._teach(run, time, result)

    def _teach(self, run: RunningShard, time: ShardTime, result: Result | None) -> None:
        run.shard.set_time(self._world.clock.now_ms())
        time.learn(self._watermarks_ms, result)

    def _collect_reports(self, now_s: float) -> bool:
        self._unreported = waiting = {run: time for run, time in self._unreported.items() if run.is_open}
        looked = () if self._look is None else self._look.runs
        if self._future is None and waiting and now_s >= self._retry_s and waiting.keys().isdisjoint(looked):
            self._future = self._world.runner.submit("time", self._look_at(self._round, list(waiting)))
        has_happened = self._future is not None and self._future.done()
        if self._future is not None and has_happened:
            future, self._future = self._future, None
            try:
                self._look = look if (look := future.result()).round == self._round else None
            except ConfigurationError:
                raise
            except StreamshardError as error:
                log.debug("The watermark waits for Kafka. %s", error)
                self._retry_s = now_s + _RETRY_S
        if (found := self._look) is not None:
            for run in [run for run in found.runs if run in waiting]:
                has_happened |= self._try_report(run, waiting[run], found)
        return has_happened

    def _look_at(self, round: int, runs: list[RunningShard]) -> Job[_Look]:
        partitions = [partition for run in runs for partition in run.inputs]
        yield
        at_ms = self._world.clock.now_ms()
        return _Look(round, at_ms, runs, self._world.kafka.admin.end_offsets(partitions))

    def _try_report(self, run: RunningShard, time: ShardTime, look: _Look) -> bool:
        if not run.is_open or run.shard.queue.is_stopping:
            return False
        behind = self._hosting.feed.short_of(
            run, {partition: look.ends[partition] for partition in run.inputs}
        )
        if not self._inboxes.isdisjoint(topic for topic, _ in behind):
            return False
        del self._unreported[run]
        try:
            run.shard.set_time(self._world.clock.now_ms())
            time.report(look.round, time.partitions.times.keys() - behind, look.at_ms)
        except StoreError as error:
            self._hosting.fail(run.shard.number, error)
        else:
            self._uncommitted[run] = time
        return True

    def _announce_committed(self) -> bool:
        waiting = {run: time for run, time in self._uncommitted.items() if run.is_open}
        done = {run: time for run, time in waiting.items() if time.committed[0] == time.progress.round}
        self._uncommitted = {run: time for run, time in waiting.items() if run not in done}
        self._announce(done, is_asking=False)
        return bool(done)

    def _announce(self, times: dict[RunningShard, ShardTime], *, is_asking: bool) -> None:
        if not times:
            return
        env, round = self._env, max(time.committed[0] for time in times.values())
        latest = {run.shard.number: time for run, time in times.items() if time.committed[0] == round}
        watermarks_ms = dict(self._watermarks_ms)
        for time in times.values() if is_asking else ():
            raise_all(watermarks_ms, time.progress.watermarks_ms)
        report = reduce(TimeReport.merge, [time.committed[1] for time in latest.values()])
        said = Announcement(
            _VERSION,
            self._layout,
            round,
            env.settings.role,
            sorted(latest),
            report,
            watermarks_ms,
            is_asking,
        )
        with contextlib.suppress(StreamshardError):  # Whoever lacks it asks again.
            self._producer.write(
                (self.partition[0], msgspec.json.encode(said), None, 0, None), lambda _: None
            )
        self._take(said)


def _times(runs: Iterable[RunningShard]) -> dict[RunningShard, ShardTime]:
    return {run: run.shard.time for run in runs if run.shard.time is not None}
