"""A shard's answer to `$list`: a page of one workflow's runs, in the order of their ids."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from streamshard.codec import dump_json
from streamshard.engine.workflows.instances import Instances
from streamshard.engine.workflows.status import state_of, summary
from streamshard.wire import journal, keys
from streamshard.wire.journal import Run, State

_MOST_READ = 5_000
"""For one answer, so that a rare state among millions of runs does not hold up the shard."""
_MOST_BYTES = 600_000
_READ_AHEAD = 50
_COUNTED = {"kept": "$kept", "suspended": "$suspended", "running": "$workflows"}


@dataclass(frozen=True, slots=True)
class Selection:
    state: str | None = None
    """A run's state, or `kept`."""
    since_ms: int | None = None
    until_ms: int | None = None
    """Both bound the time at which a run last changed."""

    def includes(self, run: Run) -> bool:
        return (
            run.state is not State.ABSENT
            and (run.is_kept if self.state == "kept" else self.state in (None, state_of(run)))
            and (self.since_ms is None or self.since_ms <= run.changed_ms)
            and (self.until_ms is None or run.changed_ms < self.until_ms)
        )


def page(instances: Instances, selection: Selection, after: str, limit: int) -> dict[str, Any]:
    """`next` is the id after which to go on, or None at the end."""
    rows, size = list[dict[str, Any]](), 0
    if selection.state in _COUNTED and not instances.store.counts[_COUNTED[selection.state]]:
        return {"runs": [], "next": None}
    instances.write_changed()
    for count, (id, key, data) in enumerate(heapq.merge(*_by_length(instances, after.encode())), 1):
        if selection.includes(run := instances.store.decode(key, data, journal.RUN)):
            rows.append({"id": id.decode(), **summary(run)})
            size += len(dump_json(rows[-1]))
        if len(rows) >= limit or size > _MOST_BYTES or count >= _MOST_READ:
            return {"runs": rows, "next": id.decode()}
    return {"runs": rows, "next": None}


def _by_length(instances: Instances, after: bytes) -> Iterator[Iterator[tuple[bytes, bytes, bytes]]]:
    """Keys sort by the length of their id first, so each length is a sorted series of its own."""
    store, prefix = instances.store, keys.RUN + instances.workflow.name.encode() + b"\0"

    def series(head: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
        last = head + after
        while found := store.scan(head, last, _READ_AHEAD):
            yield from ((key[len(head) :], key, data) for key, data in found)
            last = found[-1][0]

    head = prefix
    while first := store.scan(prefix, head + b"\xff" * (head != prefix), 1):
        yield series(head := first[0][0][: len(prefix) + 2])
