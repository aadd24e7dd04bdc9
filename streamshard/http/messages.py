"""A request as a message and its options, and a reply as a response."""

import asyncio
from datetime import datetime
from typing import Any

import msgspec

from streamshard.client import AsyncClient
from streamshard.clock import Clock
from streamshard.codec import NO_SCHEMAS, MessageDecoder, dump_json
from streamshard.config.fields import parse_duration
from streamshard.errors import InvalidData
from streamshard.http.exchange import Request, Response, bad_request, json_response
from streamshard.http.failures import failed_reply
from streamshard.model.durations import due_ms
from streamshard.wire.limits import NAME_BYTES, decode_text
from streamshard.wire.messages import AVRO
from streamshard.wire.options import TRACEPARENT, TRACESTATE, Options, trace_context

TIMEOUT_S = 30.0
MAX_TIMEOUT_S = 3_600.0

WAITING = ("timeout",)
SENDING = ("timeout", "delay", "at")

ACCEPTED = json_response({"accepted": True}, 202)

_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


def json_body(request: Request, default: bytes) -> bytes:
    """Exactly one JSON value, so that it can be set inside a message as it came, with every digit."""
    if not request.body:
        return default
    try:
        _check_syntax(request.body)
    except (msgspec.DecodeError, RecursionError) as error:
        raise bad_request(f"The body is not valid JSON: {error}") from None
    return request.body


def checked_message(decoder: MessageDecoder[Any], operation: str, request: Request) -> bytes:
    """Bad arguments are refused here, since a signal's sender would never hear of its dead letter."""
    value = b'{"op":%b,"args":%b}' % (dump_json(operation), json_body(request, b"{}"))
    try:
        decoder.decode(value, NO_SCHEMAS)
    except InvalidData as error:
        raise bad_request(str(error)) from None
    return value


def options_of(request: Request) -> Options:
    options, headers = Options(), request.headers
    if (key := headers.get(b"idempotency-key")) is not None:
        options.id = decode_text(key, "The header Idempotency-Key", NAME_BYTES)
    if (parent := headers.get(b"traceparent")) is not None:
        options.trace = trace_context([(TRACEPARENT, parent), (TRACESTATE, headers.get(b"tracestate"))])
    return options


def scheduled_options(request: Request, clock: Clock) -> Options:
    options, query = options_of(request), request.query
    if "delay" in query or "at" in query:
        delay_s = _duration(request, "delay") if "delay" in query else None
        options.at_ms = due_ms(clock.now_ms(), delay_s, time_of(request, "at") if "at" in query else None)
    return options


def timeout_of(request: Request) -> float:
    if "timeout" not in request.query:
        return TIMEOUT_S
    if not 0 < (timeout_s := _duration(request, "timeout")) <= MAX_TIMEOUT_S:
        raise bad_request("The parameter timeout must be more than 0, and at most an hour.")
    return timeout_s


async def response_to(client: AsyncClient, reply: bytes) -> Response:
    """A reply in JSON is passed on unread. A repeated id gets the form of its first call, maybe Avro."""
    if reply.startswith(b'{"result"'):
        return Response(reply)
    if reply.startswith(AVRO):
        return json_response({"result": await asyncio.to_thread(client.core.result, None, reply)})
    return failed_reply(reply)


def _duration(request: Request, name: str) -> float:
    try:
        return parse_duration(request.query[name])
    except ValueError as expected:
        raise bad_request(f"The parameter {name} must be {expected}.") from None


def time_of(request: Request, name: str) -> datetime:
    text = request.query[name]
    try:
        # An unescaped plus sign arrives as a space.
        return datetime.fromisoformat(text[:11] + text[11:64].replace(" ", "+"))
    except ValueError:
        raise bad_request(f"The parameter {name} must be a time such as 2030-01-31T09:00:00Z.") from None
