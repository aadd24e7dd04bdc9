"""The in-memory `Kafka`: one simulated process's way to the cluster."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeAlias, TypeVar

from streamshard.kafka.protocol import Admin, Member, Membership, Producer, Reader, Rebalances, Transactor
from streamshard.testing.kafka.admin import MemoryAdmin
from streamshard.testing.kafka.broker import Broker
from streamshard.testing.kafka.member import MemoryMember
from streamshard.testing.kafka.murmur import partition_for
from streamshard.testing.kafka.process import Crashed, Phase
from streamshard.testing.kafka.producers import MemoryProducer, MemoryTransactor
from streamshard.testing.kafka.reader import MemoryReader
from streamshard.testing.kafka.session import Session
from streamshard.wire.records import Partition

T = TypeVar("T")
CallHook: TypeAlias = Callable[["Connection", str, Phase], None]
PollHook: TypeAlias = Callable[["Connection", dict[Partition, int], int], Mapping[Partition, int]]


class Hooks(Protocol):
    on_call: CallHook | None
    on_poll: PollHook | None


class Connection:
    def __init__(self, broker: Broker, hooks: Hooks, name: str) -> None:
        self.name = name
        self.broker = broker
        self.crashed = False
        self.frozen = False
        self.skew_ms = 0
        """How far its clock, which stamps its transactions' records, is ahead of the cluster's."""
        self._hooks = hooks
        self._sessions: list[Session] = []
        self._admin = MemoryAdmin(self)

    def __repr__(self) -> str:
        return f"Connection({self.name!r})"

    @property
    def admin(self) -> Admin:
        return self._admin

    @property
    def partition_for(self) -> Callable[[str, int], int]:
        return partition_for

    def reader(self) -> Reader:
        return self._open("kafka.reader", lambda: MemoryReader(self))

    def member(self, membership: Membership, rebalances: Rebalances) -> Member:
        return self._open("kafka.member", lambda: MemoryMember(self, membership, rebalances))

    def producer(self) -> Producer:
        return self._open("kafka.producer", lambda: MemoryProducer(self))

    def transactor(
        self, transactional_id: str, timeout_s: float, batch_bytes: int | None = None
    ) -> Transactor:
        return self._open("kafka.transactor", lambda: MemoryTransactor(self, transactional_id, timeout_s))

    def close(self) -> None:
        """Leaves the clients that it opened as they are: their callers close them."""

    def crash(self) -> None:
        """Kills the process. Its transactions stay open, and every call but `close` raises `Crashed`."""
        with self.broker:
            self.crashed = True
            for session in list(self._sessions):
                self.release(session)

    def freeze(self) -> None:
        """Stops its members' heartbeats. Calls still work: whoever drives the process holds those back."""
        with self.broker:
            self.frozen = True
            for session in self._sessions:
                session.fall_silent(self.broker.elapsed_ms())
            self.broker.settle()

    def thaw(self) -> None:
        with self.broker:
            self.frozen = False
            for session in self._sessions:
                session.wake()
            self.broker.settle()

    def step(self, operation: str, phase: Phase) -> None:
        if (hook := self._hooks.on_call) is not None and not self.crashed:
            hook(self, operation, phase)
        if self.crashed:
            raise Crashed(f"{self!r} is dead {phase} {operation}.")

    def choose(self, available: dict[Partition, int], max_records: int) -> Mapping[Partition, int]:
        hook = self._hooks.on_poll
        return available if hook is None else hook(self, available, max_records)

    def adopt(self, session: Session) -> None:
        if self.frozen:
            session.fall_silent(self.broker.elapsed_ms())
        self._sessions.append(session)
        self.broker.sessions.append(session)
        self.broker.settle()

    def release(self, session: Session) -> None:
        if session in self._sessions:
            session.fall_silent(self.broker.elapsed_ms())
            self._sessions.remove(session)
            self.broker.sessions.remove(session)
            self.broker.settle()

    def _open(self, operation: str, create: Callable[[], T]) -> T:
        self.step(operation, "before")
        client = create()
        try:
            self.step(operation, "after")
        except Exception:
            if isinstance(client, MemoryMember):
                client.close()
            raise
        return client
