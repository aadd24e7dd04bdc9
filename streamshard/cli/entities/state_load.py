"""`streamshard state load`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from streamshard.catalog.pauses import local_user
from streamshard.cli.common.apps import load_app
from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.messages import declared_type
from streamshard.cli.entities.file_load import FileLoad, Handling
from streamshard.cli.entities.produce import file_options, read_options
from streamshard.client import UnknownType
from streamshard.files.states import StateReading, state_target
from streamshard.model.entity_type import EntityType
from streamshard.wire.topics import Topics


@click.command(
    epilog=examples(
        "streamshard state load bank:app Account --file accounts.csv --key account",
        "streamshard state list bank Account --json | streamshard state load copy:app Account --file -",
    )
)
@click.argument("app")
@click.argument("entity")
@click.option("--file", metavar="FILE", required=True, help="CSV, TSV, JSON, Avro or Parquet, or `-`.")
@click.option(
    "--key", "key_column", metavar="COLUMN", default="key", show_default=True, help="The key's column."
)
@click.option("--field", "--arg", "args", metavar="NAME=COLUMN", multiple=True, help="A field's column.")
@click.option("--by", metavar="NAME", help="Who to record. The default is user@host.")
@file_options
@common(prints=True)
def load(invocation: Invocation, app: str, entity: str, by: str | None, **flags: Any) -> None:
    """Make each row of a file an entity's state, in order with the entity's messages.

    Columns fill the fields of the same name. A field with no column stays as it is, or takes its default.
    The whole file is checked first. To finish an interrupted load, run the same command again.
    """
    loaded = load_app(app)
    if not isinstance(declared := declared_type(loaded, entity), EntityType):
        raise UnknownType(f"{entity} is a workflow, not an entity type.")
    target = state_target(declared, Topics(loaded.name).inbox(entity))
    handling = Handling(flags["dry_run"], flags["skip_bad_rows"], flags["rejects"], flags["again"])
    author, name = by or local_user(), Path(flags["file"]).name
    FileLoad(invocation, loaded, target, handling).run(
        flags["file"], read_options(flags), partial(StateReading, declared=declared, by=author, file=name)
    )
