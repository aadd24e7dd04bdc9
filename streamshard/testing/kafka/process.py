"""What the clients of one simulated process share: whether it lives, and the hooks around their calls."""

import functools
from collections.abc import Callable, Mapping
from typing import Literal, Protocol, TypeAlias, TypeVar, cast

from streamshard.kafka.protocol import KafkaFailure
from streamshard.testing.kafka.broker import Broker
from streamshard.testing.kafka.session import Session
from streamshard.wire.records import Partition

Phase: TypeAlias = Literal["before", "after"]


class Crashed(BaseException):
    """A crashed connection was used. It is no `Exception`, since a dead process handles nothing."""


class Process(Protocol):
    broker: Broker
    crashed: bool
    skew_ms: int

    def step(self, operation: str, phase: Phase) -> None:
        """Runs the cluster's hook, and raises `Crashed` if the process is dead."""

    def choose(self, available: dict[Partition, int], max_records: int) -> Mapping[Partition, int]:
        """How many records a poll takes from each partition."""

    def adopt(self, session: Session) -> None: ...

    def release(self, session: Session) -> None: ...


class Client:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._broker = process.broker
        self._closed = False

    def _step(self, operation: str, phase: Phase) -> None:
        self._process.step(operation, phase)
        if self._closed and phase == "before":
            raise KafkaFailure(f"{operation} was called after close.")

    def _close(self, operation: str) -> None:
        """Closing twice, or after a crash, does nothing."""
        if not self._closed and not self._process.crashed:
            self._process.step(operation, "before")
            with self._broker:
                self._closed = True
                self._release()
            self._process.step(operation, "after")

    def _release(self) -> None:
        """Lets go of whatever the client holds on the broker."""


F = TypeVar("F", bound=Callable[..., object])


def hooked(operation: str) -> Callable[[F], F]:
    """Runs the hook before a client's method and, unless that raises, after it. No lock is held then."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def call(client: Client, *args: object, **kwargs: object) -> object:
            client._step(operation, "before")
            result = method(client, *args, **kwargs)
            client._step(operation, "after")
            return result

        return cast(F, call)

    return decorate
