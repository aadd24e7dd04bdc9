"""`streamshard config show`."""

import click

from streamshard.cli.common.frame import Invocation, common, examples


@click.group()
def config() -> None:
    """Show the settings, and where each came from."""


@config.command(
    epilog=examples(
        "streamshard config show --config config/production.toml",
        "STREAMSHARD_SESSION_TIMEOUT=30s streamshard config show --json",
    )
)
@common(prints=True)
def show(invocation: Invocation) -> None:
    """Print the merged settings, with secrets hidden.

    Flags beat STREAMSHARD_* variables, which beat the file. Durations are in seconds, and sizes in bytes.
    """
    rows = invocation.resolved.rows()
    invocation.print_rows({"setting": name, "value": value, "from": origin} for name, value, origin in rows)
