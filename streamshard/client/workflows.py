"""What both clients can do with workflows and locks. A workflow's name stands for it, with values as JSON."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import Any, Literal, TypeAlias, TypeVar, overload

from streamshard.client import runs
from streamshard.client.core import STATUS, Core, EntityRef, name_of
from streamshard.client.link import Link
from streamshard.client.status import EntityStatus, HeldLock, WorkflowStatus, WorkflowSummary
from streamshard.codec import dump_arguments, parse_json
from streamshard.errors import DeclarationError, InvalidValue
from streamshard.model.call import Call
from streamshard.model.durations import Duration
from streamshard.model.event import Event
from streamshard.model.names import check_name
from streamshard.model.signature import Signature
from streamshard.model.workflow import Workflow
from streamshard.wire import messages, replies
from streamshard.wire.options import Options

T = TypeVar("T")
WorkflowRef: TypeAlias = Workflow[..., Any] | str
Broken: TypeAlias = Literal["broken", "committing", "released", "free"]

TIMEOUT_S = 30
_RESULT = messages.named(messages.RESULT, {"avro": True})


class WorkflowMethods(ABC):
    @property
    @abstractmethod
    def _link(self) -> Link: ...

    @abstractmethod
    def send(self, call: Call[Any], *, id: str | None = None, timeout: Duration = ...) -> None: ...

    @abstractmethod
    def request(
        self, type_name: str, key: str, value: bytes, options: Options | None = None, timeout: Duration = ...
    ) -> bytes: ...

    @overload
    def status(self, of: Workflow[..., Any], key: str, *, timeout: Duration = ...) -> WorkflowStatus: ...

    @overload
    def status(self, of: str, key: str, *, timeout: Duration = ...) -> Any: ...

    @overload
    def status(self, of: EntityRef, key: str, *, timeout: Duration = ...) -> EntityStatus: ...

    def status(self, of: EntityRef | WorkflowRef, key: str, *, timeout: Duration = TIMEOUT_S) -> Any:
        """Asks a region about an entity's mailbox, lock and timers, or a workflow's steps."""
        name = _any_name(of)
        return _status(self._link.core, name, key, self.request(name, key, STATUS, None, timeout))

    @overload
    def result(self, workflow: Workflow[..., T], id: str, *, timeout: Duration = ...) -> T: ...

    @overload
    def result(self, workflow: str, id: str, *, timeout: Duration = ...) -> Any: ...

    def result(self, workflow: WorkflowRef, id: str, *, timeout: Duration = TIMEOUT_S) -> Any:
        """Waits for its end, and returns its result or raises its error. Raises `NoSuchWorkflow`."""
        core = self._link.core
        reply = self.request(_name(core, workflow), id, _RESULT, None, timeout)
        return core.result(_signature(workflow), reply)

    def notify(
        self,
        workflow: WorkflowRef,
        id: str,
        event: Event[T] | str,
        value: T | None = None,
        *,
        event_id: str | None = None,
        timeout: Duration = TIMEOUT_S,
    ) -> None:
        """Returns once Kafka has the event. One with an `event_id` is safe to repeat."""
        self.send(_event(self._link.core, workflow, id, event, value), id=event_id, timeout=timeout)

    def cancel(
        self, workflow: WorkflowRef, id: str, *, force: bool = False, timeout: Duration = TIMEOUT_S
    ) -> bool:
        """Returns whether it was running. With `force` it ends at once, and none of its code runs."""
        name = _name(self._link.core, workflow)
        return bool(replies.parse(self.request(name, id, _cancel(force), None, timeout)))

    def workflows(
        self, workflow: WorkflowRef | None = None, *, state: str | None = None
    ) -> Iterator[WorkflowSummary]:
        """Those that run or are within their retention, by name and id. It needs no region."""
        runs.check_state(state)
        name = None if workflow is None else _name(self._link.core, workflow)
        return self._listed(runs.workflows(self._link, name, state))

    def locks(self) -> Iterator[HeldLock]:
        """Every entity that is locked, and by whom. It needs no region."""
        return self._listed(runs.locks(self._link))

    def break_lock(self, entity: EntityRef, key: str, *, timeout: Duration = TIMEOUT_S) -> Broken:
        """Cancels the holder, releases all its locks and undoes its transaction, unless that is decided."""
        name = name_of(entity)
        self._link.core.role_of_entity(name)
        if (message := _break(name, key, self.request(name, key, STATUS, None, timeout))) is None:
            return "free"
        outcome: Broken = replies.parse(self.request(*message, None, timeout))
        return outcome

    def _listed(self, rows: Iterator[T]) -> Iterator[T]:
        # This frame keeps the client, and so its connection, for as long as the listing runs.
        yield from rows


class AsyncWorkflowMethods(ABC):
    @abstractmethod
    async def _open_link(self) -> Link: ...

    @abstractmethod
    async def send(self, call: Call[Any], *, id: str | None = None, timeout: Duration = ...) -> None: ...

    @abstractmethod
    async def request(
        self, type_name: str, key: str, value: bytes, options: Options | None = None, timeout: Duration = ...
    ) -> bytes: ...

    @overload
    async def status(
        self, of: Workflow[..., Any], key: str, *, timeout: Duration = ...
    ) -> WorkflowStatus: ...

    @overload
    async def status(self, of: str, key: str, *, timeout: Duration = ...) -> Any: ...

    @overload
    async def status(self, of: EntityRef, key: str, *, timeout: Duration = ...) -> EntityStatus: ...

    async def status(self, of: EntityRef | WorkflowRef, key: str, *, timeout: Duration = TIMEOUT_S) -> Any:
        """Asks a region about an entity's mailbox, lock and timers, or a workflow's steps."""
        name = _any_name(of)
        reply = await self.request(name, key, STATUS, None, timeout)
        return _status(await self._knowing(of), name, key, reply)

    @overload
    async def result(self, workflow: Workflow[..., T], id: str, *, timeout: Duration = ...) -> T: ...

    @overload
    async def result(self, workflow: str, id: str, *, timeout: Duration = ...) -> Any: ...

    async def result(self, workflow: WorkflowRef, id: str, *, timeout: Duration = TIMEOUT_S) -> Any:
        """Waits for its end, and returns its result or raises its error. Raises `NoSuchWorkflow`."""
        core = await self._knowing(workflow)
        reply = await self.request(_name(core, workflow), id, _RESULT, None, timeout)
        if not core.can_decode(reply):
            return await asyncio.to_thread(core.result, _signature(workflow), reply)
        return core.result(_signature(workflow), reply)

    async def notify(
        self,
        workflow: WorkflowRef,
        id: str,
        event: Event[T] | str,
        value: T | None = None,
        *,
        event_id: str | None = None,
        timeout: Duration = TIMEOUT_S,
    ) -> None:
        """Returns once Kafka has the event. One with an `event_id` is safe to repeat."""
        call = _event(await self._knowing(workflow), workflow, id, event, value)
        await self.send(call, id=event_id, timeout=timeout)

    async def cancel(
        self, workflow: WorkflowRef, id: str, *, force: bool = False, timeout: Duration = TIMEOUT_S
    ) -> bool:
        """Returns whether it was running. With `force` it ends at once, and none of its code runs."""
        name = _name(await self._knowing(workflow), workflow)
        return bool(replies.parse(await self.request(name, id, _cancel(force), None, timeout)))

    async def workflows(
        self, workflow: WorkflowRef | None = None, *, state: str | None = None
    ) -> AsyncIterator[WorkflowSummary]:
        """Those that run or are within their retention, by name and id, for `async for`."""
        runs.check_state(state)
        name = None if workflow is None else _name(await self._knowing(workflow), workflow)
        async for row in _on_thread(runs.workflows(await self._open_link(), name, state)):
            yield row

    async def locks(self) -> AsyncIterator[HeldLock]:
        """Every entity that is locked, and by whom, for `async for`."""
        async for row in _on_thread(runs.locks(await self._open_link())):
            yield row

    async def break_lock(self, entity: EntityRef, key: str, *, timeout: Duration = TIMEOUT_S) -> Broken:
        """Cancels the holder, releases all its locks and undoes its transaction, unless that is decided."""
        name = name_of(entity)
        (await self._knowing(name)).role_of_entity(name)
        if (message := _break(name, key, await self.request(name, key, STATUS, None, timeout))) is None:
            return "free"
        outcome: Broken = replies.parse(await self.request(*message, None, timeout))
        return outcome

    async def _knowing(self, of: EntityRef | WorkflowRef) -> Core:
        core, name = (await self._open_link()).core, _any_name(of)
        if not core.is_ready(name):
            await asyncio.to_thread(core.make_ready, name)
        return core


async def _on_thread(rows: Iterator[T]) -> AsyncIterator[T]:
    while chunk := await asyncio.to_thread(tuple, islice(rows, 200)):
        for row in chunk:
            yield row


def _any_name(of: EntityRef | WorkflowRef) -> str:
    if isinstance(of, Call):
        raise InvalidValue("Give the workflow itself and then its id, as in result(transfer, 't-1').")
    return of.name if isinstance(of, Workflow) else name_of(of)


def _name(core: Core, workflow: WorkflowRef) -> str:
    core.check_workflow(name := _any_name(workflow))
    return name


def _signature(workflow: WorkflowRef) -> Signature | None:
    return None if isinstance(workflow, str) else workflow.signature


def _status(core: Core, name: str, key: str, reply: bytes) -> EntityStatus | WorkflowStatus:
    if core.catalog.placements[name].kind == "workflow":
        return WorkflowStatus.from_json({"workflow": name, "id": key, **replies.parse(reply)})
    return EntityStatus.from_json(replies.parse(reply))


def _event(core: Core, workflow: WorkflowRef, id: str, event: Event[Any] | str, value: Any) -> Call[Any]:
    name = _name(core, workflow)
    if isinstance(event, Event):
        return Call(name, messages.EVENT, id, (value,), event.signature)
    try:
        check_name(event, "The event's name")
    except DeclarationError as error:
        raise InvalidValue(str(error)) from None
    declared = workflow if isinstance(workflow, Workflow) else core.app and core.app.workflows.get(name)
    if declared and (known := declared.events.get(event)) is not None:
        known.codec.from_json({"value": parse_json(dump_arguments(value))})
    return Call.named(name, messages.EVENT, id, {"name": event, "value": value})


def _cancel(force: bool) -> bytes:
    return messages.named(messages.CANCEL, {"force": True} if force else None)


def _break(entity: str, key: str, status: bytes) -> tuple[str, str, bytes] | None:
    """The holder's workflow decides, so that a transaction is never half undone."""
    if (holder := EntityStatus.from_json(replies.parse(status)).locked_by) is None:
        return None
    arguments = {"run": holder.run, "step": holder.step, "entity": entity, "key": key}
    return holder.workflow, holder.id, messages.named(messages.BREAK, arguments)
