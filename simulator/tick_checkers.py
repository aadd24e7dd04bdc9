"""The promise of event time: every result follows from what each partition holds, and from nothing else."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from simulator.history import History
from simulator.ticks import ECHO_MS, GAP_MS, LATENESS_MS, LONG_MS, SHORT_MS, STEP_MS, Tick

_Results = defaultdict[tuple[str, str, int], list[str]]


def windows_close_once(history: History) -> Iterator[str]:
    closings = Counter(
        (r.kind, r.key, r.start_ms) for r in history.results if r.kind not in ("ordered", "late")
    )
    yield from (f"{window} closed {count} times" for window, count in closings.items() if count > 1)


def results_follow_from_partitions(history: History) -> Iterator[str]:
    """Once every partition has ended with a tick that is later than all windows."""
    found: _Results = defaultdict(list)
    for result in history.results:
        found[result.kind, result.key, result.start_ms] += result.ids
    expected = _expected(history)
    for name in sorted({*found, *expected}):
        ours, theirs = found[name], expected[name]
        if (sorted(ours) if name[0] == "late" else ours) != theirs:
            yield f"{name} has {ours[:12]}, but the partitions call for {theirs[:12]}"


def _expected(history: History) -> _Results:
    expected: _Results = defaultdict(list)
    on_time: list[Tick] = []
    for _, ticks in sorted(history.ticks.items()):
        latest_ms = 0
        for tick in ticks:
            latest_ms = max(latest_ms, tick.at_ms)
            if tick.at_ms < latest_ms - LATENESS_MS:
                expected["late", tick.key, tick.at_ms].append(tick.id)
            elif tick.key:
                on_time.append(tick)
    for tick in on_time:
        expected["short", tick.key, tick.at_ms // SHORT_MS * SHORT_MS].append(tick.id)
        for start_ms in range(tick.at_ms // STEP_MS * STEP_MS, tick.at_ms - LONG_MS, -STEP_MS):
            expected["long", "all", start_ms].append(tick.id)
    for ids in expected.values():
        ids.sort()
    on_time.sort(key=lambda tick: tick.at_ms)  # It is stable, so equal times stay by partition and offset.
    sessions: dict[str, tuple[int, int]] = {}
    for tick in on_time:
        start_ms, end_ms = sessions.get(tick.key, (0, 0))
        sessions[tick.key] = (start_ms if tick.at_ms < end_ms else tick.at_ms), tick.at_ms + GAP_MS
        expected["session", tick.key, sessions[tick.key][0]].append(tick.id)
    turns = [(t.at_ms, t.key, t.id) for t in on_time] + [
        (t.at_ms + ECHO_MS, t.key, f"{t.id}/echo") for t in on_time
    ]
    for _, key, id in sorted(turns, key=lambda turn: turn[0]):
        expected["ordered", key, 0].append(id)
    return expected
