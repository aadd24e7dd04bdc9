"""What every command shares: its options, its settings, its logs and its connection.

@click.command(epilog=examples("streamshard status bank:app"))
@click.argument("app")
@common(prints=True, settings={"state_dir": "Where local stores are kept."})
def status(invocation: Invocation, app: str) -> None:
    invocation.print_rows(...)
"""

import functools
import io
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import click

from streamshard.catalog import Catalog
from streamshard.catalog.setup import open_by_name
from streamshard.cli.common import output
from streamshard.cli.common.apps import name_of_app
from streamshard.cli.common.logs import set_up_logging
from streamshard.client import Client
from streamshard.clock import SystemClock
from streamshard.config import Resolved, resolve
from streamshard.config.fields import SETTINGS, parse_duration
from streamshard.kafka import Kafka, connect
from streamshard.model.app import App

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_EVERYWHERE = {
    "brokers": "Kafka's addresses, with commas between them.",
    "log_level": "The least level to log.",
    "log_format": "Logs for people, or as JSON Lines.",
}


class Invocation:
    """One run of a command. What it opens is closed when the command ends."""

    def __init__(self, resolved: Resolved, as_json: bool, opened: ExitStack) -> None:
        self.resolved = resolved
        self.settings = resolved.settings
        self.as_json = as_json
        self.clock = SystemClock()
        self.opened = opened

    @functools.cached_property
    def kafka(self) -> Kafka:
        """Connects on first use, so check the command's arguments before."""
        return self.opened.enter_context(closing(connect(self.settings.brokers, self.settings.kafka)))

    def client(self, app: App | str) -> Client:
        """With an `App`, it creates the topics that are missing."""
        return self.opened.enter_context(Client(app, config=self.settings, kafka=self.kafka))

    def catalog(self, app: App | str) -> Catalog:
        """Of an app that exists. It creates nothing."""
        return open_by_name(self.kafka, self.clock, name_of_app(app))

    def print_rows(self, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> int:
        """Streams JSON Lines under --json, and otherwise a table of `columns`. Returns the count."""
        return output.print_rows(rows, self.as_json, columns)


class Seconds(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A positive duration, such as `30`, `500ms` or `2h`."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            seconds = parse_duration(value)
        except ValueError as expected:
            self.fail(f"it must be {expected}.", param, ctx)
        if not 0 < seconds < 1e10:
            self.fail("it must be more than 0, and under 300 years.", param, ctx)
        return seconds


def examples(*lines: str) -> str:
    """A command's epilog."""
    return "\n".join(["\b", "Examples:", *(f"  {line}" for line in lines)])


def common(*, prints: bool = False, settings: Mapping[str, str] | None = None) -> Decorator:
    """Adds the common options, and passes an `Invocation` first. It goes below the command's own options.

    `prints` adds --json. `settings` gives a flag to each of those settings, with its help.
    """
    flagged = {**(settings or {}), **_EVERYWHERE}

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(**arguments: Any) -> Any:
            flags = _pairs("--set", arguments.pop("assignments"))
            flags |= {name: value for name in flagged if (value := arguments.pop(name)) is not None}
            resolved = resolve(arguments.pop("config"), flags, _pairs("-X", arguments.pop("properties")))
            set_up_logging(resolved.settings)
            if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
                sys.stdout.reconfigure(encoding="utf-8")
            with ExitStack() as opened:
                return function(Invocation(resolved, arguments.pop("as_json", False), opened), **arguments)

        decorated: Callable[..., Any] = run
        for option in reversed(_options(prints, flagged)):
            decorated = option(decorated)
        return decorated

    return decorate


def _options(prints: bool, flagged: Mapping[str, str]) -> list[Decorator]:
    as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
    return [
        *([as_json] if prints else []),
        *(_flag(name, text) for name, text in flagged.items()),
        click.option("--config", metavar="FILE", help="A TOML file of settings."),
        click.option("--set", "assignments", metavar="NAME=VALUE", multiple=True, help="Any setting."),
        click.option("-X", "properties", metavar="NAME=VALUE", multiple=True, help="A librdkafka property."),
    ]


def _flag(name: str, text: str) -> Decorator:
    setting, flag = SETTINGS[name], name.replace("_", "-")
    if setting.hint is bool:
        return click.option(f"--{flag}/--no-{flag}", name, default=None, help=text)
    by_name = {"brokers": "HOST:PORT", "http": "HOST:PORT", "state_dir": "DIR"}.get(name)
    by_type = "SIZE" if setting.is_size else {int: "N", float: "DURATION"}.get(setting.hint, "TEXT")
    return click.option(f"--{flag}", name, metavar=by_name or "|".join(setting.choices) or by_type, help=text)


def _pairs(flag: str, texts: Iterable[str]) -> dict[str, object]:
    pairs: dict[str, object] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            # The text is left out, since it may be a secret that lost its name.
            raise click.UsageError(f"{flag} takes NAME=VALUE.")
        pairs[name.strip()] = value
    return pairs
