"""Workflows and locks as their stored records have them. It needs no region."""

from collections.abc import Generator
from contextlib import closing

from streamshard.client import changelogs
from streamshard.client.link import Link
from streamshard.client.status import HeldLock, WorkflowSummary
from streamshard.engine.workflows.status import summary
from streamshard.errors import InvalidValue
from streamshard.wire import journal, keys, stored
from streamshard.wire.records import Partition

STATES = ("running", "suspended", "completed", "failed", "cancelled")


def check_state(state: str | None) -> None:
    if state is not None and state not in STATES:
        raise InvalidValue(f"A workflow's state is one of {', '.join(STATES)}, not {state!r}.")


def workflows(link: Link, name: str | None, state: str | None) -> Generator[WorkflowSummary, None, None]:
    prefix = keys.RUN if name is None else keys.RUN + name.encode() + b"\0"
    with closing(_records(link, prefix, "workflow", name)) as records:
        for workflow, id, data in records:
            found = summary(journal.RUN.decode(data, link.core.catalog))
            if found["state"] in (STATES if state is None else (state,)):
                yield WorkflowSummary.from_json({"workflow": workflow, "id": id, **found})


def locks(link: Link) -> Generator[HeldLock, None, None]:
    with closing(_records(link, keys.GATE, "entity", None)) as records:
        for entity, key, data in records:
            gate = stored.GATE.decode(data, link.core.catalog)
            if (holder := gate.holder) is not None:
                is_transaction = gate.tentative is not None
                yield HeldLock(
                    entity, key, holder.workflow, holder.id, gate.locked_ms, is_transaction, len(gate.mail)
                )


def engine_partitions(link: Link, kind: str, name: str | None = None) -> list[Partition]:
    """Those that hold the records of one type, or of all the types of a kind."""
    core = link.core
    core.catalog.refresh()
    placements = core.catalog.placements.values()
    roles = {each.role for each in placements if each.kind == kind and name in (None, each.name)}
    return [(core.topics.engine(role), shard) for role in sorted(roles) for shard in range(core.shards)]


def _records(
    link: Link, prefix: bytes, kind: str, name: str | None
) -> Generator[tuple[str, str, bytes], None, None]:
    def select(key: bytes) -> bytes | None:
        if not key.startswith(prefix):
            return None
        type_name, own_key, _ = keys.split_owner(key)
        return b"%b\0%b" % (type_name.encode(), own_key)

    if partitions := engine_partitions(link, kind, name):
        with closing(changelogs.table(link.kafka, link.clock, partitions, select=select)) as table:
            for owner, data in table:
                type_name, _, key = owner.partition("\0")
                yield type_name, key, data
