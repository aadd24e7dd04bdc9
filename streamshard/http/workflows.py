"""Routes that start, read, notify and cancel workflows."""

import heapq
from typing import Any

from streamshard.client import AsyncClient
from streamshard.client.status import WorkflowSummary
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
from streamshard.wire.messages import CANCEL, EVENT, RESULT, STATUS, named

SHOWN = 100


class Workflows:
    def __init__(self, app: App, client: AsyncClient, clock: Clock) -> None:
        self._types = app.workflows
        self._client = client
        self._clock = clock
        self._is_listing = False

    def routes(self) -> list[Route]:
        base = "/v1/workflows/{type}/{id}"
        return [
            Route("POST", base, self._call, messages.WAITING),
            Route("POST", f"{base}/send", self._send, messages.SENDING),
            Route("GET", base, self._status, messages.WAITING),
            Route("GET", f"{base}/result", self._result, messages.WAITING),
            Route("POST", f"{base}/events/{{event}}", self._notify, messages.SENDING),
            Route("POST", f"{base}/cancel", self._cancel, messages.WAITING),
            Route("GET", "/v1/workflows/{type}", self._list, ("state",)),
        ]

    async def _call(self, request: Request) -> Response:
        value = messages.checked_message(self._type(request).decoder, START, request)
        return await messages.response_to(self._client, await self._ask(request, value))

    async def _send(self, request: Request) -> Response:
        return await self._post(
            request, messages.checked_message(self._type(request).decoder, START, request)
        )

    async def _status(self, request: Request) -> Response:
        status = replies.parse(await self._ask(request, named(STATUS)))
        if status["state"] == "absent" and not status["events"]:
            name, id = request.names
            why = "It was never started, or its retention has passed."
            raise HttpError(404, "NoSuchWorkflow", f"There is no {name} with the id {id[:100]!r}. {why}")
        if error := status["error"]:
            status["error"] = {name: error[name] for name in ("type", "message", "properties")}
        return json_response(status)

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

    async def _cancel(self, request: Request) -> Response:
        if parse_json(messages.json_body(request, b"{}")) != {}:
            raise bad_request("cancel takes no arguments.")
        return await messages.response_to(self._client, await self._ask(request, named(CANCEL)))

    async def _list(self, request: Request) -> Response:
        """It scans the engine topic, so one runs at a time."""
        declared = self._type(request)
        if self._is_listing:
            raise HttpError(503, "Overloaded", "Another request is listing workflows.")
        self._is_listing = True
        total = 0
        latest: list[tuple[int, str, WorkflowSummary]] = []
        try:
            async for run in self._client.workflows(declared, state=request.query.get("state")):
                total += 1
                keep = heapq.heappush if len(latest) < SHOWN else heapq.heappushpop
                keep(latest, (run.started_ms or 0, run.id, run))
        finally:
            self._is_listing = False
        rows = [
            {"id": run.id, "state": run.state, "started_ms": run.started_ms, "changed_ms": run.changed_ms}
            for _, _, run in sorted(latest, reverse=True)
        ]
        return json_response({"total": total, "workflows": rows})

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
