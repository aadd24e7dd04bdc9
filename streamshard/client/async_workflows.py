"""What the async client can do with workflows and locks."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from datetime import datetime
from typing import Any, TypeVar, overload

from streamshard.client import operating, runs
from streamshard.client import workflow_requests as requests
from streamshard.client.core import STATUS, Core, EntityRef, name_of
from streamshard.client.link import Link
from streamshard.client.status import (
    EntityStatus,
    HeldLock,
    StepStatus,
    WorkflowStart,
    WorkflowStatus,
    WorkflowSummary,
)
from streamshard.client.threaded_rows import read_on_thread
from streamshard.client.workflow_requests import TIMEOUT_S, Broken, WorkflowRef
from streamshard.model.call import Call
from streamshard.model.durations import Duration
from streamshard.model.event import Event
from streamshard.model.workflow import Workflow
from streamshard.wire import replies
from streamshard.wire.options import Options

T = TypeVar("T")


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
        name = requests.any_name(of)
        reply = await self.request(name, key, STATUS, None, timeout)
        return requests.parse_status(await self._knowing(of), name, key, reply)

    @overload
    async def result(self, workflow: Workflow[..., T], id: str, *, timeout: Duration = ...) -> T: ...

    @overload
    async def result(self, workflow: str, id: str, *, timeout: Duration = ...) -> Any: ...

    async def result(self, workflow: WorkflowRef, id: str, *, timeout: Duration = TIMEOUT_S) -> Any:
        """Waits for its end, and returns its result or raises its error. Raises `NoSuchWorkflow`."""
        core = await self._knowing(workflow)
        reply = await self.request(requests.checked_name(core, workflow), id, requests.RESULT, None, timeout)
        if not core.can_decode(reply):
            return await asyncio.to_thread(core.result, requests.signature_of(workflow), reply)
        return core.result(requests.signature_of(workflow), reply)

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
        call = requests.event_call(await self._knowing(workflow), workflow, id, event, value)
        await self.send(call, id=event_id, timeout=timeout)

    async def cancel(
        self, workflow: WorkflowRef, id: str, *, force: bool = False, timeout: Duration = TIMEOUT_S
    ) -> bool:
        """Returns whether it was running. With `force` it ends at once, and none of its code runs."""
        return bool(await self._ask(workflow, id, requests.cancel(force), timeout))

    async def start_workflow(self, call: Call[Any], *, timeout: Duration = TIMEOUT_S) -> WorkflowStart:
        """Like `send`, but waits for a region to say whether it began a run or met one, and in what state."""
        value = requests.reported_start(await self._knowing(getattr(call, "type_name", "")), call)
        return WorkflowStart(**await self._ask(call.type_name, call.key, value, timeout))

    async def retry(
        self, workflow: WorkflowRef, id: str, *, from_step: int | None = None, timeout: Duration = TIMEOUT_S
    ) -> bool:
        """Has a failed run go on. False if it has not failed. Raises `CannotRetry` if that is not safe."""
        return bool(await self._ask(workflow, id, requests.retry(from_step), timeout))

    async def delete(
        self, of: EntityRef | WorkflowRef, key: str, *, by: str | None = None, timeout: Duration = TIMEOUT_S
    ) -> bool:
        """Deletes an entity, or removes an ended run and frees its id. False if there is none."""
        name, value = await asyncio.to_thread(operating.deletion, (await self._open_link()).core, of, by)
        return bool(replies.parse(await self.request(name, key, value, None, timeout)))

    async def accept(self, workflow: WorkflowRef, id: str, *, timeout: Duration = TIMEOUT_S) -> bool:
        """Lets a run go on whose replay gives its steps other arguments. False if it is not suspended."""
        return bool(await self._ask(workflow, id, requests.ACCEPT, timeout))

    async def history(
        self, workflow: WorkflowRef, id: str, *, timeout: Duration = TIMEOUT_S
    ) -> AsyncIterator[StepStatus]:
        """Every step of a run, where `status` has the latest, for `async for`."""
        first = 0
        while page := requests.parse_steps(await self._ask(workflow, id, requests.history(first), timeout)):
            for step in page:
                yield step
            first += len(page)

    async def workflows(
        self,
        workflow: WorkflowRef | None = None,
        *,
        state: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[WorkflowSummary]:
        """Runs by name and id, after the id `after`. `since` and `until` bound their last change."""
        query = runs.Query.of(workflow is not None, state, since, until, after, limit)
        name = None if workflow is None else requests.checked_name(await self._knowing(workflow), workflow)
        count = 0
        async with aclosing(self._runs(await self._open_link(), name, query)) as rows:
            async for row in rows:
                yield row
                if (count := count + 1) == limit:
                    return

    async def locks(self) -> AsyncIterator[HeldLock]:
        """Every entity that is locked, and by whom, for `async for`."""
        async for row in read_on_thread(runs.locks(await self._open_link())):
            yield row

    async def break_lock(self, entity: EntityRef, key: str, *, timeout: Duration = TIMEOUT_S) -> Broken:
        """Cancels the holder, releases all its locks and undoes its transaction, unless that is decided."""
        name = name_of(entity)
        (await self._knowing(name)).role_of_entity(name)
        if (
            message := requests.break_lock(name, key, await self.request(name, key, STATUS, None, timeout))
        ) is None:
            return "free"
        outcome: Broken = replies.parse(await self.request(*message, None, timeout))
        return outcome

    async def _runs(
        self, link: Link, name: str | None, query: runs.Query
    ) -> AsyncGenerator[WorkflowSummary, None]:
        pagers = await asyncio.to_thread(runs.pagers, link, name, query)
        place = (name or "", query.after)
        with suppress(TimeoutError):  # A region has died, or is still restoring.
            for pager in pagers or ():
                while questions := pager.questions():
                    place = (pager.name, pager.after)
                    asked = (self.request(pager.name, *each, None, runs.PAGE_TIMEOUT_S) for each in questions)
                    for row in pager.rows(await asyncio.gather(*asked)):
                        yield row
            if pagers is not None:
                return
        async for row in read_on_thread(runs.stored_runs(link, name, query.selection, place)):
            yield row

    async def _ask(self, workflow: WorkflowRef, id: str, value: bytes, timeout: Duration) -> Any:
        name = requests.checked_name(await self._knowing(workflow), workflow)
        return replies.parse(await self.request(name, id, value, None, timeout))

    async def _knowing(self, of: EntityRef | WorkflowRef) -> Core:
        core, name = (await self._open_link()).core, requests.any_name(of)
        if not core.is_ready(name):
            await asyncio.to_thread(core.make_ready, name)
        return core
