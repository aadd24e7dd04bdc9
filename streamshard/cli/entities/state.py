"""`streamshard state get`, `list` and `items`."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import click

from streamshard.cli.common.apps import app_or_name, name_of_app
from streamshard.cli.common.frame import Invocation, Seconds, common, examples
from streamshard.cli.common.messages import check_key, declared_type
from streamshard.cli.common.output import note, print_json, print_table
from streamshard.cli.common.progress import Progress
from streamshard.cli.common.spreadsheet import print_csv
from streamshard.cli.entities import repair
from streamshard.cli.entities.items import items
from streamshard.cli.entities.state_load import load
from streamshard.client import UnknownType
from streamshard.client.core import EntityRef
from streamshard.client.windows import by_key
from streamshard.errors import StreamshardError, Unavailable
from streamshard.model.app import App
from streamshard.model.entity_type import EntityType
from streamshard.wire.windows import bare_key


@click.group()
def state() -> None:
    """Print committed state, with or without a running region. Repair, load or erase it.

    With module:attribute, state appears as that code reads it. With the app's bare name, as it is stored.
    """


@state.command(
    epilog=examples(
        "streamshard state get bank:app Account alice", "streamshard state get bank Account alice --json"
    )
)
@click.argument("app")
@click.argument("entity")
@click.argument("key")
@click.option("--timeout", type=Seconds(), default="30s", show_default=True, help="For a region's answer.")
@common(prints=True)
def get(invocation: Invocation, app: str, entity: str, key: str, timeout: float) -> None:
    """Print one entity, or a key's open windows. It exits with 1 if there is none."""
    check_key(key)
    view = _View(invocation, app_or_name(app), entity)
    if entity in view.client.core.catalog.windowed and bare_key(key.encode()) == key.encode():
        if not (states := view.open_windows(key, timeout)):
            raise StreamshardError(f"{entity} {key!r} has no open window.")
        view.print(states.items())
        return
    found = view.client.read(view.entity, key, timeout=timeout)
    if found is None:
        raise StreamshardError(f"{entity} {key!r} does not exist.")
    view.print([(key, found)])


@state.command(
    "list",
    epilog=examples(
        "streamshard state list bank:app Account",
        "streamshard state list bank Account --json | jq .state.balance",
        "streamshard state list bank:app Account --csv > accounts.csv",
    ),
)
@click.argument("app")
@click.argument("entity")
@click.option(
    "--csv", "as_csv", is_flag=True, help="Print CSV. Text that looks like a formula gets a ' first."
)
@common(prints=True)
def list_(invocation: Invocation, app: str, entity: str, as_csv: bool) -> None:
    """Print every entity of a type, in the order of keys."""
    if as_csv and invocation.as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    view = _View(invocation, app_or_name(app), entity)
    with Progress(f"Reading {entity}", unit="records") as progress:
        entities: Iterator[tuple[str, Any]] = view.client.list(view.entity, on_read=progress.advance)
        first = list(islice(entities, 1))
    view.print(chain(first, entities), as_csv)
    if not first and not as_csv and not invocation.as_json:
        note(f"There is no {entity} yet.")


for _command in (items, repair.set_, repair.delete, repair.erase, repair.repairs_, load):
    state.add_command(_command)


class _View:
    """One entity type's state, as rows."""

    def __init__(self, invocation: Invocation, app: App | str, type_name: str) -> None:
        declared = declared_type(app, type_name) if isinstance(app, App) else None
        if declared is not None and not isinstance(declared, EntityType):
            raise UnknownType(f"{type_name} is a workflow, not an entity type.")
        self.entity: EntityRef = type_name if declared is None else declared.cls
        # By name, since reading must create nothing.
        self.client = invocation.client(name_of_app(app))
        self._codec = declared.state if declared else None
        self._as_json = invocation.as_json

    def open_windows(self, key: str, timeout_s: float) -> dict[str, Any]:
        try:
            return by_key(key, self.client.windows(self.entity, key, timeout=timeout_s))
        except Unavailable:  # Their ends need a region, but their keys and states do not.
            listed = self.client.list(self.entity)
            return {each: found for each, found in listed if bare_key(each.encode()) == key.encode()}

    def print(self, entities: Iterable[tuple[str, Any]], as_csv: bool = False) -> None:
        codec = self._codec
        states = ((key, codec.to_json(found) if codec else found) for key, found in entities)
        if self._as_json:
            for key, values in states:
                print_json({"key": key, "state": values})
            return
        fields = self._fields()
        rows = ([key, *map(values.get, fields)] for key, values in states)
        (print_csv if as_csv else print_table)(["key", *fields], rows)

    def _fields(self) -> list[str]:
        """Without the code, every field that any release has stored: the latest release's first."""
        if self._codec is not None:
            return [field.name for field in self._codec.fields]
        catalog = self.client.core.catalog
        catalog.refresh()
        schemas = [
            schema
            for schema in reversed(catalog.schemas.values())
            if schema.about.get("kind") == "state" and schema.about.get("type") == self.entity
        ]
        return list(
            dict.fromkeys(field.name for schema in schemas for field, _ in schema.shape.named_parts())
        )
