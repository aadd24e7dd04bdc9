"""Bytes to text: which encoding a file has, and its lines."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from streamshard.errors import ConfigurationError, InvalidData
from streamshard.files.limits import MAX_ROW_CHARS
from streamshard.files.source import BLOCK_BYTES, Source

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NAMES = {"utf-8-sig": "UTF-8", "cp1252": "Windows-1252"}
_UNDECODED = re.compile("[\udc80-\udcff]")
# Bytes that Windows-1252 lacks, words made of accented letters alone, and symbols in the middle of a word.
_NOT_WESTERN = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\x9f\xa1-\xff]{4}|[\xc0-\xff]{3}"
    rb"|[A-Za-z][\x82-\x84\x86-\x89\x8b\xa1-\xac\xaf\xb1-\xb3\xb6\xb8-\xbf][a-z]|[a-z][\x8a\x8c\x8e\x9f]"
)


class Text:
    def __init__(self, source: Source, head: bytes, encoding: str | None) -> None:
        self.source = source
        self.name = source.name
        self._encoding = _marked(head) or _named(encoding) or _wide(head) or _narrow(source)
        self.encoding = _NAMES.get(self._encoding, self._encoding.upper())

    @contextmanager
    def open(self, newline: str | None = "") -> Iterator[IO[str]]:
        """Bytes that do not decode come as lone surrogates, so that one row can be refused for them."""
        with self.source.open() as stream:
            try:
                yield io.TextIOWrapper(stream, self._encoding, "surrogateescape", newline)
            except UnicodeError as error:
                raise InvalidData(
                    f"{self.name} is cut off, or is not {self.encoding} ({getattr(error, 'reason', error)}). "
                    "Copy it again, or name its encoding with --encoding."
                ) from None

    def lines(self) -> Iterator[str]:
        """With their line ends, of whichever kind."""
        with self.open() as stream:
            readline = stream.readline
            number = 0
            while line := readline(MAX_ROW_CHARS + 1):
                number += 1
                if len(line) > MAX_ROW_CHARS:
                    raise InvalidData(
                        f"{self.name}, line {number}: longer than the limit of {MAX_ROW_CHARS:,} characters. "
                        "Shorten or remove it."
                    )
                yield line

    def undecoded(self, text: str) -> str | None:
        """The fault, if the text has a byte that did not decode."""
        if found := _UNDECODED.search(text):
            byte = ord(found[0]) - 0xDC00
            return (
                f"byte 0x{byte:02X} is not {self.encoding}. Retype it, or name the encoding with --encoding."
            )
        return None


def _marked(head: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS if head.startswith(mark)), None)


def _named(encoding: str | None) -> str | None:
    if encoding is None:
        return None
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise ConfigurationError(
            f"--encoding {encoding!r} is not a text encoding. Examples: utf-8, cp1252, cp1251, shift_jis."
        ) from None
    return codecs.lookup(encoding).name


def _wide(head: bytes) -> str | None:
    """UTF-16 with no mark shows in its ASCII characters: every other byte is zero."""
    even, odd = head[0:256:2], head[1:256:2]
    if odd.count(0) > len(odd) / 2 and even.count(0) < len(even) / 8:
        return "utf-16-le"
    if even.count(0) > len(even) / 2 and odd.count(0) < len(odd) / 8:
        return "utf-16-be"
    return None


def _narrow(source: Source) -> str:
    """UTF-8 or Windows-1252, by the whole file: its first accent may be on its last line."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    valid = invalid = 0
    is_western = True
    with source.open() as stream:
        while block := stream.read(BLOCK_BYTES):
            text = decoder.decode(block)
            if not text.isascii():
                undecoded = len(text) - len(text.encode("utf-8", "ignore").decode())
                invalid += undecoded
                valid += len(text) - len(text.encode("ascii", "ignore")) - undecoded
                is_western = is_western and not (undecoded and _NOT_WESTERN.search(block))
    if valid >= invalid + len(decoder.decode(b"", final=True)):
        return "utf-8"
    if valid or not is_western:
        raise InvalidData(
            f"{source.name} is not UTF-8, and does not look like Windows-1252. "
            "Name its encoding, as in --encoding cp1251, cp1252, mac_roman or shift_jis."
        )
    return "cp1252"
