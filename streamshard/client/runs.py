"""Listings of workflows and locks. Running regions are asked, and without one the engine topic is read."""

import heapq
import itertools
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from datetime import datetime

from streamshard.client import changelogs
from streamshard.client.link import Link
from streamshard.client.status import HeldLock, WorkflowSummary
from streamshard.engine.workflows.listing import Selection
from streamshard.engine.workflows.status import summary
from streamshard.errors import InvalidValue
from streamshard.model.durations import due_ms
from streamshard.wire import journal, keys, messages, replies, stored
from streamshard.wire.limits import encode_key
from streamshard.wire.records import Partition

STATES = ("running", "suspended", "completed", "failed", "kept", "cancelled")
PAGE_TIMEOUT_S = 5
_PAGE = 200


@dataclass(frozen=True)
class Query:
    selection: Selection
    after: str
    limit: int | None

    @classmethod
    def of(
        cls,
        has_workflow: bool,
        state: str | None,
        since: datetime | None,
        until: datetime | None,
        after: str | None,
        limit: int | None,
    ) -> "Query":
        if state is not None and state not in STATES:
            raise InvalidValue(f"A workflow's state is one of {', '.join(STATES)}, not {state!r}.")
        if limit is not None and (type(limit) is not int or limit < 1):
            raise InvalidValue(f"limit must be 1 or more, not {limit!r}.")
        if after is not None and encode_key(after) and not has_workflow:
            raise InvalidValue("after is an id, so name the workflow too.")
        return cls(Selection(state, due_ms(0, None, since), due_ms(0, None, until)), after or "", limit)


@dataclass
class _Cursor:
    key: str
    """Any id of its shard, which is how a question gets there."""
    after: str | None
    rows: deque[WorkflowSummary] = field(default_factory=deque)


class Pager:
    """Merges the shards' pages of one workflow by id. Its caller asks the questions, blocking or not."""

    def __init__(self, link: Link, name: str, query: Query) -> None:
        self.name, self.query = name, query
        self.after = query.after
        """The last id that it has given."""
        found: dict[int, str] = {}
        for number in itertools.takewhile(lambda _: len(found) < link.core.shards, itertools.count()):
            found.setdefault(link.core.shard_of(f"$list-{number}"), f"$list-{number}")
        self._cursors = [_Cursor(key, query.after) for key in found.values()]
        self._wanting = list(range(len(found)))
        self._heads: list[tuple[str, int]] = []

    def questions(self) -> list[tuple[str, bytes]]:
        """A key and a message for each page that is needed next. None are left at the end."""
        given = {name: value for name, value in asdict(self.query.selection).items() if value is not None}
        given["limit"] = min(self.query.limit or _PAGE, _PAGE)
        cursors = (self._cursors[index] for index in self._wanting)
        return [(each.key, messages.named(messages.LIST, given | {"after": each.after})) for each in cursors]

    def rows(self, answers: list[bytes]) -> Iterator[WorkflowSummary]:
        """Takes the answers to those questions, and gives the runs that no later page can come before."""
        asked, self._wanting = self._wanting, []
        for index, page in zip(asked, map(replies.parse, answers), strict=True):
            cursor = self._cursors[index]
            cursor.rows += [WorkflowSummary.from_json({"workflow": self.name, **row}) for row in page["runs"]]
            cursor.after = page["next"]
            self._queue(index)
        while self._heads and not self._wanting:
            self.after, index = heapq.heappop(self._heads)
            yield self._cursors[index].rows.popleft()
            self._queue(index)

    def _queue(self, index: int) -> None:
        if (cursor := self._cursors[index]).rows:
            heapq.heappush(self._heads, (cursor.rows[0].id, index))
        elif cursor.after is not None:
            self._wanting.append(index)


def pagers(link: Link, name: str | None, query: Query) -> list[Pager] | None:
    """None unless every workflow in question has a running region that can list it."""
    core = link.core
    core.catalog.refresh()
    placements = core.catalog.placements
    names = sorted(n for n, each in placements.items() if each.kind == "workflow" and name in (None, n))
    groups = {core.topics.group(placements[each].role) for each in names}
    if core.catalog.format < 2 or not all(link.kafka.admin.group_members(group) for group in groups):
        return None
    return [Pager(link, each, query) for each in names]


def stored_runs(
    link: Link, name: str | None, selection: Selection, after: tuple[str, str]
) -> Generator[WorkflowSummary, None, None]:
    """`after` is a workflow's name and an id."""
    prefix = keys.RUN if name is None else keys.RUN + name.encode() + b"\0"
    with closing(_records(link, prefix, "workflow", name)) as records:
        for workflow, id, data in records:
            if (workflow, id) > after and selection.includes(
                run := journal.RUN.decode(data, link.core.catalog)
            ):
                yield WorkflowSummary.from_json({"workflow": workflow, "id": id, **summary(run)})


def locks(link: Link) -> Generator[HeldLock, None, None]:
    with closing(_records(link, keys.GATE, "entity", None)) as records:
        for entity, key, data in records:
            gate = stored.GATE.decode(data, link.core.catalog)
            if (holder := gate.holder) is not None:
                is_transaction = gate.tentative is not None
                yield HeldLock(
                    entity, key, holder.workflow, holder.id, gate.locked_ms, is_transaction, len(gate.mail)
                )


def engine_partitions(
    link: Link, kind: str, name: str | None = None, key: str | None = None
) -> list[Partition]:
    """Those that hold the records of one type, or of all the types of a kind."""
    core = link.core
    core.catalog.refresh()
    placements = core.catalog.placements.values()
    roles = {each.role for each in placements if each.kind == kind and name in (None, each.name)}
    return [each for role in sorted(roles) for each in link.partitions(core.topics.engine(role), key)]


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
