"""A message's options, which travel as record headers so that a plain signal pays for none."""

import re
from datetime import datetime
from typing import Any

import msgspec

from streamshard.errors import InvalidValue
from streamshard.wire.limits import KEY_BYTES, NAME_BYTES, decode_text, encode_text
from streamshard.wire.messages import Caller
from streamshard.wire.records import Headers

PREFIX = "streamshard."
ID = "streamshard.id"
AT = "streamshard.at"
REPLY = "streamshard.reply"
CALLER = "streamshard.caller"
TIMESTAMP = "streamshard.timestamp"
REDRIVE = "streamshard.redrive"
SOURCE = "streamshard.source"
DERIVED_ID = "streamshard.derived-id"
EVENT = "streamshard.event"
WINDOW = "streamshard.window"
TRACEPARENT = "traceparent"
TRACESTATE = "tracestate"

LATEST_MS = 253_402_300_799_999
"""The end of the year 9999."""

_THE_ID, _THE_DERIVED_ID = f"The header {ID}", f"The header {DERIVED_ID}"
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789abcdef", b"0" * 15)
_NO_TRACE, _NO_SPAN = b"0" * 32, b"0" * 16
_TRACEPARENT = b"00-%b-%b-00" % (_NO_TRACE, _NO_SPAN)
"""Its form, once every hexadecimal digit is a zero."""
_REPLY = re.compile(rb"(\d{1,6}):([!-~]{1,%d})" % NAME_BYTES)
_CALLER = msgspec.json.Decoder(tuple[str, str, str, int, int])


HARD, SOFT, LATE = "e", "s", "l"
"""Kinds of event. One that stems from a timed source holds the watermark back. So does a soft one, which
stems from a client or the clock, but that counts as no earlier than the watermark. A late one does neither.
"""


class Event(msgspec.Struct, gc=False, frozen=True):
    """What makes a message's timestamp an event's time."""

    kind: str
    stage: str
    """The entity type whose watermark released what it stems from. Empty for a source."""
    origin: str
    """Orders the events of one time."""


class Options(msgspec.Struct, gc=False):
    id: str | None = None
    at_ms: int | None = None
    reply: tuple[int, bytes] | None = None
    """A client's partition of the replies topic, and the key to answer under."""
    caller: Caller | None = None
    timestamp_ms: int | None = None
    """The time of the record that this message stems from."""
    redrive: bool = False
    trace: Headers | None = None
    """Valid W3C trace context, as headers."""
    derived_id: str | None = None
    """Stands for the id that the record's position would give. Since format 2."""
    event: Event | None = None
    window_ms: int | None = None
    """The start of the one window that it is for."""

    @property
    def is_call(self) -> bool:
        return self.reply is not None or self.caller is not None

    def headers(self) -> Headers | None:
        headers: Headers = list(self.trace or ())
        if self.id is not None:
            headers.append((ID, encode_text(self.id, "The message id", NAME_BYTES)))
        if self.at_ms is not None:
            headers.append((AT, b"%d" % self.at_ms))
        if self.reply is not None:
            headers.append((REPLY, b"%d:%b" % self.reply))
        if (c := self.caller) is not None:
            headers.append((CALLER, msgspec.json.encode((c.workflow, c.id, c.run, c.step, c.section))))
        if self.timestamp_ms is not None:
            headers.append((TIMESTAMP, b"%d" % self.timestamp_ms))
        if self.redrive:
            headers.append((REDRIVE, b"1"))
        if self.derived_id is not None:
            headers.append((DERIVED_ID, self.derived_id.encode()))
        if (event := self.event) is not None:
            headers.append((EVENT, f"{event.kind}{event.stage}|{event.origin}".encode()))
        if self.window_ms is not None:
            headers.append((WINDOW, b"%d" % self.window_ms))
        return headers or None


NO_OPTIONS = Options()
"""Shared by all messages that have none, so it is never changed."""


def parse_options(headers: Headers) -> Options:
    """Raises `InvalidValue` for a malformed header of ours. Malformed trace context is only ignored."""
    options = Options()
    for name, value in headers:
        if name == ID:
            options.id = decode_text(value, _THE_ID, NAME_BYTES)
        elif name == REPLY:
            options.reply = reply_address(value)
        elif name == TRACEPARENT:
            options.trace = trace_context(headers)
        elif not name.startswith(PREFIX):
            continue
        elif name == CALLER:
            options.caller = _caller(value)
        elif name == AT:
            options.at_ms = _time_ms(name, value)
        elif name == TIMESTAMP:
            options.timestamp_ms = _time_ms(name, value)
        elif name == DERIVED_ID:
            options.derived_id = decode_text(value, _THE_DERIVED_ID, KEY_BYTES)
        elif name == EVENT:
            options.event = _event(value)
        elif name == WINDOW:
            options.window_ms = (
                -_time_ms(name, value[1:]) if value and value[0] == 45 else _time_ms(name, value)
            )
        elif name == REDRIVE:
            options.redrive = True
        else:
            raise InvalidValue(f"The header {name[:80]!r} is not an option that streamshard knows.")
    if options.event is not None:
        if options.timestamp_ms is None:
            raise InvalidValue(f"The header {EVENT} needs the header {TIMESTAMP}.")
        if options.redrive:
            options.event = Event(LATE, options.event.stage, options.event.origin)
    return options


def event_in(headers: Headers) -> tuple[Event | None, int]:
    """With its time. For headers that have been checked."""
    for name, _ in headers:
        if name == EVENT:
            options = parse_options(headers)
            return options.event, options.timestamp_ms or 0
    return None, 0


def reply_options(headers: Headers) -> Options:
    """Only whom to answer, for a message whose other options are malformed."""
    try:
        return parse_options([header for header in headers if header[0] in (REPLY, CALLER)])
    except InvalidValue:
        return Options()


def trace_context(headers: Headers) -> Headers | None:
    parent = state = None
    for name, value in headers:
        if name == TRACEPARENT:
            parent = value
        elif name == TRACESTATE:
            state = value
    if not parent or parent.translate(_DIGITS_AS_ZEROS) != _TRACEPARENT:
        return None
    if parent >= b"ff" or parent[3:35] == _NO_TRACE or parent[36:52] == _NO_SPAN:
        return None
    if state and len(state) <= 512 and state.isascii():
        return [(TRACEPARENT, parent), (TRACESTATE, state)]
    return [(TRACEPARENT, parent)]


def trace_headers(span: Any) -> Headers | None:
    """From an OpenTelemetry `SpanContext`. None if it is not a valid one."""
    if not span.is_valid:
        return None
    parent = b"00-%032x-%016x-%02x" % (span.trace_id, span.span_id, span.trace_flags)
    return trace_context([(TRACEPARENT, parent), (TRACESTATE, span.trace_state.to_header().encode())])


def _malformed(name: str, value: bytes | None, expected: str) -> InvalidValue:
    return InvalidValue(f"The header {name} must be {expected}, not {(value or b'')[:60]!r}.")


def _time_ms(name: str, value: bytes | None) -> int:
    value = value or b""
    try:
        if value.isdigit() and len(value) < 16:
            time_ms = int(value)
        else:
            time = datetime.fromisoformat(value[:64].decode())
            time_ms = -1 if time.tzinfo is None else -int(-time.timestamp() * 1000 // 1)
    except (ValueError, OverflowError):
        time_ms = -1
    if not 0 <= time_ms <= LATEST_MS:
        raise _malformed(name, value, "milliseconds since 1970, or an RFC 3339 time with its zone")
    return time_ms


def reply_address(value: bytes | None) -> tuple[int, bytes]:
    match = _REPLY.fullmatch(value or b"")
    if match is None:
        raise _malformed(REPLY, value, "a partition, a colon and a token of printable ASCII")
    return int(match[1]), match[2]


def _event(value: bytes | None) -> Event:
    stage, bar, origin = decode_text(value, f"The header {EVENT}", 2 * KEY_BYTES).partition("|")
    if not bar or stage[:1] not in (HARD, SOFT, LATE) or len(stage) > NAME_BYTES:
        raise _malformed(EVENT, value, "one that streamshard wrote")
    return Event(stage[0], stage[1:], origin)


def _caller(value: bytes | None) -> Caller:
    try:
        caller = Caller(*_CALLER.decode(value or b""))
        check_caller(caller)
    except (msgspec.DecodeError, ValueError):
        raise _malformed(CALLER, value, "a workflow's step") from None
    return caller


def check_caller(caller: Caller) -> None:
    encode_text(caller.workflow, "The workflow's name", NAME_BYTES)
    encode_text(caller.id, "The workflow's id", KEY_BYTES)
    encode_text(caller.run, "The workflow's run", NAME_BYTES)
    if not (0 <= caller.step < 2**62 and -1 <= caller.section < 2**62):
        raise InvalidValue("The workflow's step is out of range.")
