"""Writes a long series of records in transactions of bounded size."""

from collections.abc import Iterable
from operator import itemgetter

from streamshard.errors import Unavailable
from streamshard.kafka import Kafka, MustAbort, TransactorLost
from streamshard.wire.records import Outgoing

_TIMEOUT_S = 30
_MOST_RECORDS = 100_000
_MOST_BYTES = 16 << 20


class Transactions:
    """Making one fences an earlier run of the same command, and ends what that left open."""

    def __init__(self, kafka: Kafka, app_name: str, command: str) -> None:
        self._transactor = kafka.transactor(f"{app_name}.{command}", _TIMEOUT_S)
        self._command = command
        self._records: list[Outgoing] = []
        self._size = 0

    @property
    def is_full(self) -> bool:
        return len(self._records) >= _MOST_RECORDS or self._size >= _MOST_BYTES

    def add(self, records: Iterable[Outgoing]) -> None:
        """They commit together."""
        start = len(self._records)
        self._records += records
        self._size += sum(map(len, filter(None, map(itemgetter(1), self._records[start:]))))

    def write(self, records: Iterable[Outgoing]) -> None:
        """For records that do no harm if they are written twice."""
        for record in records:
            self.add([record])
            if self.is_full:
                self.commit()

    def commit(self) -> None:
        records, self._records, self._size = self._records, [], 0
        if not records:
            return
        try:
            self._transactor.begin()
            self._transactor.write(records)
            self._transactor.commit()
        except (MustAbort, TransactorLost) as error:
            raise Unavailable(
                f"The {self._command} stopped: another one took over, or Kafka failed. {error} "
                "Run it again: it goes on from here, and nothing is lost."
            ) from None

    def close(self) -> None:
        self._transactor.close()
