"""Values of the engine topic. `keys` says where each is kept, and `schemas/` has their Avro schemas."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from streamshard.codec import VersionedCodec
from streamshard.wire.formats import engine_codec, since, since_factory
from streamshard.wire.messages import Caller, Failure


@dataclass(slots=True)
class Probation:
    """What a shard knows of the deaths of its hosts. Only the first release uses more than two fields."""

    level: int = 0
    running: str = ""
    suspect: str = ""
    """JSON, from `engine/crash_watch.py`."""
    strikes: int = 0
    left: int = 0


@dataclass(slots=True)
class Checkpoint:
    epoch: int = 0
    region: str = ""
    released: bool = True
    """Whether that region let go of the shard in good order."""
    time_ms: int = 0
    next_sequence: int = 0
    next_offsets: dict[str, int] = field(default_factory=dict)
    """By `topic:partition`."""
    counts: dict[str, int] = field(default_factory=dict)
    """Entities by type, and under names that start with `$`, the engine's own records."""
    probation: Probation | None = None


@dataclass(slots=True)
class Origins:
    """The id of each topic that a shard's offsets and state belong to."""

    topic_ids: dict[str, str]
    format: int = since(2, 1)
    """No code that lacks this format may start the shard."""


@dataclass(slots=True)
class Envelope:
    """A message as it arrived. One that a timer made in place has the offset -1."""

    id: str
    """Unique, and the same on a rerun. A sender's own id is among the headers."""
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    timer_name: str | None = None
    timer_sequence: int = 0


class TimerKind(Enum):
    DELIVER = "DELIVER"
    NAMED = "NAMED"
    WAKE = "WAKE"
    FORGET = "FORGET"


@dataclass(slots=True)
class Timer:
    kind: TimerKind
    type_name: str
    key: bytes
    name: str = ""
    """A named timer's name, the message id to forget, or a workflow's own note."""
    envelope: Envelope | None = None


@dataclass(slots=True)
class Send:
    topic: str
    value: bytes | None
    key: bytes | None
    partition: int
    headers: list[tuple[str, bytes | None]]


@dataclass(frozen=True, slots=True)
class Cron:
    expression: str
    tz: str
    catch_up: bool
    """Every missed run is made, and not only the latest."""


@dataclass(slots=True)
class NamedTimer:
    due_ms: int
    every_ms: int
    send: Send
    sequence: int = 0
    indexed_ms: int = since(2, 0)
    """If not zero, its `Timer` is still at this earlier time, and moves only when that comes."""
    is_anchored: bool = since(2, False)
    """Its first time was given as `at`."""
    is_event: bool = since(2, False)
    """It goes by the watermark."""
    cron: Cron | None = since(2, None)  # noqa: RUF009


@dataclass(slots=True)
class TimerChange:
    """Sets a named timer, or cancels it. With no name, it cancels them all.

    An event timer that nothing can cancel has the empty name.
    """

    name: str | None
    timer: NamedTimer | None = None


@dataclass(slots=True)
class Tentative:
    """An entity's work in a transaction that is not decided yet."""

    changed: bool = False
    state: bytes | None = None
    sends: list[Send] = field(default_factory=list)
    timers: list[TimerChange] = field(default_factory=list)
    passivate: bool = False
    items: dict[bytes, bytes | None] = since_factory(2, dict)  # noqa: RUF009
    """Changes to the records of its collections."""


@dataclass(slots=True)
class Lane:
    """The sequence numbers of a queue's records."""

    first: int = 0
    next: int = 0

    def __len__(self) -> int:
        return self.next - self.first


@dataclass(slots=True)
class Gate:
    """The state of an entity's mailbox. It exists while the entity is locked or has mail."""

    mail: Lane = field(default_factory=Lane)
    holder_mail: Lane = field(default_factory=Lane)
    holder: Caller | None = None
    locked_ms: int = 0
    tentative: Tentative | None = None
    failures: int = 0
    """Failed attempts of the message at the head."""
    wake_ms: int = 0
    waiting: str = ""
    """Why the head does not run, for people to read."""
    ticket: bytes = since(2, b"")
    """Set while the holder has a copy."""
    erasures: int = since(2, 0)
    """How many wait in `mail`. What is before one is dropped."""


@dataclass(slots=True)
class Seen:
    """A message id. Until `done`, its message is scheduled, and repeats wait in `joined`."""

    first: str
    """The envelope that brought it."""
    expires_ms: int
    done: bool = False
    result: bytes | None = None
    failure: Failure | None = None
    joined: list[Envelope] = field(default_factory=list)


@dataclass(slots=True)
class Remembered:
    since_ms: int


@dataclass(slots=True)
class AppliedTtl:
    """The `ttl` that a type had when its shard last started."""

    ttl_ms: int
    """Zero for none."""
    since_ms: int
    is_change: bool
    """Otherwise the one before is not known, so it may be the same."""
    next_key: bytes | None
    """Where the pass that brings it to every entity goes on. None once it has ended."""


CHECKPOINT = engine_codec(Checkpoint)
ORIGINS = engine_codec(Origins)
ENVELOPE = engine_codec(Envelope)
TIMER = engine_codec(Timer)
NAMED_TIMER = engine_codec(NamedTimer)
GATE = engine_codec(Gate)
TENTATIVE = engine_codec(Tentative, since=2)
SEEN = engine_codec(Seen)
REMEMBERED = engine_codec(Remembered)
APPLIED_TTL = engine_codec(AppliedTtl, since=2)

CODECS: list[VersionedCodec[Any]] = [
    CHECKPOINT,
    ORIGINS,
    ENVELOPE,
    TIMER,
    NAMED_TIMER,
    GATE,
    TENTATIVE,
    SEEN,
    REMEMBERED,
    APPLIED_TTL,
]
