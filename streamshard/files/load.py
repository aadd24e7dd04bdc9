"""Sends a checked file, in order, in transactions that each record how far the load has come."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import islice

from streamshard.clock import Clock
from streamshard.errors import DataLoss, StreamshardError, Unavailable
from streamshard.files.faults import FileChanged
from streamshard.files.journal import VERSION, Entry, Journal, read_journal
from streamshard.files.reading import BadRow, Reading
from streamshard.kafka.protocol import Kafka, MustAbort, TransactorLost
from streamshard.wire.event_time import SOURCES
from streamshard.wire.options import HARD, Event, Options
from streamshard.wire.records import BY_KEY, Headers, Outgoing
from streamshard.wire.topics import Topics

CHUNK_ROWS = 10_000
CHUNK_BYTES = 1024 * 1024
# A killed loader's open transaction holds up every reader of the schemas topic. Brokers look for expired
# ones every 10 s, and a process that starts waits 20 s for that topic.
TRANSACTION_TIMEOUT_S = 8.0
_ATTEMPTS = 4


class AlreadyLoaded(StreamshardError):
    """Sending the file would repeat rows, and the user has not asked for that."""


class Load:
    """Creating one fences any other loader of the same file, and ends its open transaction."""

    def __init__(self, kafka: Kafka, clock: Clock, topics: Topics, reading: Reading, total: int) -> None:
        self._kafka = kafka
        self._clock = clock
        self._reading = reading
        self._name = reading.source.name
        self._entry = Entry(
            VERSION,
            reading.target.name,
            reading.source.digest,
            reading.source.path,
            _settings(reading),
            0,
            total,
            0,
        )
        identity = [self._entry.content, self._entry.target, self._entry.settings]
        self._digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
        self._transactor = kafka.transactor(f"{topics.app}.load.{self._digest}", TRANSACTION_TIMEOUT_S)
        self._journal = Journal(topics.schemas)
        self.sent = 0
        """Rows known to be committed, by this run and those that it continues."""

    def find_start(self, again: bool) -> None:
        """Comes before `send`. Raises if a row may be sent a second time, unless the user wants that."""
        self._journal = read_journal(self._kafka, self._journal.topic, self._clock)
        earlier = self._journal.unfinished.get(self._digest)
        if earlier and earlier.total != self._entry.total:
            raise DataLoss(
                f"An interrupted load of {self._name} found {earlier.total:,} good rows, and now "
                f"there are {self._entry.total:,}, so its place in the file is lost. Finish it with the "
                "app's code and settings as they were then."
            )
        if earlier:
            self.sent = earlier.sent
        elif not again:
            self._refuse_repeats()

    def _refuse_repeats(self) -> None:
        for entry in self._journal.unfinished.values():
            if self._is_alike(entry):
                raise AlreadyLoaded(self._half_done(entry))
        receipts = [entry for entry in self._journal.receipts.values() if self._is_same_file(entry)]
        if receipts:
            last = max(receipts, key=lambda entry: entry.at_ms)
            raise AlreadyLoaded(
                f"The content of {self._name} was loaded into {last.target} in full at {_when(last)}. "
                "Nothing was sent. To send every row once more, pass --again."
            )

    def send(self, committed: Callable[[int], None] = lambda sent: None) -> None:
        self._reading.source.verify()
        try:
            for chunk in self._chunks():
                self._commit(chunk + self._bookkeeping(self.sent + len(chunk)))
                self.sent += len(chunk)
                committed(self.sent)
        except FileChanged as error:
            raise FileChanged(
                f"{error} {self._so_far()}, all from before the change. "
                "To finish, put the file back as it was."
            ) from None
        except (MustAbort, TransactorLost) as error:
            raise Unavailable(
                f"The load of {self._name} stopped: Kafka failed, or another run of the same load took over "
                f"({error}). {self._so_far()}, at least. Run the same command again to finish it."
            ) from None

    def close(self) -> None:
        self._transactor.close()

    def _chunks(self) -> Iterator[list[Outgoing]]:
        """Each is complete before its transaction begins, which keeps that short."""
        topic = self._reading.target.topic
        good = (message for message in self._reading.messages() if not isinstance(message, BadRow))
        chunk: list[Outgoing] = []
        size, count = 0, self.sent
        for key, value in islice(good, self.sent, None):
            if len(chunk) >= CHUNK_ROWS or size >= CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
            chunk.append((topic, value, key, BY_KEY, self._headers(count)))
            size += len(key) + len(value)
            count += 1
            if count > self._entry.total:
                break
        if count != self._entry.total:
            raise DataLoss(
                f"{self._name} gave other rows when sent than when checked. {self._so_far()}. "
                "An argument's validation must give the same answer every time."
            )
        if chunk:
            yield chunk

    def _headers(self, row: int) -> Headers | None:
        """As an event, a row never moves to a later window, and what follows from it holds time back."""
        if (time_ms := self._reading.time_ms) is None:
            return None
        event = (
            Event(HARD, SOURCES, f"{self._digest[:8]} {row:012}")
            if self._reading.target.has_event_time
            else None
        )
        return Options(timestamp_ms=time_ms, event=event).headers()

    def _bookkeeping(self, sent: int) -> list[Outgoing]:
        entry = dataclasses.replace(self._entry, sent=sent, at_ms=self._clock.now_ms())
        if sent < entry.total:
            return [self._journal.progress(self._digest, entry)]
        return self._journal.completion(self._digest, entry)

    def _commit(self, records: list[Outgoing]) -> None:
        # A lost transactor is not replaced: that would fence the loader that took over, and so on in turn.
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                self._transactor.begin()
                self._transactor.write(records)
                self._transactor.commit()
                return
            except MustAbort:
                self._transactor.abort()
                if attempt == _ATTEMPTS:
                    raise

    def _is_same_file(self, entry: Entry) -> bool:
        return (entry.target, entry.content) == (self._entry.target, self._entry.content)

    def _is_alike(self, entry: Entry) -> bool:
        """An unfinished load of this content, or of this path unless a later load of it was finished."""
        is_same_path = entry.path is not None and (entry.target, entry.path) == (
            self._entry.target,
            self._entry.path,
        )
        is_overtaken = any(
            (receipt.target, receipt.path) == (entry.target, entry.path) and receipt.at_ms >= entry.at_ms
            for receipt in self._journal.receipts.values()
        )
        return self._is_same_file(entry) or (is_same_path and not is_overtaken)

    def _half_done(self, entry: Entry) -> str:
        if entry.content == self._entry.content:
            difference = f"It had other settings: {entry.settings}. To finish it, use those."
        else:
            difference = "The file has changed since. To finish that load, put the file back as it was."
        return (
            f"A load of {self._name} into {entry.target} had sent {entry.sent:,} of {entry.total:,} rows at "
            f"{_when(entry)}, and is unfinished. {difference} To send this from its first row, pass --again."
        )

    def _so_far(self) -> str:
        return f"{self.sent:,} of {self._entry.total:,} rows were sent"


def _settings(reading: Reading) -> str:
    """Whatever decides which rows are good and what they mean. Defaults are left out, so that an option or
    an optional argument that is added later does not disown an unfinished load."""
    options, mapping = reading.options, reading.mapping
    flags = {
        "key": mapping.key,
        "arg": [f"{name}={column}" for name, column in sorted(mapping.args.items()) if column is not None],
        "time": mapping.time,
        "columns": ",".join(options.columns),
        "delimiter": options.delimiter,
        "encoding": options.encoding,
        "decimal": options.decimal,
        "date-order": options.date_order,
        "timezone": options.timezone and str(options.timezone),
        "epoch": options.epoch,
        "null": sorted(set(options.nulls)),
        "keep-totals": options.keep_totals,
        "key-spaces": options.key_spaces,
    }
    return json.dumps({flag: value for flag, value in flags.items() if value})


def _when(entry: Entry) -> str:
    return f"{datetime.fromtimestamp(entry.at_ms / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
