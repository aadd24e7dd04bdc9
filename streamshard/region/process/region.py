"""The loop of one region."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from streamshard.catalog import open_app, releases, safety
from streamshard.catalog.fitting import fitted
from streamshard.client.deadlock import region_thread
from streamshard.codec import Schema
from streamshard.engine import built_ins
from streamshard.engine.environment import Environment
from streamshard.engine.shard import Shard
from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka.protocol import IdentityTaken, OutOfRange
from streamshard.kafka.registry import open_registry
from streamshard.model.app import App
from streamshard.model.resource import OPEN_RESOURCES
from streamshard.region.assignment.coordinator_log import CoordinatorLog
from streamshard.region.assignment.handoff import Handoff
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.assignment.membership import GroupMembership
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.assignment.withdrawal import Withdrawal
from streamshard.region.commit.batches import Batches
from streamshard.region.commit.committer import Committer
from streamshard.region.commit.screen import Screen
from streamshard.region.deaths.notes import Notes
from streamshard.region.deaths.recorder import CrashRecorder
from streamshard.region.directory import KafkaDirectory
from streamshard.region.format_switch import FormatSwitch
from streamshard.region.layout import Layout
from streamshard.region.pausing import Pausing
from streamshard.region.process import reporting
from streamshard.region.process.broadcasts import Broadcasts
from streamshard.region.process.resources import Resources
from streamshard.region.process.scheduler import Scheduler
from streamshard.region.process.upkeep import UPKEEP_S, ShardUpkeep
from streamshard.region.process.waiting import Waiting
from streamshard.region.resharding import Resharding
from streamshard.region.retention.purger import Purger
from streamshard.region.retention.trimmer import Trimmer
from streamshard.region.tasks import Tasks
from streamshard.region.time.rounds import Rounds
from streamshard.region.time.tables import Tables
from streamshard.region.top import TopWatchers
from streamshard.region.world import Identity, World
from streamshard.settings import Settings
from streamshard.wire import moves
from streamshard.wire.records import Fetched, Incoming, Partition
from streamshard.wire.reports import RegionReport, ShardReport, holds_in

if TYPE_CHECKING:
    from streamshard.region.sql_tables import SqlTables

log = logging.getLogger("streamshard.region")

_POLL_RECORDS = 5_000


class Region:
    """For one thread, except where a member says otherwise. `close` it last, whatever happened."""

    def __init__(self, app: App, settings: Settings, identity: Identity, world: World) -> None:
        app.prepare()
        app.check_role(settings.role)
        self.identity = identity
        self.world = world
        self.is_stopped = False
        self.last_turn_s = world.clock.monotonic_s()
        """For any thread."""
        self.is_working = False
        """For any thread: whether it is in its shards, and so perhaps in users' code."""
        self._must_stop = False
        self._has_more = False
        """The last fetch took all that it had room for."""
        self._upkeep_s = 0.0
        with ExitStack() as opened:
            self._open(app, settings, opened)
            self._opened = opened.pop_all()
        self.latest_report = self.report()
        """For any thread."""

    def _open(self, app: App, settings: Settings, opened: ExitStack) -> None:
        world, kafka, name = self.world, self.world.kafka, self.identity.name
        catalog = open_app(kafka, world.clock, app, settings)
        app = fitted(app, catalog)
        releases.admit(catalog, app, settings.role)
        safety.make_safe(kafka.admin, catalog, app, settings)
        self._resources = Resources(world.loop, world.resources, app.variables or {})
        opened.callback(self._resources.close)
        self._resources.open(app.resources)
        new_schemas: list[Schema] = []
        self._screen = screen = Screen(world, catalog.topics.transactional_id(name))
        opened.callback(screen.close)
        self._directory = directory = KafkaDirectory(app, kafka.admin, catalog, screen, new_schemas)
        registry = world.registry or open_registry(settings)
        self.env = env = Environment(
            *(app, settings, directory, registry, kafka.partition_for, world.tracer, world.replay_always),
            format=catalog.format,
            pauses=catalog.pauses,
            incarnation=catalog.incarnation,
            ticket=world.ticket,
            user_context=self._resources.user_context,
            new_schemas=new_schemas,
            limits=screen.limits,
            is_backfill=settings.close_windows,
        )
        self._tables = Tables(world, env) if app.tables else None
        if self._tables is not None:
            opened.callback(self._tables.close)
            self._resources.values.update(self._tables.look_ups)
        self._committer = committer = Committer(world, catalog, screen, name, settings.transaction_timeout)
        opened.callback(committer.close)
        self._producer = kafka.producer()
        opened.callback(self._producer.close)
        coordinator_log = CoordinatorLog(world, self._producer, env.topics, settings, self.identity)
        notes = Notes(world, Layout(app, settings.role), self._producer)
        self.crash_recorder = CrashRecorder(world.clock, notes)
        self._hosting = hosting = Hosting(
            world, env, catalog, name, committer, coordinator_log, notes, self.crash_recorder
        )
        opened.callback(hosting.close)
        self._tasks: Tasks[RunningShard] = Tasks(world.loop, world.clock, env.user_context, settings)
        self._batches = batches = Batches(
            world, env, directory, committer, hosting, self._tasks, coordinator_log
        )
        self._scheduler = Scheduler(env, hosting, batches, self._tasks)
        self._upkeep = ShardUpkeep(hosting, self._scheduler)
        self._handoff = Handoff(world, env, hosting, batches, self._scheduler, coordinator_log)
        self._format_switch = FormatSwitch(world, env, catalog, hosting, self._producer, name)
        self._trimmer = Trimmer(world, catalog, hosting.layout, settings.keep_input)
        self._purger = Purger(world, env, catalog, hosting, self._trimmer)
        self._pausing = Pausing(world.clock, env, catalog, hosting, self._handoff)
        self._resharding = Resharding(env, catalog, hosting, committer)
        self._top = TopWatchers(world.clock, hosting, self._producer, name)
        self._handoff.keep_working = self._serve_shards
        self.sql_tables: SqlTables | None = None
        if app.sql_tables_of(settings.role):
            self.sql_tables = _sql_tables_class()(world, env, catalog, hosting)
            opened.callback(self.sql_tables.close)
            self.sql_tables.start()
        has_rounds = app.uses_event_time and settings.role in app.event_roles
        self._rounds = Rounds(world, env, hosting, self._producer) if has_rounds else None
        self._queries = (env.topics.queries, 0)
        self._broadcasts = [
            self._queries,
            self._pausing.partition,
            *([self._rounds.partition] if self._rounds else []),
        ]
        self.broadcasts = Broadcasts(kafka, world.clock, [self._queries, self._pausing.partition])
        self._withdrawal = Withdrawal(world.clock, committer)
        self._membership = GroupMembership(
            *(world, env, name, hosting, self._handoff, coordinator_log),
            *(self._withdrawal, self._resharding, self._tables, self._broadcasts),
        )
        # A standby, or a region with tables, joins once it has caught up, and answers questions meanwhile.
        is_early = settings.standby or app.tables or catalog.resharding
        hosting.feed.reader = kafka.reader() if is_early else self._membership.join()
        opened.callback(lambda: hosting.feed.reader.close())
        self._listen(self._broadcasts)
        self._waiting = Waiting(
            *(world, hosting, self._scheduler, batches, committer),
            *(self._tasks, self._top, self._rounds, self._tables),
        )

    @property
    def shards(self) -> dict[int, Shard]:
        """Those that are running."""
        return {number: run.shard for number, run in self._hosting.runs.items()}

    @property
    def is_ready(self) -> bool:
        hosting = self._hosting
        if not self._handoff.has_joined or self._must_stop:
            return False
        is_running = hosting.is_settled or hosting.runs.keys() >= {*self._handoff.assigned_numbers}
        return is_running and all(run.is_announced for run in hosting.awake.runs.values())

    @property
    def is_quiet(self) -> bool:
        """Nothing is ready, running or uncommitted here."""
        is_clear = self._committer.is_idle and not self._scheduler.has_work and not self._batches.has_effects
        is_clear = is_clear and not self._format_switch.is_under_way
        is_clear = is_clear and not self._trimmer.is_busy and not self._purger.is_busy
        return is_clear and self.is_ready and not any(shard.is_busy for shard in self.shards.values())

    @property
    def next_wake_ms(self) -> int | None:
        """When a timer, a retry or a backoff next gives it something to do."""
        return self._waiting.next_wake_ms

    def turn(self, wait_s: float = 0.0) -> bool:
        """One pass, which waits up to `wait_s` if there is nothing to do. Returns whether there was."""
        if self.is_stopped:
            return False
        token = OPEN_RESOURCES.set(self._resources.values)
        region_thread.is_turning = True
        try:
            self.last_turn_s = self.world.clock.monotonic_s()
            if self._must_stop:
                self._stop()
                return True
            has_happened = self._serve_shards(wait_s)
            has_happened |= self._pausing.advance()
            has_happened |= self._membership.tend()
            if self.sql_tables is not None:
                has_happened |= self.sql_tables.turn()
            return self._do_upkeep() or has_happened
        finally:
            self.is_working = region_thread.is_turning = False
            OPEN_RESOURCES.reset(token)

    def request_stop(self) -> None:
        """For any thread, and for a signal handler. The next turn hands off every shard."""
        self._must_stop = True

    def set_backfill(self, is_backfill: bool) -> None:
        """As the setting `close_windows` does from the start."""
        self.env.is_backfill = is_backfill
        for shard in self.shards.values():
            if shard.time is not None:
                shard.set_time(self.world.clock.now_ms())
                shard.time.has_news = True

    def report(self, keys: bool = False, unchanged: Iterable[ShardReport] = ()) -> RegionReport:
        env, hosting, batches = self.env, self._hosting, self._batches
        stores = (
            [shard.store for shard in self.shards.values()] if env.app.schedules or env.app.limits else []
        )
        return RegionReport(
            version=1,
            region=self.identity.name,
            role=env.settings.role,
            at_ms=self.world.clock.now_ms(),
            is_ready=self.is_ready,
            shards=reporting.shard_reports(hosting, keys, unchanged),
            active=env.active.count,
            tasks=self._tasks.count,
            counters={**env.counters, "restored_records": hosting.restorer.restored},
            commit_counts=batches.commit_counts[:],
            commit_total_s=batches.commit_total_s,
            tables=self.sql_tables.reports() if self.sql_tables else [],
            max_format=env.settings.max_format,
            problem=self._resharding.problem
            or self._withdrawal.problem
            or self._committer.problem
            or hosting.feed.problem
            or self._purger.problem
            or (self._tables.problem if self._tables else ""),
            is_refused=self._withdrawal.is_refused,
            schedules=[r for store in stores for r in built_ins.schedule_reports(env, store)],
            limits=[r for store in stores for r in built_ins.limit_reports(env, store)],
            watermark=self._rounds.report() if self._rounds else None,
        )

    def stand_in(self, fetched: Fetched) -> None:
        """For any thread: answers questions from the last report."""
        if fetched.topic == self._queries[0]:
            report = reporting.as_of(self.latest_report, self.world.clock.now_ms())
            reporting.answer(fetched.records, lambda _: report, self._producer, self._hosting.layout)

    def close(self) -> None:
        self.is_stopped = True
        self._opened.close()

    def _serve_shards(self, wait_s: float = 0.0) -> bool:
        """A handoff calls it too, from inside the poll."""
        self.last_turn_s = self.world.clock.monotonic_s()
        has_happened = self._tables is not None and self._tables.advance()
        has_happened |= self._poll(0 if has_happened else self._waiting.wait(wait_s))
        has_happened |= self._tend_shards()
        if not self._format_switch.advance():
            self.world.clock.sleep(UPKEEP_S)
            return has_happened
        if self._pausing.is_behind:
            return has_happened
        if self._top.watchers:
            has_happened |= self._top.advance()
        has_happened |= self._work()
        self.is_working = False
        return has_happened

    def _poll(self, wait_s: float) -> bool:
        """Serves the group, and fetches once what was last fetched is done."""
        hosting, handoff = self._hosting, self._handoff
        changes, fetched = handoff.changes, 0
        room = 0 if self._scheduler.has_input else _POLL_RECORDS
        while self.broadcasts.relayed:
            topic, _, records = self.broadcasts.relayed.popleft()
            self._hear(topic, records)
        try:
            batches = hosting.feed.reader.poll(wait_s, room)
        except OutOfRange as error:
            self._out_of_range(error)
            return True
        except IdentityTaken as error:
            self._membership.lose_identity(error)
            return True
        if handoff.error is not None:
            raise handoff.error
        self._directory.expire()
        for topic, number, records in batches:
            if topic == self._queries[0] or topic == self._pausing.partition[0]:
                self._hear(topic, records)
            elif self._rounds is not None and topic == self._rounds.partition[0]:
                self._rounds.hear(records)
            elif (run := hosting.runs.get(number % hosting.layout.shards)) is not None:
                if topic in run.moved and records[0].offset() < run.moved[topic][-1].end_offset:
                    records = moves.remaining(run.moved[topic], number, records, self.env.partition_for)
                if records:
                    run.shard.inbox.add((topic, number), records)
                hosting.awake.wake(run)
                fetched += len(records)
        if room:
            self._has_more = fetched >= room * 0.9  # Events and questions take some of the room.
        if fetched < room // 2:
            self.broadcasts.caught_up_s = self.last_turn_s
        return bool(batches) or handoff.changes != changes

    def _hear(self, topic: str, records: Sequence[Incoming]) -> None:
        records = self.broadcasts.unheard(topic, records)
        if topic == self._queries[0]:
            reporting.answer(records, self.report, self._producer, self._hosting.layout)
            self._top.hear(records)
            for question in holds_in(records):
                self._batches.hold(*question)
        else:
            self._pausing.hear(records)

    def _tend_shards(self) -> bool:
        hosting = self._hosting
        has_happened = self._batches.collect(self._handoff)
        if (changed := hosting.feed.collect()) is not None:
            hosting.rewind(run.shard.number for run in changed)
            has_happened = True
        if not hosting.is_settled:
            has_happened |= hosting.restorer.poll(0)
            has_happened |= hosting.advance()
        return has_happened

    def _work(self) -> bool:
        scheduler, batches = self._scheduler, self._batches
        self.is_working = True
        has_happened = scheduler.work(self.world.clock.now_ms())
        has_backlog = scheduler.has_work or self._has_more
        has_happened |= self._hosting.feed.look(scheduler.due)
        self.is_working = False
        has_happened |= batches.collect(self._handoff)
        if self._rounds is not None:
            has_happened |= self._rounds.advance()
        has_happened |= batches.commit(self._handoff, has_backlog=has_backlog and scheduler.may_work)
        self.is_working = True
        scheduler.evict()
        return has_happened

    def _do_upkeep(self) -> bool:
        hosting, now_s = self._hosting, self.world.clock.monotonic_s()
        self._membership.update_log(lambda: self.is_ready)
        if now_s < self._upkeep_s and self.latest_report.is_ready == self.is_ready:
            return False
        self._upkeep_s = now_s + UPKEEP_S
        self.is_working = True
        left_out = self._upkeep.round(self.world.clock.now_ms(), now_s)
        self.is_working = False
        if self._screen.tend():
            self._batches.abandon()
        hosting.tend_stores(self.is_ready)
        self._trimmer.tend(hosting.runs, is_ready=self.is_ready)
        self._purger.tend(is_ready=self.is_ready)
        self._membership.claim_orphans()
        left_out &= hosting.runs.keys()
        self.latest_report = self.report(False, [r for r in self.latest_report.shards if r.shard in left_out])
        return self._committer.is_idle and self._batches.has_effects

    def _listen(self, partitions: list[Partition]) -> None:
        ends = self.world.kafka.admin.end_offsets(partitions)
        self._hosting.feed.reader.assign(ends)
        self.broadcasts.start_at(ends)

    def _out_of_range(self, error: OutOfRange) -> None:
        if error.partition not in self._broadcasts:
            # As it starts again, the shard finds the gap and says how large it is.
            self._hosting.rewind([self._hosting.layout.shard_of(error.partition)])
            return
        try:
            self._listen([error.partition])
        except Unavailable as cause:
            log.warning("This region no longer answers `status`: %s", cause)

    def _stop(self) -> None:
        self._membership.leave()
        self.is_stopped = True
        self.latest_report = self.report()


def _sql_tables_class() -> "type[SqlTables]":
    try:
        import psycopg  # noqa: F401

        from streamshard.region.sql_tables import SqlTables
    except ImportError:
        raise ConfigurationError("Mirrors and sinks need an extra: pip install 'streamshard[sql]'") from None
    return SqlTables
