"""Runs a workload's contenders in turn, round after round."""

from __future__ import annotations

import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping

from benchmarks.harness.checkout import HERE, Checkout
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import number
from benchmarks.harness.results import Outcome, Result
from benchmarks.harness.workload import BASELINE, RunFailed, Sample, Unavailable, Workload


def empty_result(workload: Workload, repeats: Mapping[str, int], scale: float) -> Result:
    return Result(
        name=workload.name,
        title=workload.title,
        unit=workload.unit,
        lower_is_better=workload.lower_is_better,
        note=workload.note,
        scale=scale,
        targets=list(workload.targets),
        outcomes={name: Outcome() for name in repeats},
    )


def run(
    lab: Lab, workload: Workload, repeats: Mapping[str, int], result: Result, baseline: Checkout
) -> Iterator[None]:
    """Fills in `result`, and yields after each run. Rounds spread the machine's drift over everyone."""
    for done in range(max(repeats.values())):
        for name, wanted in repeats.items():
            outcome = result.outcomes[name]
            if done < wanted and not outcome.failed and not outcome.not_run:
                start_s = time.monotonic()
                contender = workload.contenders[name.removesuffix(BASELINE)]
                with (baseline if name.endswith(BASELINE) else HERE).measured():
                    words = _attempt(lab, contender, outcome, workload.unit)
                took_s = time.monotonic() - start_s
                print(
                    f"{workload.name} {name} {done + 1}/{wanted} ({took_s:.0f} s): {words}", file=sys.stderr
                )
                yield


def _attempt(lab: Lab, contender: Callable[[Lab], Sample], outcome: Outcome, unit: str) -> str:
    try:
        outcome.samples.append(contender(lab))
    except Unavailable as error:
        outcome.not_run = str(error)
        return f"not run: {error}"
    except Exception as error:
        # One contender's failure must not cost the others their runs.
        outcome.failed = str(error) if isinstance(error, RunFailed) else repr(error)
        if error.__cause__ or not isinstance(error, RunFailed):
            traceback.print_exc()
        return f"FAILED: {outcome.failed}"
    return f"{number(outcome.samples[-1].value)} {unit}"
