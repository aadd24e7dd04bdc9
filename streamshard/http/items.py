"""The route that pages through a collection."""

from typing import Any

from streamshard.client import AsyncClient
from streamshard.client.items import key_in
from streamshard.http import messages
from streamshard.http.application import Route
from streamshard.http.exchange import Request, Response, json_response, not_found
from streamshard.model.app import App

DEFAULT_LIMIT = 100
MOST_LIMIT = 1_000
_PARAMETERS = ("start", "stop", "reverse", "limit")


def route(app: App, client: AsyncClient) -> Route:
    async def serve(request: Request) -> Response:
        (type_name, key, field), query = request.names, request.query
        if (declared := app.own_entities.get(type_name)) is None:
            raise not_found("entity type", type_name, app.own_entities)
        if (collection := declared.state.collections.get(field)) is None:
            raise not_found(f"collection of {type_name}", field, declared.state.collections)
        shape = collection.items.key_shape
        start, stop = (
            key_in(_with_plus(query[name], shape.kind), shape, f"The parameter {name}")
            if name in query
            else None
            for name in ("start", "stop")
        )
        limit, reverse = request.number("limit", DEFAULT_LIMIT, 1, MOST_LIMIT), request.flag("reverse")
        timeout_s = messages.timeout_of(request)
        pairs = await client.items(
            type_name, key, field, start=start, stop=stop, reverse=reverse, limit=limit + 1, timeout=timeout_s
        )
        following: dict[str, Any] | None = None
        if len(pairs) > limit:
            following = {"stop": pairs[limit - 1][0]} if reverse else {"start": pairs[limit][0]}
        found = [{"key": each, "value": value} for each, value in pairs[:limit]]
        return json_response({"items": found, "next": following})

    return Route("GET", "/v1/entities/{type}/{key}/items/{field}", serve, (*_PARAMETERS, *messages.WAITING))


def _with_plus(text: str, kind: str) -> str:
    """An unescaped plus sign arrives as a space."""
    return text[:11] + text[11:].replace(" ", "+") if kind == "datetime" else text
