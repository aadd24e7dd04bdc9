"""What the shards of one region share, and the read-only interfaces through which they see the world."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import Context, Token
from dataclasses import dataclass, field
from typing import Any, Protocol

from streamshard.codec import Schema, Schemas
from streamshard.engine.state.activations import ActiveSet
from streamshard.model.app import App
from streamshard.model.source import Registry
from streamshard.settings import Settings
from streamshard.wire import formats, ids
from streamshard.wire.messages import Failure
from streamshard.wire.pauses import Pauses
from streamshard.wire.records import Headers, Outgoing, Partition
from streamshard.wire.topics import Topics

USER_ERRORS = (Exception, SystemExit, GeneratorExit, asyncio.CancelledError, BaseExceptionGroup)
"""Whatever users' code raises that fails its message, and not the region."""

TRY_LATER_MS = 1_000
"""How long work waits for a service that is away."""

BATCH_BYTES = 8 << 20
RECORD_OVERHEAD_BYTES = 100


class StoreView(Protocol):
    """Both methods raise `StoreError`."""

    def get(self, key: bytes, /) -> bytes | None: ...

    def scan(self, start: bytes, stop: bytes, limit: int, reverse: bool = False) -> list[tuple[bytes, bytes]]:
        """The first or the last records from `start` up to but not including `stop`."""


class Directory(Schemas, Protocol):
    """What Kafka says of schemas, types and topics. Any method may raise `TryLater`."""

    def awaits_newer_code(self, type_name: str, operation: str, argument: str | None = None) -> bool:
        """Whether code that was published after ours has this operation, or this argument of it."""

    def kind_of(self, type_name: str) -> str | None:
        """`entity` or `workflow`, also for a type that only newer code declares."""

    def check_output(self, topic: str, has_key: bool) -> bool:
        """Raises `InvalidValue` if nothing can be emitted there. False if each record needs a check too."""

    def check_record(self, record: Outgoing) -> None:
        """Raises `InvalidValue` if Kafka would refuse it."""


class Span(Protocol):
    @property
    def headers(self) -> Headers:
        """Trace context that makes a message this span's child."""

    def activate(self) -> AbstractContextManager[object]:
        """Makes it current for users' code."""

    def end(self, failure: Failure | None) -> None: ...


class Tracer(Protocol):
    def start(self, name: str, parent: Headers, attributes: Mapping[str, str | int]) -> Span: ...

    def enter_dropped(self, parent: Headers) -> Token[Any] | None:
        """None unless a span with this parent is sure not to be recorded, and so need not be made.

        The parent is then the current span until the token is reset, so the app's own spans are dropped too.
        """


class BatchBudget:
    """Tells the engine to hand control back: the batch is full, or the region has run for long enough."""

    __slots__ = ("halt", "is_awaited", "limit", "size")

    def __init__(self) -> None:
        self.halt = False
        self.is_awaited = False
        """The batch holds a request, an answer or a shard's first checkpoint."""
        self.size = 0
        self.limit = BATCH_BYTES

    def add(self, size: int) -> None:
        self.size += size + RECORD_OVERHEAD_BYTES
        if self.size > self.limit:
            self.halt = True


@dataclass
class Environment:
    app: App
    settings: Settings
    directory: Directory
    registry: Registry
    partition_for: Callable[[str, int], int]
    tracer: Tracer | None = None
    replay_always: bool = False
    """Evicts every workflow after each step, so that tests find code that does not replay."""
    user_context: Callable[[], Context] = Context
    """Makes the context for one operation, workflow or step."""
    format: int = formats.LATEST
    """The newest format that every live region reads. It only ever rises."""
    incarnation: str = ""
    """Differs after a reset, and on new topics. Empty for an app that was created in format 1."""
    ticket: bytes = b"ticket"
    """Given with each copy of an entity, to know it again. A region's is its secret."""
    is_backfill: bool = False
    """No record is late, and time goes on only once the sources have ended."""
    pauses: Pauses = field(default_factory=Pauses)
    """What they cover of a shard stays the same while it runs."""
    budget: BatchBudget = field(default_factory=BatchBudget)
    counters: Counter[str] = field(default_factory=Counter)
    """Events since the region started, committed or not, for metrics."""
    checked_outputs: set[str] = field(default_factory=set)
    limits: Mapping[str, int] = field(default_factory=dict)
    """The largest record, for each topic that was lowered. Shards start again when one changes."""
    new_schemas: list[Schema] = field(default_factory=list)
    """Schemas that the open batch uses. The region publishes them before it commits."""
    is_postponing: bool = False
    """The operation or the source's record in hand must wait, since the process kept dying during it."""
    is_all_local: bool = False
    """The region is handing requests over within the batch, and none will have to go through Kafka."""
    topics: Topics = field(init=False)
    active: ActiveSet = field(init=False)
    entity_topics: dict[str, str] = field(init=False)
    """By type."""
    routes: dict[str, dict[str, tuple[Partition, bytes]]] = field(init=False)
    """By entity type: where the keys that were sent to lately live, and their bytes."""

    def __post_init__(self) -> None:
        self.topics = Topics(self.app.name)
        self.active = ActiveSet(self.settings.max_active, self.settings.active_bytes)
        self.entity_topics = {name: self.topics.inbox(name) for name in self.app.entities}
        self.routes = {name: {} for name in self.app.entities}

    def set_shards(self, shards: int) -> None:
        self.app.shards = shards  # The region's own copy, which all its parts share.
        self.routes = {name: {} for name in self.routes}

    def message_id(self, position: str) -> str:
        return ids.message_id(self.incarnation, position)
