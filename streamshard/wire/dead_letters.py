"""A dead letter is the original key, value and headers, with its cause and source in further headers."""

from dataclasses import dataclass
from sys import intern
from typing import Literal

import msgspec

from streamshard.wire.limits import ENGINE_RECORD_BYTES, KEY_BYTES, record_size
from streamshard.wire.messages import Failure
from streamshard.wire.records import Headers, Incoming, Outgoing, headers_of
from streamshard.wire.stored import Envelope

PREFIX = "streamshard.dead."
TABLE = "streamshard.table"
"""Among the original headers of a row that was refused: the table of its mirror or sink."""
VERSION = 1
MARKER = "streamshard.redriven"
"""The only header of a record that is no letter, and says what became of earlier ones."""
MARKER_VERSION = 1
_KEPT_BYTES = 500_000
_USUAL = tuple(
    PREFIX + name
    for name in ("version", "type", "cause", "traceback", "topic", "partition", "offset", "timestamp")
)


class Marker(msgspec.Struct, omit_defaults=True):
    version: int
    offset: int = -1
    """Of the letter, on the same partition."""
    action: Literal["redriven", "discarded", "copied"] = "redriven"
    erased: str = ""
    """In place of an offset, the digest of an entity whose letters so far are all erased."""


@dataclass(frozen=True)
class DeadLetter:
    position: tuple[int, int]
    """Its own partition and offset."""
    failed_ms: int
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    type_name: str
    cause: str
    traceback: str
    truncated: bool
    """The record was too large to keep whole. The original is at its source position."""
    is_copy: bool = False
    """It was written again, so that an erased letter behind it could be deleted."""


class Heading(msgspec.Struct, order=True, gc=False):
    """The parts of a `DeadLetter` that it is found by, which are quick to read and small to keep."""

    failed_ms: int
    position: tuple[int, int]
    topic: str
    key: bytes | None
    type_name: str
    cause: str
    is_copy: bool
    timestamp_ms: int
    """Of the original. Only a changelog's is read, and any other's may be -1."""
    group: str = ""


def encode(topic: str, shard: int, key: bytes | None, envelope: Envelope, failure: Failure) -> Outgoing:
    facts = {
        "version": VERSION,
        "type": failure.type_name,
        "cause": failure.message,
        "traceback": failure.traceback,
        "topic": envelope.topic,
        "partition": envelope.partition,
        "offset": envelope.offset,
        "timestamp": envelope.timestamp_ms,
    }
    ours: Headers = [(PREFIX + name, str(fact).encode()) for name, fact in facts.items()]
    value, headers = envelope.value, envelope.headers + ours
    if record_size(key, value, headers) > ENGINE_RECORD_BYTES:
        key, value = key and key[:KEY_BYTES], value and value[:_KEPT_BYTES]
        headers = [*ours, (PREFIX + "truncated", b"1")]
    return topic, value, key, shard, headers


def copy(topic: str, dead: DeadLetter) -> Outgoing:
    envelope = Envelope(
        "", dead.topic, dead.partition, dead.offset, dead.timestamp_ms, dead.value, dead.headers
    )
    failure = Failure(dead.type_name, dead.cause, dead.traceback)
    _, value, key, partition, headers = encode(topic, dead.position[0], dead.key, envelope, failure)
    more: Headers = [
        (PREFIX + "failed", b"%d" % dead.failed_ms),
        *[(PREFIX + "truncated", b"1")] * dead.truncated,
    ]
    return topic, value, key, partition, [*(headers or ()), *more]


def marker(topic: str, dead: DeadLetter, action: Literal["redriven", "discarded", "copied"]) -> Outgoing:
    value = msgspec.json.encode(Marker(MARKER_VERSION, dead.position[1], action))
    return topic, value, b"%d:%d" % dead.position, dead.position[0], [(MARKER, b"1")]


def erasure(topic: str, shard: int, digest: bytes) -> Outgoing:
    value = msgspec.json.encode(Marker(MARKER_VERSION, erased=digest.hex()))
    return topic, value, digest.hex().encode(), shard, [(MARKER, b"1")]


def decode(partition: int, record: Incoming) -> DeadLetter | None:
    """None for a record that is not a dead letter."""
    headers = headers_of(record) or []
    starts = [index for index, (name, _) in enumerate(headers) if name == PREFIX + "version"]
    if not starts:
        return None
    facts = {
        name.removeprefix(PREFIX): (value or b"").decode(errors="replace")
        for name, value in headers[starts[-1] :]
    }
    try:
        return DeadLetter(
            position=(partition, record.offset()),
            failed_ms=int(facts.get("failed", record.timestamp()[1])),
            topic=facts["topic"],
            partition=int(facts["partition"]),
            offset=int(facts["offset"]),
            timestamp_ms=int(facts["timestamp"]),
            key=record.key(),
            value=record.value(),
            headers=headers[: starts[-1]],
            type_name=facts["type"],
            cause=facts["cause"],
            traceback=facts["traceback"],
            truncated="truncated" in facts,
            is_copy="failed" in facts,
        )
    except (KeyError, ValueError):
        return None


def heading(partition: int, record: Incoming) -> Heading | None:
    """As `decode` would have it."""
    headers = headers_of(record) or []
    if tuple([name for name, _ in headers[-len(_USUAL) :]]) == _USUAL:
        _, error, cause, _, topic = [value or b"" for _, value in headers[-len(_USUAL) : -3]]
        timestamp = (headers[-1][1] or b"") if topic.endswith(b".changelog") else b""
        return Heading(
            record.timestamp()[1],
            (partition, record.offset()),
            intern(topic.decode(errors="replace")),
            record.key(),
            intern(error.decode(errors="replace")),
            cause.decode(errors="replace"),
            False,
            int(timestamp) if timestamp.isdigit() and len(timestamp) < 19 else -1,
        )
    if (dead := decode(partition, record)) is None:
        return None
    return Heading(
        dead.failed_ms,
        dead.position,
        dead.topic,
        dead.key,
        dead.type_name,
        dead.cause,
        dead.is_copy,
        dead.timestamp_ms,
    )
