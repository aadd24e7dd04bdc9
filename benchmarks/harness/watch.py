"""Times a contender from outside, by the offsets of its output topic."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from benchmarks.harness.lab import Lab
from benchmarks.harness.process import Process
from benchmarks.harness.workload import RunFailed, Sample

INTERVAL_S = 0.05
STALL_S = 90


@dataclass(frozen=True)
class Trace:
    """When output first reached the log, and the committed end offsets at each look."""

    first_write_s: float
    looks: list[tuple[float, tuple[int, ...]]]


def watch(lab: Lab, process: Process, topic: str, total: int) -> Trace:
    """Looks until the committed offsets add up to `total`. It fetches no record."""
    lab.await_topic(topic)
    first_write_s: float | None = None
    looks: list[tuple[float, tuple[int, ...]]] = []
    moved_s, reached = time.monotonic(), 0
    while reached < total or first_write_s is None:
        time.sleep(INTERVAL_S)
        process.require_running()
        ends = lab.end_offsets(topic)
        now_s = time.monotonic()
        if first_write_s is None and any(lab.end_offsets(topic, committed=False)):
            first_write_s = now_s - INTERVAL_S
        looks.append((now_s, ends))
        if sum(ends) > reached:
            moved_s, reached = now_s, sum(ends)
        elif now_s - moved_s > STALL_S:
            raise process.failure(f"committed nothing for {STALL_S} s, at about {reached:,} of {total:,}")
    return Trace(first_write_s, looks)


def rate(trace: Trace, count_below: Callable[[Sequence[int]], int]) -> Sample:
    """Committed records a second, and the same for the second half, when a JVM has compiled its code.

    The span starts at the first commit, so start-up and the group join are outside it. It ends at
    the last commit but one, because the last waits out a commit interval with no work left.
    """
    points = [(time_s, count_below(ends)) for time_s, ends in trace.looks]
    last_s, total = points[-1]
    if not total:
        raise RunFailed("The offsets moved, but no output was committed.")
    # A look can fall between the markers of one commit, so each commit is read at the next look.
    commits = [
        after
        for before, seen, after in zip([(0.0, 0), *points], points, points[1:], strict=False)
        if before[1] < seen[1] and after[1] < total
    ]
    commits = [next(same) for _, same in groupby(commits, key=lambda commit: commit[1])]
    if not commits or commits[-1][1] - commits[0][1] < total / 2:
        note = "too short to time from commit to commit, so timed from its first write"
        return Sample(total / (last_s - trace.first_write_s), note=note)
    late = [commit for commit in commits if commit[1] >= total / 2]
    return Sample(_slope(commits), details={"second half": _slope(late)} if len(late) > 1 else {})


def _slope(commits: Sequence[tuple[float, int]]) -> float:
    (first_s, first), (last_s, last) = commits[0], commits[-1]
    return (last - first) / (last_s - first_s)
