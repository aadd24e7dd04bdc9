"""What the hosts of one shard share, and what the shard asks of each host."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Protocol

from streamshard.engine.effects import Task
from streamshard.engine.environment import Environment, StoreView
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.state.activations import Stamp
from streamshard.engine.state.system_store import SystemStore, Table
from streamshard.engine.time.timers import Timers
from streamshard.wire import keys, stored
from streamshard.wire.messages import Failure
from streamshard.wire.records import Incoming
from streamshard.wire.stored import Checkpoint, Timer


class Receiver(Protocol):
    def receive(self, topic: str, partition: int, records: Sequence[Incoming]) -> int:
        """Takes records in order until `budget.halt` is set, and returns how many it took."""


class Host(Receiver, Protocol):
    """All the entities or workflows of one type in one shard."""

    def take(self, topic: str, record: Incoming) -> bool:
        """Takes one record. False if it has to wait for a service."""

    def fire(self, timer: Timer, due_ms: int, timer_id: str) -> None: ...

    def resume(self, key: bytes) -> None:
        """Does one piece of work for a key that was made `ready`, and makes it ready again if it has more."""

    def next_id(self, key: bytes) -> str:
        """Names what `resume` would run, the same way in every process."""

    def recover(self) -> Iterator[bool]:
        """Makes ready what the last owner left unfinished. Each item is one step; True asks for a pause."""

    def sweep(self) -> None:
        """Frees the memory of those that have been idle. Called about once a second."""

    def flush(self) -> None:
        """Writes what has changed in memory to the open batch."""

    def stop(self) -> None:
        """Stops everyone in good order, for a handoff. Called again as tasks end."""

    def close(self) -> None:
        """Drops everything, and runs no hook."""

    def active_keys(self) -> list[str]: ...

    def put(self, key: str, state: bytes) -> None:
        """Replaces an entity's state, for tests."""


class Site:
    def __init__(self, env: Environment, number: int, store: StoreView) -> None:
        self.env = env
        self.number = number
        self.ledger = SystemStore(store, env.topics.engine(env.settings.role), env.directory, env.budget)
        self.tables: list[Table] = [self.ledger]
        self.checkpoint = self.ledger.read(keys.CHECKPOINT, stored.CHECKPOINT) or Checkpoint()
        self.counts: Counter[str] = Counter(self.checkpoint.counts)
        """Durable. While `$waiting` is above zero, the shard has work that waits for a retry."""
        self.timers = Timers(env, self.ledger, self.counts)
        self.outbox = Outbox(env, number, self.counts)
        self.now_ms = self.checkpoint.time_ms
        self.wall_ms = 0
        self.stamp: Stamp = (0, self.now_ms)
        self.verdict: Failure | None = None
        """While set, the next piece of work fails with it, and none of its code is run."""
        self.stalled: dict[str, int] = {}
        """Input topics that wait for a service, and until when."""
        self.is_stopping = False
        self.running: dict[Task, None] = {}
        self.new_tasks: list[Task] = []
        self.ready: deque[tuple[Host, bytes]] = deque()
        self._is_ready: set[tuple[Host, bytes]] = set()
        self._store = store

    def table(self, type_name: str) -> Table:
        table = Table(self._store, self.env.topics.changelog(type_name), keys.state_prefix(type_name))
        self.tables.append(table)
        return table

    def next_sequence(self) -> int:
        """Unique in this shard, for ever."""
        self.checkpoint.next_sequence += 1
        return self.checkpoint.next_sequence

    def set_timer(self, due_ms: int, timer: Timer) -> int:
        """Returns the sequence number that, with the due time, cancels it."""
        sequence = self.next_sequence()
        self.timers.add(due_ms, sequence, timer)
        return sequence

    def make_ready(self, host: Host, key: bytes) -> None:
        if (host, key) not in self._is_ready:
            self._is_ready.add((host, key))
            self.ready.append((host, key))

    def pop_ready(self) -> tuple[Host, bytes]:
        entry = self.ready.popleft()
        self._is_ready.remove(entry)
        return entry

    def start(self, task: Task) -> None:
        task.running = self.running
        self.running[task] = None
        self.new_tasks.append(task)
