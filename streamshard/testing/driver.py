"""Runs regions on one thread, and moves the clock only when all of them are at rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from streamshard.region.process.region import Region
from streamshard.testing.clock import VirtualClock
from streamshard.testing.kafka import MemoryCluster
from streamshard.testing.loop import VirtualLoop

_MAX_TURNS = 50_000
_QUIET_TURNS = 2
_WAIT_LIMIT_S = 600
_MILLISECOND = 0.001


@dataclass(frozen=True)
class Process:
    region: Region
    loop: VirtualLoop
    role: str

    @property
    def awaits_task(self) -> bool:
        shards = self.region.shards.values()
        return any(task.timeout_ms is not None for shard in shards for task in shard.queue.running)


class Driver:
    """Takes over `clock.sleep`, so that whoever waits on the clock, as a client does, runs the regions."""

    def __init__(self, clock: VirtualClock, kafka: MemoryCluster) -> None:
        self.processes: dict[str, Process] = {}
        self.idle_timeouts_ms: set[int] = set()
        self.has_failed = False
        """An error came out of a region, which is of no more use."""
        self._clock = clock
        self._kafka = kafka
        self._is_inside = False
        clock.on_sleep = self._sleep

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Around a region's own code, which must not run the regions again when it waits."""
        was_inside, self._is_inside = self._is_inside, True
        try:
            yield
        finally:
            self._is_inside = was_inside

    def settle(self) -> bool:
        """Does all the work that takes no time, and says whether there was any."""
        if self._is_inside:
            raise AssertionError("An operation used the test's cluster. It has self.ctx for that.")
        quiet_turns, self.has_failed = 0, True
        with self.inside():
            for turns in range(1, _MAX_TURNS):
                quiet_turns = 0 if self._turn() else quiet_turns + 1
                if quiet_turns == _QUIET_TURNS and self._wait_for_sockets():
                    quiet_turns = 0
                elif quiet_turns == _QUIET_TURNS:
                    self.has_failed = False
                    return turns > quiet_turns
        raise AssertionError(
            f"The cluster is still busy after {_MAX_TURNS:,} turns in which no time passed. Something "
            "signals in a circle, or loops without sleeping. Give it a delay."
        )

    def advance(self, duration_s: float) -> None:
        end_s = self._clock.monotonic_s() + duration_s
        self.settle()
        while (left_s := round(end_s - self._clock.monotonic_s(), 6)) > 0:
            self._step(left_s)

    def until(self, condition: Callable[[], bool], what: str) -> None:
        """Lets as little time pass as it can."""
        start_s = self._clock.monotonic_s()
        self.settle()
        while not condition():
            if (waited_s := self._clock.monotonic_s() - start_s) > _WAIT_LIMIT_S:
                problems = {name: p.region.report().problem for name, p in self.processes.items()}
                raise AssertionError(f"Waited {_WAIT_LIMIT_S} s of virtual time for {what}: {problems}")
            self._step(max(round(waited_s / 4, 3), _MILLISECOND))

    def _turn(self) -> bool:
        is_busy = False
        for process in self.processes.values():
            if not process.region.is_stopped:
                is_busy |= process.region.turn()
                is_busy |= process.loop.run_ready()
        return is_busy

    def _wait_for_sockets(self) -> bool:
        return any(p.loop.wait_for_sockets() for p in self.processes.values() if p.awaits_task)

    def _sleep(self, duration_s: float) -> None:
        if self._is_inside:
            self._clock.advance(duration_s)
            # In production each loop has a thread, and goes on while its region waits.
            for process in self.processes.values():
                process.loop.run_ready()
        elif not self.settle():
            self._step(duration_s)

    def _step(self, limit_s: float) -> None:
        """Jumps to the next time at which anything wakes."""
        self._clock.advance(min([limit_s, *self._waits_s()]))
        self.settle()

    def _waits_s(self) -> Iterator[float]:
        now_ms, now_s = self._clock.now_ms(), self._clock.monotonic_s()
        wakes_ms = [self._kafka.next_deadline_ms()]
        for process in self.processes.values():
            if not process.region.is_stopped:
                wakes_ms.append(process.region.next_wake_ms)
                wakes_ms += [end_ms for end_ms in self._idle_ends_ms(process.region) if end_ms > now_ms]
                if (deadline_s := process.loop.next_deadline_s) is not None:
                    yield max(deadline_s - now_s, 0)
        yield from (max(wake_ms - now_ms, 1) / 1000 for wake_ms in wakes_ms if wake_ms is not None)

    def _idle_ends_ms(self, region: Region) -> Iterator[int]:
        """When an entity may be passivated. A region that has just swept does so again a second later."""
        for residents in region.env.active.members:
            if (oldest := residents.oldest()) is not None:
                for timeout_ms in self.idle_timeouts_ms:
                    yield oldest.used[1] + timeout_ms
                    yield oldest.used[1] + timeout_ms + 1_000
