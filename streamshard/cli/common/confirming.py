"""The question before a command that destroys data."""

import sys

import click

from streamshard.cli.common.output import printable
from streamshard.errors import ConfigurationError, StreamshardError

yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")


def confirm(action: str, yes: bool) -> None:
    """`action` completes "This would ...". A script must say --yes."""
    if yes:
        return
    if sys.stdin is None or not sys.stdin.isatty():
        raise ConfigurationError(f"This would {action}. Add --yes to do it.")
    if not click.confirm(printable(f"This will {action}. Go on?"), err=True):
        raise StreamshardError("Nothing was changed.")
