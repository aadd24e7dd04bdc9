"""Routes that start, read, notify, cancel, retry and delete workflows."""

import asyncio
import heapq
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from streamshard.client import AsyncClient
from streamshard.client.status import LockHolder, WorkflowSummary
from streamshard.clock import Clock
from streamshard.codec import dump_json, parse_json
from streamshard.errors import DeclarationError, InvalidData
from streamshard.http import messages
from streamshard.http.application import Route
from streamshard.http.exchange import HttpError, Request, Response, bad_request, json_response, not_found
from streamshard.model.app import App
from streamshard.model.names import check_name
from streamshard.model.workflow import START, Workflow
from streamshard.wire import replies
from streamshard.wire.messages import ACCEPT, CANCEL, DELETE, EVENT, HISTORY, RESULT, RETRY, STATUS, named
from streamshard.wire.messages import START as REPORTED_START

SHOWN = 100
MOST_SHOWN = 1_000
_MOST_LISTINGS = 4
_HOLDER_TIMEOUT_S = 1.0


@dataclass
class Holder:
    workflow: str
    id: str


@dataclass
class RunLock:
    entity: str
    key: str
    held: bool
    holder: Holder | None
    answered: bool
    """Otherwise its holder is unknown."""


@dataclass
class RunLocks:
    locks: list[RunLock]


class Workflows:
    def __init__(self, app: App, client: AsyncClient, clock: Clock) -> None:
        self._types = app.workflows
        self._client = client
        self._clock = clock
        self._listings = asyncio.Semaphore(_MOST_LISTINGS)

    def routes(self) -> list[Route]:
        base = "/v1/workflows/{type}/{id}"
        return [
            Route("POST", base, self._call, messages.WAITING),
            Route("POST", f"{base}/send", self._send, messages.SENDING),
            Route("GET", base, self._status, (*messages.WAITING, "traceback")),
            Route("GET", f"{base}/locks", self._locks, messages.WAITING),
            Route("GET", f"{base}/result", self._result, messages.WAITING),
            Route("POST", f"{base}/events/{{event}}", self._notify, messages.SENDING),
            Route("POST", f"{base}/cancel", self._cancel, messages.WAITING),
            Route("POST", f"{base}/start", self._start, messages.WAITING),
            Route("POST", f"{base}/retry", self._retry, messages.WAITING),
            Route("POST", f"{base}/accept", self._accept, messages.WAITING),
            Route("POST", f"{base}/delete", self._delete, messages.WAITING),
            Route("GET", f"{base}/history", self._history, (*messages.WAITING, "first")),
            Route("GET", "/v1/workflows/{type}", self._list, ("state", "since", "until", "after", "limit")),
        ]

    async def _call(self, request: Request) -> Response:
        value = messages.checked_message(self._type(request).decoder, START, request)
        return await messages.response_to(self._client, await self._ask(request, value))

    async def _send(self, request: Request) -> Response:
        return await self._post(
            request, messages.checked_message(self._type(request).decoder, START, request)
        )

    async def _status(self, request: Request) -> Response:
        parts = ("type", "message", "properties", *["traceback"] * request.flag("traceback"))
        status = await self._described(request)
        if error := status["error"]:
            status["error"] = {name: error[name] for name in parts}
        return json_response(status)

    async def _locks(self, request: Request) -> Response:
        """Only an entity knows who has its lock. One that does not answer soon is left unknown."""
        status, timeout_s = (
            await self._described(request),
            min(messages.timeout_of(request), _HOLDER_TIMEOUT_S),
        )
        own = LockHolder(request.names[0], request.names[1])

        async def look_up(entity: str, key: str, held: bool) -> RunLock:
            if held:
                return RunLock(entity, key, True, Holder(own.workflow, own.id), True)
            try:
                holder = (await self._client.status(entity, key, timeout=timeout_s)).locked_by
            except TimeoutError:
                return RunLock(entity, key, False, None, False)
            return RunLock(entity, key, holder == own, holder and Holder(holder.workflow, holder.id), True)

        return json_response(RunLocks(await asyncio.gather(*(look_up(**each) for each in status["locks"]))))

    async def _described(self, request: Request) -> Any:
        status = replies.parse(await self._ask(request, named(STATUS)))
        if status["state"] == "absent" and not status["events"]:
            name, id = request.names
            why = "It was never started, or its retention has passed."
            raise HttpError(404, "NoSuchWorkflow", f"There is no {name} with the id {id[:100]!r}. {why}")
        return status

    async def _result(self, request: Request) -> Response:
        return await messages.response_to(self._client, await self._ask(request, named(RESULT)))

    async def _notify(self, request: Request) -> Response:
        name, body = request.names[2], messages.json_body(request, b"null")
        declared = self._type(request).events.get(name)
        try:
            check_name(name[:200], "The event's name")
            value = parse_json(body)
        except (DeclarationError, InvalidData) as error:
            raise bad_request(str(error)) from None
        if declared is not None:
            declared.codec.from_json({"value": value})
        message = b'{"op":%b,"args":{"name":%b,"value":%b}}' % (dump_json(EVENT), dump_json(name), body)
        return await self._post(request, message)

    async def _start(self, request: Request) -> Response:
        messages.checked_message(self._type(request).decoder, START, request)
        value = b'{"op":%b,"args":{"args":%b}}' % (
            dump_json(REPORTED_START),
            messages.json_body(request, b"{}"),
        )
        return await messages.response_to(self._client, await self._ask(request, value))

    async def _cancel(self, request: Request) -> Response:
        return await self._order(request, CANCEL)

    async def _accept(self, request: Request) -> Response:
        return await self._order(request, ACCEPT)

    async def _delete(self, request: Request) -> Response:
        return await self._order(request, DELETE)

    async def _retry(self, request: Request) -> Response:
        match given := parse_json(messages.json_body(request, b"{}")):
            case {"from_step": int(step), **rest} if not rest and step >= 0 and type(step) is int:
                return await messages.response_to(self._client, await self._ask(request, named(RETRY, given)))
        if given != {}:
            raise bad_request('retry takes nothing, or the number of a step: {"from_step": 3}.')
        return await self._order(request, RETRY)

    async def _history(self, request: Request) -> Response:
        first = request.number("first", 0, 0, 2**31)
        return await messages.response_to(
            self._client, await self._ask(request, named(HISTORY, {"first": first}))
        )

    async def _list(self, request: Request) -> Response:
        """Without a region it reads the engine topic, so only a few run at a time."""
        declared, query = self._type(request), request.query
        limit = request.number("limit", SHOWN, 1, MOST_SHOWN)
        is_paged = "limit" in query or "after" in query
        if self._listings.locked():
            raise HttpError(503, "Overloaded", "Other requests are listing workflows.")
        async with self._listings:
            listing = self._client.workflows(
                declared,
                state=query.get("state"),
                since=_time(request, "since"),
                until=_time(request, "until"),
                after=query.get("after"),
                limit=limit + 1 if is_paged else None,
            )
            if not is_paged:
                return json_response(await _latest(listing))
            runs = [run async for run in listing]
        following = runs[limit - 1].id if len(runs) > limit else None
        return json_response({"workflows": list(map(_row, runs[:limit])), "next": following})

    async def _order(self, request: Request, operation: str) -> Response:
        if parse_json(messages.json_body(request, b"{}")) != {}:
            raise bad_request(f"{operation[1:]} takes no arguments.")
        return await messages.response_to(self._client, await self._ask(request, named(operation)))

    async def _ask(self, request: Request, value: bytes) -> bytes:
        name, options = self._type(request).name, messages.options_of(request)
        return await self._client.request(
            name, request.names[1], value, options, messages.timeout_of(request)
        )

    async def _post(self, request: Request, value: bytes) -> Response:
        name, id = request.names[:2]
        options = messages.scheduled_options(request, self._clock)
        await self._client.post(name, id, value, options, messages.timeout_of(request))
        return messages.ACCEPTED

    def _type(self, request: Request) -> Workflow[..., Any]:
        if (declared := self._types.get(request.names[0])) is None:
            raise not_found("workflow", request.names[0], self._types)
        return declared


async def _latest(listing: AsyncIterator[WorkflowSummary]) -> dict[str, Any]:
    total = 0
    latest: list[tuple[int, str, WorkflowSummary]] = []
    async for run in listing:
        total += 1
        keep = heapq.heappush if len(latest) < SHOWN else heapq.heappushpop
        keep(latest, (run.started_ms or 0, run.id, run))
    return {"total": total, "workflows": [_row(run) for _, _, run in sorted(latest, reverse=True)]}


def _row(run: WorkflowSummary) -> dict[str, Any]:
    return {
        "id": run.id,
        "state": run.state,
        "kept": run.kept,
        "started_ms": run.started_ms,
        "changed_ms": run.changed_ms,
        "suspended": run.suspended,
        "error": run.error and {"type": run.error.type, "message": run.error.message},
    }


def _time(request: Request, name: str) -> datetime | None:
    return messages.time_of(request, name) if name in request.query else None
