"""Deletes what a region's shards are done with, once it is older than `keep_input`.

- Input is deleted only below the shard's committed checkpoint. The group's offsets are never asked: they
  expire, and an operator can move them.
- Dead letters are deleted only up to the first that nobody has dealt with. The original of a truncated one
  stays in its inbox as long as the letter does.
- A checkpoint stays true for the topics that it was made on, so a former owner does no harm.
"""

import logging
from collections.abc import Mapping
from concurrent.futures import Future
from typing import NamedTuple

from streamshard.catalog import Catalog, safety
from streamshard.errors import StoreError, StreamshardError
from streamshard.kafka.protocol import TopicInfo
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.layout import Layout
from streamshard.region.retention.letters import OpenLetters
from streamshard.region.world import Job, World
from streamshard.wire import keys, stored
from streamshard.wire.records import Partition

log = logging.getLogger("streamshard.region")

_LEAST_INTERVAL_S = 1.0
_MOST_INTERVAL_S = 600.0


class _Processed(NamedTuple):
    topics: Mapping[str, TopicInfo]
    """As they were when the shard started."""
    next_offsets: dict[Partition, int]


class Trimmer:
    def __init__(self, world: World, catalog: Catalog, layout: Layout, keep_s: float) -> None:
        self._world = world
        self._catalog = catalog
        self._layout = layout
        self.obstacles: list[str] = []
        """What kept old input at the last pass, though it is done with."""
        self.keep_erasures_ms = 0
        self._keep_ms = round(keep_s * 1000)
        self._interval_s = min(max(keep_s / 4, _LEAST_INTERVAL_S), _MOST_INTERVAL_S)
        self._due_s = world.clock.monotonic_s() + self._interval_s
        self._has_begun = False
        self._future: Future[None] | None = None
        self._letters: dict[tuple[str, int], OpenLetters] = {}
        """By the topic's id and the shard. Only the job uses it."""

    @property
    def is_busy(self) -> bool:
        return self._future is not None and not self._future.done()

    def keep_at_most(self, keep_s: float) -> None:
        self._keep_ms = min(self._keep_ms, round(keep_s * 1000))
        self._interval_s = min(self._interval_s, max(keep_s / 4, _LEAST_INTERVAL_S))
        self._due_s = min(self._due_s, self._world.clock.monotonic_s() + self._interval_s)

    def tend(self, runs: Mapping[int, RunningShard], *, is_ready: bool) -> None:
        """Starts a pass if one is due. The first does not wait, since a batch job may not live long."""
        now_s = self._world.clock.monotonic_s()
        if self.is_busy:
            return
        if self._future is not None:
            future, self._future = self._future, None
            try:
                future.result()
            except StreamshardError as error:
                log.warning("Old input and dead letters were not deleted this time. %s", error)
        if runs and (now_s >= self._due_s or (is_ready and not self._has_begun)):
            self._has_begun |= is_ready
            self._due_s = now_s + self._interval_s
            shards = {number: done for number, run in runs.items() if (done := self._processed(number, run))}
            if shards:
                self._future = self._world.runner.submit("trim", self._trim(shards))

    def _processed(self, shard: int, run: RunningShard) -> _Processed | None:
        """The store holds only what has committed, and its offsets belong to these topics once announced."""
        try:
            data = run.replica.store.get(keys.CHECKPOINT) if run.is_announced else None
        except StoreError:
            return None
        if data is None:
            return None
        offsets = stored.CHECKPOINT.decode(data).next_offsets
        inboxes = self._layout.inboxes
        return _Processed(run.snapshot.topics, {(t, shard): offsets.get(f"{t}:{shard}", 0) for t in inboxes})

    def _trim(self, shards: Mapping[int, _Processed]) -> Job[None]:
        admin, dead_letters = self._world.kafka.admin, self._layout.topics.dead_letters
        configs = admin.configs([*self._layout.inboxes, dead_letters])
        if not self._catalog.incarnation:
            self._catalog.refresh()
        trimmed = {topic for topic in configs if safety.is_trimmed(self._catalog, topic, configs[topic])}
        bounds = {p: offset for done in shards.values() for p, offset in done.next_offsets.items()}
        bounds |= {(dead_letters, shard): 1 << 62 for shard in shards}
        bounds = {partition: offset for partition, offset in bounds.items() if partition[0] in trimmed}
        yield
        firsts = admin.first_offsets(bounds)
        young = admin.offsets_at(bounds, self._world.clock.now_ms() - self._keep_ms)
        bounds = {p: offset for p in bounds if (offset := min(bounds[p], young[p])) > firsts[p]}
        if not bounds:
            return
        letters_id = admin.describe([dead_letters]).get(dead_letters, TopicInfo("", 0)).id
        kept = self._letters.keys() & {(letters_id, shard) for shard in shards}
        self._letters = {key: self._letters[key] for key in kept}
        yield from self._hold_back(bounds, letters_id)
        found = admin.describe({topic for topic, _ in bounds})
        for topic in sorted(found):
            offsets = {
                (name, shard): offset
                for (name, shard), offset in bounds.items()
                if name == topic and offset > firsts[name, shard]
                if found[topic].id
                == (letters_id if topic == dead_letters else shards[shard].topics[topic].id)
            }
            if offsets:
                self._delete(offsets)

    def _hold_back(self, bounds: dict[Partition, int], letters_id: str) -> Job[None]:
        """Lowers the bounds to what open letters need. A letter commits with its checkpoint."""
        kafka, topic = self._world.kafka, self._layout.topics.dead_letters
        partitions = sorted({(topic, shard) for _, shard in bounds})
        firsts, ends = kafka.admin.first_offsets(partitions), kafka.admin.end_offsets(partitions)
        obstacles = []
        for partition in partitions:
            letters = self._letters.setdefault((letters_id, partition[1]), OpenLetters(partition))
            yield from letters.catch_up(kafka, self._world.clock, firsts[partition], ends[partition])
            obstacles += [
                f"The truncated dead letter {partition[1]}:{at} keeps old input in {needed[0]}. Discard it."
                for at, (needed, offset) in letters.originals.items()
                if offset < bounds.get(needed, 0)
            ]
            done_before = letters.deletable_before(self._world.clock.now_ms() - self.keep_erasures_ms)
            for needed, offset in ((partition, done_before), *letters.originals.values()):
                if needed in bounds:
                    bounds[needed] = min(bounds[needed], offset)
        self.obstacles = obstacles

    def _delete(self, offsets: Mapping[Partition, int]) -> None:
        try:
            self._world.kafka.admin.delete_before(offsets)
        except StreamshardError as error:
            log.warning("Topic %s grows until its old records can be deleted. %s", min(offsets)[0], error)
