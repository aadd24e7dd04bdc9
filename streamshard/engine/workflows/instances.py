"""Loads workflows into memory, and keeps their records: the run, its journal and its queues."""

from collections.abc import Iterator
from typing import Any, TypeVar

from streamshard.codec import VersionedCodec
from streamshard.engine.effects import Task
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.permits import Permit, Permits
from streamshard.engine.state.activations import ActivationCache, Stamp
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.workflows.execution import Live
from streamshard.engine.workflows.machine import Machine
from streamshard.engine.workflows.steps import Step
from streamshard.model.workflow import Workflow
from streamshard.wire import journal, keys
from streamshard.wire.journal import Cause, Entry, Page, Run, State, StepCommand, Unfinished
from streamshard.wire.messages import Copy
from streamshard.wire.stored import Lane

T = TypeVar("T")

_TAIL_BYTES = 1_000
_FRESH = 8
_FEW_PERMITS, _FEW_STEPS, _FEW_RUNS = 8, 200, 50
_ROOM = 1 << 32
_ENTRY_BYTES = 1_200_000
_INSTANCE_BYTES = 800
"""A run and its coroutine in memory, in the unit of `ActivationCache`: bytes of encoded state."""


class WorkflowInstance:
    """One id of a workflow."""

    __slots__ = (
        "asked",
        "calls",
        "copies",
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
        self.size = _INSTANCE_BYTES
        self.run = run or Run()
        self.is_stored = run is not None
        self.is_dirty = False
        self.has_more = self.run.is_unfinished
        """It has work that no message and no timer will bring back."""
        self.fresh: list[Entry] = []
        """The last few entries, not yet encoded. A run that keeps no history may be spared it."""
        self.calls: dict[int, StepCommand] | None = None
        """Of a run that has ended, once a late answer has needed them."""
        self.machine: Machine | None = None
        self.tasks: dict[int, Task] = {}
        self.asked: dict[int, None] = {}
        """Steps that wait for a permit. A run that was out of memory asks again, and keeps its places."""
        self.copies: dict[int, Copy] = {}
        """Of the entities that it has locked so far, by their places in its section."""


class Instances:
    def __init__(
        self,
        env: Environment,
        workflow: Workflow[..., Any],
        clock: ShardClock,
        store: SystemStore,
        outbox: Outbox,
        permits: Permits,
    ) -> None:
        self.env, self.workflow, self.clock, self.store = env, workflow, clock, store
        self._permits = permits
        self._live = Live(env, clock, store.next_sequence, outbox.check_type)
        self.residents = ActivationCache(self.env.active, self._release)

    def get(self, key: bytes) -> WorkflowInstance:
        """For a key that is known to be valid."""
        if (instance := self.residents.touched.get(key)) is not None:
            return instance
        if (instance := self.residents.touch(key, self.clock.stamp)) is None:
            owner = keys.owner(self.workflow.name, key)
            instance = WorkflowInstance(
                key, owner, self.store.read(keys.RUN + owner, journal.RUN), self.clock.stamp
            )
            self.residents.add(instance)
        self.env.budget.add(instance.size)
        return instance

    def replay(self, instance: WorkflowInstance) -> Machine:
        """The run's machine. One that has a fault must be unloaded."""
        env = self.env
        instance.machine = machine = self.new_machine(instance)
        if instance.run.start is None:
            env.counters["workflow_replays"] += 1
            machine.replay(self.entries(instance, instance.run.pages.first))
        return machine

    def new_machine(self, instance: WorkflowInstance) -> Machine:
        env = self.env
        return Machine(
            env.app, self.workflow, env.directory, instance.id, instance.run, self._live, env.user_context()
        )

    def start_of(self, instance: WorkflowInstance) -> bytes | None:
        """The message that it was started with, unless its history is gone."""
        entries = self.entries(instance, instance.run.pages.first)
        return instance.run.start or next((each.value for each in entries if each.cause is Cause.START), None)

    def take_permit(self, instance: WorkflowInstance, step: Step) -> Permit | None:
        """The one on offer to this step. Otherwise it asks for one."""
        key, name = instance.key, _step_name(instance, step)
        permit = self._permits.take(step.job.policy.limit, self.workflow.name, key, key, name)
        if permit is None:
            instance.asked[step.command.step] = None
        return permit

    def withdraw(self, instance: WorkflowInstance, step: Step) -> None:
        """For a step of `ctx.run` that has no task, and is no longer wanted."""
        instance.asked.pop(step.command.step, None)
        if (limit := step.job.policy.limit) is not None:
            self._permits.withdraw(limit.name, self.workflow.name, instance.key, _step_name(instance, step))

    def unload(self, instance: WorkflowInstance) -> None:
        if instance.machine is not None:
            instance.machine.close()
            instance.machine = None

    def entries(self, instance: WorkflowInstance, first_page: int) -> Iterator[Entry]:
        store, run = self.store, instance.run
        self.encode_fresh(instance)
        for number in range(first_page, run.pages.next + 1):
            key = journal.part_key(instance.owner, journal.PAGES, number)
            for data in run.tail if number == run.pages.next else store.require(key, journal.PAGE).entries:
                self.fit(instance, len(data))
                yield store.decode(key, data, journal.ENTRY)

    def append(self, instance: WorkflowInstance, entry: Entry) -> None:
        instance.fresh.append(entry)
        if len(instance.fresh) > _FRESH or len(entry.made) > _FRESH or len(entry.value or b"") > _TAIL_BYTES:
            self.encode_fresh(instance)

    def encode_fresh(self, instance: WorkflowInstance) -> None:
        for entry in instance.fresh:
            self._encode(instance, entry)
        instance.fresh.clear()

    def push(self, instance: WorkflowInstance, queue: bytes, lane: Lane, data: bytes) -> None:
        self.store.add(journal.part_key(instance.owner, queue, lane.next), data)
        lane.next += 1
        instance.is_dirty = True

    def push_first(self, instance: WorkflowInstance, queue: bytes, lane: Lane, data: bytes) -> None:
        if not lane.first:  # Once for each queue: its records move up, to make room before them.
            waiting = []
            while lane:
                waiting.append(self.store.get(journal.part_key(instance.owner, queue, lane.first)) or b"")
                self.pop(instance, queue, lane)
            lane.first = lane.next = lane.next + _ROOM
            for each in waiting:
                self.push(instance, queue, lane, each)
        lane.first -= 1
        self.store.add(journal.part_key(instance.owner, queue, lane.first), data)
        instance.is_dirty = True

    def peek(self, instance: WorkflowInstance, queue: bytes, lane: Lane, codec: VersionedCodec[T]) -> T:
        key = journal.part_key(instance.owner, queue, lane.first)
        self.env.budget.add(len(self.store.get(key) or b""))
        return self.store.require(key, codec)

    def pop(self, instance: WorkflowInstance, queue: bytes, lane: Lane) -> None:
        self.store.delete(journal.part_key(instance.owner, queue, lane.first))
        lane.first += 1
        instance.is_dirty = True

    def write(self, instance: WorkflowInstance) -> None:
        run, store = instance.run, self.store
        if instance.fresh:
            self.encode_fresh(instance)
        is_unfinished = instance.has_more or run.tasks > 0 or bool(run.suspended)
        if is_unfinished and not run.is_unfinished:
            store.add(
                keys.UNFINISHED + instance.owner,
                journal.UNFINISHED.encode(Unfinished(self.clock.now_ms), self.env.format),
            )
        elif run.is_unfinished and not is_unfinished:
            store.delete(keys.UNFINISHED + instance.owner)
        run.is_unfinished, instance.is_dirty = is_unfinished, False
        if run.state is not State.ABSENT or run.events or is_unfinished:
            store.put(keys.RUN + instance.owner, journal.RUN.encode(run, self.env.format))
            instance.is_stored = True
        elif instance.is_stored:
            store.delete(keys.RUN + instance.owner)
            instance.is_stored = False

    @property
    def markers(self) -> bytes:
        return keys.UNFINISHED + self.workflow.name.encode() + b"\0"

    def write_changed(self) -> None:
        for instance in self.residents.touched.values():
            if instance.is_dirty:
                self.write(instance)

    def flush(self) -> None:
        residents = self.residents
        self.write_changed()
        for instance in residents.touched.values():
            if instance.run.state is not State.RUNNING:
                residents.remove(instance)
            elif instance.asked and self._should_wait_on_disk(instance):
                self.unload(instance)
                residents.remove(instance)
        residents.touched.clear()

    def close(self) -> None:
        for instance in self.residents:
            self.unload(instance)
        self.residents.close()

    def _encode(self, instance: WorkflowInstance, entry: Entry) -> None:
        data = journal.ENTRY.encode(entry, self.env.format)
        if len(data) > _ENTRY_BYTES and len(entry.made) > (entry.cause is Cause.MORE):
            commands, entry.made = entry.made, []
            self._encode(instance, entry)
            for each in commands:
                self._encode(instance, Entry(Cause.MORE, 0, 0, made=[each]))
            return
        run = instance.run
        run.tail.append(data)
        if sum(map(len, run.tail)) > _TAIL_BYTES:
            self.push(
                instance, journal.PAGES, run.pages, journal.PAGE.encode(Page(run.tail), self.env.format)
            )
            self.fit(instance, len(data))
            run.tail = []

    def fit(self, instance: WorkflowInstance, entry_bytes: int) -> None:
        # The code's variables cannot be measured. Its largest input stands for them.
        if _INSTANCE_BYTES + entry_bytes > instance.size:
            self.residents.resize(instance, _INSTANCE_BYTES + entry_bytes)

    def _should_wait_on_disk(self, instance: WorkflowInstance) -> bool:
        """A queue for a limit may be long. But each permit then costs a replay, so that must be short."""
        is_short = len(instance.asked) <= _FEW_PERMITS and instance.run.steps <= _FEW_STEPS
        return is_short and not instance.tasks and len(self.residents) > _FEW_RUNS

    def _release(self, instance: WorkflowInstance) -> bool:
        if not instance.tasks:
            self.unload(instance)
        return not instance.tasks


def _step_name(instance: WorkflowInstance, step: Step) -> str:
    return f"{instance.run.id}:{step.command.step}"
