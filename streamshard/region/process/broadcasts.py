"""Questions and pauses reach a region however much input waits before them.

They come through the same consumer as its input, and so would wait behind all that was fetched. While the
region has a backlog, a thread reads them with a second consumer. Each record is heard once, and in order.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from streamshard.background import background_thread
from streamshard.clock import Clock
from streamshard.errors import StreamshardError
from streamshard.kafka.protocol import Kafka, OutOfRange, Reader
from streamshard.wire.records import Fetched, Incoming, Partition

log = logging.getLogger("streamshard.region")

_BACKLOG_S = 0.3
"""A region that has not emptied its consumer for this long has a backlog."""
_LINGER_S = 10.0
_STALLED_S = 0.4
_POLL_S = 0.1
_RETRY_S = 5.0
_MOST_WAITING = 100


class Broadcasts:
    """`relaying` starts the thread. Everything else is for the region's loop."""

    def __init__(self, kafka: Kafka, clock: Clock, partitions: Sequence[Partition]) -> None:
        self.caught_up_s = clock.monotonic_s()
        """When the region's own consumer last had nothing more."""
        self.relayed: deque[Fetched] = deque()
        self._kafka = kafka
        self._clock = clock
        self._next_offsets = dict.fromkeys(partitions, 0)

    def start_at(self, next_offsets: Mapping[Partition, int]) -> None:
        self._next_offsets.update(
            {p: offset for p, offset in next_offsets.items() if p in self._next_offsets}
        )

    def unheard(self, topic: str, records: Sequence[Incoming]) -> list[Incoming]:
        next_offset = self._next_offsets[topic, 0]
        self._next_offsets[topic, 0] = max(next_offset, records[-1].offset() + 1)
        return [record for record in records if record.offset() >= next_offset]

    @contextmanager
    def relaying(self, stand_in: Callable[[Fetched], None]) -> Iterator[None]:
        """`stand_in` is called, on that thread, with records that the loop is slow to take."""

        def run(is_over: threading.Event) -> None:
            while not is_over.wait(_BACKLOG_S / 2):
                try:
                    if self._backlog_s > _BACKLOG_S:
                        self._relay(stand_in, is_over)
                except StreamshardError as error:
                    log.debug("Questions wait behind this region's input: %s", error)
                    is_over.wait(_RETRY_S)

        with background_thread("streamshard-broadcasts", run):
            yield

    @property
    def _backlog_s(self) -> float:
        return self._clock.monotonic_s() - self.caught_up_s

    def _relay(self, stand_in: Callable[[Fetched], None], is_over: threading.Event) -> None:
        clock = self._clock
        waiting: deque[tuple[float, Fetched]] = deque()
        with closing(self._kafka.reader()) as reader:
            reader.assign(dict(self._next_offsets))
            unbroken = set(self._next_offsets)
            until_s = clock.monotonic_s() + _LINGER_S
            while (now_s := clock.monotonic_s()) < until_s and not is_over.is_set():
                if self._backlog_s > _BACKLOG_S:
                    until_s = now_s + _LINGER_S
                for fetched in self._poll(reader):
                    # After a gap, the loop would skip what is in it.
                    if len(self.relayed) < _MOST_WAITING and fetched[:2] in unbroken:
                        self.relayed.append(fetched)
                    else:
                        unbroken.discard(fetched[:2])
                    waiting.append((clock.monotonic_s() + _STALLED_S, fetched))
                while waiting and waiting[0][0] <= clock.monotonic_s():
                    fetched = waiting.popleft()[1]
                    if fetched.records[-1].offset() >= self._next_offsets[fetched[:2]]:
                        stand_in(fetched)
                if len(unbroken) < len(self._next_offsets) and not self.relayed:
                    return

    def _poll(self, reader: Reader) -> list[Fetched]:
        try:
            return reader.poll(_POLL_S, _MOST_WAITING)
        except OutOfRange as error:  # Old questions were trimmed.
            reader.assign(self._kafka.admin.first_offsets([error.partition]))
            return []
