"""The transaction coordinator: epochs, timeouts, decisions and markers."""

from collections.abc import Callable
from typing import NamedTuple

from streamshard.clock import Clock
from streamshard.kafka.protocol import GroupOffset
from streamshard.testing.kafka.log import Log, Record
from streamshard.testing.kafka.offsets import Offsets
from streamshard.wire.records import Partition


class Commit(NamedTuple):
    """A transaction, at the moment when its commit is decided."""

    transactional_id: str
    records: dict[Partition, list[Record]]
    offsets: dict[str, dict[Partition, GroupOffset]]
    """By group."""


class Marker(NamedTuple):
    """A marker that a decided transaction has still to write."""

    transactional_id: str
    target: Partition | str
    """A partition, or the name of a group whose offsets were sent."""


class Transaction:
    def __init__(self, transactional_id: str, deadline_ms: int) -> None:
        self.id = transactional_id
        self.deadline_ms = deadline_ms
        self.committed = False
        self.unmarked: dict[Partition | str, Log | Offsets] = {}
        self.offsets: dict[str, dict[Partition, GroupOffset]] = {}


class Transactions:
    def __init__(self, clock: Clock, changed: Callable[[], None]) -> None:
        self._clock = clock
        self._changed = changed
        self._open: dict[str, Transaction] = {}
        self._decided: dict[str, Transaction] = {}
        self.epochs: dict[str, int] = {}
        self.observers: list[Callable[[Commit], None]] = []
        self.late_markers = False

    def fence(self, transactional_id: str) -> int:
        """Starts the id's next epoch, with nothing left of the last one's transaction."""
        if transaction := self._open.pop(transactional_id, None):
            self._decided[transactional_id] = transaction
        self._complete(transactional_id)
        self.epochs[transactional_id] = self.epochs.get(transactional_id, -1) + 1
        return self.epochs[transactional_id]

    def start(self, transactional_id: str, deadline_ms: int) -> Transaction:
        self._complete(transactional_id)
        transaction = self._open[transactional_id] = Transaction(transactional_id, deadline_ms)
        return transaction

    def decide(self, transaction: Transaction, committed: bool) -> None:
        self._decided[transaction.id] = self._open.pop(transaction.id)
        transaction.committed = committed
        commit = _describe(transaction) if committed and self.observers else None
        if not self.late_markers or not transaction.unmarked:
            self._complete(transaction.id)
        if commit:
            for observer in self.observers:
                observer(commit)

    def pending_markers(self) -> list[Marker]:
        return [Marker(each.id, target) for each in self._decided.values() for target in each.unmarked]

    def write_marker(self, marker: Marker) -> None:
        transaction = self._decided[marker.transactional_id]
        self._mark(transaction, transaction.unmarked.pop(marker.target))
        if not transaction.unmarked:
            del self._decided[transaction.id]
        self._changed()

    def deadlines_ms(self) -> list[int]:
        return [transaction.deadline_ms for transaction in self._open.values()]

    def abort_overdue(self, elapsed_ms: int) -> None:
        for transaction in [each for each in self._open.values() if each.deadline_ms <= elapsed_ms]:
            self.fence(transaction.id)

    def _complete(self, transactional_id: str) -> None:
        if transaction := self._decided.pop(transactional_id, None):
            for target in transaction.unmarked.values():
                self._mark(transaction, target)
            self._changed()

    def _mark(self, transaction: Transaction, target: Log | Offsets) -> None:
        if isinstance(target, Log):
            target.mark(transaction, transaction.committed, self._clock.now_ms())
        else:
            target.mark(transaction, transaction.committed)


def _describe(transaction: Transaction) -> Commit:
    logs = [target for target in transaction.unmarked.values() if isinstance(target, Log)]
    records = {log.partition: list(log.unmarked[transaction]) for log in logs}
    return Commit(transaction.id, records, transaction.offsets)
