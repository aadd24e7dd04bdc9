"""Avro container files.

fastavro decodes the records. The blocks are read here, because its reader inflates a block of any size,
skips snappy's checksum, and takes a file that is cut off inside a block's count for a whole one.
"""

import bz2
import importlib
import io
import json
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import IO, Any

import fastavro

from streamshard.errors import ConfigurationError, InvalidData, StreamshardError
from streamshard.files.faults import shown
from streamshard.files.limits import MAX_AVRO_BLOCK_BYTES, MAX_NESTING
from streamshard.files.records import Record, Records
from streamshard.files.source import Source

MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_TOO_LARGE = f"a block is over the limit of {MAX_AVRO_BLOCK_BYTES:,} bytes. Write it with smaller blocks"


def open_avro(source: Source) -> Records:
    with source.open() as stream:
        try:
            container = _Container(stream)
        except StreamshardError:
            raise
        except Exception as error:
            raise _damaged(source, "header", error) from None
    return Records(f"Avro, {container.codec}", "record", container.columns, lambda _: _read(source))


def _read(source: Source) -> Iterator[Record]:
    number = 0
    with source.open() as stream:
        try:
            for number, record in enumerate(_Container(stream).records(), 1):
                yield number, record, None
        except StreamshardError:
            raise
        except Exception as error:  # Damaged bytes make the decoders raise errors of every class.
            raise _damaged(source, f"record {number + 1}", error) from None


def _damaged(source: Source, place: str, error: Exception) -> InvalidData:
    cause = str(error)[:200] or type(error).__name__
    if isinstance(error, EOFError):
        cause = "the file is cut off. Copy it again"
    elif isinstance(error, RecursionError):
        cause = f"it is nested deeper than the limit of {MAX_NESTING}"
    return InvalidData(f"{source.name}, {place}: cannot be read as Avro: {repr(cause)[1:-1]}.")


class _Container:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._exactly(len(MAGIC))
        metadata = self._metadata()
        self._sync = self._exactly(_SYNC_BYTES)
        self.codec = metadata.get(b"avro.codec", b"null").decode()
        self._inflate = _inflater(self.codec)
        self._schema: Any = fastavro.parse_schema(json.loads(metadata[b"avro.schema"]))
        if not isinstance(self._schema, dict) or self._schema["type"] != "record":
            raise ValueError("its items are not records with named fields")
        self.columns = [field["name"] for field in self._schema["fields"]]
        shape = _Shape()
        shape.has_bytes(self._schema, 0)
        # The compiled reader recurses without a check, so deep data would overflow the C stack.
        reader = importlib.import_module("fastavro._read_py") if shape.is_recursive else fastavro
        self._decode = reader.schemaless_reader

    def records(self) -> Iterator[dict[str, Any]]:
        while first := self._stream.read(1):
            count = self._long(first)
            data = self._bytes()
            if self._exactly(_SYNC_BYTES) != self._sync:
                raise ValueError("a block does not end in the file's marker")
            data = self._inflate(data)
            block = io.BytesIO(data)
            for _ in range(min(count, len(data))):
                yield self._decode(block, self._schema)
            if block.tell() != len(data) or count > len(data):
                raise ValueError("a block does not hold the records that it counts")

    def _metadata(self) -> dict[bytes, bytes]:
        metadata = {}
        while count := self._long():
            if count < 0:
                self._long()
            for _ in range(abs(count)):
                name, value = self._bytes(), self._bytes()
                if name in (b"avro.schema", b"avro.codec"):
                    metadata[name] = value
                if self._stream.tell() > MAX_AVRO_BLOCK_BYTES:
                    raise ValueError(_TOO_LARGE)
        return metadata

    def _long(self, first: bytes = b"") -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = (first or self._exactly(1))[0]
            first = b""
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (value >> 1) ^ -(value & 1)
        raise ValueError("a length is damaged")

    def _bytes(self) -> bytes:
        size = self._long()
        if not 0 <= size <= MAX_AVRO_BLOCK_BYTES:
            raise ValueError(_TOO_LARGE if size > 0 else "a length is negative")
        return self._exactly(size)

    def _exactly(self, size: int) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:
            raise EOFError
        return data


class _Shape:
    """Finds what would let a few bytes stand for an unbounded value."""

    def __init__(self) -> None:
        self.is_recursive = False
        self._named: dict[str, bool | None] = {}

    def has_bytes(self, schema: Any, depth: int) -> bool:
        """Whether a value takes at least one byte."""
        if depth > 2 * MAX_NESTING:
            raise RecursionError
        if isinstance(schema, list):
            for branch in schema:
                self.has_bytes(branch, depth + 1)
            return True
        if isinstance(schema, str):
            known = self._named.get(schema, schema != "null")
            self.is_recursive |= known is None
            return known is not False
        kind = schema["type"]
        if kind in ("array", "map"):
            if (
                not self.has_bytes(schema["items" if kind == "array" else "values"], depth + 1)
                and kind == "array"
            ):
                raise ValueError("it has an array of items that take no space, whose size has no bound")
            return True
        if kind not in ("record", "error", "fixed"):
            return self.has_bytes(kind, depth + 1)
        self._named[schema["name"]] = None
        sizes = [self.has_bytes(field["type"], depth + 1) for field in schema.get("fields", ())]
        result = self._named[schema["name"]] = any(sizes) or bool(schema.get("size"))
        return result


def _inflater(codec: str) -> Callable[[bytes], bytes]:
    match codec:
        case "null":
            return bytes
        case "deflate":
            return partial(_inflate, partial(zlib.decompressobj, -zlib.MAX_WBITS))
        case "bzip2":
            return partial(_inflate, bz2.BZ2Decompressor)
        case "xz":
            return partial(_inflate, partial(lzma.LZMADecompressor, memlimit=4 * MAX_AVRO_BLOCK_BYTES))
        case "zstandard":
            name = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
            return partial(_inflate, _library(name, codec).ZstdDecompressor)
        case "snappy":
            return partial(_unsnap, _library("cramjam", codec).snappy)
    raise ValueError(f"{shown(codec)} is not one of Avro's codecs")


def _library(name: str, codec: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ConfigurationError(
            f"Avro's {codec} codec needs an extra: pip install 'streamshard[avro-codecs]'"
        ) from None


def _inflate(decompressor: Callable[[], Any], data: bytes) -> bytes:
    block: bytes = decompressor().decompress(data, MAX_AVRO_BLOCK_BYTES + 1)
    if len(block) > MAX_AVRO_BLOCK_BYTES:
        raise ValueError(_TOO_LARGE)
    return block


def _unsnap(snappy: Any, data: bytes) -> bytes:
    if snappy.decompress_raw_len(data[:-4]) > MAX_AVRO_BLOCK_BYTES:
        raise ValueError(_TOO_LARGE)
    block = bytes(snappy.decompress_raw(data[:-4]))
    if zlib.crc32(block).to_bytes(4) != data[-4:]:
        raise ValueError("a block fails its checksum")
    return block
