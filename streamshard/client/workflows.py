"""What the blocking client can do with workflows and locks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any, TypeVar, overload

from streamshard.client import operating, runs
from streamshard.client import workflow_requests as requests
from streamshard.client.core import STATUS, EntityRef, name_of
from streamshard.client.link import Link
from streamshard.client.status import (
    EntityStatus,
    HeldLock,
    StepStatus,
    WorkflowStart,
    WorkflowStatus,
    WorkflowSummary,
)
from streamshard.client.workflow_requests import TIMEOUT_S, Broken, WorkflowRef
from streamshard.model.call import Call
from streamshard.model.durations import Duration
from streamshard.model.event import Event
from streamshard.model.workflow import Workflow
from streamshard.wire import replies
from streamshard.wire.options import Options

T = TypeVar("T")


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
        name = requests.any_name(of)
        return requests.parse_status(
            self._link.core, name, key, self.request(name, key, STATUS, None, timeout)
        )

    @overload
    def result(self, workflow: Workflow[..., T], id: str, *, timeout: Duration = ...) -> T: ...

    @overload
    def result(self, workflow: str, id: str, *, timeout: Duration = ...) -> Any: ...

    def result(self, workflow: WorkflowRef, id: str, *, timeout: Duration = TIMEOUT_S) -> Any:
        """Waits for its end, and returns its result or raises its error. Raises `NoSuchWorkflow`."""
        core = self._link.core
        reply = self.request(requests.checked_name(core, workflow), id, requests.RESULT, None, timeout)
        return core.result(requests.signature_of(workflow), reply)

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
        self.send(
            requests.event_call(self._link.core, workflow, id, event, value), id=event_id, timeout=timeout
        )

    def cancel(
        self, workflow: WorkflowRef, id: str, *, force: bool = False, timeout: Duration = TIMEOUT_S
    ) -> bool:
        """Returns whether it was running. With `force` it ends at once, and none of its code runs."""
        return bool(self._ask(workflow, id, requests.cancel(force), timeout))

    def start_workflow(self, call: Call[Any], *, timeout: Duration = TIMEOUT_S) -> WorkflowStart:
        """Like `send`, but waits for a region to say whether it began a run or met one, and in what state."""
        value = requests.reported_start(self._link.core, call)
        return WorkflowStart(**replies.parse(self.request(call.type_name, call.key, value, None, timeout)))

    def retry(
        self, workflow: WorkflowRef, id: str, *, from_step: int | None = None, timeout: Duration = TIMEOUT_S
    ) -> bool:
        """Has a failed run go on. False if it has not failed. Raises `CannotRetry` if that is not safe."""
        return bool(self._ask(workflow, id, requests.retry(from_step), timeout))

    def delete(
        self, of: EntityRef | WorkflowRef, key: str, *, by: str | None = None, timeout: Duration = TIMEOUT_S
    ) -> bool:
        """Deletes an entity, or removes an ended run and frees its id. False if there is none."""
        name, value = operating.deletion(self._link.core, of, by)
        return bool(replies.parse(self.request(name, key, value, None, timeout)))

    def accept(self, workflow: WorkflowRef, id: str, *, timeout: Duration = TIMEOUT_S) -> bool:
        """Lets a run go on whose replay gives its steps other arguments. False if it is not suspended."""
        return bool(self._ask(workflow, id, requests.ACCEPT, timeout))

    def history(
        self, workflow: WorkflowRef, id: str, *, timeout: Duration = TIMEOUT_S
    ) -> Iterator[StepStatus]:
        """Every step of a run, where `status` has the latest."""
        first = 0
        while page := requests.parse_steps(self._ask(workflow, id, requests.history(first), timeout)):
            yield from page
            first += len(page)

    def workflows(
        self,
        workflow: WorkflowRef | None = None,
        *,
        state: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> Iterator[WorkflowSummary]:
        """Runs by name and id, after the id `after`. `since` and `until` bound their last change."""
        query = runs.Query.of(workflow is not None, state, since, until, after, limit)
        name = None if workflow is None else requests.checked_name(self._link.core, workflow)
        return islice(self._runs(name, query), limit)

    def locks(self) -> Iterator[HeldLock]:
        """Every entity that is locked, and by whom. It needs no region."""
        return self._listed(runs.locks(self._link))

    def break_lock(self, entity: EntityRef, key: str, *, timeout: Duration = TIMEOUT_S) -> Broken:
        """Cancels the holder, releases all its locks and undoes its transaction, unless that is decided."""
        name = name_of(entity)
        self._link.core.role_of_entity(name)
        if (
            message := requests.break_lock(name, key, self.request(name, key, STATUS, None, timeout))
        ) is None:
            return "free"
        outcome: Broken = replies.parse(self.request(*message, None, timeout))
        return outcome

    def _listed(self, rows: Iterator[T]) -> Iterator[T]:
        # This frame keeps the client, and so its connection, for as long as the listing runs.
        yield from rows

    def _runs(self, name: str | None, query: runs.Query) -> Iterator[WorkflowSummary]:
        pagers = runs.pagers(self._link, name, query)
        if pagers is None:
            yield from runs.stored_runs(self._link, name, query.selection, (name or "", query.after))
        for pager in pagers or ():
            while questions := pager.questions():
                try:
                    answers = [
                        self.request(pager.name, *each, None, runs.PAGE_TIMEOUT_S) for each in questions
                    ]
                except TimeoutError:  # A region has died, or is still restoring.
                    yield from runs.stored_runs(self._link, name, query.selection, (pager.name, pager.after))
                    return
                yield from pager.rows(answers)

    def _ask(self, workflow: WorkflowRef, id: str, value: bytes, timeout: Duration) -> Any:
        return replies.parse(
            self.request(requests.checked_name(self._link.core, workflow), id, value, None, timeout)
        )
