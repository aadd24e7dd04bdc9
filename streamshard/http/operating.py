"""Routes that pause and resume the app, repair or erase an entity, and measure what is busiest."""

from collections import deque
from dataclasses import asdict
from typing import Annotated, Any, TypeVar

import msgspec

from streamshard.client import AsyncClient
from streamshard.client.operating import Erasure, Repaired, RepairRecord
from streamshard.codec import parse_json
from streamshard.errors import InvalidData, RepairConflict
from streamshard.http import messages
from streamshard.http.application import Route
from streamshard.http.described import Described
from streamshard.http.exchange import HttpError, Request, Response, bad_request, not_found
from streamshard.model.app import App
from streamshard.model.entity_type import EntityType
from streamshard.model.repairs import values_of
from streamshard.wire.pauses import Hold
from streamshard.wire.top import Top

T = TypeVar("T")

_SHOWN = 100
_MOST_WAITING = 8
"""Each such request holds a thread."""


class Actor(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    by: Annotated[str, msgspec.Meta(min_length=1, max_length=200)] = "http"
    """Who to record."""


class PauseRequest(Actor):
    type: Annotated[str, msgspec.Meta(min_length=1)] | None = None


class RepairRequest(Actor):
    fields: dict[str, Any]
    expect: dict[str, Any] | None = None


class Paused(msgspec.Struct):
    paused: list[Hold]


class Deleted(msgspec.Struct):
    deleted: bool


class Repairs(msgspec.Struct):
    repairs: list[RepairRecord]


_ENTITY = "/v1/repairs/{type}/{key}"

DESCRIBED = [
    Described("pause", "/v1/pause", "Pause the app, or one type.", Paused, PauseRequest, messages.WAITING),
    Described("resume", "/v1/resume", "Resume one type, or all.", Paused, PauseRequest, messages.WAITING),
    Described(
        "top", "/v1/top", "Measure the busiest keys and operations.", Top, None, ("seconds", "top.limit")
    ),
    Described("repairs", _ENTITY, f"Read the latest {_SHOWN} records of an entity's repairs.", Repairs),
    Described(
        *("repair", f"{_ENTITY}/set", "Set fields, if those of `expect` have their values."),
        *(Repaired, RepairRequest, messages.WAITING),
    ),
    Described("delete", f"{_ENTITY}/delete", "Delete an entity.", Deleted, Actor, messages.WAITING),
    Described(
        "erase", f"{_ENTITY}/erase", "Delete all that is held of it.", Erasure, Actor, messages.WAITING
    ),
]


class Operating:
    def __init__(self, app: App, client: AsyncClient) -> None:
        self._types = app.entities
        self._client = client
        self._waiting = 0

    def routes(self) -> list[Route]:
        return [
            self._bounded(route)
            for route in (
                Route("POST", "/v1/pause", self._pause, messages.WAITING),
                Route("POST", "/v1/resume", self._resume, messages.WAITING),
                Route("GET", "/v1/top", self._top, ("seconds", "limit")),
                Route("GET", _ENTITY, self._repairs),
            )
        ] + [
            Route("POST", f"{_ENTITY}/set", self._set, messages.WAITING),
            Route("POST", f"{_ENTITY}/delete", self._delete, messages.WAITING),
            Route("POST", f"{_ENTITY}/erase", self._erase, messages.WAITING),
        ]

    def _bounded(self, route: Route) -> Route:
        async def handle(request: Request) -> Response:
            if self._waiting >= _MOST_WAITING:
                raise HttpError(503, "Overloaded", "Too many requests like this one are in progress.")
            self._waiting += 1
            try:
                return await route.handler(request)
            finally:
                self._waiting -= 1

        return Route(route.method, route.path, handle, route.parameters)

    async def _pause(self, request: Request) -> Response:
        body, timeout = _body(request, PauseRequest), messages.timeout_of(request)
        return _response(Paused(await self._client.pause(body.type, by=body.by, timeout=timeout)))

    async def _resume(self, request: Request) -> Response:
        body, timeout = _body(request, PauseRequest), messages.timeout_of(request)
        return _response(Paused(await self._client.resume(body.type, by=body.by, timeout=timeout)))

    async def _top(self, request: Request) -> Response:
        try:
            seconds, limit = float(request.query.get("seconds", 2)), int(request.query.get("limit", 20))
        except ValueError:
            raise bad_request("seconds and limit must be numbers.") from None
        return _response(await self._client.top(seconds, limit=limit))

    async def _repairs(self, request: Request) -> Response:
        latest: deque[RepairRecord] = deque(maxlen=_SHOWN)
        async for record in self._client.repairs(self._type(request).name, request.names[1]):
            latest.append(record)
        return _response(Repairs(list(latest)))

    async def _set(self, request: Request) -> Response:
        declared, body = self._type(request), _body(request, RepairRequest)
        values_of(declared.state, body.fields)
        values_of(declared.state, body.expect or {}, is_expected=True)
        options, timeout = messages.options_of(request), messages.timeout_of(request)
        try:
            done = await self._client.repair(
                *(declared.name, request.names[1], body.fields),
                expect=body.expect,
                by=body.by,
                id=options.id if options else None,
                timeout=timeout,
            )
        except RepairConflict as conflict:
            raise HttpError(409, "RepairConflict", conflict.message) from None
        return _response(asdict(done))

    async def _delete(self, request: Request) -> Response:
        name, by, timeout = self._type(request).name, _body(request, Actor).by, messages.timeout_of(request)
        return _response(Deleted(await self._client.delete(name, request.names[1], by=by, timeout=timeout)))

    async def _erase(self, request: Request) -> Response:
        name, by, timeout = self._type(request).name, _body(request, Actor).by, messages.timeout_of(request)
        return _response(await self._client.erase(name, request.names[1], by=by, timeout=timeout))

    def _type(self, request: Request) -> EntityType:
        if (declared := self._types.get(request.names[0])) is None:
            raise not_found("entity type", request.names[0], self._types)
        return declared


def _body(request: Request, cls: type[T]) -> T:
    try:
        return msgspec.convert(parse_json(request.body or b"{}"), cls)
    except (InvalidData, msgspec.ValidationError) as error:
        raise bad_request(f"The body does not fit: {error}") from None


def _response(value: Any) -> Response:
    return Response(msgspec.json.encode(value, enc_hook=float))
