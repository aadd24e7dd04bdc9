"""Loads workflows into memory, and keeps their records: the run, its journal and its queues."""

from collections.abc import Iterator
from typing import Any, TypeVar

from streamshard.codec import VersionedCodec
from streamshard.engine.effects import Task
from streamshard.engine.site import Site
from streamshard.engine.state.activations import ActivationCache, Stamp
from streamshard.engine.workflows.machine import Machine
from streamshard.model.workflow import Workflow
from streamshard.wire import journal, keys
from streamshard.wire.journal import Cause, Entry, Page, Run, State, Unfinished
from streamshard.wire.stored import Lane

T = TypeVar("T")

_TAIL_BYTES = 1_000
_FRESH = 8
_ENTRY_BYTES = 1_200_000
_FLOW_BYTES = 800
"""A run and its coroutine in memory, in the unit of `ActivationCache`: bytes of encoded state."""


class Flow:
    """One id of a workflow."""

    __slots__ = (
        "fresh",
        "has_more",
        "id",
        "is_dirty",
        "is_stored",
        "key",
        "machine",
        "owner",
        "run",
        "size",
        "tasks",
        "used",
    )

    def __init__(self, key: bytes, owner: bytes, run: Run | None, used: Stamp) -> None:
        self.key, self.id, self.owner, self.used = key, key.decode(), owner, used
        self.size = _FLOW_BYTES
        self.run = run or Run()
        self.is_stored = run is not None
        self.is_dirty = False
        self.has_more = self.run.is_unfinished
        """It has work that no message and no timer will bring back."""
        self.fresh: list[Entry] = []
        """The last few entries, not yet encoded. A run that completes in its batch is spared it."""
        self.machine: Machine | None = None
        self.tasks: dict[int, Task] = {}


class Flows:
    def __init__(self, site: Site, workflow: Workflow[..., Any]) -> None:
        self.site = site
        self.workflow = workflow
        self.residents = ActivationCache(site.env.active, self._release)
        self._ledger = site.ledger

    def get(self, key: bytes) -> Flow:
        """For a key that is known to be valid."""
        site = self.site
        if (flow := self.residents.touched.get(key)) is not None:
            return flow
        if (flow := self.residents.touch(key, site.stamp)) is None:
            owner = keys.owner(self.workflow.name, key)
            flow = Flow(key, owner, self._ledger.read(keys.RUN + owner, journal.RUN), site.stamp)
            self.residents.add(flow)
        site.env.budget.add(flow.size)
        return flow

    def replay(self, flow: Flow) -> Machine:
        """The run's machine. One that has a fault must be unloaded."""
        env = self.site.env
        flow.machine = machine = Machine(env.app, self.workflow, env.directory, flow.id, flow.run, self.site)
        if flow.run.start is None:
            env.counters["workflow_replays"] += 1
            machine.replay(self.entries(flow, flow.run.pages.first))
        return machine

    def unload(self, flow: Flow) -> None:
        if flow.machine is not None:
            flow.machine.close()
            flow.machine = None

    def entries(self, flow: Flow, first_page: int) -> Iterator[Entry]:
        ledger, run = self._ledger, flow.run
        self.encode_fresh(flow)
        for number in range(first_page, run.pages.next + 1):
            key = journal.part_key(flow.owner, journal.PAGES, number)
            for data in run.tail if number == run.pages.next else ledger.require(key, journal.PAGE).entries:
                self._fit(flow, len(data))
                yield ledger.decode(key, data, journal.ENTRY)

    def append(self, flow: Flow, entry: Entry) -> None:
        flow.fresh.append(entry)
        if len(flow.fresh) > _FRESH or len(entry.made) > _FRESH or len(entry.value or b"") > _TAIL_BYTES:
            self.encode_fresh(flow)

    def encode_fresh(self, flow: Flow) -> None:
        for entry in flow.fresh:
            self._encode(flow, entry)
        flow.fresh.clear()

    def push(self, flow: Flow, queue: bytes, lane: Lane, data: bytes) -> None:
        self._ledger.add(journal.part_key(flow.owner, queue, lane.next), data)
        lane.next += 1
        flow.is_dirty = True

    def peek(self, flow: Flow, queue: bytes, lane: Lane, codec: VersionedCodec[T]) -> T:
        key = journal.part_key(flow.owner, queue, lane.first)
        self.site.env.budget.add(len(self._ledger.get(key) or b""))
        return self._ledger.require(key, codec)

    def pop(self, flow: Flow, queue: bytes, lane: Lane) -> None:
        self._ledger.delete(journal.part_key(flow.owner, queue, lane.first))
        lane.first += 1
        flow.is_dirty = True

    def write(self, flow: Flow) -> None:
        run, ledger = flow.run, self._ledger
        if flow.fresh:
            self.encode_fresh(flow)
        is_unfinished = flow.has_more or run.tasks > 0 or bool(run.suspended)
        if is_unfinished and not run.is_unfinished:
            ledger.add(
                keys.UNFINISHED + flow.owner,
                journal.UNFINISHED.encode(Unfinished(self.site.now_ms), self.site.env.format),
                self.markers,
            )
        elif run.is_unfinished and not is_unfinished:
            ledger.delete(keys.UNFINISHED + flow.owner)
        run.is_unfinished, flow.is_dirty = is_unfinished, False
        if run.state is not State.ABSENT or run.events or is_unfinished:
            ledger.put(keys.RUN + flow.owner, journal.RUN.encode(run, self.site.env.format))
            flow.is_stored = True
        elif flow.is_stored:
            ledger.delete(keys.RUN + flow.owner)
            flow.is_stored = False

    @property
    def markers(self) -> bytes:
        return keys.UNFINISHED + self.workflow.name.encode() + b"\0"

    def flush(self) -> None:
        residents = self.residents
        for flow in residents.touched.values():
            if flow.is_dirty:
                self.write(flow)
            if flow.run.state is not State.RUNNING:
                residents.remove(flow)
        residents.touched.clear()

    def close(self) -> None:
        for flow in self.residents:
            self.unload(flow)
        self.residents.close()

    def _encode(self, flow: Flow, entry: Entry) -> None:
        data = journal.ENTRY.encode(entry, self.site.env.format)
        if len(data) > _ENTRY_BYTES and len(entry.made) > (entry.cause is Cause.MORE):
            made, entry.made = entry.made, []
            self._encode(flow, entry)
            for each in made:
                self._encode(flow, Entry(Cause.MORE, 0, 0, made=[each]))
            return
        run = flow.run
        run.tail.append(data)
        if sum(map(len, run.tail)) > _TAIL_BYTES:
            self.push(
                flow, journal.PAGES, run.pages, journal.PAGE.encode(Page(run.tail), self.site.env.format)
            )
            self._fit(flow, len(data))
            run.tail = []

    def _fit(self, flow: Flow, entry_bytes: int) -> None:
        # The code's variables cannot be measured. Its largest input stands for them.
        if _FLOW_BYTES + entry_bytes > flow.size:
            self.residents.resize(flow, _FLOW_BYTES + entry_bytes)

    def _release(self, flow: Flow) -> bool:
        if not flow.tasks:
            self.unload(flow)
        return not flow.tasks
