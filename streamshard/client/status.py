"""What an entity says of itself, in answer to `$status`."""

from dataclasses import dataclass
from typing import Any

import msgspec


@dataclass(frozen=True)
class LockHolder:
    workflow: str
    id: str


@dataclass(frozen=True)
class TimerStatus:
    name: str
    due_ms: int
    every_ms: int | None = None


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
    """The first few named timers."""
    messages: tuple[WaitingMessage, ...] = ()
    """The first few of the mailbox."""

    @classmethod
    def from_json(cls, answer: Any) -> "EntityStatus":
        return msgspec.convert(answer, cls)
