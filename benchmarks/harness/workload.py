"""What a workload declares, and what one run of it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from benchmarks.harness.lab import Lab


BASELINE = "@baseline"
"""After a contender's name: the same run, with the streamshard of `--baseline`."""


class Unavailable(Exception):
    """A contender cannot be installed on this machine, so it is reported as not run."""


class RunFailed(Exception):
    """A contender crashed, stalled or gave a wrong output, so it gets no figure."""


@dataclass(frozen=True)
class Sample:
    """One checked run. `value` is in the workload's unit."""

    value: float
    memory_mb: float | None = None
    details: dict[str, float] = field(default_factory=dict)
    note: str = ""


@dataclass(frozen=True)
class Target:
    """A bound on a contender's median: a ratio to the best of `against`, or absolute without it."""

    contender: str
    relation: Literal[">=", "<=", "<"]
    bound: float
    against: tuple[str, ...] = ()
    metric: Literal["value", "memory_mb"] = "value"


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    unit: str
    contenders: Mapping[str, Callable[[Lab], Sample]]
    targets: Sequence[Target] = ()
    lower_is_better: bool = False
    note: str = ""
    brokers: Literal[1, 3] = 1
