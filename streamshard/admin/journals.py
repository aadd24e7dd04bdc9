"""Replays the stored journals of running workflows against an app's code, and changes nothing."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby

from streamshard.client import changelogs
from streamshard.client.link import Link
from streamshard.client.runs import engine_partitions
from streamshard.codec import Schemas
from streamshard.engine.workflows.machine import Machine
from streamshard.errors import InvalidData, InvalidValue, NeedsNewerCode
from streamshard.model.app import App
from streamshard.model.user_context import context_factory
from streamshard.wire import journal, keys
from streamshard.wire.journal import Entry, Run, State


@dataclass(frozen=True)
class Replayed:
    workflow: str
    id: str
    problem: str | None
    """Why this code would suspend it."""


def replay_all(link: Link, app: App) -> Generator[Replayed, None, None]:
    catalog = link.core.catalog
    if not (partitions := engine_partitions(link, "workflow")):
        return
    with closing(changelogs.table(link.kafka, link.clock, partitions, select=_run_then_pages)) as table:
        for owner, group in groupby(table, lambda record: record[0].partition(" ")[0]):
            records = iter(group)
            first, data = next(records)
            if first != owner or (run := journal.RUN.decode(data, catalog)).state is not State.RUNNING:
                continue
            name, key, _ = keys.split_owner(keys.RUN + bytes.fromhex(owner))
            problem = _problem(app, catalog, name, key.decode(), run, _entries(run, records, catalog))
            yield Replayed(name, key.decode(), problem)


def _run_then_pages(key: bytes) -> bytes | None:
    if not key.startswith((keys.RUN, keys.RUN_PART)):
        return None
    name, id, rest = keys.split_owner(key)
    owner = keys.owner(name, id).hex()
    if not rest:
        return owner.encode()
    return f"{owner} {rest[1:].hex()}".encode() if rest.startswith(journal.PAGES) else None


def _entries(run: Run, pages: Iterator[tuple[str, bytes]], schemas: Schemas) -> Iterator[Entry]:
    number = run.pages.first
    for key, page in pages:
        if int(key.partition(" ")[2], 16) == number < run.pages.next:
            number += 1
            for data in journal.PAGE.decode(page, schemas).entries:
                yield journal.ENTRY.decode(data, schemas)
    # A page is missing only if the run ended, or began anew, while the topic was read.
    for data in run.tail if number == run.pages.next else ():
        yield journal.ENTRY.decode(data, schemas)


def _problem(
    app: App, schemas: Schemas, name: str, id: str, run: Run, entries: Iterator[Entry]
) -> str | None:
    if (workflow := app.workflows.get(name)) is None:
        return f"The code has no workflow named {name}."
    machine = Machine(app, workflow, schemas, id, run, None, context_factory(app.variables or {})())
    try:
        if run.start is not None:
            workflow.decoder.decode_stored(run.start, schemas)
        machine.replay(entries)
        return None if machine.fault is None else str(machine.fault)
    except (InvalidData, InvalidValue, NeedsNewerCode) as error:
        return str(error)
    finally:
        machine.close()
