"""What an operation sees of the world."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol, TypeAlias
from zoneinfo import ZoneInfo

from streamshard.model.call import Call
from streamshard.model.durations import Duration, to_datetime
from streamshard.model.windows import Window

UserHeaders: TypeAlias = Mapping[str, str | bytes | None]


@dataclass(frozen=True, slots=True)
class Message:
    id: str
    """The sender's id, or else one that no other message has. It is the same on a rerun."""
    timestamp: datetime
    """The record's own, carried through from a source."""
    headers: Mapping[str, bytes | None]
    """Of a name that repeats, the last value."""
    attempt: int
    """From 1."""
    all_headers: Sequence[tuple[str, bytes | None]] = ()
    """Every name and value, in order."""


def message_of(id: str, timestamp_ms: int, headers: list[tuple[str, bytes | None]], attempt: int) -> Message:
    return Message(id, to_datetime(timestamp_ms), dict(headers), attempt, headers[:])


class EntityContext(Protocol):
    """`self.ctx`. Its effects happen with the operation's own, or not at all."""

    @property
    def key(self) -> str: ...

    @property
    def now(self) -> datetime:
        """The shard's time, which never goes back."""

    @property
    def message(self) -> Message: ...

    @property
    def watermark(self) -> datetime:
        """No earlier event is still to come. With no timed source it follows the clock."""

    @property
    def window(self) -> Window:
        """Only for a type that has windows."""

    def send(
        self,
        call: Call[Any],
        *,
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        every: Duration | None = None,
        name: str | None = None,
        event_at: datetime | None = None,
        cron: str | None = None,
        tz: str | ZoneInfo | None = None,
        catch_up: bool = False,
    ) -> None:
        """Signals an entity or starts a workflow, now or later.

        A `name` makes a timer that replaces this entity's last of that name. One that repeats `every` so
        often, or by a `cron` expression in the zone `tz`, is named after its operation unless you name it.
        After an outage a cron timer makes its latest missed run, or all with `catch_up`. One with `event_at`
        goes by the watermark.
        """

    def cancel_timer(self, name: str) -> None: ...

    def emit(
        self, topic: str, value: Any, *, key: str | bytes | None = None, headers: UserHeaders | None = None
    ) -> None:
        """Writes to a topic that exists: bytes as they are, None as a tombstone, the rest as JSON."""

    def delete(self) -> None:
        """Deletes this entity and its named timers when the operation ends."""

    def erase(self) -> None:
        """As `delete`, and then erases its mail, timers, results and dead letters, as `Client.erase` does."""

    def passivate(self) -> None:
        """Stops this entity and frees its memory when the operation ends. Its state stays."""


class Dispatch(Protocol):
    """What middleware is told of the operation that it wraps."""

    @property
    def entity(self) -> str: ...

    @property
    def key(self) -> str: ...

    @property
    def operation(self) -> str: ...

    @property
    def arguments(self) -> Mapping[str, Any]: ...

    @property
    def message(self) -> Message: ...


Middleware: TypeAlias = Callable[[Dispatch], Generator[None, Any, Any]]
"""A generator that yields once. The `yield` gives the result or raises the error, and it returns a result."""
