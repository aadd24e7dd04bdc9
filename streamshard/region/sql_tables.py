"""Runs a region's mirrors and sinks, each on a lane of its own, and tells them which shards it hosts."""

import contextlib
from concurrent.futures import Future
from dataclasses import dataclass

from streamshard.catalog import Catalog
from streamshard.engine.environment import Environment
from streamshard.errors import ConfigurationError, StreamshardError
from streamshard.model.sql import Mirror, Sink, SqlTable
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.world import Job, World
from streamshard.sql.database import Database
from streamshard.sql.follower import Assignment, Follower
from streamshard.sql.rows import MirrorRows, SinkRows
from streamshard.wire.records import Partition
from streamshard.wire.reports import TableReport

_START_S = 1.0
"""How long a start waits to hear whether the tables fit. A first answer that comes later counts too."""
_LINGER_S = 0.05
_LOOK_S = 1.0
_SLOW_S = 5.0


@dataclass(eq=False)
class _Lane:
    name: str
    follower: Follower
    future: Future[bool] | None = None
    next_s: float = 0
    dead_letters: int = 0
    has_started: bool = False


class SqlTables:
    """Raises `ConfigurationError` for a table that does not fit, but not for a database that is away."""

    def __init__(self, world: World, env: Environment, catalog: Catalog, hosting: Hosting) -> None:
        self._world = world
        self._env = env
        self._hosting = hosting
        self._look: Future[dict[Partition, tuple[int, int]]] | None = None
        self._look_s = 0.0
        self._bounds: dict[Partition, tuple[int, int]] = {}
        self._is_closed = False
        self._lanes = [
            _Lane(f"sql-{index}", self._follower(catalog, declared))
            for index, declared in enumerate(env.app.sql_tables_of(env.settings.role))
        ]
        self._incarnation = catalog.incarnation

    def start(self) -> None:
        runner, clock = self._world.runner, self._world.clock
        futures = [runner.submit(lane.name, self._run(lane.follower)) for lane in self._lanes]
        deadline_s = clock.monotonic_s() + _START_S
        for lane, future in zip(self._lanes, futures, strict=True):
            lane.future = future
            runner.wait(future, max(deadline_s - clock.monotonic_s(), 0))
            _raise_misfit(lane.follower)

    def turn(self) -> bool:
        """Never waits. Returns whether a follower has done anything."""
        now_s, has_happened = self._world.clock.monotonic_s(), False
        wanted = None
        for lane in self._lanes:
            follower = lane.follower
            if now_s < lane.next_s:
                continue
            follower.wanted = wanted = wanted or self._assignment()
            if lane.future is None:
                follower.stepped_s = now_s
                lane.future = self._world.runner.submit(lane.name, self._run(follower))
            if not lane.future.done():
                # On a thread of its own, it gathers a batch meanwhile.
                lane.next_s = now_s + _LINGER_S
                continue
            future, lane.future = lane.future, None
            has_happened |= future.result()
            if not lane.has_started:
                lane.has_started = True
                _raise_misfit(follower)
            self._env.counters["dead_letters"] += (count := follower.dead_letters) - lane.dead_letters
            lane.dead_letters = count
        self._look_at_offsets(now_s)
        return has_happened

    def reports(self) -> list[TableReport]:
        return [self._report(lane) for lane in self._lanes]

    def are_written_after(self, is_idle: Job[bool]) -> Job[bool]:
        """Whether that holds, and then every partition is written to its end, by whichever region."""
        for lane in self._lanes:
            _raise_misfit(lane.follower)
        return self._are_written_after(is_idle, self._assignment())

    def _are_written_after(self, is_idle: Job[bool], hosted: Assignment) -> Job[bool]:
        if not (yield from is_idle):
            return False
        admin = self._world.kafka.admin
        for lane in self._lanes:
            yield
            follower = lane.follower
            found = admin.describe(follower.topics)
            if follower.declared.topic not in found:
                continue
            if follower.claimed != hosted:
                return False
            ends = admin.end_offsets([(t, n) for t, info in found.items() for n in range(info.partitions)])
            try:
                stored = follower.writer.stored()
            except StreamshardError:
                return False
            for (topic, number), end in ends.items():
                position = stored.get((topic, number))
                if position is None or position.topic_id != follower.topic_id(topic, found[topic]):
                    return False
                if position.next_offset is None or position.next_offset < end:
                    return False
        return all(lane.follower.dead_letters == lane.dead_letters for lane in self._lanes)

    def close(self) -> None:
        self._is_closed = True
        for lane in self._lanes:
            self._world.runner.submit(lane.name, _closing(lane.follower))

    def _follower(self, catalog: Catalog, declared: SqlTable) -> Follower:
        world, env = self._world, self._env
        rows: MirrorRows | SinkRows
        if isinstance(declared, Mirror):
            rows = MirrorRows(declared, catalog)
        elif isinstance(declared, Sink):
            rows = SinkRows(declared, env.registry, world.clock)
        database = Database(world.database_url(declared), str(declared))
        skips_gaps = env.settings.skip_missing_input
        return Follower(world.kafka, world.clock, catalog, declared, database, rows, skips_gaps=skips_gaps)

    def _assignment(self) -> Assignment:
        """A shard's epoch counts once it has committed."""
        layout = self._hosting.layout
        runs = {number: run for number, run in self._hosting.runs.items() if run.is_announced}
        if self._env.pauses.is_whole:
            runs = {}
        engine = layout.topics.engine(layout.role)
        topic_id = next((run.snapshot.topics[engine].id for run in runs.values()), "")
        era = f"{topic_id}/{self._incarnation}/{layout.shards}"
        return Assignment(layout.shards, era, {number: run.shard.epoch for number, run in runs.items()})

    def _run(self, follower: Follower) -> Job[bool]:
        has_happened = False
        with contextlib.closing(follower.run()) as steps:
            for _ in steps:
                has_happened = True
                if self._is_closed:
                    break
                yield
        return has_happened

    def _look_at_offsets(self, now_s: float) -> None:
        """On another lane, so that the lag is still known while the database holds a follower up."""
        if self._look is None and now_s >= self._look_s:
            self._look = self._world.runner.submit("sql-lag", self._read_bounds(self._assignment()))
        if self._look is not None and self._look.done():
            look, self._look, self._look_s = self._look, None, now_s + _LOOK_S
            with contextlib.suppress(StreamshardError):
                self._bounds = look.result()

    def _read_bounds(self, hosted: Assignment) -> Job[dict[Partition, tuple[int, int]]]:
        admin = self._world.kafka.admin
        partitions = hosted.partitions(admin.describe({lane.follower.declared.topic for lane in self._lanes}))
        firsts = admin.first_offsets(partitions)
        yield
        return {
            partition: (firsts[partition], end) for partition, end in admin.end_offsets(partitions).items()
        }

    def _report(self, lane: _Lane) -> TableReport:
        follower, declared = lane.follower, lane.follower.declared
        next_offsets, problem = follower.next_offsets, str(follower.error or "")
        lag = sum(
            max(end - max(next_offsets.get(partition, first), first), 0)
            for partition, (first, end) in self._bounds.items()
            if partition[0] == declared.topic
        )
        is_running = lane.future is not None and not lane.future.done()
        if not problem and is_running and self._world.clock.monotonic_s() - follower.stepped_s > _SLOW_S:
            problem = f"The database has not answered for over {_SLOW_S:g} s."
        return TableReport(
            declared.label, declared.kind, declared.topic, lag, follower.writer.written, problem
        )


def _raise_misfit(follower: Follower) -> None:
    if isinstance(error := follower.error, ConfigurationError):
        raise ConfigurationError(f"{follower.declared}: {error}")


def _closing(follower: Follower) -> Job[None]:
    yield
    follower.close()
