"""Messages that shards send to each other, and the built-in operations that anyone may send."""

from dataclasses import dataclass
from typing import Any

from streamshard.codec import VersionedCodec, dump_arguments
from streamshard.wire.formats import engine_codec, since

AVRO = b"\xc3\x01"
PREFIX_BYTES = 10

READ = "$read"
STATUS = "$status"
START = "$start"
RESULT = "$result"
EVENT = "$event"
CANCEL = "$cancel"
BREAK = "$break"
DELETE = "$delete"
RETRY = "$retry"
ACCEPT = "$accept"
HISTORY = "$history"
LIST = "$list"


def named(operation: str, arguments: Any = None) -> bytes:
    """A message in the JSON form."""
    return dump_arguments({"op": operation, "args": arguments} if arguments else {"op": operation})


@dataclass(slots=True)
class Failure:
    type_name: str
    message: str
    traceback: str = ""
    refusal: str = ""
    """`module:name` of the class, if it is a subclass of `OperationError`."""
    properties: str = ""
    """A JSON object, or nothing."""
    details: str = since(2, "")
    """For Python: its attributes with their types, and the classes of a step's error."""


# These two are never changed. They are not frozen only because a transfer makes many, and that is slow.
@dataclass(slots=True, unsafe_hash=True)
class Caller:
    """A step of one run of a workflow, so that a stale message is never taken for a new one."""

    workflow: str
    id: str
    run: str
    step: int
    section: int = -1
    """The step that asked for the locks under which this one runs. In a lock's holder, `step` itself."""

    def same_section(self, other: "Caller") -> bool:
        return (
            self.section == other.section
            and self.run == other.run
            and self.id == other.id
            and self.workflow == other.workflow
        )


@dataclass(slots=True, unsafe_hash=True, order=True)
class EntityId:
    type_name: str
    key: str


@dataclass(slots=True)
class LockRequest:
    """Travels through `entities` in order. `index` is the one that it is addressed to."""

    holder: Caller
    entities: list[EntityId]
    index: int
    transaction: bool
    place: int = since(2, -1)
    """If it asks one entity alone, that entity's place among those of the section."""
    may_wait: bool = since(2, True)
    """Otherwise an entity that is not free answers so at once."""
    wants_copy: bool = since(2, False)


@dataclass(slots=True)
class Copy:
    """An entity as it was locked, on which its holder may run operations."""

    state: bytes | None
    schema: bytes
    """The prefix of the state that the entity's region writes."""
    now_ms: int
    wall_ms: int
    ticket: bytes
    """Work on the copy comes back with it. Who may only write to the entity's topic cannot know it."""


@dataclass(slots=True)
class LockGranted:
    """The last entity's answer. It lists them all, so that even a workflow that is gone can release them."""

    holder: Caller
    entities: list[EntityId]
    place: int = since(2, -1)
    """As in the request."""
    is_busy: bool = since(2, False)
    """The request could not wait, and got no lock."""
    copy: Copy | None = since(2, None)  # noqa: RUF009


@dataclass(slots=True)
class Release:
    holder: Caller
    commit: bool
    """Publishes a transaction's tentative work. Otherwise it is discarded."""
    confirm_step: int = -1
    """If not negative, the entity answers with an empty `Reply` for this step."""
    work: bytes | None = since(2, None)
    """What was done on the entity's copy, as an encoded `Tentative`."""
    ticket: bytes = since(2, b"")
    keeps_lock: bool = since(2, False)
    """It gives up only the copy."""


@dataclass(slots=True)
class Reply:
    """An answer to a workflow's step. The result is an Avro record with one field, or absent."""

    run: str
    step: int
    result: bytes | None
    failure: Failure | None


LOCK_REQUEST = engine_codec(LockRequest)
LOCK_GRANTED = engine_codec(LockGranted)
RELEASE = engine_codec(Release)
REPLY = engine_codec(Reply)

CODECS: list[VersionedCodec[Any]] = [LOCK_REQUEST, LOCK_GRANTED, RELEASE, REPLY]
