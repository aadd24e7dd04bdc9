"""What the engine topic holds of a workflow.

A journal has an entry for each time that the workflow woke: what woke it, and the steps that it then made.
The latest entries are inside the `Run` record, so a short workflow is one key. Earlier ones are in pages,
which are never rewritten.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from streamshard.codec import VersionedCodec
from streamshard.wire import keys
from streamshard.wire.formats import engine_codec, members_since, since
from streamshard.wire.messages import Caller, EntityId, Failure
from streamshard.wire.stored import Lane, Send

# Queues of a workflow. An event's queue has its name after the letter.
PAGES = b"p"
MAIL = b"m"
CLIENTS = b"c"
CALLERS = b"w"
EVENTS = b"e"


def part_key(owner: bytes, queue: bytes, index: int) -> bytes:
    return keys.RUN_PART + owner + queue + keys.number(index)


class State(Enum):
    ABSENT = "absent"
    """Not started, or past its retention."""
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Kind(Enum):
    CALL = "call"
    SEND = "send"
    EMIT = "emit"
    SLEEP = "sleep"
    RUN = "run"
    WAIT = "wait"
    LOCK = "lock"
    COMMIT = "commit"
    RELEASE = "release"
    PATCH = "patch"


@members_since(2, "RESUME", "REDRAW", "DONE", "OUT", "AGAIN")
class Cause(Enum):
    START = "start"
    RESULT = "result"
    ALARM = "alarm"
    RETRY = "retry"
    """An attempt of `ctx.run` failed, and the next is due later."""
    CANCEL = "cancel"
    BREAK = "break"
    MORE = "more"
    """Steps that did not fit in the entry before."""

    # A retry writes these, and they wake no code.
    RESUME = "resume"
    """The run went on from here. New steps have numbers from `step`."""
    REDRAW = "redraw"
    """Draws from the position `step` on are those of the retry `sequence`."""
    DONE = "done"
    """A step that had ended. Made again, it has this outcome at once."""
    OUT = "out"
    """A call that had left. Made again, it waits for that answer."""
    AGAIN = "again"
    """A step that has to be repeated. Made again, it has the same number, and so the same message id."""


CARRYING = (Cause.DONE, Cause.OUT, Cause.AGAIN)


class Note(Enum):
    LOST = "lost"
    """It lost a race."""
    RETURNED = "returned"
    """Its event went back to the queue."""
    CANCELLED = "cancelled"
    AWAITED = "awaited"
    """After one of those, the code had its result after all."""
    UNDO = "undo"
    """It is an undo of a saga."""
    UNDONE = "undone"


@dataclass(slots=True)
class Mark:
    step: int
    note: Note


@dataclass(slots=True)
class StepCommand:
    """A step. Code matches its journal as long as it makes the same kinds, names and keys."""

    __stored_name__ = "Made"

    step: int
    kind: Kind
    name: str
    key: str
    due_ms: int = 0
    sequence: int = 0
    """Of its timer, if it has one."""
    is_child: bool = False
    refusal: str = ""
    """Why it could not be made. A replay raises the same error."""
    held: Send | None = None
    """A record that leaves only if the transaction commits."""
    arguments: bytes = since(2, b"")
    """A call's message, JSON for any other step, or the size and hash of either if that is large."""


@dataclass(slots=True)
class Entry:
    cause: Cause
    step: int
    time_ms: int
    value: bytes | None = None
    failure: Failure | None = None
    due_ms: int = 0
    sequence: int = 0
    made: list[StepCommand] = field(default_factory=list)
    code: bytes = since(2, b"")
    """The version of the code that made its steps, unless that is as in the entry before."""
    marks: list[Mark] | None = since(2, None)  # noqa: RUF009


@dataclass(slots=True)
class Page:
    entries: list[bytes]


@dataclass(slots=True)
class Section:
    """The locks that a run has asked for. With this, they can be released without its code."""

    step: int
    entities: list[EntityId]
    is_transaction: bool
    is_granted: bool = False
    commit_step: int = -1
    """Once this is stored, the transaction is decided."""


@dataclass(slots=True)
class Acquisition:
    """The round of lock requests that is out, for the section's entities from `start` up to `stop`."""

    step: int
    start: int
    stop: int
    unanswered: int
    held: int
    """The place of the first entity that was busy, or else `stop`."""


@dataclass(slots=True)
class Waiter:
    """Whom to give the result."""

    partition: int
    token: bytes | None
    caller: Caller | None
    wants_avro: bool


@dataclass(slots=True)
class Resumption:
    """What a failed run knew of its error. Steps are given by position, and -1 is none."""

    failed_step: int
    handled_from: int
    """The first step that the code made while it handled the error."""
    is_undo: bool = False
    """The failed step is an undo of a saga."""


@dataclass(slots=True)
class Run:
    state: State = State.ABSENT
    id: str = ""
    started_ms: int = 0
    changed_ms: int = 0
    steps: int = 0
    tail: list[bytes] = field(default_factory=list)
    pages: Lane = field(default_factory=Lane)
    first_stored_page: int = 0
    """Pages from here up to `pages.first` are yet to be deleted."""
    section: Section | None = None
    confirmations: int = 0
    starter: Waiter | None = None
    trace: list[tuple[str, bytes | None]] | None = None

    start: bytes | None = None
    """A start message that the code has yet to get. `interrupt`, `mail` and `events` wait likewise."""
    interrupt: Cause | None = None
    mail: Lane = field(default_factory=Lane)
    events: dict[str, Lane] = field(default_factory=dict)
    clients: Lane = field(default_factory=Lane)
    callers: Lane = field(default_factory=Lane)

    is_cancelled: bool = False
    suspended: str = ""
    """Why its code cannot go on."""
    tasks: int = 0
    """Steps of `ctx.run` that should be running."""
    is_retrying: bool = False
    is_convicted: bool = False
    """One of those steps kills its process."""
    is_unfinished: bool = False
    """It has a marker, by which a shard's next owner finds it."""

    result: bytes | None = None
    failure: Failure | None = None
    expires_ms: int = 0
    expiry_sequence: int = 0
    acquisition: Acquisition | None = since(2, None)  # noqa: RUF009

    version: int = since(2, 1)
    """The format at its start. A run of version 1 keeps that version's draws, cancels and races."""
    accepted_steps: int = since(2, 0)
    """An operator has accepted other arguments for so many steps."""
    first_start: bytes = since(2, b"")
    """What a repeated start is compared with, for `on_conflict`."""
    resumption: Resumption | None = since(2, None)  # noqa: RUF009
    retries: int = since(2, 0)
    dismissed: list[int] | None = since(2, None)  # noqa: RUF009
    """Calls that were out at its end, and whose failure would not matter."""

    @property
    def is_kept(self) -> bool:
        """It failed unexpectedly, and stays until it is retried or deleted."""
        return self.state is State.FAILED and not self.expires_ms


@dataclass(slots=True)
class Unfinished:
    since_ms: int


def joined(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Puts entries that were split back together."""
    last = None
    for entry in entries:
        if entry.cause is Cause.MORE and last is not None:
            last.made += entry.made
            continue
        if last is not None:
            yield last
        last = entry
    if last is not None:
        yield last


RUN = engine_codec(Run)
ENTRY = engine_codec(Entry)
PAGE = engine_codec(Page)
WAITER = engine_codec(Waiter)
UNFINISHED = engine_codec(Unfinished)

CODECS: list[VersionedCodec[Any]] = [RUN, ENTRY, PAGE, WAITER, UNFINISHED]
