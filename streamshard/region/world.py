"""Everything outside a region, so that the same code runs in production, in tests and in the simulator."""

import secrets
from collections.abc import Callable, Coroutine, Generator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeVar

from streamshard.clock import Clock
from streamshard.engine.environment import Tracer
from streamshard.kafka.protocol import Kafka
from streamshard.model.resource import Resource
from streamshard.model.source import Registry
from streamshard.model.sql import SqlTable
from streamshard.store.protocol import Stores

T = TypeVar("T")

Job: TypeAlias = Generator[None, None, T]
"""Work beside the polling thread. It yields between its steps, which is where the simulator interleaves."""


class Runner(Protocol):
    def submit(self, lane: str, job: Job[T]) -> Future[T]:
        """The jobs of one lane run one at a time, in order. Only one thread, or lane, may feed each."""

    def wait(self, future: Future[Any], timeout_s: float) -> None:
        """Returns when the job has ended, or at the timeout."""


class EventLoop(Protocol):
    """The asyncio loop on which users' async code runs."""

    def call(self, function: Callable[[], object]) -> None:
        """Has the loop call it soon. For any thread."""

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Waits for the result. Not for the loop's own thread."""


@dataclass(frozen=True)
class Identity:
    name: str
    """Stable across restarts. The group's instance id and the transactional id derive from it."""
    host: str = ""
    pid: int = 0
    http: str | None = None


@dataclass
class World:
    """Whoever makes these closes them, after the region."""

    kafka: Kafka
    clock: Clock
    stores: Stores
    runner: Runner
    loop: EventLoop
    registry: Registry | None = None
    tracer: Tracer | None = None
    resources: Mapping[Resource[Any], object] = field(default_factory=dict)
    """Stand-ins, in place of what those resources' generators would yield."""
    replay_always: bool = False
    ticket: bytes = field(default_factory=lambda: secrets.token_bytes(12))
    database_url: Callable[[SqlTable], str] = field(default_factory=lambda: SqlTable.url)


class InlineRunner:
    """Runs each job at once, on the caller's thread."""

    def submit(self, lane: str, job: Job[T]) -> Future[T]:
        future: Future[T] = Future()
        finish(job, future)
        return future

    def wait(self, future: Future[Any], timeout_s: float) -> None:
        pass


def finish(job: Job[T], future: Future[T]) -> None:
    """Runs a job to its end, and gives the future its outcome."""
    try:
        while True:
            next(job)
    except StopIteration as stop:
        future.set_result(stop.value)
    except Exception as error:
        future.set_exception(error)
