"""The route that pages through a key's open windows."""

from streamshard.client import AsyncClient
from streamshard.http import messages
from streamshard.http.application import Route
from streamshard.http.exchange import HttpError, Request, Response, json_response, not_found
from streamshard.model.app import App

DEFAULT_LIMIT = 100
MOST_LIMIT = 1_000


def route(app: App, client: AsyncClient) -> Route:
    async def serve(request: Request) -> Response:
        type_name, key = request.names
        if (declared := app.own_entities.get(type_name)) is None:
            raise not_found("entity type", type_name, app.own_entities)
        if declared.window is None:
            raise HttpError(404, "NotFound", f"{type_name} has no windows.")
        limit = request.number("limit", DEFAULT_LIMIT, 1, MOST_LIMIT)
        since = messages.time_of(request, "start").timestamp() if "start" in request.query else None
        pairs = await client.windows(declared.cls, key, timeout=messages.timeout_of(request))
        later = [pair for pair in pairs if since is None or pair[0].start.timestamp() >= since]
        found = [
            {"start": window.start, "end": window.end, "state": declared.state.to_json(state)}
            for window, state in later[:limit]
        ]
        following = {"start": later[limit][0].start} if len(later) > limit else None
        return json_response({"windows": found, "next": following, "total": len(pairs)})

    parameters = ("start", "limit", *messages.WAITING)
    return Route("GET", "/v1/entities/{type}/{key}/windows", serve, parameters)
