"""The loop of one region."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from typing import TYPE_CHECKING

from streamshard.catalog import open_app, releases, safety
from streamshard.catalog.fitting import fitted
from streamshard.client.deadlock import region_thread
from streamshard.codec import Schema
from streamshard.engine import built_ins
from streamshard.engine.environment import Environment
from streamshard.engine.shard import Shard
from streamshard.errors import ConfigurationError, DataLoss, StreamshardError, Unavailable
from streamshard.kafka.protocol import IdentityTaken, Member, Membership, OutOfRange, Reader
from streamshard.kafka.registry import open_registry
from streamshard.model.app import App
from streamshard.model.resource import OPEN_RESOURCES
from streamshard.region.assignment.coordinator_log import CoordinatorLog
from streamshard.region.assignment.duplicate_member import DuplicateMemberGuard
from streamshard.region.assignment.handoff import Handoff
from streamshard.region.assignment.hosting import CONTROL, Hosting
from streamshard.region.assignment.orphans import Orphans
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.assignment.withdrawal import Withdrawal
from streamshard.region.commit.batches import Batches
from streamshard.region.commit.committer import Committer
from streamshard.region.commit.screen import Screen
from streamshard.region.deaths.notes import Notes
from streamshard.region.deaths.witness import Witness
from streamshard.region.directory import KafkaDirectory
from streamshard.region.format_switch import FormatSwitch
from streamshard.region.layout import Layout
from streamshard.region.pausing import Pausing
from streamshard.region.process import reporting
from streamshard.region.process.broadcasts import Broadcasts
from streamshard.region.process.resources import Resources
from streamshard.region.process.scheduler import Scheduler
from streamshard.region.resharding import Resharding
from streamshard.region.retention.purger import Purger
from streamshard.region.retention.trimmer import Trimmer
from streamshard.region.tasks import Tasks
from streamshard.region.time.rounds import Rounds
from streamshard.region.time.tables import Tables
from streamshard.region.top import TopWatchers
from streamshard.region.world import Identity, Job, World
from streamshard.settings import Settings
from streamshard.wire import moves
from streamshard.wire.records import Fetched, Incoming, Partition
from streamshard.wire.reports import RegionReport, holds_in

if TYPE_CHECKING:
    from streamshard.region.sql_tables import SqlTables

log = logging.getLogger("streamshard.region")

_POLL_RECORDS = 5_000
_CHORES_S = 0.25
_SWEEP_S = 1.0
_BRIEF_S = 0.002
"""A poll cannot be woken, so this is the longest that news from another thread goes unnoticed."""
_IDLE_TASKS_S = 0.02
_OUTAGE_S = 0.05


class Region:
    """For one thread, except where a member says otherwise. `close` it last, whatever happened."""

    def __init__(self, app: App, settings: Settings, identity: Identity, world: World) -> None:
        app.prepare()
        _check_role(app, settings.role)
        self.identity = identity
        self.world = world
        self.is_stopped = False
        self.last_turn_s = world.clock.monotonic_s()
        """For any thread."""
        self.is_working = False
        """For any thread: whether it is in its shards, and so perhaps in users' code."""
        self._must_stop = False
        self._member: Member | None = None
        self._roll: Future[None] | None = None
        self._rolled = (0, 0)
        self._fetched = 0
        self._chores_s = self._sweep_s = 0.0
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
        self._coordinator_log = coordinator_log = CoordinatorLog(
            world, self._producer, env.topics, settings, self.identity
        )
        notes = Notes(world, Layout(app, settings.role), self._producer)
        self.witness = Witness(world.clock, notes)
        self._hosting = hosting = Hosting(
            world, env, catalog, name, committer, coordinator_log, notes, self.witness
        )
        opened.callback(hosting.close)
        self._tasks: Tasks[RunningShard] = Tasks(world.loop, world.clock, env.user_context, settings)
        self._batches = batches = Batches(
            world, env, directory, committer, hosting, self._tasks, coordinator_log
        )
        self._scheduler = Scheduler(env, hosting, batches, self._tasks)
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
        self._duplicate_guard = DuplicateMemberGuard(world, coordinator_log)
        self._withdrawal = Withdrawal(world.clock, committer)
        # A standby, or a region with tables, joins once it has caught up, and answers questions meanwhile.
        hosting.feed.reader = (
            kafka.reader() if settings.standby or app.tables or catalog.resharding else self._join()
        )
        opened.callback(lambda: hosting.feed.reader.close())
        self._queries = (env.topics.queries, 0)
        self._broadcasts = [
            self._queries,
            self._pausing.partition,
            *([self._rounds.partition] if self._rounds else []),
        ]
        self.broadcasts = Broadcasts(kafka, world.clock, [self._queries, self._pausing.partition])
        self._listen(self._broadcasts)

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
        clock, feed = self.world.clock, self._hosting.feed
        times_ms = [self._scheduler.next_wake_ms, self._committer.retry_ms]
        resting_s = feed.rest_until_s if self._scheduler.due and feed.future is None else None
        for time_s in (
            self._hosting.next_retry_s,
            resting_s,
            self._batches.hold_end_s,
            self._top.next_wake_s,
            self._rounds.next_wake_s if self._rounds else None,
        ):
            if time_s is not None:
                times_ms.append(clock.now_ms() + max(int((time_s - clock.monotonic_s()) * 1000) + 1, 0))
        return min((time_ms for time_ms in times_ms if time_ms is not None), default=None)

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
            has_happened |= self._tend_membership()
            if self.sql_tables is not None:
                has_happened |= self.sql_tables.turn()
            return self._do_chores() or has_happened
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

    def report(self, keys: bool = False) -> RegionReport:
        env, hosting, batches = self.env, self._hosting, self._batches
        return RegionReport(
            version=1,
            region=self.identity.name,
            role=env.settings.role,
            at_ms=self.world.clock.now_ms(),
            is_ready=self.is_ready,
            shards=reporting.shard_reports(hosting, keys),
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
            schedules=[r for s in self.shards.values() for r in built_ins.schedule_reports(env, s.store)],
            limits=[r for s in self.shards.values() for r in built_ins.limit_reports(env, s.store)],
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
        has_happened |= self._poll(0 if has_happened else self._wait(wait_s))
        has_happened |= self._tend_shards()
        if not self._format_switch.advance():
            self.world.clock.sleep(_CHORES_S)
            return has_happened
        if self._pausing.is_behind:
            return has_happened
        if self._top.watchers:
            has_happened |= self._top.advance()
        has_happened |= self._work()
        self.is_working = False
        return has_happened

    def _wait(self, wait_s: float) -> float:
        """Waits for another thread if that is what comes next, and returns how long the poll may wait."""
        scheduler, hosting, commit = self._scheduler, self._hosting, self._committer.future
        has_outcomes = self._tasks.has_outcomes and not self._batches.is_full
        if wait_s <= 0 or has_outcomes or (scheduler.has_work and scheduler.may_work):
            return 0
        if commit is not None and self._committer.is_slow and not hosting.restorer.is_busy:
            self.world.runner.wait(commit, min(wait_s, _OUTAGE_S))
            return 0
        is_held_up = scheduler.has_input or self._batches.unstarted
        if commit is not None and (is_held_up or self._batches.has_effects):
            self.world.runner.wait(commit, _BRIEF_S if scheduler.may_work else wait_s)
            return 0
        if scheduler.due and hosting.feed.future is not None:
            self.world.runner.wait(hosting.feed.future, _BRIEF_S)
            return 0
        if self._batches.hold_end_s is not None:
            self.world.clock.sleep(_BRIEF_S)
            return 0
        if commit is None and self._committer.is_idle and self._batches.has_effects:
            return _BRIEF_S if self._batches.requests.holds or self._batches.signals.is_catching_up else 0
        if hosting.restorer.is_busy and not hosting.is_settled:
            return 0
        if hosting.is_restoring or not self._has_tables:
            return _BRIEF_S
        if (
            commit is not None
            or self._tasks.count
            or scheduler.awaits_horizon
            or (self._rounds is not None and self._rounds.is_waiting)
            or self._batches.signals.is_catching_up
        ):
            wait_s = min(wait_s, _BRIEF_S)
        elif self._tasks.background:
            wait_s = min(wait_s, _IDLE_TASKS_S)
        if (wake_ms := self.next_wake_ms) is not None:
            wait_s = min(wait_s, max(wake_ms - self.world.clock.now_ms(), 0) / 1000)
        if scheduler.has_input:
            self.world.clock.sleep(min(wait_s, _BRIEF_S))
            return 0
        return wait_s

    def _poll(self, wait_s: float) -> bool:
        """Serves the group, and fetches once what was last fetched is done."""
        hosting, handoff = self._hosting, self._handoff
        changes, self._fetched = handoff.changes, 0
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
            self._duplicate_guard.suspect(error)
            handoff.drop(handoff.assigned_numbers)
            self._member = None
            self._read_with(self.world.kafka.reader())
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
                self._fetched += len(records)
        if self._fetched < room // 2:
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

    def _tend_membership(self) -> bool:
        """Leaves the group while it cannot commit, and joins once nothing keeps it out."""
        handoff, withdrawal, guard = self._handoff, self._withdrawal, self._duplicate_guard
        must_leave = withdrawal.must_begin(has_joined=handoff.has_joined) or not self._has_tables
        if (must_leave or self._resharding.must_stay_out) and self._member is not None:
            if must_leave:
                handoff.drop(handoff.assigned_numbers)
            handoff.leave()
            self._member = None
            self._read_with(self.world.kafka.reader())
            return True
        if self._member is not None:
            return False
        if self._resharding.must_stay_out:
            return self._resharding.follow()
        may_return = withdrawal.has_ended() | guard.is_ruled_out()
        if withdrawal.obstacle is not None or guard.error is not None or not self._hosting.is_warm:
            return False
        if not self._has_tables:
            return False
        if not may_return and self.env.settings.standby:
            log.info("The standby copies have caught up, so this region joins its group.")
        self._read_with(self._join())
        return True

    @property
    def _has_tables(self) -> bool:
        return self._tables is None or self._tables.is_loaded

    def _work(self) -> bool:
        scheduler, batches = self._scheduler, self._batches
        self.is_working = True
        has_happened = scheduler.work(self.world.clock.now_ms())
        has_backlog = scheduler.has_work or self._fetched >= _POLL_RECORDS
        has_happened |= self._hosting.feed.look(scheduler.due)
        self.is_working = False
        has_happened |= batches.collect(self._handoff)
        if self._rounds is not None:
            has_happened |= self._rounds.advance()
        has_happened |= batches.commit(self._handoff, has_backlog=has_backlog and scheduler.may_work)
        self.is_working = True
        scheduler.evict()
        return has_happened

    def _do_chores(self) -> bool:
        hosting, now_s = self._hosting, self.world.clock.monotonic_s()
        self._take_roll()
        if now_s < self._chores_s and self.latest_report.is_ready == self.is_ready:
            return False
        self._chores_s = now_s + _CHORES_S
        hosting.awake.wake_all(self.world.clock.now_ms())
        hosting.feed.pass_markers()
        if now_s >= self._sweep_s:
            self._sweep_s, self.is_working = now_s + _SWEEP_S, True
            for run in list(hosting.runs.values()):
                self._scheduler.guard(run, run.shard.sweep)
        self.is_working = False
        if self._screen.tend():
            self._batches.abandon()
        hosting.tend_stores(self.is_ready)
        self._trimmer.tend(hosting.runs, is_ready=self.is_ready)
        self._purger.tend(is_ready=self.is_ready)
        if self._member is not None and (orphans := self._orphans.find(self._handoff.changes)):
            log.warning("No region was given the shards %s, so this one joins its group again.", orphans)
            self._handoff.leave()
            self._read_with(self._join())
        self.latest_report = self.report()
        return self._committer.is_idle and self._batches.has_effects

    def _take_roll(self) -> None:
        """After each rebalance has settled, so that the log also hears of regions that had no shards."""
        if self._roll is not None and self._roll.done():
            future, self._roll = self._roll, None
            try:
                future.result()
            except (ConfigurationError, DataLoss, IdentityTaken):
                raise
            except StreamshardError as error:
                log.warning("The coordinator log could not be brought up to date: %s", error)
        counters = self.env.counters
        news = (counters["rebalances"], counters["restores"])
        if self._roll is None and news != self._rolled and self.is_ready:
            self._rolled, self._roll = news, self.world.runner.submit(CONTROL, self._tidy_log())

    def _tidy_log(self) -> Job[None]:
        yield from self._coordinator_log.take_roll()
        yield from self._coordinator_log.compact()

    def _join(self) -> Member:
        settings, layout = self.env.settings, self._hosting.layout
        membership = Membership(
            layout.group,
            layout.topics.shards,
            self.identity.name,
            settings.session_timeout,
            settings.assignor,
        )
        patience_s = settings.session_timeout + settings.handoff_timeout
        self._orphans = Orphans(self.world, layout, patience_s, self._handoff.changes)
        self._member = self._handoff.member = self.world.kafka.member(membership, self._handoff)
        return self._member

    def _read_with(self, reader: Reader) -> None:
        feed = self._hosting.feed
        before, feed.reader = feed.reader, reader
        feed.reader.assign(before.positions(self._broadcasts))
        before.close()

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
        self._handoff.is_leaving = True
        if self._member is not None:
            self._handoff.hand_off(self._handoff.assigned_numbers)
            self._coordinator_log.terminated("stopped")
            self._member.leave()
        self.is_stopped = True
        self.latest_report = self.report()


def _sql_tables_class() -> "type[SqlTables]":
    try:
        import psycopg  # noqa: F401

        from streamshard.region.sql_tables import SqlTables
    except ImportError:
        raise ConfigurationError("Mirrors and sinks need an extra: pip install 'streamshard[sql]'") from None
    return SqlTables


def _check_role(app: App, role: str) -> None:
    if role not in app.roles:
        others = " or ".join(f"--role {name}" if name else "no --role" for name in app.roles)
        ours = f"the role {role}" if role else "the default role"
        way_out = f"Run it with {others}." if others else "Declare an entity, a workflow or a source."
        raise ConfigurationError(f"{app.name} has nothing to host in {ours}. {way_out}")
