"""`streamshard state items`."""

from itertools import chain, islice

import click

from streamshard.cli.common.apps import app_or_name, name_of_app
from streamshard.cli.common.frame import Invocation, Seconds, common, examples
from streamshard.cli.common.messages import check_key, declared_type
from streamshard.cli.common.output import note, print_json, print_table
from streamshard.client import UnknownType
from streamshard.client.core import EntityRef
from streamshard.client.items import key_in, key_shape
from streamshard.model.app import App
from streamshard.model.entity_type import EntityType


@click.command(
    epilog=examples(
        "streamshard state items shop:app Customer erika orders --start 100 --limit 50",
        "streamshard state items shop Customer erika visits --reverse --limit 1 --json",
    )
)
@click.argument("app")
@click.argument("entity")
@click.argument("key")
@click.argument("field")
@click.option("--start", help="The first key, or a Log's first number. Write a tuple as a JSON array.")
@click.option("--stop", help="The key before which to stop.")
@click.option("--reverse", is_flag=True, help="Begin at the end of the range.")
@click.option("--limit", type=click.IntRange(min=0), help="At most this many.")
@click.option(
    "--timeout", type=Seconds(), default="30s", show_default=True, help="For each of a region's answers."
)
@common(prints=True)
def items(
    invocation: Invocation,
    app: str,
    entity: str,
    key: str,
    field: str,
    start: str | None,
    stop: str | None,
    reverse: bool,
    limit: int | None,
    timeout: float,
) -> None:
    """Print the items of a Map or a Log, in the order of their keys."""
    check_key(key)
    loaded = app_or_name(app)
    declared = declared_type(loaded, entity) if isinstance(loaded, App) else None
    if declared is not None and not isinstance(declared, EntityType):
        raise UnknownType(f"{entity} is a workflow, not an entity type.")
    client = invocation.client(name_of_app(loaded))
    reference: EntityRef = entity if declared is None else declared.cls
    shape = key_shape(client.core, reference, field)
    first, end = (
        None if text is None else key_in(text, shape, flag)
        for flag, text in (("--start", start), ("--stop", stop))
    )
    pairs = client.each_item(
        reference, key, field, start=first, stop=end, reverse=reverse, limit=limit, timeout=timeout
    )
    if declared is None:
        rows = ({"key": each, "value": value} for each, value in pairs)
    else:
        rows = (declared.state.collections[field].items.record.to_json(pair) for pair in pairs)
    if invocation.as_json:
        for row in rows:
            print_json(row)
    elif head := list(islice(rows, 1)):
        print_table(["key", "value"], (list(row.values()) for row in chain(head, rows)))
    else:
        note(f"{entity} {key!r} has no such items in {field}.")
