"""Starts and stops the regions of a test's cluster."""

import itertools
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import replace

from streamshard.model.app import App
from streamshard.region.process.region import Region
from streamshard.region.world import Identity, World
from streamshard.settings import Settings
from streamshard.store.protocol import Stores
from streamshard.testing.driver import Driver, Process
from streamshard.testing.loop import VirtualLoop
from streamshard.testing.store import MemoryStores


class Regions:
    def __init__(
        self,
        driver: Driver,
        new_loop: Callable[[], VirtualLoop],
        new_world: Callable[[str, Stores, VirtualLoop], World],
    ) -> None:
        self.disks: dict[str, MemoryStores] = {}
        """By region. They outlast it."""
        self._driver = driver
        self._new_loop = new_loop
        self._new_world = new_world

    @property
    def roles(self) -> dict[str, str]:
        """Of those that run, by name."""
        return {name: process.role for name, process in self._driver.processes.items()}

    def new_name(self, taken: Iterable[str] = ()) -> str:
        used = {*self.disks, *self._driver.processes, *taken}
        return next(name for n in itertools.count(1) if (name := f"region-{n}") not in used)

    def start(self, name: str, role: str, app: App, settings: Settings) -> None:
        loop = self._new_loop()
        world = self._new_world(name, self.disks.setdefault(name, MemoryStores()), loop)
        try:
            with self._driver.inside():
                region = Region(app, replace(settings, role=role), Identity(name), world)
        except BaseException:
            loop.close()
            raise
        self._driver.processes[name] = Process(region, loop, role)
        self._driver.idle_timeouts_ms.update(t.idle_ms for t in app.entities.values() if t.idle_ms)

    def stop(self, names: Collection[str], *, crash: bool) -> None:
        if not crash:
            regions = [self._driver.processes[name].region for name in names]
            self._driver.settle()
            for region in regions:
                region.request_stop()
            self._driver.until(lambda: all(region.is_stopped for region in regions), "regions to stop")
        with self._driver.inside(), ExitStack() as closing:
            for name in names:
                process = self._driver.processes.pop(name)
                closing.callback(process.loop.close)
                closing.callback(process.region.close)
        self._driver.has_failed = False

    def are_ready(self, shards: int) -> bool:
        processes = self._driver.processes.values()
        hosted = {(process.role, number) for process in processes for number in process.region.shards}
        roles = {process.role for process in processes}
        return len(hosted) == len(roles) * shards and all(p.region.is_ready for p in processes)
