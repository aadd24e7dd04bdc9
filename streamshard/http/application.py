"""The ASGI application: guards, routing and limits.

It routes on the path as it was sent, so `%2F` in a key is never taken for a separator.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from streamshard.http.exchange import Handler, HttpError, Request, Response, decode_segment, parse_query
from streamshard.http.failures import interrupted, response_for
from streamshard.http.guards import Guards, check_content_type
from streamshard.settings import Settings

Receive: TypeAlias = Callable[[], Awaitable[Mapping[str, Any]]]
Send: TypeAlias = Callable[[Any], Awaitable[None]]

_HELD_BYTES = 128 << 20
_NO_QUERY: Mapping[str, str] = {}


@dataclass(frozen=True, slots=True)
class Route:
    method: Literal["GET", "POST"]
    path: str
    """A part in braces is variable."""
    handler: Handler
    parameters: tuple[str, ...] = ()
    kind: Literal["api", "metrics", "probe", "page"] = "api"
    """Probes and pages need no token. Only the API is shed under load."""


class Application:
    def __init__(self, routes: Iterable[Route], guards: Guards, settings: Settings) -> None:
        self.is_stopping = False
        self._router = _Router(routes)
        self._guards = guards
        self._max_body_bytes = settings.http_body_bytes
        self._max_held_bytes = max(_HELD_BYTES, settings.http_body_bytes)
        self._max_requests = settings.http_max_requests
        self._requests = self._held_bytes = 0

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        try:
            response = await self._serve(scope, receive)
        except Exception as error:
            response = response_for(interrupted(error) if self.is_stopping else error)
        headers = (*response.headers, (b"content-length", b"%d" % len(response.body)))
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})

    async def _serve(self, scope: Mapping[str, Any], receive: Receive) -> Response:
        headers = dict(scope["headers"])
        route, names = self._router.find(scope["method"], scope["raw_path"])
        self._guards.check_site(headers, is_page=route.kind == "page")
        if route.kind in ("page", "probe"):
            return await route.handler(Request(names, _NO_QUERY, headers, b""))
        self._guards.check_token(headers)
        query = parse_query(text, route.parameters) if (text := scope["query_string"]) else _NO_QUERY
        request = Request(names, query, headers, b"")
        if route.kind == "metrics":
            return await route.handler(request)
        if route.method == "POST":
            check_content_type(headers)
        # A body of unknown length is counted as the largest that it may be.
        size = self._max_body_bytes if b"transfer-encoding" in headers else self._declared_size(headers)
        if self._requests >= self._max_requests or self._held_bytes + size > self._max_held_bytes:
            raise HttpError(503, "Overloaded", "Too many requests are in progress. This one was not sent.")
        self._requests += 1
        self._held_bytes += size
        try:
            if size:
                request.body = await self._read(receive)
            if self.is_stopping:
                raise HttpError(503, "Unavailable", "The server is stopping. This request was not sent.")
            return await route.handler(request)
        finally:
            self._requests -= 1
            self._held_bytes -= size

    def _declared_size(self, headers: Mapping[bytes, bytes]) -> int:
        if (size := int(headers.get(b"content-length", 0))) > self._max_body_bytes:
            raise self._too_large()
        return size

    async def _read(self, receive: Receive) -> bytes:
        parts, size = [], 0
        while True:
            message = await receive()
            if message["type"] != "http.request":
                raise HttpError(400, "BadRequest", "The connection closed before the body was complete.")
            parts.append(message["body"])
            if (size := size + len(parts[-1])) > self._max_body_bytes:
                raise self._too_large()
            if not message["more_body"]:
                return b"".join(parts)

    def _too_large(self) -> HttpError:
        return HttpError(413, "TooLarge", f"The body is over the limit of {self._max_body_bytes:,} bytes.")


class _Router:
    """Routes with as many parts are tried in the order given, so the hottest goes first."""

    def __init__(self, routes: Iterable[Route]) -> None:
        self._by_length: dict[int, list[tuple[Route, list[tuple[int, bytes]], list[int]]]] = {}
        for route in routes:
            parts = route.path.encode().split(b"/")
            variable = [index for index, part in enumerate(parts) if part.startswith(b"{")]
            fixed = [(index, part) for index, part in enumerate(parts) if index and index not in variable]
            self._by_length.setdefault(len(parts), []).append((route, fixed, variable))

    def find(self, method: str, path: bytes) -> tuple[Route, list[str]]:
        parts, allowed = path.split(b"/"), []
        for route, fixed, variable in self._by_length.get(len(parts), ()):
            for index, part in fixed:
                if parts[index] != part:
                    break
            else:
                if route.method == method or (route.method, method) == ("GET", "HEAD"):
                    return route, [decode_segment(parts[index]) for index in variable]
                allowed.append(route.method)
        if allowed:
            methods = ", ".join(sorted(set(allowed)))
            message = f"This path takes {methods}, not {method}. In a key, write / as %2F."
            raise HttpError(405, "MethodNotAllowed", message, ((b"allow", methods.encode()),))
        raise HttpError(
            404, "NotFound", "There is no such path; /openapi.json lists them. In a key, write / as %2F."
        )
