"""A backup's file: a signature, a version, compressed frames, and the SHA-256 of all that.

docs/backup.md describes the frames.
"""

import contextlib
import hashlib
import os
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import msgspec
from msgspec import msgpack

from streamshard.errors import ConfigurationError, InvalidData, StoreError

SIGNATURE = b"streamshard backup\n"
VERSION = 1

_MOST_FRAME_BYTES = 256 << 20


class SourcePosition(msgspec.Struct):
    role: str
    topic_id: str
    """Empty if the topic did not exist."""
    next_offsets: list[int]
    times_ms: list[int]
    """For each partition: no record that was still to be read is older, if the topic's times only rise."""


class Header(msgspec.Struct):
    app: str
    format: int
    incarnation: str
    shards: int
    at_ms: int
    cluster_id: str
    last_sequence: int
    sources: dict[str, SourcePosition]
    outputs: list[str] | None
    """The topics and tables that its code declares. None if no code has said."""
    catalog: list[tuple[bytes, bytes]]
    original: str
    """The app that it is a copy of, or else its own name."""
    redirects: dict[str, str]
    """What takes the place of each output that its code names, if a restore redirected any."""


class LetterRow(msgspec.Struct, array_like=True):
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    type_name: str
    cause: str
    traceback: str
    failed_ms: int
    truncated: bool


class Frame(msgspec.Struct, array_like=True):
    kind: Literal["engine", "state", "input", "redriven", "letters"]
    name: str
    """A role for `engine`, and a type for `state` and `input`."""
    shard: int
    records: Any


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        self.size = 0
        self._file, self._hash = file, hashlib.sha256()
        self._write(SIGNATURE + VERSION.to_bytes(4))

    @property
    def checksum(self) -> str:
        return self._hash.hexdigest()

    def add(self, part: Header | Frame) -> None:
        data = zlib.compress(msgpack.encode(part), 1)
        self._write(len(data).to_bytes(4) + data)

    def finish(self) -> None:
        self._write(bytes(4))
        self.size += self._file.write(self._hash.digest())

    def _write(self, data: bytes) -> None:
        self._hash.update(data)
        self.size += self._file.write(data)


@contextmanager
def create(path: str) -> Iterator[Writer]:
    """The file gets its name only once it is whole."""
    partial = f"{path}.{secrets.token_hex(4)}.partial"

    def check_name() -> None:
        if system.exists(path):
            raise ConfigurationError(f"{path} exists, and a backup replaces nothing. Name a new file.")

    with _reported(path, "written"):
        system = _file_system(path)
        check_name()
        try:
            with system.open(partial, "wb") as file:
                yield (writer := Writer(file))
                writer.finish()
                if system is _Disk:
                    file.flush()
                    os.fsync(file.fileno())
            check_name()
            system.mv(partial, path)
        except BaseException:
            with contextlib.suppress(OSError):
                system.rm(partial)
            raise


class Archive:
    """Opening one reads all of it, and raises `InvalidData` unless it is whole."""

    def __init__(self, path: str, on_read: Callable[[int], None] = lambda size: None) -> None:
        self.path, self.checksum, self.size = path, "", 0
        first = b""
        for data in self._read():
            first, self.size = first or data, self.size + len(data)
            on_read(self.size)
        self.header: Header = self._decode(first, Header)

    def frames(self) -> Iterator[Frame]:
        """The checksum is checked again at the end, in case the file has changed."""
        parts = self._read()
        next(parts)
        for data in parts:
            yield self._decode(data, Frame)

    def _decode(self, data: bytes, kind: type) -> Any:
        try:
            return msgpack.decode(zlib.decompress(data), type=kind)
        except (zlib.error, msgspec.DecodeError) as error:
            raise self._damaged(f"is damaged ({error})") from None

    def _read(self) -> Iterator[bytes]:
        digest = hashlib.sha256()
        with _reported(self.path, "read"), _file_system(self.path).open(self.path, "rb") as file:

            def take(size: int) -> bytes:
                if size > _MOST_FRAME_BYTES:
                    raise self._damaged("is damaged")
                if len(data := file.read(size)) < size:
                    raise self._damaged("is cut off, or damaged")
                digest.update(data)
                return bytes(data)

            if not SIGNATURE.startswith(start := file.read(len(SIGNATURE))):
                raise InvalidData(f"{self.path} is not a backup of streamshard, or its start is damaged.")
            digest.update(start)
            if (version := int.from_bytes(take(4))) != VERSION:
                raise InvalidData(
                    f"{self.path} has version {version}, and this release reads {VERSION}. "
                    "A later release wrote it, or it is damaged."
                )
            while size := int.from_bytes(take(4)):
                yield take(size)
            checksum = digest.hexdigest()
            if take(32).hex() != checksum or file.read(1) or self.checksum not in ("", checksum):
                raise self._damaged("is damaged: its checksum does not match")
            self.checksum = checksum

    def _damaged(self, how: str) -> InvalidData:
        return InvalidData(f"The backup {self.path} {how}. Copy it again, or use another.")


class _Disk:
    """What is used of an fsspec file system, for a plain path."""

    exists, rm = os.path.lexists, os.unlink

    @staticmethod
    def mv(old: str, new: str) -> None:
        os.replace(old, new)
        with contextlib.suppress(OSError):  # Not every system can sync a directory.
            directory = os.open(Path(new).parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)

    @staticmethod
    def open(path: str, mode: str) -> IO[bytes]:
        if mode == "wb":
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        # It holds all of an app's data, so only its owner may read it.
        return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def _file_system(path: str) -> Any:
    if "://" not in path:
        return _Disk
    try:
        import fsspec  # type: ignore[import-untyped]

        return fsspec.core.url_to_fs(path)[0]
    except (ImportError, ValueError) as error:
        raise ConfigurationError(
            f"A URL needs `pip install 'streamshard[fsspec]'`, and a driver such as s3fs: {error}"
        ) from None


@contextmanager
def _reported(path: str, verb: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ConfigurationError(f"The backup {path} cannot be {verb}: there is no such place.") from None
    except OSError as error:
        raise StoreError(f"The backup {path} cannot be {verb}: {error.strerror or error}.") from None
