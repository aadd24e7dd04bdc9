"""Records in a temporary file, so that a log of any size is reduced in bounded memory."""

import tempfile
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from msgspec import msgpack

from streamshard.errors import StoreError

_BUFFER_BYTES = 16 << 20
_TABLE_BYTES = 4 << 20
"""Of a log that is reduced in one dict, which takes several times that."""


class Spool:
    """Keeps the batches of each group in the order in which they came."""

    def __init__(self) -> None:
        with _reported():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._sizes = Counter[Hashable]()
        self._extents: dict[Hashable, list[tuple[int, int]]] = {}
        self._buffers: dict[Hashable, list[bytes]] = {}
        self._buffered = 0

    def add(self, group: Hashable, batch: object) -> None:
        data = msgpack.encode(batch)
        self._buffers.setdefault(group, []).append(data)
        self._sizes[group] += len(data)
        self._buffered += len(data) + 64
        if self._buffered > _BUFFER_BYTES:
            self._flush()

    def batches(self, group: Hashable) -> Iterator[Any]:
        for start, size in self._extents.get(group, ()):
            with _reported():
                self._file.seek(start)
                extent = self._file.read(size)
            yield from map(msgpack.decode, msgpack.decode(extent))
        yield from map(msgpack.decode, self._buffers.get(group, ()))

    def latest(self, group: Hashable) -> Iterator[dict[bytes, bytes]]:
        """Of a group of dicts: each key's last value, unless that is None. In pieces, in no order."""
        if (count := self._sizes[group] // _TABLE_BYTES + 1) == 1:
            yield from self._reduced(group)
            return
        with closing(Spool()) as parts:
            for batch in self.batches(group):
                split: dict[int, dict[bytes, bytes | None]] = {}
                for key, value in batch.items():
                    split.setdefault(zlib.crc32(key) % count, {})[key] = value
                for number, part in split.items():
                    parts.add(number, part)
            for number in range(count):
                yield from parts._reduced(number)

    def close(self) -> None:
        self._file.close()

    def _reduced(self, group: Hashable) -> Iterator[dict[bytes, bytes]]:
        table: dict[Any, Any] = {}
        for batch in self.batches(group):
            table.update(batch)
        if None in table.values():
            table = {key: value for key, value in table.items() if value is not None}
        if table:
            yield table

    def _flush(self) -> None:
        with _reported():
            for group, batches in self._buffers.items():
                start = self._file.seek(0, 2)
                self._extents.setdefault(group, []).append((start, self._file.write(msgpack.encode(batches))))
            self._file.flush()
        self._buffers, self._buffered = {}, 0


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"A temporary file failed: {error}. TMPDIR says where it goes.") from None
