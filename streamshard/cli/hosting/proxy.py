"""`streamshard proxy`."""

import signal
from contextlib import suppress

import click

from streamshard.admin.cluster import ClusterView
from streamshard.cli.common.apps import load_app
from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.hosting.serving import HTTP_FLAGS
from streamshard.errors import StreamshardError
from streamshard.http.hosting import announce
from streamshard.http.port import open_port


@click.command(
    epilog=examples(
        "streamshard proxy bank:app --http 127.0.0.1:8080",
        "STREAMSHARD_HTTP_TOKEN=... streamshard proxy bank:app --http 0.0.0.0:8080",
    )
)
@click.argument("app")
@common(settings=HTTP_FLAGS)
def proxy(invocation: Invocation, app: str) -> None:
    """Serve the HTTP API and the dashboard, and host no shards.

    Requests reach the regions through Kafka. It runs until Ctrl-C or SIGTERM.
    """
    settings = invocation.settings
    if settings.http is None:
        raise click.UsageError("Give the address to serve, such as --http 127.0.0.1:8080.")
    loaded = load_app(app)
    port = invocation.opened.enter_context(open_port(settings))
    from streamshard.http.server import serving

    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    invocation.opened.callback(signal.signal, signal.SIGTERM, previous)
    with (
        suppress(KeyboardInterrupt),
        serving(loaded, settings, port) as ended,
        (view := ClusterView(invocation.kafka, invocation.clock, loaded.name)).proxy(port.address),
    ):
        announce(port)
        with suppress(StreamshardError):  # The next proxy to start does it.
            view.retire_silent_proxies()
        ended.result()
