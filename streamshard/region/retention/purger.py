"""Removes the old bytes of erased entities in time. It does nothing until the app has erased one.

From then on it goes by age alone, in every shard: after a reshard, an entity's past lies in several.

- Compacted topics and the stores drop what was overwritten. Both need a write now and then to look again.
- `Trimmer` deletes processed input early enough.
- The region of each role's first shard has its inboxes start new segments: a broker keeps the file of the
  newest one, even when all its records are deleted. That of the first role deletes the erased dead letters.
"""

import logging
from concurrent.futures import Future
from contextlib import closing

from streamshard.admin.dead_letters import DeadLetters
from streamshard.catalog import Catalog, erasing, safety
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.paused import paused_topics
from streamshard.errors import StoreError, StreamshardError
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.retention.trimmer import Trimmer
from streamshard.region.world import Job, World
from streamshard.wire.repairs import TOUCH_KEY

log = logging.getLogger("streamshard.region")

_MOST_INTERVAL_S = 3_600.0
_LEAST_INTERVAL_S = 0.25
_TRANSACTION_TIMEOUT_S = 15


class Purger:
    def __init__(
        self, world: World, env: Environment, catalog: Catalog, hosting: Hosting, trimmer: Trimmer
    ) -> None:
        self._world, self._env, self._catalog = world, env, catalog
        self._hosting, self._trimmer = hosting, trimmer
        self._within_ms = round(env.settings.erase_within * 1000)
        self._step_s = erasing.step_ms(self._within_ms) / 1000
        trimmer.keep_erasures_ms = 2 * erasing.step_ms(self._within_ms)
        self._due_s = 0.0
        self._roll_s = 0.0
        self._future: Future[list[str]] | None = None
        self._obstacles: list[str] = []

    @property
    def is_busy(self) -> bool:
        return self._future is not None and not self._future.done()

    @property
    def problem(self) -> str:
        obstacles = [*self._obstacles, *self._trimmer.obstacles] if self._due_s else []
        return f"Erased data may stay past its deadline. {' '.join(obstacles[:3])}" if obstacles else ""

    def tend(self, *, is_ready: bool) -> None:
        hosting, now_s = self._hosting, self._world.clock.monotonic_s()
        if self._future is not None and self._future.done():
            self._collect(self._future)
        if self._future is not None or now_s < self._due_s or not is_ready or self._env.format < 2:
            return
        has_erased = any(run.shard.store.counts["$erased"] for run in hosting.runs.values())
        if not has_erased and not self._catalog.has(erasing.HAS_ERASED):
            return
        self._due_s = now_s + min(max(self._step_s / 2, _LEAST_INTERVAL_S), _MOST_INTERVAL_S)
        self._trimmer.keep_at_most(2 * self._step_s)
        for number, replica in list(hosting.restorer.replicas.items()):
            try:
                replica.store.purge(self._step_s)
                if (run := hosting.runs.get(number)) is not None:
                    run.shard.touch_changelogs(self._world.clock.now_ms())
            except StoreError as error:
                hosting.fail(number, error)
        self._future = self._world.runner.submit("trim", self._purge(0 in hosting.runs))

    def _purge(self, has_first_shard: bool) -> Job[list[str]]:
        kafka, clock, catalog = self._world.kafka, self._world.clock, self._catalog
        catalog.publish([erasing.HAS_ERASED])
        if not has_first_shard:
            return []
        yield
        catalog.refresh()
        obstacles = erasing.meet_deadline(kafka.admin, catalog, self._within_ms, clock.now_ms())
        yield
        letters, paused = catalog.topics.dead_letters, paused_topics(self._env)
        configs = kafka.admin.configs([*self._hosting.layout.inboxes, letters])
        trimmed = [topic for topic in sorted(configs) if safety.is_trimmed(catalog, topic, configs[topic])]
        if (now_s := clock.monotonic_s()) >= self._roll_s:
            # In a topic that nobody reads, the write would count as lag.
            self._roll([topic for topic in trimmed if topic not in paused])
            self._roll_s = now_s + self._step_s / 4
            yield
        if self._env.settings.role == self._env.app.roles[0]:
            # Where letters expire instead, a copy would outlive the retention that an operator chose.
            old_ms = clock.now_ms() - round(2_000 * self._step_s) if letters in trimmed else 0
            yield from DeadLetters(kafka, clock, catalog).purge(max(old_ms, 0))
        return obstacles

    def _roll(self, topics: list[str]) -> None:
        """A segment that is due rolls at the next write. This one is aborted, so no region reads it."""
        layout = self._hosting.layout
        partitions = [(topic, number) for topic in topics for number in range(layout.shards)]
        transactional_id = layout.topics.transactional_id(f"purge-{layout.group}")
        with closing(self._world.kafka.transactor(transactional_id, _TRANSACTION_TIMEOUT_S)) as transactor:
            transactor.begin()
            try:
                transactor.write_tracked((topic, None, TOUCH_KEY, n, None) for topic, n in partitions)
                transactor.flush()
            finally:
                transactor.abort()

    def _collect(self, future: Future[list[str]]) -> None:
        self._future, before = None, self._obstacles
        try:
            self._obstacles = future.result()
        except StreamshardError as error:
            self._obstacles = [str(error)]
        if self._obstacles and self._obstacles != before:
            log.warning("%s", self.problem)
