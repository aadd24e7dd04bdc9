"""All that one run of users' code asks for. It is applied whole, kept for a transaction, or dropped."""

from typing import Any

import msgspec

from streamshard.engine.messaging.signals import Signal
from streamshard.wire.records import Outgoing
from streamshard.wire.stored import TimerChange


class Commands(msgspec.Struct):
    timers: list[TimerChange] = []
    delete: bool = False
    passivate: bool = False
    items: dict[bytes, bytes | None] | None = None
    """Changes to the records of its collections."""


class WriteSet:
    """Code on the polling thread reuses one, so whoever applies it must leave it as `clear` does."""

    __slots__ = ("commands", "copy", "records", "reply", "result", "signals", "size", "state")

    def __init__(self) -> None:
        self.records: list[Outgoing] = []
        """Emits, and messages for workflows."""
        self.signals: list[Signal] = []
        self.size = 0
        """Of both, in bytes."""
        self.commands: Commands | None = None
        self.result: bytes | None = None
        """Set only if a caller or an id wants it."""
        self.reply: bytes | None = None
        """The result as a client gets it. Set only if one asked."""
        self.copy: Any = None
        """What a task worked on. Code on the polling thread changes the entity itself."""
        self.state: bytes | None = None
        """That copy's state, if the task is to store it."""

    def command(self) -> Commands:
        if self.commands is None:
            self.commands = Commands()
        return self.commands

    def clear(self) -> None:
        self.records.clear()
        self.signals.clear()
        self.size, self.commands = 0, None
