"""A whole cluster in memory: the production regions, client and codecs, on a virtual clock."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from streamshard.admin.dead_letters import Filter
from streamshard.client.blocking import TIMEOUT_S
from streamshard.codec import dump_json, parse_json
from streamshard.config import load_settings
from streamshard.engine.environment import Tracer
from streamshard.errors import ConfigurationError, InvalidData, InvalidValue
from streamshard.kafka import TopicSpec, UnknownTopic
from streamshard.model.app import App
from streamshard.model.call import Call
from streamshard.model.context import UserHeaders
from streamshard.model.durations import Duration, due_ms, duration_ms, to_datetime
from streamshard.model.entity import Entity
from streamshard.model.entity_type import type_of
from streamshard.model.names import as_names
from streamshard.model.resource import Resource
from streamshard.model.source import Registry
from streamshard.region.process.region import Region
from streamshard.region.world import InlineRunner, World
from streamshard.settings import Settings
from streamshard.store.protocol import Stores
from streamshard.testing.clock import VirtualClock
from streamshard.testing.databases import Databases
from streamshard.testing.driver import Driver
from streamshard.testing.failed_runs import WatchesRuns
from streamshard.testing.kafka import MemoryCluster
from streamshard.testing.kafka.producers import MemoryProducer
from streamshard.testing.letters import Letters
from streamshard.testing.loop import PATIENCE_S, VirtualLoop
from streamshard.testing.records import CommitOrder, Emitted, as_bytes
from streamshard.testing.regions import Regions
from streamshard.wire import formats
from streamshard.wire.dead_letters import DeadLetter
from streamshard.wire.options import Options
from streamshard.wire.records import BY_KEY

START = datetime(2025, 1, 1, tzinfo=UTC)


class Cluster(WatchesRuns):
    """A `Client` whose every action returns once all that it set off has happened, short of waiting for time.

    `resources` replaces what resources yield. `topics` are outputs to create beside the app's own. There are
    `regions` of each role. Real threads and sockets are given `patience` in real time. Mirrors and sinks
    write to SQLite, unless `real_databases` lets them reach the server that they name.
    """

    def __init__(
        self,
        app: App,
        *,
        resources: Mapping[Resource[Any], object] | None = None,
        topics: Iterable[str] = (),
        settings: Settings | Mapping[str, Any] | None = None,
        regions: int = 1,
        now: datetime = START,
        patience: Duration = PATIENCE_S,
        registry: Registry | None = None,
        tracer: Tracer | None = None,
        real_databases: bool = False,
    ) -> None:
        if not isinstance(app, App):
            raise ConfigurationError(f"Cluster takes the App itself, not {app!r}.")
        app.prepare()
        self.app = app
        self.settings = _settings(settings)
        self.clock = VirtualClock(due_ms(0, None, now) or 0)
        self.kafka = MemoryCluster(self.clock)
        self._databases = Databases(are_real=real_databases)
        self._driver = Driver(self.clock, self.kafka)
        stand_ins, patience_s = _checked(app, resources or {}), duration_ms(patience, "patience") / 1000

        def new_world(name: str, disk: Stores, loop: VirtualLoop) -> World:
            return World(
                *(
                    self.kafka.connect(name),
                    self.clock,
                    disk,
                    InlineRunner(),
                    loop,
                    registry,
                    tracer,
                    stand_ins,
                ),
                replay_always=True,
                database_url=self._databases.url_of,
            )

        self._regions = Regions(self._driver, lambda: VirtualLoop(self.clock, patience_s), new_world)
        self.disks = self._regions.disks
        self._order = CommitOrder(self.kafka)
        self._connection = self.kafka.connect("test")
        self._feeder = MemoryProducer(self._connection)
        self._is_shut = False
        self._create([*as_names(topics), *app.sources, *app.tables, *_sunk(app)])
        super().__init__(app, config=self.settings, kafka=self._connection, clock=self.clock)
        self._letters = Letters(self._driver, self._order, self._connection, self.clock, self.core.catalog)
        try:
            for role in app.roles * regions:
                self._start(self._regions.new_name(), role)
            self._wait_until_ready()
        except BaseException:
            self._shut()
            raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close() if kind is None else self._shut()

    @property
    def now(self) -> datetime:
        return to_datetime(self.clock.now_ms())

    @property
    def regions(self) -> dict[str, Region]:
        """Those that run, by name."""
        return {name: process.region for name, process in self._driver.processes.items()}

    def send(
        self,
        call: Call[Any],
        *,
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        wait: bool = True,
        timeout: Duration = TIMEOUT_S,
    ) -> None:
        """With `wait=False`, signals pile up until the next action, and arrive as one burst."""
        super().send(call, id=id, delay=delay, at=at, wait=wait, timeout=timeout)
        if wait:
            self._driver.settle()

    def post(
        self,
        type_name: str,
        key: str,
        value: bytes,
        options: Options | None = None,
        timeout: Duration = TIMEOUT_S,
        *,
        wait: bool = True,
    ) -> None:
        super().post(type_name, key, value, options, timeout, wait=wait)
        if wait:
            self._driver.settle()

    def flush(self, timeout: Duration = TIMEOUT_S) -> None:
        super().flush(timeout)
        self._driver.settle()

    def feed(
        self,
        topic: str,
        value: Any,
        *,
        key: str | bytes | None = None,
        headers: UserHeaders | None = None,
        partition: int = BY_KEY,
        timestamp: datetime | None = None,
        wait: bool = True,
    ) -> None:
        """Writes as another program would: bytes as they are, None as a tombstone, the rest as JSON."""
        self._check_topic(topic)
        data = value if value is None or isinstance(value, bytes) else dump_json(value)
        encoded = [(name, as_bytes(content)) for name, content in (headers or {}).items()]
        self._feeder.timestamp_ms = due_ms(0, None, timestamp)
        self._feeder.write((topic, data, as_bytes(key), partition, encoded or None))
        self._feeder.flush(TIMEOUT_S)
        if wait:
            self._driver.settle()

    def put(self, key: str, entity: Entity) -> None:
        """Sets an entity's state, as in `put("alice", Account(balance=5))`."""
        entity_type, number = type_of(type(entity)), self.core.shard_of(key)
        state = entity_type.state.adopt(entity)
        self._driver.settle()
        for region in self.regions.values():
            if (shard := region.shards.get(number)) is not None and entity_type.name in shard.hosts:
                shard.put(entity_type.name, key, state, self.clock.now_ms())
                self._driver.settle()
                return
        raise InvalidValue(f"No region of {self.app.name} hosts {entity_type.name} {key!r}.")

    def advance(self, duration: Duration) -> None:
        """Lets time pass. Each timer, retry and sleep on the way ends at its own time."""
        self._driver.advance(duration_ms(duration, "The duration") / 1000)

    def close_windows(self) -> None:
        """Ends a backfill, as `run --until-idle --close-windows` does: time goes to the last window's end.

        Nothing that was fed with `wait=False` since the last action is late.
        """
        try:
            for region in self.regions.values():
                region.set_backfill(True)
            self._driver.settle()
        finally:
            for region in self.regions.values():
                region.set_backfill(False)

    def emitted(self, topic: str) -> list[Any]:
        """Every value written to a topic so far, in order. Those that are JSON are parsed."""
        return [_parsed(record.value) for record in self.records(topic)]

    def records(self, topic: str) -> list[Emitted]:
        """Like `emitted`, with keys and headers and with values as bytes."""
        self._check_topic(topic)
        self._driver.settle()
        return self._order.read(topic)

    def rows(self, table: str) -> list[dict[str, Any]]:
        """What a mirror or a sink has written, as the database gives it, in the order of the table's key."""
        self._driver.settle()
        return self._databases.rows(self.app, table)

    def dead_letters(self) -> list[DeadLetter]:
        """Those that have not been redriven. One that a test never reads fails it."""
        return self._letters.read()

    def redrive(
        self, *, key: str | None = None, cause: str | None = None, args: Mapping[str, Any] | None = None
    ) -> int:
        """Sends dead letters again, as `streamshard dead-letters redrive` does. Returns how many."""
        return self._letters.redrive(Filter(key=key, cause=cause), args, self.app)

    def discard(self, *, key: str | None = None, cause: str | None = None) -> int:
        """Gives dead letters up, as `streamshard dead-letters discard` does. Returns how many."""
        return self._letters.discard(Filter(key=key, cause=cause))

    def restart(
        self, *, crash: bool = False, lose_disks: bool = False, downtime: Duration = 0, app: App | None = None
    ) -> None:
        """Stops every region and starts it again, after `downtime`. With `app`, that is a deploy."""
        roles = self._regions.roles
        self._regions.stop(roles, crash=crash)
        self.advance(downtime)
        if lose_disks:
            self.disks.clear()
        if app is not None:
            self.app = app
            self._create([*app.sources, *app.tables, *_sunk(app)])
        for role in self.app.roles if app is not None else ():
            if role not in roles.values():
                roles[self._regions.new_name(roles)] = role
        for name, role in roles.items():
            self._start(name, role)
        self._wait_until_ready()

    def add_region(self, name: str | None = None, *, role: str = "", app: App | None = None) -> str:
        """Returns its name once it has its shards. The name of one that was stopped brings back its disk."""
        name = name or self._regions.new_name()
        if name in self._driver.processes:
            raise InvalidValue(f"The region {name} is running.")
        self._start(name, role, app)
        self._wait_until_ready()
        return name

    def stop_region(self, name: str, *, crash: bool = False) -> None:
        """Returns once the others have its shards. After a crash, that takes the session timeout."""
        if name not in self._driver.processes:
            raise InvalidValue(f"No region named {name!r} is running. These are: {', '.join(self.regions)}.")
        self._regions.stop([name], crash=crash)
        self._wait_until_ready()

    def upgrade(self) -> None:
        """Lifts `max_format` by a rolling restart. Returns once every region writes the latest format."""
        self.settings = replace(self.settings, max_format=formats.LATEST)
        for name, role in self._regions.roles.items():
            self.stop_region(name)
            self.add_region(name, role=role)
        regions = self.regions.values()
        self._driver.until(lambda: all(r.env.format == formats.LATEST for r in regions), "the format to rise")

    def check(self) -> None:
        """Fails for a dead letter or a kept or suspended run that the test never read. Closing does this."""
        __tracebackhide__ = True
        if not self._is_shut and not self._driver.has_failed:
            self._letters.check()
            self._check_runs([region.report() for region in self.regions.values()])

    def close(self, *, check: bool = True) -> None:
        __tracebackhide__ = True
        try:
            if check:
                self.check()
            if not self._is_shut and not self._driver.has_failed:
                self._regions.stop(self._regions.roles, crash=False)
        finally:
            self._shut()

    def _create(self, topics: Iterable[str]) -> None:
        self._connection.admin.create([TopicSpec(name, self.app.shards) for name in dict.fromkeys(topics)])

    def _check_topic(self, topic: str) -> None:
        if not self._connection.admin.describe([topic]):
            raise UnknownTopic(f"There is no topic {topic!r}. Name it in App(topics=) or Cluster(topics=).")

    def _start(self, name: str, role: str, app: App | None = None) -> None:
        self._regions.start(name, role, app or self.app, self.settings)

    def _wait_until_ready(self) -> None:
        if len(self._driver.processes) >= self.settings.min_regions:
            self._driver.until(lambda: self._regions.are_ready(self.core.shards), "every shard to run")

    def _shut(self) -> None:
        if not self._is_shut:
            self._is_shut = True
            try:
                self._regions.stop(self._regions.roles, crash=True)
            finally:
                super().close()
                self._databases.close()


def _sunk(app: App) -> list[str]:
    return [table.topic for table in app.sql_tables if table.kind == "sink"]


def _settings(given: Settings | Mapping[str, Any] | None) -> Settings:
    """The environment is left out, so that a test runs the same on every machine."""
    return given if isinstance(given, Settings) else load_settings(flags=given or {}, environ={})


def _checked(app: App, resources: Mapping[Resource[Any], object]) -> Mapping[Resource[Any], object]:
    for resource in resources:
        if resource not in app.resources:
            raise ConfigurationError(
                f"{resource!r} is not a resource of {app.name}. The keys are functions under @app.resource."
            )
    return resources


def _parsed(value: bytes | None) -> Any:
    try:
        return None if value is None else parse_json(value)
    except InvalidData:
        return value
