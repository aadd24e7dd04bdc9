"""The table of commands. A command's module is imported only when it is used."""

import importlib
from typing import Any

import click

from streamshard.cli.common.failures import reported
from streamshard.config.fields import suggestion

# The name, `module:attribute` within this package, and the line for --help.
COMMANDS = {
    "broker": ("hosting.broker:broker", "Run a single-node Apache Kafka on loopback."),
    "run": ("hosting.run:run", "Run regions, which host an app's shards."),
    "produce": ("entities.produce:produce", "Send one message, or one for each row of a file."),
    "dev": ("hosting.dev:dev", "Run a broker, a processor and the dashboard, reloading as you edit."),
    "proxy": ("hosting.proxy:proxy", "Serve HTTP and the dashboard, and host no shards."),
    "call": ("entities.call:call", "Call an operation, and print its result."),
    "state": ("entities.state:state", "Print, repair, load or erase state."),
    "status": ("operating.status:status", "Show the regions, and each shard's home, state and lag."),
    "top": ("operating.top:top", "Show the busiest keys and the costliest operations, live."),
    "pause": ("operating.pause:pause", "Pause an app or one type. Input and timers wait."),
    "resume": ("operating.pause:resume", "Resume what was paused."),
    "events": ("operating.events:events", "Print the coordinator log."),
    "replay": ("operating.replay:replay", "Rebuild local stores from the changelogs, or verify them."),
    "workflow": ("workflows.workflow:workflow", "Start, show, list, notify, cancel or check workflows."),
    "locks": ("workflows.locks:locks", "List the locks that workflows hold, or break one."),
    "dead-letters": (
        "operating.dead_letters:dead_letters",
        "List the messages that failed, send them again, or discard them.",
    ),
    "sources": ("operating.sources:sources", "Show where sources are read, or read one again."),
    "topics": ("operating.topics:topics", "Create or check an app's topics."),
    "schemas": ("operating.schemas:schemas", "Export an app's schemas, or check a change to them."),
    "backup": ("operating.backup:backup", "Write one consistent copy of a running app."),
    "restore": ("operating.backup:restore", "Make a new app from a backup, or verify one."),
    "reshard": ("operating.backup:reshard", "Give an app more shards, in place."),
    "reset": ("operating.reset:reset", "Delete an app's topics, and with them its state."),
    "config": ("operating.config:config", "Show the settings, and where each came from."),
}

_EPILOG = """\b
Examples:
  streamshard broker
  streamshard run bank:app
  streamshard call bank:app Account deposit alice '{"amount": 5}'
  streamshard state list bank:app Account

APP is module:attribute, importable from the working directory. Exit codes: 0 done, 1 failed,
2 wrong usage or configuration, 3 done but with dead letters."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"There is no command {cmd_name!r}.{suggestion(cmd_name, COMMANDS)}")
        module, _, attribute = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(f"streamshard.cli.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        with reported():
            return super().invoke(ctx)


@click.group(
    "streamshard",
    cls=_Commands,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="streamshard", message="streamshard %(version)s")
def main() -> None:
    """Plain Python classes as durable entities on Apache Kafka."""
