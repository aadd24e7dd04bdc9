"""One entity in memory."""

from typing import Any

from streamshard.engine.effects import Task
from streamshard.engine.entities.states import STOPPED
from streamshard.engine.state.activations import Stamp
from streamshard.wire.stored import Gate, Lane, Tentative


class Activation:
    __slots__ = (
        "address",
        "background",
        "entity",
        "exists",
        "is_dirty",
        "is_ready",
        "is_remembered",
        "is_stored",
        "key",
        "life",
        "mailbox",
        "name",
        "size",
        "task",
        "used",
    )

    def __init__(self, key: bytes, name: str, used: Stamp) -> None:
        self.key = self.address = key
        """They differ for a window, which is stored under more than the key that messages name."""
        self.name = name
        self.used = used
        self.size = 0
        self.life = STOPPED
        self.entity: Any = None
        """The user's object, from its start to its stop. The next three hold only while there is one."""
        self.exists = False
        self.is_stored = False
        """Whether the changelog's table has state for it."""
        self.is_dirty = False
        self.is_ready = False
        """It is active and nothing waits, so a message may run at once."""
        self.is_remembered = False
        self.mailbox: Gate | None = None
        self.task: Task | None = None
        self.background: Task | None = None

    @property
    def tentative(self) -> Tentative | None:
        return self.mailbox.tentative if self.mailbox is not None else None

    @property
    def lane(self) -> Lane | None:
        """The queue that may run: the lock holder's if there is one."""
        if (mailbox := self.mailbox) is None:
            return None
        return mailbox.mail if mailbox.holder is None else mailbox.holder_mail
