"""`python -m simulator --seed N --runs M`"""

import gc
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

import click

from simulator.planted import BUGS
from simulator.run import Outcome, simulate
from streamshard.clock import SystemClock

_FAILURES_SHOWN = 10


@click.command()
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="The first seed.")
@click.option("--runs", type=click.IntRange(1), default=100, show_default=True, help="How many seeds to run.")
@click.option(
    "--jobs", type=click.IntRange(1), default=1, show_default=True, help="Processes to run them in."
)
@click.option("--trace", is_flag=True, help="Print every run's trace and its digest.")
@click.option("--plant", type=click.Choice(sorted(BUGS)), help="Plant a bug, to see how it is caught.")
def main(seed: int, runs: int, jobs: int, trace: bool, plant: str | None) -> None:
    """Runs regions and clients under seeded faults, and checks every guarantee. Exits with 1 if one broke."""
    clock, done = SystemClock(), 0
    started_s = clock.monotonic_s()
    failed: list[Outcome] = []
    reached: Counter[str] = Counter()
    for done, outcome in enumerate(_outcomes(range(seed, seed + runs), jobs, trace, plant), 1):
        reached.update(outcome.reached.keys())
        if trace or (outcome.violations and not failed):
            click.echo("\n".join([*outcome.trace, f"Seed {outcome.seed} has the digest {outcome.digest}."]))
        if outcome.violations:
            failed.append(outcome)
        if len(failed) == _FAILURES_SHOWN:
            break
        if done % 500 == 0:
            click.echo(f"{done:,} of {runs:,} runs, {len(failed)} failed", err=True)
    click.echo("\n    Runs  that reached")
    for name, count in sorted(reached.items()):
        click.echo(f"{count:8,}  {name}")
    for outcome in failed:
        click.echo("\n  ".join([f"\nSeed {outcome.seed} failed:", *outcome.violations]))
    elapsed_s = clock.monotonic_s() - started_s
    click.echo(f"\n{done - len(failed):,} of {done:,} runs passed in {elapsed_s:.1f} s, from seed {seed}.")
    if failed:
        planted = f" --plant {plant}" if plant else ""
        click.echo(f"Repeat one with: python -m simulator --seed {failed[0].seed} --runs 1{planted}")
        sys.exit(1)


def _outcomes(seeds: range, jobs: int, keep_trace: bool, plant: str | None) -> Iterator[Outcome]:
    run = partial(_run, keep_trace=keep_trace, plant=plant)
    if jobs == 1:
        yield from map(run, seeds)
        return
    pool = ProcessPoolExecutor(jobs)
    try:
        yield from pool.map(run, seeds, chunksize=10)
    finally:
        pool.shutdown(cancel_futures=True)


def _run(seed: int, keep_trace: bool, plant: str | None) -> Outcome:
    with ExitStack() as planted:
        if plant is not None:
            planted.enter_context(BUGS[plant].planted())
        outcome = simulate(seed)
    if not (keep_trace or outcome.violations):
        outcome.trace.clear()
    return outcome


if __name__ == "__main__":
    gc.freeze()
    # A run's objects die with it, so collecting them more often only costs time.
    gc.set_threshold(500_000)
    main()
