"""JSON Lines, an array of objects, or objects one after another. One object is in memory at a time."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from streamshard.codec.json.text import parse_number
from streamshard.errors import InvalidData
from streamshard.files.faults import Unreadable, shown
from streamshard.files.limits import MAX_NESTING, MAX_ROW_CHARS
from streamshard.files.records import Record
from streamshard.files.text import Text

_START = re.compile(r'\s*+(?:(?://|#|```).*+\s*+)*+(\{\s*+["}\']|\[\s*+(?:[{\[]|\]\s*+$|$))')
_SPACE = re.compile(r"[ \t\r\n]*")
_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[\[\]{}]', re.DOTALL)
_READ_CHARS = 256 * 1024
_TOO_DEEP = f"is nested deeper than the limit of {MAX_NESTING}."


class _BrokenSyntax(InvalidData):
    """As opposed to JSON that is past a limit."""


def json_layout(text: Text, head: str) -> str | None:
    """`lines`, `array` or `objects`, or None if the text, which starts with `head`, is not JSON."""
    start = _START.match(head.replace("\r", "\n"))
    if not start:
        return "array" if _is_array(head) else None
    if start[1].startswith("["):
        return "array"
    with text.open(newline=None) as stream:
        try:
            return "lines" if _Scanner(text, stream).is_at_whole_line() else "objects"
        except _BrokenSyntax:
            # In JSON Lines, a first line that is broken can be skipped like any other.
            first, *rest = [line for line in re.split("[\r\n]", head[start.start(1) :]) if line.strip()]
            is_lines = not rest or first.rstrip().endswith("}") or rest[0].startswith("{")
            return "lines" if is_lines else "objects"


def _is_array(text: str) -> bool:
    try:
        return isinstance(parse(text), list)
    except Unreadable:
        return False


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen: set[str] = set()
        for name, _ in pairs:
            if name in seen:
                raise Unreadable(f"has the field {shown(name)} twice.")
            seen.add(name)
    return fields


# Unlike msgspec, this decoder can report a repeated field, and where a value ends.
_DECODER = json.JSONDecoder(parse_float=parse_number, object_pairs_hook=_object)
_DELIMITER = json.JSONDecoder(parse_float=len, parse_int=len)


def _is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_NESTING:
        return False
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth > MAX_NESTING:
            return True
    return False


def parse(text: str) -> Any:
    if _is_too_deep(text):
        raise Unreadable(_TOO_DEEP)
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise Unreadable(f"is not JSON at character {error.pos + 1}: {_reason(error)}.") from None
    except ValueError:
        raise Unreadable("has a number that is too long.") from None


def _reason(error: json.JSONDecodeError) -> str:
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")


def _record(raw: str) -> dict[str, Any] | Unreadable:
    try:
        value = parse(raw)
    except Unreadable as fault:
        return fault
    return (
        value
        if isinstance(value, dict)
        else Unreadable("is JSON, but a row must be an object with named fields.")
    )


def read_lines(text: Text) -> Iterator[Record]:
    for number, line in enumerate(text.lines(), 1):
        if not line.isspace():
            record = _record(line.rstrip())
            if isinstance(record, Unreadable) and not line.rstrip(" ").endswith(("\n", "\r", "}", "]")):
                record = Unreadable(f"the last line is cut off. It {record}")
            yield number, record, line


def read_array(text: Text) -> Iterator[Record]:
    with text.open(newline=None) as stream:
        scanner = _Scanner(text, stream)
        scanner.take("[")
        while scanner.peek() != "]":
            yield scanner.record()
            if scanner.peek() != "]":
                scanner.take(",")
        scanner.take("]")
        if scanner.peek():
            raise scanner.broken("more text follows the array")


def read_objects(text: Text) -> Iterator[Record]:
    with text.open(newline=None) as stream:
        scanner = _Scanner(text, stream)
        while scanner.peek():
            yield scanner.record()


class _Scanner:
    def __init__(self, text: Text, stream: IO[str]) -> None:
        self._text = text
        self._stream = stream
        self._buffer = ""
        self._at = 0
        self._line = 1
        self._line_start = 0
        """Where `_line` starts in the buffer: negative if before it."""

    def peek(self) -> str:
        """The next character that is not space, or nothing at the end."""
        while True:
            if space := _SPACE.match(self._buffer, self._at):
                self._advance(space.end())
            if self._at < len(self._buffer) or not self._fill():
                return self._buffer[self._at : self._at + 1]

    def take(self, char: str) -> None:
        found = self.peek()
        if found != char:
            raise self.broken(f"JSON needs {char!r} here, not {found!r}" if found else "the file is cut off")
        self._advance(self._at + 1)

    def record(self) -> Record:
        end = self._value_end()
        line, raw = self._line, self._buffer[self._at : end]
        self._advance(end)
        return line, _record(raw), raw

    def is_at_whole_line(self) -> bool:
        """Takes the next value, and says whether it has one line to itself."""
        self.peek()
        line = self._line
        self._advance(self._value_end())
        return self._line == line and (self.peek() != "{" or self._line > line)

    def broken(self, cause: str) -> InvalidData:
        return _BrokenSyntax(
            f"{self._place()}: {cause}. The items after it cannot be told apart. Correct the JSON."
        )

    def _place(self) -> str:
        return f"{self._text.name}, line {self._line}, character {self._at - self._line_start + 1}"

    def _value_end(self) -> int:
        while True:
            try:
                end: int = _DELIMITER.raw_decode(self._buffer, self._at)[1]
            except RecursionError:
                raise InvalidData(f"{self._place()}: this item {_TOO_DEEP}") from None
            except json.JSONDecodeError as error:
                start = self._at
                # An error far from the end of the buffer is not for want of more text.
                may_be_cut = error.pos > len(self._buffer) - 16 or error.msg.startswith("Unterminated")
                if may_be_cut and self._fill():
                    continue
                self._advance(self._at + error.pos - start)
                raise self.broken(_reason(error) + ", so the file may be cut off" * may_be_cut) from None
            if end - self._at > MAX_ROW_CHARS:
                raise self._too_long()
            if end < len(self._buffer):
                return end
            if not self._fill():
                return len(self._buffer)

    def _fill(self) -> bool:
        held = len(self._buffer) - self._at
        if held > MAX_ROW_CHARS:
            raise self._too_long()
        more = self._stream.read(max(_READ_CHARS, held))
        self._buffer = self._buffer[self._at :] + more
        self._line_start -= self._at
        self._at = 0
        return bool(more)

    def _too_long(self) -> InvalidData:
        return InvalidData(
            f"{self._place()}: this item is longer than the limit of {MAX_ROW_CHARS:,} characters. "
            "If the rows are a list inside it, take them out, as with jq '.rows'."
        )

    def _advance(self, end: int) -> None:
        if breaks := self._buffer.count("\n", self._at, end):
            self._line += breaks
            self._line_start = self._buffer.rindex("\n", self._at, end) + 1
        self._at = end
