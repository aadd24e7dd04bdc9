"""Exceptions as statuses and JSON bodies. A body never holds a traceback."""

import logging
from collections.abc import Mapping
from typing import Any

from streamshard.client import UnknownType
from streamshard.codec import dump_json, parse_json
from streamshard.errors import InvalidValue, OperationError, StreamshardError, Unavailable
from streamshard.http.exchange import JSON, HeaderList, HttpError, Response

log = logging.getLogger("streamshard.http")

RETRY_AFTER: HeaderList = ((b"retry-after", b"1"),)

_STATUSES: list[tuple[type[Exception], int, str]] = [
    (UnknownType, 404, "NotFound"),
    (InvalidValue, 400, "BadRequest"),
    (TimeoutError, 504, "Timeout"),
    (Unavailable, 503, "Unavailable"),
]
# By a refusal's full name, or another failure's type.
_ENGINE_STATUSES = {
    "streamshard.errors:NoSuchWorkflow": 404,
    "streamshard.errors:WorkflowConflict": 409,
    "streamshard.errors:CannotRetry": 409,
    "streamshard.errors:Erased": 409,
    "Cancelled": 409,
    "TooManyCalls": 504,
}


def error_response(
    status: int,
    kind: str,
    message: str,
    headers: HeaderList = (),
    properties: Mapping[str, Any] | None = None,
) -> Response:
    error: dict[str, Any] = {"type": kind, "message": message.encode(errors="backslashreplace").decode()}
    if properties:
        error["properties"] = dict(properties)
    return Response(dump_json({"error": error}), status, JSON + headers + RETRY_AFTER * (status == 503))


def failed_reply(reply: bytes) -> Response:
    """For a region's `{"error": ...}`. A refusal is the caller's to handle, and anything else is a fault."""
    error = parse_json(reply)["error"]
    refusal = error.get("refusal")
    status = _ENGINE_STATUSES.get(refusal or error["type"], 422 if refusal else 500)
    return error_response(status, error["type"], error["message"], properties=error.get("properties"))


def interrupted(error: Exception) -> Exception:
    """What a request that the server's stop cut short is told."""
    if type(error) is not StreamshardError:
        return error
    return TimeoutError(
        "The server stopped before the outcome was known. Repeating it with the same Idempotency-Key is safe."
    )


def response_for(error: Exception) -> Response:
    if isinstance(error, HttpError):
        return error_response(error.status, error.kind, str(error), error.headers)
    if isinstance(error, OperationError):
        status = 500 if type(error) is OperationError else 422
        return error_response(status, error.type_name, error.message, properties=error.properties)
    for cls, status, kind in _STATUSES:
        if isinstance(error, cls):
            return error_response(status, kind, str(error))
    if isinstance(error, StreamshardError):
        return error_response(500, type(error).__name__, str(error))
    log.error("Serving a request failed.", exc_info=error)
    return error_response(500, "InternalError", "The server failed. Its log has the cause.")
