"""One entity in memory, and a message on its way to it."""

from dataclasses import dataclass
from typing import Any

from streamshard.engine.effects import Task
from streamshard.engine.entities.states import Life
from streamshard.engine.state.activations import Stamp
from streamshard.wire.options import Options
from streamshard.wire.stored import Envelope, Gate, Lane, Tentative

_STOPPED = Life.STOPPED


class Cell:
    __slots__ = (
        "background",
        "entity",
        "exists",
        "gate",
        "is_dirty",
        "is_plain",
        "is_remembered",
        "is_stored",
        "key",
        "life",
        "name",
        "size",
        "task",
        "used",
    )

    def __init__(self, key: bytes, name: str, used: Stamp) -> None:
        self.key = key
        self.name = name
        self.used = used
        self.size = 0
        self.life = _STOPPED
        self.entity: Any = None
        """The user's object, from its start to its stop. The next three hold only while there is one."""
        self.exists = False
        self.is_stored = False
        """Whether the changelog's table has state for it."""
        self.is_dirty = False
        self.is_plain = False
        """It is active and nothing waits, so a plain signal may run at once."""
        self.is_remembered = False
        self.gate: Gate | None = None
        self.task: Task | None = None
        self.background: Task | None = None

    @property
    def tentative(self) -> Tentative | None:
        return self.gate.tentative if self.gate is not None else None

    @property
    def lane(self) -> Lane | None:
        """The queue that may run: the lock holder's if there is one."""
        gate = self.gate
        return None if gate is None else gate.holder_mail if gate.holder is not None else gate.mail


@dataclass(slots=True)
class Delivery:
    envelope: Envelope
    options: Options
    is_parked: bool = False
    """It is at the head of its entity's lane."""
    failures: int = 0
