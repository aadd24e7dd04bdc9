"""A file as messages for one operation. Both passes read through here, so they cannot disagree."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from streamshard.codec import RecordCodec, ValueCodec
from streamshard.errors import InvalidValue
from streamshard.files.cells import Cells, Converter
from streamshard.files.evidence import Evidence
from streamshard.files.faults import Fault, Unreadable, shown
from streamshard.files.formats import open_table
from streamshard.files.limits import MAX_LISTED_FAULTS
from streamshard.files.mapping import map_columns, wanted_names
from streamshard.files.options import ReadOptions
from streamshard.files.source import Source
from streamshard.files.table import ABSENT, Table
from streamshard.wire.limits import KEY_BYTES, RECORD_BYTES

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\u200b\u2060\ufeff"
"""With those of no width, which fixed-width exports and text pasted from a web page bring."""


@dataclass(frozen=True)
class Target:
    name: str
    """Such as `Account.deposit`."""
    topic: str
    arguments: RecordCodec
    max_record_bytes: int = RECORD_BYTES
    """Of a key and a value together."""
    has_event_time: bool = False
    is_state: bool = False
    """Its rows set fields, and call no operation."""


class BadRow(NamedTuple):
    faults: list[Fault]
    original: Any


@dataclass
class Report:
    """What the first pass found."""

    good_rows: int = 0
    bad_rows: int = 0
    fault_count: int = 0
    faults: list[Fault] = field(default_factory=list)
    """The first few."""
    notes: list[str] = field(default_factory=list)
    settled_flags: list[str] = field(default_factory=list)


class Reading:
    def __init__(self, source: Source, target: Target, options: ReadOptions) -> None:
        self.source = source
        self.target = target
        self.options = options
        self.table = self._open_table()
        self.mapping = map_columns(source.name, self.table.columns, target.arguments.fields, options)
        self._evidence = Evidence(self.table, self.mapping.key)
        # Other formats delimit their text exactly, so space in it is meant.
        self._key_spaces = options.key_spaces or ("keep" if self.table.is_typed else None)
        self._steps = [self._step(name, column) for name, column in self.mapping.args.items()]
        self._time = [] if self.mapping.time is None else [self._time_step(self.mapping.time)]
        self.time_ms: int | None = None
        """Of the message that was last yielded, if the rows have times."""

    def messages(self) -> Iterator[tuple[bytes, bytes] | BadRow]:
        """Each row's key and value, or what is wrong with it."""
        steps, encode, limit = self._steps, self._encode, self.target.max_record_bytes
        for number, cells, original in self.table.rows(self.mapping.columns):
            if isinstance(cells, Unreadable):
                yield BadRow([Fault(self._place(number), None, str(cells))], original)
                continue
            try:
                key = self._key(cells[0])
                value = encode(tuple([read(cells[index]) for index, read in steps]))
                for index, read in self._time:
                    self.time_ms = read(cells[index])
                if len(key) + len(value) > limit:
                    raise Unreadable(
                        f"makes a record of {len(key) + len(value):,} bytes, and the limit is {limit:,}."
                    )
            except (Unreadable, InvalidValue) as error:
                yield BadRow(self._faults(number, cells, error), original)
            else:
                yield key, value

    def check(
        self, reject: Callable[[str], None] | None = None, advanced: Callable[[], None] = lambda: None
    ) -> Report:
        """The first pass. `reject` gets each bad row as text, and `advanced` is called now and then."""
        report = Report()
        for count, message in enumerate(self.messages()):
            if not count % 4096:
                advanced()
            if isinstance(message, BadRow):
                report.bad_rows += 1
                report.fault_count += len(message.faults)
                report.faults += message.faults[: MAX_LISTED_FAULTS - len(report.faults)]
                if reject:
                    reject(self.table.reject(message.original, " ".join(map(str, message.faults))))
            else:
                report.good_rows += 1
        report.notes = [*self._evidence.describe(), *self.table.warnings]
        report.settled_flags = self._evidence.flags()
        return report

    def _open_table(self) -> Table:
        return open_table(self.source, self.options, wanted_names(self.target.arguments.fields, self.options))

    def _encode(self, values: tuple[Any, ...]) -> bytes:
        return self.target.arguments.encode(values)

    def _step(self, name: str, column: str | None) -> tuple[int, Converter]:
        """Where an argument's cell is in a row, and what reads it. A default ignores its cell."""
        arguments = self.target.arguments
        if column is None:
            default = arguments.defaults[name]
            return 0, lambda _: default()
        codec = arguments.codecs[name]
        cells = Cells(codec, arguments.defaults.get(name), column, self.table, self.options, self._evidence)
        return self.mapping.columns.index(column), cells.read

    def _time_step(self, column: str) -> tuple[int, Converter]:
        read = Cells(
            ValueCodec(datetime, "The time"), None, column, self.table, self.options, self._evidence
        ).read
        latest = datetime.now(UTC) + timedelta(hours=1)

        def time_ms(cell: Any) -> int:
            if not _EPOCH <= (time := read(cell)) <= latest:
                raise Unreadable(
                    f"{time.isoformat()} is before 1970, or more than an hour ahead of the clock."
                )
            return int((time - _EPOCH) // timedelta(milliseconds=1))

        return self.mapping.columns.index(column), time_ms

    def _faults(self, number: int, cells: Sequence[Any], error: Exception) -> list[Fault]:
        """Goes over a failed row again, to name every bad cell and not just the first."""
        faults = []
        for index, read in [(0, self._key), *self._steps, *self._time]:
            try:
                read(cells[index])
            except (Unreadable, InvalidValue) as fault:
                faults.append(Fault(self._place(number), self.mapping.columns[index], str(fault)))
        return faults or [Fault(self._place(number), None, str(error))]

    def _place(self, number: int) -> str:
        return f"{self.table.unit} {number}"

    def _key(self, cell: Any) -> bytes:
        try:
            text = cell if type(cell) is str else _key_text(cell)
            if not (trimmed := text.strip(_SPACES)):
                raise Unreadable("the key is empty.")
            if trimmed != text and self._key_spaces is None:
                raise Unreadable(
                    f"the key {shown(text)} has space around it, so it is not the key {shown(trimmed)}. "
                    "Pass --key-spaces trim or --key-spaces keep."
                )
            key = (trimmed if self._key_spaces == "trim" else text).encode()
        except UnicodeError:
            raise Unreadable("the key is not valid Unicode text.") from None
        if len(key) > KEY_BYTES:
            raise Unreadable(f"the key has {len(key):,} bytes, and the limit is {KEY_BYTES:,}.")
        return key


def _key_text(cell: Any) -> str:
    if cell is None or cell is ABSENT:
        return ""
    if isinstance(cell, bytes):
        return cell.decode()
    if type(cell) is int or isinstance(cell, UUID):
        return str(cell)
    raise Unreadable(f"a key is text or a whole number, and this is {shown(cell)}.")
