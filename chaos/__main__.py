"""`python -m chaos --minutes N`"""

import secrets
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from chaos.run import Experiment
from streamshard.clock import SystemClock
from streamshard.errors import StreamshardError


@click.command()
@click.option(
    "--minutes", type=click.FloatRange(0.1), default=2, show_default=True, help="How long faults go on."
)
@click.option("--rate", type=click.FloatRange(1), default=50, show_default=True, help="Requests a second.")
@click.option("--seed", type=int, help="Picks the requests and the faults. Real timing still varies.")
def main(minutes: float, rate: float, seed: int | None) -> None:
    """Runs a bank on three brokers and three regions under faults, then checks every guarantee.

    Exits with 1 if one broke, and then keeps the logs and the data.
    """
    clock, seed = SystemClock(), secrets.randbelow(1_000_000) if seed is None else seed
    started_s, directory = clock.monotonic_s(), Path(tempfile.mkdtemp(prefix="streamshard-chaos-"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def say(text: str) -> None:
        click.echo(f"{clock.monotonic_s() - started_s:7.1f} s  {text}", err=True)

    say(f"seed {seed}, in {directory}")
    try:
        with ExitStack() as stack:
            outcome = Experiment(stack, directory, seed, say).run(minutes * 60, rate)
    except KeyboardInterrupt:
        shutil.rmtree(directory)
        raise
    except StreamshardError as error:
        raise click.ClickException(f"{error}\nThe logs and the data are in {directory}.") from None
    for fault, count in sorted(outcome.faults.items()):
        click.echo(f"{count:8,}  {fault.replace('_', ' ')}")
    click.echo(
        f"{outcome.requests:,} requests made {outcome.effects:,} effects, in {outcome.epochs:,} shard epochs."
    )
    if outcome.violations:
        click.echo("\n  ".join(["Failed:", *outcome.violations]))
        click.echo(f"The logs and the data are in {directory}.")
        sys.exit(1)
    shutil.rmtree(directory)
    click.echo("Every check passed.")


if __name__ == "__main__":
    main()
