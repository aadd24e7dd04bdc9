"""Production regions on the in-memory Kafka and a virtual clock, for tests that need an exact order."""

import contextlib
from dataclasses import dataclass, replace

from streamshard import Client
from streamshard.admin.cluster import ClusterView
from streamshard.region.process.region import Region
from streamshard.region.world import Identity, InlineRunner, World
from streamshard.settings import Settings
from streamshard.testing.clock import VirtualClock
from streamshard.testing.kafka import Connection, Crashed, MemoryCluster
from streamshard.testing.loop import VirtualLoop
from streamshard.testing.store import MemoryStores
from tests.support.regions import outputs

_STEP_S = 0.05


@dataclass
class Actor:
    name: str
    region: Region
    connection: Connection
    loop: VirtualLoop
    stores: MemoryStores

    @property
    def is_live(self):
        return not (self.connection.crashed or self.connection.frozen or self.region.is_stopped)

    @property
    def shards(self):
        return set(self.region.shards)

    def report(self, shard):
        return next((each for each in self.region.report().shards if each.shard == shard), None)

    def count(self, name):
        return self.region.report().counters.get(name, 0)


class Stage:
    """Regions turn whenever the test, or its client, waits on the clock."""

    def __init__(self, app, **settings):
        self.app = app
        self.settings = Settings(**settings)
        self.clock = VirtualClock()
        self.kafka = MemoryCluster(self.clock)
        self.connection = self.kafka.connect("test")
        self.actors = []
        self.client = Client(app, config=self.settings, kafka=self.connection, clock=self.clock)
        self.view = ClusterView(self.connection, self.clock, app.name)
        self._is_inside = False
        self.clock.on_sleep = self._sleep

    def start(self, name, stores=None, **settings):
        connection, loop = self.kafka.connect(name), VirtualLoop(self.clock)
        stores = stores or MemoryStores()
        world = World(connection, self.clock, stores, InlineRunner(), loop)
        with self._inside():
            region = Region(
                self.app, replace(self.settings, **settings), Identity(name, f"{name}-host"), world
            )
        self.actors.append(Actor(name, region, connection, loop, stores))
        return self.actors[-1]

    def share(self, *actors):
        """Waits until these host every shard between them, fairly."""

        def is_shared():
            shares = [len(actor.shards) for actor in actors]
            is_fair = sum(shares) == self.app.shards and max(shares) - min(shares) <= 1
            return is_fair and all(actor.region.is_ready for actor in actors)

        self.until(is_shared)

    def stop(self, actor):
        actor.region.request_stop()
        self.until(lambda: actor.region.is_stopped)
        self._close(actor)

    def turn(self, actor):
        with self._inside(), contextlib.suppress(Crashed):
            return actor.region.turn() | actor.loop.run_ready()
        return False

    def settle(self):
        quiet = 0
        for _ in range(10_000):
            is_busy = sum(self.turn(actor) for actor in self.actors if actor.is_live)
            if (quiet := 0 if is_busy else quiet + 1) == 2:
                return
        raise AssertionError("The regions never come to rest.")

    def advance(self, duration_s, step_s=_STEP_S):
        self.settle()
        for _ in range(round(duration_s / step_s)):
            self.clock.advance(step_s)
            self.settle()

    def until(self, condition, limit_s=120):
        """Returns the virtual time that it took."""
        __tracebackhide__ = True
        start_s = self.clock.monotonic_s()
        self.settle()
        while not condition():
            if self.clock.monotonic_s() - start_s > limit_s:
                reports = [actor.region.report() for actor in self.actors if actor.is_live]
                raise AssertionError(f"Waited {limit_s} s of virtual time. The regions say: {reports}")
            self.advance(_STEP_S)
        return self.clock.monotonic_s() - start_s

    def key_on(self, shard):
        return next(key for key in map("k{}".format, range(999)) if self.client.core.shard_of(key) == shard)

    def outputs(self):
        return outputs(self.connection, self.app.topics[0])

    def events(self, kind):
        return [entry.event for entry in self.view.events() if isinstance(entry.event, kind)]

    def close(self):
        self.client.close()
        for actor in list(self.actors):
            self._close(actor)

    def _close(self, actor):
        self.actors.remove(actor)
        with self._inside():
            with contextlib.suppress(Crashed):
                actor.region.close()
            actor.loop.close()

    def _sleep(self, duration_s):
        if not self._is_inside:
            self.settle()
        self.clock.advance(duration_s)
        # In production each loop has a thread, and goes on while its region waits.
        for actor in self.actors:
            if actor.is_live:
                actor.loop.run_ready()

    @contextlib.contextmanager
    def _inside(self):
        was_inside, self._is_inside = self._is_inside, True
        try:
            yield
        finally:
            self._is_inside = was_inside
