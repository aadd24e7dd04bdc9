"""One region's process: its polling thread, its lanes and its event loop, as simulated threads."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from random import Random
from typing import Any, TypeVar

from simulator.bank import app, fuse
from simulator.disk import Disk, Mount
from simulator.scheduler import Scheduler, Thread
from simulator.trace import Trace
from streamshard.errors import Unavailable
from streamshard.kafka.protocol import IdentityTaken
from streamshard.region.process.region import Region
from streamshard.region.world import Identity, Job, World
from streamshard.settings import Settings
from streamshard.testing.kafka import Crashed, MemoryCluster
from streamshard.testing.loop import VirtualLoop

T = TypeVar("T")

_IDLE_S = 0.5


@dataclass
class Stage:
    """What the processes of one run share."""

    random: Random
    scheduler: Scheduler
    cluster: MemoryCluster
    trace: Trace
    settings: Settings
    preemption: float
    """The chance that a thread gives way at a call to Kafka or to its disk."""
    on_point: Callable[["Process", str], None]
    on_write: Callable[[int, bytes, bytes], None]
    is_closed: bool = False
    """The bank is lost, and no region starts until it is restored."""


class Machine:
    """It has a name, a disk and a wall clock of its own, and runs one process at a time."""

    def __init__(self, stage: Stage, name: str) -> None:
        self.name = name
        self.disk = Disk()
        self.skew_ms = 0
        self.process: Process | None = None
        self.history: list[Process] = []
        self._stage = stage
        self._clock = stage.scheduler.clock

    def start(self) -> "Process":
        self.process = Process(self._stage, self)
        self.history.append(self.process)
        return self.process

    def now_ms(self) -> int:
        return self._clock.now_ms() + self.skew_ms

    def monotonic_s(self) -> float:
        return self._stage.scheduler.now_s

    def sleep(self, duration_s: float) -> None:
        self._stage.scheduler.sleep(duration_s)


class Process:
    """It is also the region's `Runner`."""

    def __init__(self, stage: Stage, machine: Machine) -> None:
        self.name = f"{machine.name}.{len(machine.history)}"
        self.machine = machine
        self.connection = stage.cluster.connect(self.name)
        self.region: Region | None = None
        self.threads: list[Thread] = []
        self.is_alive = True
        self.is_stopping = False
        self.is_cut_off = False
        self.is_replaced = False
        self.frozen_until_s = 0.0
        self._disk = machine.disk
        self._stage = stage
        self._scheduler = stage.scheduler
        self._lanes: dict[str, deque[tuple[Job[Any], Future[Any]]]] = {}
        self._is_stirred = False
        self._has_calls = False
        self._loop = VirtualLoop(stage.scheduler.clock)
        self._spawn("poll", self._poll)
        self._loop_thread = self._spawn("loop", self._run_loop)

    def point(self, name: str) -> None:
        """A place where a fault may strike, and where another thread may run."""
        if not self.is_alive:
            raise Crashed(f"{self.name} is dead.")
        stage, thread = self._stage, self._scheduler.current
        # asyncio keeps its running loop for each real thread, so a callback cannot be left halfway.
        if thread is not None and thread is not self._loop_thread:
            stage.on_point(self, name)
            if (
                self.region is not None
                and self.region.is_working
                and stage.random.random() < stage.preemption
            ):
                self.region.env.budget.halt = True  # As the watchdog does when a round of work takes long.
            if thread.held_until_s > self._scheduler.now_s or stage.random.random() < stage.preemption:
                self._scheduler.sleep()

    def crash(self, why: str) -> None:
        """No `finally` block runs. On one of the process's own threads, this never returns."""
        self._stage.trace.note(f"{self.name} is killed {why}")
        self._end()
        if self._scheduler.current in self.threads:
            self._scheduler.sleep()

    def stop(self) -> None:
        self.is_stopping = self._is_stirred = True
        if self.region is not None:
            self.region.request_stop()

    def close(self) -> None:
        """After the run."""
        self._end()
        for thread in self.threads:
            self._scheduler.unwind(thread)
        for shard in self.region.shards.values() if self.region else ():
            shard.close()
        self._loop.close()

    def submit(self, lane: str, job: Job[T]) -> Future[T]:
        if lane not in self._lanes:
            jobs = self._lanes[lane] = deque()
            self._spawn(lane, lambda: self._run_lane(lane, jobs))
        future: Future[T] = Future()
        self._lanes[lane].append((job, future))
        return future

    def wait(self, future: Future[Any], timeout_s: float) -> None:
        if not future.done():
            self._scheduler.wait(future.done, timeout_s)

    def call(self, function: Callable[[], object]) -> None:
        self._has_calls = True
        self._loop.call(function)

    def run(self, coroutine: Any) -> Any:
        """Only resources are opened and closed this way, and the bank's do not wait."""
        return self._loop.run(coroutine)

    def _spawn(self, name: str, body: Callable[[], None]) -> Thread:
        weight = self._stage.random.choice([0.3, 1, 1, 3])
        thread = self._scheduler.spawn(f"{self.name} {name}", body, weight)
        thread.held_until_s = self.frozen_until_s
        self.threads.append(thread)
        return thread

    def _end(self) -> None:
        self.is_alive = False
        self.connection.crash()
        for thread in self.threads:
            self._scheduler.kill(thread)
        if self.machine.process is self:
            self.machine.process = None

    def _poll(self) -> None:
        stage, machine = self._stage, self.machine
        if stage.is_closed:
            self._scheduler.wait(lambda: not stage.is_closed)
        world = World(
            kafka=self.connection,
            clock=machine,
            stores=Mount(self._disk, self.point, stage.on_write),
            runner=self,
            loop=self,
            resources={fuse: lambda: self.crash("by a poisonous message")},
            ticket=machine.name.encode(),
            replay_always=stage.random.random() < 0.2,
        )
        stage.trace.note("starts")
        try:
            self.region = Region(app, stage.settings, Identity(machine.name), world)
        except Unavailable as error:
            stage.trace.note(f"fails to start: {error}", reached="a start that fails")
        else:
            try:
                self._serve(self.region)
            except IdentityTaken:
                if not self.is_replaced:
                    raise
                stage.trace.note(
                    "exits, since its identity was taken", reached="an exit for a taken identity"
                )
            self.region.close()
            stage.trace.note("has stopped")
        self._end()

    def _serve(self, region: Region) -> None:
        scheduler, broker, version = self._scheduler, self.connection.broker, 0

        def has_news() -> bool:
            return self._is_stirred or broker.version != version

        if self.is_stopping:
            region.request_stop()
        while True:
            self._is_stirred, version = False, broker.version
            has_worked = region.turn()
            if region.is_stopped:
                return
            if has_worked:
                scheduler.sleep()
            else:
                wake_ms = region.next_wake_ms
                wait_s = _IDLE_S if wake_ms is None else (wake_ms - self.machine.now_ms()) / 1000
                scheduler.wait(has_news, min(max(wait_s, 0.005), _IDLE_S))

    def _run_lane(self, lane: str, jobs: deque[tuple[Job[Any], Future[Any]]]) -> None:
        between = f"between steps on the {lane} lane"
        while True:
            self._scheduler.wait(jobs.__len__)
            job, future = jobs.popleft()
            try:
                while True:
                    next(job)
                    self._stage.on_point(self, between)
                    if self._stage.random.random() < 0.5 or self.frozen_until_s > self._scheduler.now_s:
                        self._scheduler.sleep()
            except StopIteration as stop:
                future.set_result(stop.value)
            except Exception as error:
                future.set_exception(error)
            self._is_stirred = True

    def _run_loop(self) -> None:
        scheduler = self._scheduler
        while True:
            deadline_s = self._loop.next_deadline_s
            wait_s = math.inf if deadline_s is None else deadline_s - scheduler.now_s
            scheduler.wait(lambda: self._has_calls, wait_s)
            self._has_calls = False
            self._is_stirred |= self._loop.run_ready()
