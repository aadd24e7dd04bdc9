"""Where the workers behind one port post their health, so that any of them can answer for all.

It is a nameless file that they inherit, with one place for each. Nobody locks it, since a frozen worker
would hold the lock: a checksum tells a notice that was read while it was written.
"""

import os
import struct
import zlib

import msgspec

from streamshard.wire.reports import RegionReport

_PLACE_BYTES = 16 << 20
_HEAD = struct.Struct(">II")


class Notice(msgspec.Struct):
    last_turn_s: float
    """On the machine's monotonic clock."""
    is_ready: bool
    report: RegionReport | None


class Board:
    def __init__(self, descriptor: int, workers: int) -> None:
        self._descriptor = descriptor
        self._last_read: list[Notice | None] = [None] * workers

    def post(self, worker: int, notice: Notice | None) -> None:
        data = msgspec.msgpack.encode(notice)
        if _HEAD.size + len(data) > _PLACE_BYTES:
            data = msgspec.msgpack.encode(notice and Notice(notice.last_turn_s, notice.is_ready, None))
        os.pwrite(self._descriptor, _HEAD.pack(len(data), zlib.crc32(data)) + data, worker * _PLACE_BYTES)

    def read(self) -> list[Notice | None]:
        """None for a worker that has not started, or has stopped."""
        for worker in range(len(self._last_read)):
            start = worker * _PLACE_BYTES
            size, checksum = _HEAD.unpack(
                os.pread(self._descriptor, _HEAD.size, start).ljust(_HEAD.size, b"\0")
            )
            data = os.pread(self._descriptor, min(size, _PLACE_BYTES), start + _HEAD.size)
            if data and zlib.crc32(data) == checksum:
                self._last_read[worker] = msgspec.msgpack.decode(data, type=Notice | None)
        return list(self._last_read)
