"""`streamshard broker`."""

import signal
from contextlib import closing, suppress

import click

from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.output import note
from streamshard.devbroker import Broker


@click.command(
    epilog=examples(
        "streamshard broker",
        "streamshard broker --port 19092 --data-dir .kafka",
    )
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=9092, show_default=True, help="0 picks a free port."
)
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False),
    metavar="DIR",
    help="Keep the data here. Without it, the data goes when the broker stops.",
)
@common()
def broker(invocation: Invocation, port: int, data_dir: str | None) -> None:
    """Run a real single-node Apache Kafka on loopback, until Ctrl-C or SIGTERM.

    It prints its address once clients can connect. It needs Java 17 or later, and downloads Kafka's jars
    the first time.
    """
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    invocation.opened.callback(signal.signal, signal.SIGTERM, previous)
    with suppress(KeyboardInterrupt), closing(Broker(port, data_dir)) as running:
        note("Starting Apache Kafka...")
        running.start()
        click.echo(running.address)
        kept = f"Its data is in {running.data_dir}." if data_dir else "Its data goes when it stops."
        note(f"Kafka is ready. {kept} Ctrl-C stops it.")
        running.wait()
