"""The command line. `commands` lists the commands, and `common` is what each of them stands on."""

from streamshard.cli.commands import main

__all__ = ["main"]
