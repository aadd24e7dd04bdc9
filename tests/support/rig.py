"""Production regions in the test's own process, on the real broker and real RocksDB files."""

import contextlib
from dataclasses import replace

from streamshard import App, Client, Entity, op
from streamshard.clock import SystemClock
from streamshard.kafka import connect
from streamshard.region.process.idleness import is_cluster_idle
from streamshard.region.process.region import Region
from streamshard.region.process.threads import ThreadLoop, ThreadRunner
from streamshard.region.world import Identity, World
from streamshard.settings import Settings
from streamshard.store.rocks import RocksStores
from tests.support.counting import Load
from tests.support.regions import assert_exact, committed, outputs
from tests.support.waiting import wait_for


def counters(name):
    app = App(name, shards=1, topics=[f"{name}-totals"])

    @app.entity
    class Counter(Entity):
        total: int = 0

        @op
        def add(self, number: int) -> None:
            self.total += 1
            self.ctx.emit(f"{name}-totals", [number, self.total])

        @op
        def drop(self) -> None:
            self.ctx.delete()

    return app


class Rig:
    """One shard of counters. A region turns only while the test asks it to."""

    def __init__(self, name, brokers, directory):
        self.name = name
        self.app = counters(name)
        self.settings = Settings(brokers=brokers)
        self.directory = directory
        self.inbox, self.changelog = (f"{name}.Counter", 0), (f"{name}.Counter.changelog", 0)
        self._opened = contextlib.ExitStack()
        self.kafka = self.own(connect(brokers))
        self.admin = self.kafka.admin
        self.connect()

    def connect(self):
        """A new client, which creates any topic that is missing, and a new load."""
        self.client = self.own(Client(self.app, config=self.settings, kafka=self.kafka))
        self.load = Load(self.client, keys=3)

    def own(self, thing):
        return self._opened.enter_context(contextlib.closing(thing))

    def stores(self, disk):
        return RocksStores(self.directory / disk, self.settings.store_bytes)

    @contextlib.contextmanager
    def region(self, disk, **settings):
        """Stops gracefully, whatever happens, so that the next one need not wait for its session to end."""
        with contextlib.ExitStack() as opened:
            runner, loop = ThreadRunner(), ThreadLoop()
            opened.callback(loop.close)
            opened.callback(runner.close)
            world = World(self.kafka, SystemClock(), self.stores(disk), runner, loop)
            region = Region(self.app, replace(self.settings, **settings), Identity(disk), world)
            opened.callback(region.close)
            try:
                yield region
            finally:
                region.request_stop()
                region.turn()

    def turn_until(self, region, condition):
        def holds():
            while region.turn(0.02) and not condition():
                pass
            return condition()

        wait_for(holds, 120)

    def run(self, disk, **settings):
        """Works off all input. Returns how many changelog records the region had to read first."""
        self.client.flush()
        with self.region(disk, **settings) as region:
            self.turn_until(region, lambda: region.is_quiet and self._is_idle(region))
            return region.report().counters["restored_records"]

    def send(self, rounds=1):
        for _ in range(rounds):
            self.load.send()
        self.client.flush()

    def end(self, partition):
        return self.admin.end_offsets([partition])[partition]

    def changes(self):
        return [(record.key(), record.value()) for record in committed(self.kafka, self.changelog[0])]

    def compact_until(self, condition, **config):
        """A broker never cleans its newest segment, so deletions of a spare key roll it."""
        topic, producer = self.changelog[0], self.own(self.kafka.producer())
        eager = {"segment.ms": "20", "min.cleanable.dirty.ratio": "0", "min.compaction.lag.ms": "0"}
        self.admin.set_config(topic, eager | config)

        def is_cleaned():
            producer.write((topic, None, b"spare", 0, None))
            producer.flush(30)
            return condition([change for change in self.changes() if change[0] != b"spare"])

        wait_for(is_cleaned, 120)

    def outputs(self):
        return outputs(self.kafka, f"{self.name}-totals")

    def assert_exact(self):
        __tracebackhide__ = True
        assert_exact(self.outputs(), self.load.expected)

    def close(self):
        self._opened.close()

    def _is_idle(self, region):
        check = is_cluster_idle(region.world.kafka, region.world.clock, self.app, "")
        return region.world.runner.submit("idle", check).result()
