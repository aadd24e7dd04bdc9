"""Bytes to text, and its lines."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from streamshard.errors import ConfigurationError, InvalidData
from streamshard.files.limits import MAX_ROW_CHARS
from streamshard.files.source import Source

_ADVICE = "Name its encoding, as in --encoding cp1252, cp1250, utf-16 or shift_jis, or save it as UTF-8."


class Text:
    """UTF-8, or the encoding that the user names. A file with UTF-8's mark, as rejects have, is UTF-8."""

    def __init__(self, source: Source, head: bytes, encoding: str | None) -> None:
        self.source = source
        self.name = source.name
        named = "utf-8" if encoding is None else _codec(encoding)
        self._codec = "utf-8-sig" if head.startswith(codecs.BOM_UTF8) else named
        self.encoding = self._codec.removesuffix("-sig").upper()
        if encoding is None and b"\0" in head[:4]:
            raise InvalidData(f"{self.name} starts with zero bytes, so it is not UTF-8 text. {_ADVICE}")

    @contextmanager
    def open(self, newline: str | None = "") -> Iterator[IO[str]]:
        try:
            with self.source.open() as stream:
                yield io.TextIOWrapper(stream, self._codec, newline=newline)
        except UnicodeError as error:
            raise InvalidData(
                f"{self.name}{self._bad_line()} is not {self.encoding}, or is cut off "
                f"({getattr(error, 'reason', error)}). {_ADVICE}"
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

    def _bad_line(self) -> str:
        """Text is decoded ahead of its reader, so the error itself does not say where."""
        number = 1
        with self.source.open() as stream, suppress(UnicodeError):
            text = io.TextIOWrapper(stream, self._codec, "replace")
            while block := text.read(MAX_ROW_CHARS):
                before, found, _ = block.partition("\ufffd")
                number += before.count("\n")
                if found:
                    return f", line {number},"
        return ""


def _codec(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise ConfigurationError(
            f"--encoding {encoding!r} is not a text encoding. Examples: utf-8, cp1252, cp1251, shift_jis."
        ) from None
    return codecs.lookup(encoding).name
