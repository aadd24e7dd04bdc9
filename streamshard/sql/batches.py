"""Records on their way to the database. While it writes one batch, the next is read and encoded."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from streamshard.sql.table import Encoded
from streamshard.wire.records import Fetched, Partition

BATCH_RECORDS = 10_000


@dataclass
class Batch:
    fetched: Sequence[Fetched]
    encoded: Encoded | None = None
    """If that was done ahead, and every record is a row."""
    next_offsets: Mapping[Partition, int] = field(default_factory=dict)

    @property
    def is_large(self) -> bool:
        return sum(len(each.records) for each in self.fetched) >= BATCH_RECORDS // 10


def ahead(batches: Iterator[Batch]) -> Generator[Batch, None, None]:
    """Has another thread make the batch that follows a large one. Closing it waits for that thread."""
    with ThreadPoolExecutor(1, "streamshard-sql-ahead") as pool:
        batch = next(batches, None)
        while batch is not None:
            following = pool.submit(next, batches, None) if batch.is_large else None
            yield batch
            batch = following.result() if following else next(batches, None)
