"""Faults that wait for a process to reach a certain call."""

from collections.abc import Callable
from dataclasses import dataclass

from simulator.process import Process
from simulator.scheduler import Scheduler
from streamshard.errors import Unavailable

Spring = Callable[[Process, str], None]

_REMOTE = ("before admin.", "before kafka.transactor", "before producer.flush", "before transactor.")
_LOCAL = ("before transactor.begin", "before transactor.write", "before transactor.close")
_IDLE = ("member.poll", "reader.poll", "reader.positions", "member.metadata")


@dataclass
class _Countdown:
    left: int
    spring: Spring


class Traps:
    def __init__(self, scheduler: Scheduler) -> None:
        self.is_fencing_refused = False
        """No region can end another's transaction. That may only slow a failover down."""
        self._scheduler = scheduler
        self._at_points: dict[str, Spring] = {}
        self._in_processes: dict[Process, _Countdown] = {}

    def set_at(self, point: str, spring: Spring) -> None:
        """For the next process that gets there."""
        self._at_points[point] = spring

    def set_in(self, process: Process, calls: int, spring: Spring) -> None:
        """For whatever the process does after so many more calls, leaving out those of an idle one."""
        self._in_processes[process] = _Countdown(calls, spring)

    def clear(self) -> None:
        self.is_fencing_refused = False
        self._at_points.clear()
        self._in_processes.clear()

    @property
    def _is_committer(self) -> bool:
        return self._scheduler.current is not None and self._scheduler.current.name.endswith(" commit")

    def reach(self, process: Process, point: str) -> None:
        if process.is_cut_off and point.startswith(_REMOTE) and not point.startswith(_LOCAL):
            self._scheduler.wait(lambda: not process.is_cut_off, 1)
            if process.is_cut_off:
                raise Unavailable("The network is cut.")
        if self.is_fencing_refused and point == "before kafka.transactor" and not self._is_committer:
            raise Unavailable("Simulated: a region that cannot be fenced.")
        if point in self._at_points:
            self._at_points.pop(point)(process, point)
        elif (countdown := self._in_processes.get(process)) is not None and not point.endswith(_IDLE):
            countdown.left -= 1
            if countdown.left < 0:
                self._in_processes.pop(process).spring(process, point)
