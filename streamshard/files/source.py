"""A file's bytes, to be read several times with the same result.

Each block is hashed when the file is opened, and compared before it is handed out again. So a byte that was
not checked is never sent, even if the file is rewritten in the middle of a load.
"""

import gzip
import hashlib
import io
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, cast

from streamshard.errors import ConfigurationError, InvalidData
from streamshard.files.faults import FileChanged

BLOCK_BYTES = 1024 * 1024


class Source:
    def __init__(self, file: IO[bytes], name: str, path: str | None) -> None:
        self.name = name
        self.path = path
        """Absolute, or None for a stream."""
        self.size = 0
        self.position = 0
        """How far the latest reader has come, for showing progress."""
        self._file = file
        self._hashes: list[bytes] = []
        file.seek(0)
        while block := file.read(BLOCK_BYTES):
            self._hashes.append(hashlib.sha256(block).digest())
            self.size += len(block)
        self.digest = hashlib.sha256(b"".join(self._hashes)).hexdigest()
        self.is_gzipped = self.block(0).startswith(b"\x1f\x8b")

    def block(self, number: int) -> bytes:
        if number >= len(self._hashes):
            return b""
        self._file.seek(number * BLOCK_BYTES)
        block = self._file.read(BLOCK_BYTES)
        if hashlib.sha256(block).digest() != self._hashes[number]:
            raise self._changed()
        self.position = number * BLOCK_BYTES + len(block)
        return block

    def verify(self) -> None:
        """Raises unless the whole file is as it was when it was opened."""
        if self.path is None:
            return
        try:
            now = os.stat(self.path)
        except OSError:
            raise self._changed() from None
        if now.st_size != self.size or not os.path.samestat(now, os.fstat(self._file.fileno())):
            raise self._changed()
        for number in range(len(self._hashes)):
            self.block(number)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, unzipped. Readers are independent of each other."""
        with io.BufferedReader(_Blocks(self), 64 * 1024) as stream:
            if not self.is_gzipped:
                yield stream
                return
            try:
                with gzip.GzipFile(fileobj=stream) as unzipped:
                    yield cast(IO[bytes], unzipped)
            except EOFError:
                raise InvalidData(f"{self.name} is cut off inside its gzip data. Copy it again.") from None
            except (gzip.BadGzipFile, zlib.error) as error:
                raise InvalidData(f"{self.name} has damaged gzip data ({error}). Copy it again.") from None

    def _changed(self) -> FileChanged:
        return FileChanged(
            f"{self.name} changed while it was being loaded. Load a file that nothing writes to."
        )


class _Blocks(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        self._source = source
        self._offset = 0
        self._number = -1
        self._block = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = max(0, offset + (0, self._offset, self._source.size)[whence])
        return self._offset

    def readinto(self, buffer: Any) -> int:
        number, start = divmod(self._offset, BLOCK_BYTES)
        if number != self._number:
            self._block, self._number = self._source.block(number), number
        data = self._block[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


@contextmanager
def open_path(path: str) -> Iterator[Source]:
    """A named pipe is spooled, like standard input."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open(path, "rb"))
        except OSError as error:
            raise ConfigurationError(f"Cannot read {path}: {error.strerror}.") from None
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            yield Source(file, path, os.path.abspath(path))
        else:
            yield stack.enter_context(open_stream(file, path))


@contextmanager
def open_stream(stream: IO[bytes], name: str = "standard input") -> Iterator[Source]:
    """Spools a stream to a temporary file that has no name, so that not even a kill leaves it behind."""
    with ExitStack() as stack:
        try:
            spool = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, spool, BLOCK_BYTES)
            spool.flush()
        except OSError as error:
            raise ConfigurationError(
                f"Cannot keep a copy of {name}: {error.strerror}. Set TMPDIR to a folder with room for it."
            ) from None
        yield Source(spool, name, None)
