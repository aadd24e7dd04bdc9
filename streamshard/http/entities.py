"""Routes that call, signal and read entities."""

from streamshard.client import AsyncClient
from streamshard.clock import Clock
from streamshard.http import messages
from streamshard.http.application import Route
from streamshard.http.exchange import HttpError, Request, Response, json_response, not_found
from streamshard.model.app import App
from streamshard.model.entity_type import EntityType


class Entities:
    def __init__(self, app: App, client: AsyncClient, clock: Clock) -> None:
        self._types = app.own_entities
        self._client = client
        self._clock = clock

    def routes(self) -> list[Route]:
        return [
            Route("POST", "/v1/entities/{type}/{key}/{op}", self._call, messages.WAITING),
            Route("POST", "/v1/entities/{type}/{key}/{op}/send", self._send, messages.SENDING),
            Route("GET", "/v1/entities/{type}/{key}", self._read, messages.WAITING),
            Route("GET", "/v1/entities/{type}/{key}/status", self._status, messages.WAITING),
        ]

    async def _call(self, request: Request) -> Response:
        type_name, key, _ = request.names
        value, options = self._message(request), messages.options_of(request)
        reply = await self._client.request(type_name, key, value, options, messages.timeout_of(request))
        return await messages.response_to(self._client, reply)

    async def _send(self, request: Request) -> Response:
        type_name, key, _ = request.names
        value, options = self._message(request), messages.scheduled_options(request, self._clock)
        await self._client.post(type_name, key, value, options, messages.timeout_of(request))
        return messages.ACCEPTED

    async def _read(self, request: Request) -> Response:
        declared, key = self._type(request), request.names[1]
        state = await self._client.read(declared.name, key, timeout=messages.timeout_of(request))
        if state is None:
            raise HttpError(404, "NoSuchEntity", f"{declared.name} {key[:100]!r} does not exist.")
        return json_response({"key": key, "state": state})

    async def _status(self, request: Request) -> Response:
        declared, key = self._type(request), request.names[1]
        return json_response(
            await self._client.status(declared.name, key, timeout=messages.timeout_of(request))
        )

    def _type(self, request: Request) -> EntityType:
        if (declared := self._types.get(request.names[0])) is None:
            raise not_found("entity type", request.names[0], self._types)
        return declared

    def _message(self, request: Request) -> bytes:
        declared, operation = self._type(request), request.names[2]
        if operation not in declared.by_any_name:
            raise not_found(f"operation of {declared.name}", operation, declared.operations)
        return messages.checked_message(declared.decoder, operation, request)
