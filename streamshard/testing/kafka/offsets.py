"""One group's committed offsets, and those that wait for a transaction's marker."""

from collections.abc import Collection, Hashable, Mapping

from streamshard.kafka.protocol import GroupOffset
from streamshard.wire.records import Partition


class Offsets:
    def __init__(self) -> None:
        self._sent_count = 0
        self._committed: dict[Partition, tuple[int, GroupOffset]] = {}
        self._pending: dict[Hashable, dict[Partition, tuple[int, GroupOffset]]] = {}

    def send(self, transaction: Hashable, offsets: Mapping[Partition, GroupOffset]) -> None:
        self._sent_count += 1
        pending = self._pending.setdefault(transaction, {})
        for partition, offset in offsets.items():
            pending[partition] = self._sent_count, offset

    def mark(self, transaction: Hashable, committed: bool) -> None:
        """Of two transactions, the one that sent its offset last wins, whichever commits last."""
        for partition, entry in self._pending.pop(transaction, {}).items():
            if committed and entry >= self._committed.get(partition, entry):
                self._committed[partition] = entry

    def stable(self, partitions: Collection[Partition]) -> dict[Partition, GroupOffset] | None:
        """None while any of the partitions has a pending offset."""
        if any(partition in pending for pending in self._pending.values() for partition in partitions):
            return None
        return {p: self._committed[p][1] for p in partitions if p in self._committed}

    def drop_committed(self) -> None:
        self._committed.clear()

    def drop_topic(self, topic: str) -> None:
        for entries in (self._committed, *self._pending.values()):
            for partition in [partition for partition in entries if partition[0] == topic]:
                del entries[partition]
