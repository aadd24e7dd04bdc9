"""`streamshard produce`."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from streamshard.cli.common.apps import app_or_name, load_app
from streamshard.cli.common.frame import Invocation, Seconds, common, examples
from streamshard.cli.common.messages import check_key, json_message
from streamshard.cli.common.output import note, print_json
from streamshard.cli.entities.file_load import FileLoad, Handling, operation_target
from streamshard.client.core import options_for
from streamshard.errors import InvalidValue
from streamshard.files.options import ReadOptions
from streamshard.files.times import zone_named

_FOR_ONE_MESSAGE = ("message_id", "delay", "at")


class _Time(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            if (time := datetime.fromisoformat(value)).tzinfo is not None:
                return time
        except ValueError:
            pass
        self.fail("it must be a time with its zone, such as 2025-03-14T15:30:00Z.", param, ctx)


_FILE_OPTIONS = [
    click.option("--dry-run", is_flag=True, help="Check the file, and send nothing."),
    click.option("--skip-bad-rows", is_flag=True, help="Send the good rows, and save the others."),
    click.option("--rejects", type=click.Path(dir_okay=False, path_type=Path), help="Where to save them."),
    click.option("--again", is_flag=True, help="Send rows that were loaded before."),
    click.option("--columns", metavar="A,B,...", help="The column names of a file with no header."),
    click.option("--delimiter", metavar="CHARACTER", help="What is between cells, such as ';' or tab."),
    click.option("--encoding", metavar="NAME", help="For text that is not UTF-8, such as cp1252."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read 03/04/25."),
    click.option("--timezone", metavar="ZONE", help="The zone of times that have none."),
    click.option("--epoch", type=click.Choice(["s", "ms", "us", "excel"]), help="The unit of numeric times."),
    click.option("--null", "nulls", metavar="TEXT", multiple=True, help="A cell that means no value."),
    click.option("--key-spaces", type=click.Choice(["trim", "keep"]), help="For space around a key."),
    click.option("--keep-totals", is_flag=True, help="Send a last row that is labelled Total."),
]


def file_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_FILE_OPTIONS):
        command = option(command)
    return command


@click.command(
    epilog=examples(
        """streamshard produce bank:app Account deposit alice '{"amount": 5}'""",
        """streamshard produce bank Account deposit alice '{"amount": 1}' --delay 2h --id interest-1""",
        "streamshard produce bank:app Account deposit --file payments.csv --key account --arg amount=Sum",
        "xzcat payments.jsonl.xz | streamshard produce bank:app Account deposit --file - --key account",
    )
)
@click.argument("app")
@click.argument("entity")
@click.argument("operation", metavar="OP")
@click.argument("key", required=False)
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--id", "message_id", metavar="ID", help="Makes one message safe to repeat.")
@click.option("--delay", type=Seconds(), help="Delivers one message after this long.")
@click.option("--at", type=_Time(), help="Delivers one message at this time.")
@click.option("--file", metavar="FILE", help="CSV, TSV, JSON, Avro or Parquet. `-` is standard input.")
@click.option("--key", "key_column", metavar="COLUMN", help="The column that holds the entity's key.")
@click.option("--arg", "args", metavar="NAME=COLUMN", multiple=True, help="An argument's column.")
@click.option("--time", "time_column", metavar="COLUMN", help="The column that holds each row's event time.")
@file_options
@common(prints=True)
def produce(
    invocation: Invocation,
    app: str,
    entity: str,
    operation: str,
    key: str | None,
    arguments: str,
    **flags: Any,
) -> None:
    """Send one message, or one for each row of a file.

    JSON is an object of arguments. For one message, APP may be the app's bare name.

    A file's columns fill the arguments of the same name. The whole file is checked before anything is sent.
    To finish an interrupted load, run the same command again: no row is lost or repeated.
    """
    if flags["file"] is None:
        if key is None:
            raise click.UsageError("Give a KEY for one message, or --file and --key for one message a row.")
        _refuse([name for name in flags if name not in _FOR_ONE_MESSAGE], "is only for --file")
        _send_one(invocation, app, entity, operation, key, arguments, flags)
        return
    if key is not None:
        raise click.UsageError("With --file, keys and arguments come from columns. Leave out KEY and JSON.")
    if flags["key_column"] is None:
        raise click.UsageError("With --file, name the column that holds the key, as in --key account.")
    _refuse(list(_FOR_ONE_MESSAGE), "is for one message, and not for --file")
    if not flags["skip_bad_rows"]:
        _refuse(["rejects"], "needs --skip-bad-rows")
    handling = Handling(flags["dry_run"], flags["skip_bad_rows"], flags["rejects"], flags["again"])
    loaded = load_app(app)
    FileLoad(invocation, loaded, operation_target(loaded, entity, operation), handling).run(
        flags["file"], read_options(flags)
    )


def _send_one(
    invocation: Invocation,
    app: str,
    entity: str,
    operation: str,
    key: str,
    arguments: str,
    flags: dict[str, Any],
) -> None:
    target = app_or_name(app)
    check_key(key)
    if flags["delay"] is not None:
        _refuse(["at"], "cannot go with --delay")
    try:
        options = options_for(invocation.clock, flags["message_id"], flags["delay"], flags["at"])
        if options is not None:
            options.headers()
    except InvalidValue as error:
        raise click.UsageError(str(error)) from None
    value = json_message(target, entity, operation, arguments)
    invocation.client(target).post(entity, key, value, options)
    note(f"Sent 1 message to {entity}.{operation}.")
    if invocation.as_json:
        print_json({"sent": 1})


def _refuse(names: list[str], reason: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} {reason}.")


def read_options(flags: dict[str, Any]) -> ReadOptions:
    return ReadOptions(
        key=flags["key_column"],
        args=_columns_by_argument(flags["args"]),
        time=flags.get("time_column"),
        columns=tuple(name.strip() for name in flags["columns"].split(",")) if flags["columns"] else (),
        delimiter=_delimiter(flags["delimiter"]),
        encoding=flags["encoding"],
        decimal=flags["decimal"],
        date_order=flags["date_order"],
        timezone=None if flags["timezone"] is None else zone_named(flags["timezone"]),
        epoch=flags["epoch"],
        nulls=flags["nulls"],
        keep_totals=flags["keep_totals"],
        key_spaces=flags["key_spaces"],
    )


def _columns_by_argument(pairs: tuple[str, ...]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in pairs:
        name, _, column = pair.partition("=")
        if not (name := name.strip()) or not column:
            raise click.UsageError(f"--arg takes NAME=COLUMN, such as amount=Sum, and not {pair!r}.")
        if columns.setdefault(name, column) != column:
            raise click.UsageError(f"--arg gives {name} two columns. Keep one.")
    return columns


def _delimiter(text: str | None) -> str | None:
    if text in ("tab", r"\t"):
        return "\t"
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise click.UsageError("--delimiter takes one character other than a quote or a line end, or `tab`.")
    return text
