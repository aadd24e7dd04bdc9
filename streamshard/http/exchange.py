"""Requests and responses, as the routes see them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, unquote_to_bytes

from streamshard.codec import dump_json
from streamshard.config.fields import suggestion

HeaderList: TypeAlias = tuple[tuple[bytes, bytes], ...]

ALWAYS: HeaderList = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))
JSON: HeaderList = ((b"content-type", b"application/json"), *ALWAYS)


@dataclass(slots=True)
class Response:
    body: bytes
    status: int = 200
    headers: HeaderList = JSON


class HttpError(Exception):
    """A request that cannot be served. `kind` is the error's `type` in the body."""

    def __init__(self, status: int, kind: str, message: str, headers: HeaderList = ()) -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind
        self.headers = headers


@dataclass(slots=True)
class Request:
    names: list[str]
    """The variable parts of the path, decoded."""
    query: Mapping[str, str]
    headers: Mapping[bytes, bytes]
    body: bytes

    def number(self, name: str, default: int, least: int, most: int) -> int:
        text = self.query.get(name, str(default))
        if not (text.isascii() and text.isdigit() and len(text) < 12 and least <= int(text) <= most):
            raise bad_request(f"The parameter {name} must be a whole number from {least:,} to {most:,}.")
        return int(text)

    def flag(self, name: str) -> bool:
        if (text := self.query.get(name, "false")) not in ("true", "false"):
            raise bad_request(f"The parameter {name} must be true or false.")
        return text == "true"


Handler: TypeAlias = Callable[[Request], Awaitable[Response]]


def json_response(value: Any, status: int = 200) -> Response:
    return Response(dump_json(value), status)


def bad_request(message: str) -> HttpError:
    return HttpError(400, "BadRequest", message)


def not_found(what: str, name: str, known: Iterable[str]) -> HttpError:
    names = sorted(known)
    hint = suggestion(name, names) or f" There are: {', '.join(names) or 'none'}."
    return HttpError(404, "NotFound", f"There is no {what} named {name[:100]!r}.{hint}")


def decode_segment(segment: bytes) -> str:
    try:
        return (unquote_to_bytes(segment) if b"%" in segment else segment).decode()
    except UnicodeDecodeError:
        raise bad_request(f"The path must be percent-encoded UTF-8, and {segment[:60]!r} is not.") from None


def parse_query(text: bytes, allowed: tuple[str, ...]) -> dict[str, str]:
    """A misspelled `delay` must not send a payment at once, so an unknown parameter is an error."""
    try:
        pairs = parse_qsl(text.decode(), keep_blank_values=True, errors="strict", max_num_fields=20)
    except ValueError:
        raise bad_request("The query must be a few NAME=VALUE pairs in percent-encoded UTF-8.") from None
    query: dict[str, str] = {}
    for name, value in pairs:
        if name not in allowed:
            known = ", ".join(allowed) or "none"
            raise bad_request(f"This route has no parameter {name[:60]!r}. It takes: {known}.")
        if name in query:
            raise bad_request(f"The parameter {name} is given twice.")
        query[name] = value
    return query
