"""What entities and workflows say of themselves, in answer to `$status` and in listings."""

from dataclasses import dataclass, field
from typing import Any, Self

import msgspec


@dataclass(frozen=True)
class LockHolder:
    workflow: str
    id: str
    run: str = field(default="", compare=False, repr=False)
    step: int = field(default=0, compare=False, repr=False)
    """With `run`, it tells this section of that workflow from any other."""


@dataclass(frozen=True)
class TimerStatus:
    name: str
    due_ms: int
    every_ms: int | None = None
    cron: str | None = None
    tz: str | None = None
    is_event: bool = False
    """It is due by the watermark, and not by the clock."""


@dataclass(frozen=True)
class WaitingMessage:
    id: str
    operation: str | None
    timestamp_ms: int


@dataclass(frozen=True)
class EntityStatus:
    exists: bool
    active: bool = False
    """It is in its region's memory."""
    mailbox: int = 0
    locked_by: LockHolder | None = None
    waiting: str | None = None
    """Why the first message of its mailbox does not run."""
    failures: int = 0
    """Failed attempts of that message."""
    timers: tuple[TimerStatus, ...] = ()
    """The named timers that are due soonest."""
    messages: tuple[WaitingMessage, ...] = ()
    """The first few of the mailbox."""
    timer_count: int = 0

    @classmethod
    def from_json(cls, answer: Any) -> "EntityStatus":
        return msgspec.convert(answer, cls)


@dataclass(frozen=True)
class HeldLock:
    entity: str
    key: str
    workflow: str
    id: str
    since_ms: int
    transaction: bool
    mailbox: int
    """Messages that wait for its release."""


@dataclass(frozen=True)
class AskedLock:
    entity: str
    key: str
    held: bool
    """False until the workflow has been granted them all."""


@dataclass(frozen=True)
class WorkflowFailure:
    type: str
    message: str
    traceback: str


@dataclass(frozen=True)
class StepStatus:
    step: int
    kind: str
    """call, child, send, emit, sleep, run, wait, lock, transaction, commit or release."""
    name: str
    key: str
    at_ms: int | None = None
    ended_ms: int | None = None
    outcome: str | None = None
    """done, failed, timed out, undone, cancelled or lost. None while it is out."""
    result: Any = None
    error: str | None = None
    due_ms: int | None = None
    failures: int = 0
    arguments: Any = None
    """By name, in their JSON form, or a note if they are large."""
    attempts: int = 0
    """Those that have ended."""
    is_undo: bool = False
    """A saga made it."""
    limit: str | None = None
    """The limit whose permit it waits for."""


@dataclass(frozen=True)
class WorkflowStart:
    is_new: bool
    """False if a run had that id already."""
    state: str


@dataclass(frozen=True)
class WorkflowSummary:
    workflow: str
    id: str
    state: str
    """absent, running, suspended, completed, failed or cancelled."""
    started_ms: int | None
    changed_ms: int | None
    expires_ms: int | None
    steps: int
    cancel_requested: bool
    suspended: str | None
    """Why its code cannot go on."""
    error: WorkflowFailure | None
    events: dict[str, int]
    """How many of each name wait to be consumed."""
    locks: tuple[AskedLock, ...]
    kept: bool = field(default=False, kw_only=True)
    """It failed unexpectedly, and stays until it is retried or deleted."""
    retries: int = field(default=0, kw_only=True)

    @classmethod
    def from_json(cls, answer: Any) -> Self:
        return msgspec.convert(answer, cls)


@dataclass(frozen=True)
class WorkflowStatus(WorkflowSummary):
    result: Any
    """In its JSON form, or a note if it is large."""
    history: tuple[StepStatus, ...]
    """The latest steps."""
    waiting_for: tuple[StepStatus, ...]
    arguments: Any = None
    """By name, in their JSON form, or a note if they are large. None once its history is gone."""

    @property
    def exists(self) -> bool:
        return self.state != "absent"
