"""Brings input to the running shards, and tells them when their timers may fire.

A timer waits for the input that reached its shard before it was due. So when one is due, the ends of the
shard's inputs are looked up, and the shard's horizon moves to that time once it has reached them.
"""

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass

from streamshard.errors import ConfigurationError, StreamshardError
from streamshard.kafka.protocol import Reader, TopicInfo
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.layout import Layout
from streamshard.region.world import Job, World
from streamshard.wire.records import Partition

log = logging.getLogger("streamshard.region")

_LOOK_EVERY_S = 2.0
_RETRY_S = 0.5
_MOST_REST_S = 0.02


@dataclass(frozen=True)
class _Look:
    at_ms: int
    runs: list[RunningShard]
    ends: dict[Partition, int]
    topics: dict[str, TopicInfo] | None


class Feed:
    reader: Reader

    def __init__(self, world: World, layout: Layout, runs: Mapping[int, RunningShard]) -> None:
        self.future: Future[_Look] | None = None
        self.rest_until_s = 0.0
        self.problem = ""
        self._world = world
        self._layout = layout
        self._runs = runs
        self._asked_s = 0.0
        self._next_full_s = world.clock.monotonic_s() + _LOOK_EVERY_S

    def attach(self, run: RunningShard, next_offsets: Mapping[Partition, int]) -> None:
        self.reader.assign(next_offsets)
        if unread := [p for p in next_offsets if run.shard.inbox.paused.get(p[0]) is False]:
            self.reader.pause(unread)
        run.horizon = run.snapshot.at_ms, dict(run.ends)

    def detach(self, run: RunningShard) -> None:
        self.reader.unassign(run.inputs)

    def throttle(self, run: RunningShard, *, is_working: bool) -> None:
        """Stops fetching for a shard that holds records which it cannot take yet."""
        shard = run.shard
        is_stuck = shard.inbox.size > 0 and (bool(shard.inbox.stalled or shard.inbox.held) or not is_working)
        wanted = [p for p in run.inputs if shard.inbox.waiting(p)] if is_stuck else []
        if shard.inbox.ahead and not is_stuck:
            wanted = [p for p in run.inputs if p in shard.inbox.ahead and shard.inbox.waiting(p)]
        if wanted != run.paused:
            self.reader.resume([p for p in run.paused if p not in wanted])
            self.reader.pause(wanted)
            run.paused = wanted

    def pass_markers(self, runs: list[RunningShard]) -> None:
        positions = self.reader.positions([p for run in runs for p in run.inputs])
        for run in runs:
            run.shard.pass_markers({p: positions[p] for p in run.inputs if p in positions})

    def has_reached(self, run: RunningShard, ends: Mapping[Partition, int]) -> bool:
        inbox = run.shard.inbox
        behind = [p for p in run.inputs if inbox.next_offsets[p] < ends[p] and p not in inbox.ahead]
        if inbox.paused:
            behind = [p for p in behind if p[0] not in inbox.paused]
        if not behind:
            return True
        if any(inbox.waiting(p) for p in behind):
            return False
        return all(position >= ends[p] for p, position in self.reader.positions(behind).items())

    def behind(self, ends: Mapping[Partition, int]) -> set[Partition]:
        """Those inputs of running entities and workflows that have not taken effect up to these offsets."""
        inboxes = {each: self._runs[each[1]].shard.inbox for each in ends if each[1] in self._runs}
        unsure = [
            p for p, inbox in inboxes.items() if inbox.next_offsets[p] < ends[p] and p[0] not in inbox.paused
        ]
        positions = self.reader.positions(unsure) if unsure else {}
        return {each for each in unsure if inboxes[each].reached(each, positions.get(each, 0)) < ends[each]}

    def short_of(self, run: RunningShard, ends: Mapping[Partition, int]) -> set[Partition]:
        """The same for any inputs of one shard."""
        inbox = run.shard.inbox
        unsure = [each for each, end in ends.items() if inbox.next_offsets[each] < end]
        positions = self.reader.positions(unsure) if unsure else {}
        return {each for each in unsure if inbox.reached(each, positions.get(each, 0)) < ends[each]}

    def advance_horizon(self, run: RunningShard) -> None:
        if run.horizon is not None and self.has_reached(run, run.horizon[1]):
            run.shard.runner.horizon_ms, run.horizon = run.horizon[0], None

    def look(self, waiting: Iterable[RunningShard]) -> bool:
        """Looks up the ends for runs whose timers are due, and now and then for all. Says whether it did."""
        now_s = self._world.clock.monotonic_s()
        if self.future is not None or now_s < self.rest_until_s:
            return False
        is_full = now_s >= self._next_full_s
        runs = list(self._runs.values() if is_full else waiting)
        if not runs:
            return False
        if is_full:
            self._next_full_s = now_s + _LOOK_EVERY_S
        self._asked_s = now_s
        self.future = self._world.runner.submit("offsets", self._look(runs, is_full))
        return True

    def collect(self) -> list[RunningShard] | None:
        """None while there is no answer. Otherwise the runs whose topics have changed under them."""
        if self.future is None or not self.future.done():
            return None
        future, self.future = self.future, None
        now_s = self._world.clock.monotonic_s()
        try:
            look = future.result()
        except ConfigurationError:
            raise
        except StreamshardError as error:
            self._report(f"Waiting for Kafka, and nothing is lost meanwhile. {error}")
            self.rest_until_s = now_s + _RETRY_S
            return []
        # A steady stream of timers must not keep a core busy with looking.
        self.rest_until_s = now_s + min(3 * (now_s - self._asked_s), _MOST_REST_S)
        runs = [run for run in look.runs if run.is_open]
        changed = [] if look.topics is None else [run for run in runs if self._has_changed(run, look.topics)]
        for run in runs:
            if run not in changed:
                run.ends = {partition: look.ends[partition] for partition in run.inputs}
                run.horizon = run.horizon or (look.at_ms, run.ends)
        if look.topics is not None:
            self._check_topics(look.topics)
        return changed

    def _look(self, runs: list[RunningShard], is_full: bool) -> Job[_Look]:
        admin, layout = self._world.kafka.admin, self._layout
        partitions = [partition for run in runs for partition in run.inputs]
        topics = None
        if is_full:
            topics = admin.describe([*layout.input_topics, *layout.prefixes])
            partitions = [(t, n) for t, n in partitions if t in topics and n < topics[t].partitions]
            yield
        at_ms = self._world.clock.now_ms()
        return _Look(at_ms, runs, admin.end_offsets(partitions), topics)

    def _has_changed(self, run: RunningShard, topics: dict[str, TopicInfo]) -> bool:
        before = run.snapshot.topics
        for topic in (*self._layout.input_topics, *self._layout.prefixes):
            if topic in before and (topic not in topics or topics[topic].id != before[topic].id):
                return True
        return self._layout.inputs(run.shard.number, topics) != run.inputs

    def _check_topics(self, topics: dict[str, TopicInfo]) -> None:
        layout = self._layout
        said = [
            f"The source {t} does not exist. It is read once it does."
            for t in layout.sources
            if t not in topics
        ]
        said += [
            f"Topic {t} has {topics[t].partitions} partitions, but {layout.topics.app} has {layout.shards} "
            "shards. Records on the others are never read, and no region will start again until it is undone."
            for t in layout.inboxes
            if t in topics and topics[t].partitions != layout.shards
        ]
        self._report(" ".join(said))

    def _report(self, problem: str) -> None:
        if problem and problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem
