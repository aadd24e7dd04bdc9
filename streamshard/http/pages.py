"""The dashboard's files. Only those that ship in the package have a route."""

from importlib.resources import files
from pathlib import PurePath

from streamshard.http.application import Route
from streamshard.http.exchange import ALWAYS, Request, Response

# Trusted Types with no policy make the browser refuse any text as markup.
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = (
    (b"content-security-policy", _POLICY),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    *ALWAYS,
)
_TYPES = {".html": b"text/html", ".css": b"text/css", ".js": b"text/javascript", ".svg": b"image/svg+xml"}


def page_routes() -> list[Route]:
    return [
        _route(file.name, file.read_bytes())
        for file in files("streamshard.http").joinpath("dashboard").iterdir()
        if PurePath(file.name).suffix in _TYPES
    ]


def _route(name: str, content: bytes) -> Route:
    content_type = _TYPES[PurePath(name).suffix] + b"; charset=utf-8"
    response = Response(content, 200, ((b"content-type", content_type), *_HEADERS))

    async def serve(_: Request) -> Response:
        return response

    return Route("GET", "/" if name == "index.html" else f"/dashboard/{name}", serve, kind="page")
