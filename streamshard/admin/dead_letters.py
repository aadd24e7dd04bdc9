"""Reading an app's dead letters, and sending them again exactly once.

A letter is sent in one transaction with a marker, on its own partition, that says so. Every redrive takes
the same transactional id before it reads the markers, which fences any other that is still running.
"""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass

import msgspec

from streamshard.catalog import Catalog
from streamshard.clock import Clock
from streamshard.errors import InvalidValue, NeedsNewerCode, StreamshardError
from streamshard.kafka import Kafka, MustAbort, Transactor, TransactorLost
from streamshard.kafka.scan import scan_between
from streamshard.wire import dead_letters, options
from streamshard.wire.dead_letters import DeadLetter
from streamshard.wire.limits import RESENT_BYTES, decode_key, record_size
from streamshard.wire.records import Headers, Incoming, Outgoing, headers_of

MARKER = "streamshard.redriven"
SOURCE = "streamshard.source"
VERSION = 1

_NOT_SENT_AGAIN = {options.REPLY, options.CALLER, options.AT, options.REDRIVE}
_BATCH_LETTERS = 1_000
_BATCH_BYTES = 4 << 20
_TRANSACTION_TIMEOUT_S = 15


@dataclass(frozen=True)
class Letter:
    dead: DeadLetter
    type_name: str | None
    """The entity type or workflow that it was sent to. None for a source's record."""
    is_redriven: bool


@dataclass(frozen=True)
class Filter:
    """A letter must match each part that is given."""

    type_name: str | None = None
    """An entity type, a workflow or a source's topic."""
    key: str | None = None
    cause: str | None = None
    """Text within the error's name or message, in any case."""
    since_ms: int | None = None
    positions: Collection[tuple[int, int]] = ()

    def matches(self, letter: Letter) -> bool:
        dead = letter.dead
        return (
            self.type_name in (None, letter.type_name, dead.topic)
            and (self.key is None or self.key.encode(errors="surrogateescape") == dead.key)
            and (self.cause is None or self.cause.casefold() in f"{dead.type_name}: {dead.cause}".casefold())
            and (self.since_ms is None or dead.failed_ms >= self.since_ms)
            and (not self.positions or dead.position in self.positions)
        )


@dataclass(frozen=True)
class Outcome:
    letter: Letter
    obstacle: str | None = None
    """Why it cannot be sent. None if it was, or in a dry run, would be."""


class _Marker(msgspec.Struct):
    version: int
    offset: int = -1


EVERYTHING = Filter()


class DeadLetters:
    def __init__(self, kafka: Kafka, clock: Clock, catalog: Catalog) -> None:
        self._kafka = kafka
        self._clock = clock
        self._catalog = catalog
        self._topics = catalog.topics
        self._shards = catalog.manifest.shards if catalog.manifest else 0

    def list(self, only: Filter = EVERYTHING, *, with_redriven: bool = False) -> Iterator[Letter]:
        """Those that had failed when the listing began: by shard, and the oldest of each shard first."""
        partitions = [(self._topics.dead_letters, shard) for shard in range(self._shards)]
        first_offsets = self._kafka.admin.first_offsets(partitions)
        end_offsets = self._kafka.admin.end_offsets(partitions)
        self._catalog.refresh()
        types = {self._topics.inbox(name): name for name in self._catalog.placements}
        redriven = {
            (fetched.partition, offset)
            for fetched in scan_between(self._kafka, self._clock, first_offsets, end_offsets)
            for offset in map(marked_offset, fetched.records)
            if offset is not None
        }
        for partition in partitions:
            start = {partition: first_offsets[partition]}
            for fetched in scan_between(self._kafka, self._clock, start, end_offsets):
                for record in fetched.records:
                    dead = dead_letters.decode(fetched.partition, record)
                    if dead is None or record.offset() >= end_offsets[partition]:
                        continue
                    letter = Letter(dead, types.get(dead.topic), dead.position in redriven)
                    if (with_redriven or not letter.is_redriven) and only.matches(letter):
                        yield letter

    def redrive(self, only: Filter = EVERYTHING, *, dry_run: bool = False) -> Iterator[Outcome]:
        """Works as it is iterated. A letter's outcome comes after its transaction has committed."""
        if dry_run:
            yield from (Outcome(letter, self._resend(letter)[1]) for letter in self.list(only))
            return
        transactional_id = f"{self._topics.app}.redrive"
        with closing(self._kafka.transactor(transactional_id, _TRANSACTION_TIMEOUT_S)) as transactor:
            outcomes, records, size = [], [], 0
            for letter in self.list(only):
                record, obstacle = self._resend(letter)
                outcomes.append(Outcome(letter, obstacle))
                size += len(letter.dead.value or b"") + len(letter.dead.traceback)
                if record is not None:
                    records += [record, self._marker(letter.dead)]
                if len(outcomes) >= _BATCH_LETTERS or size >= _BATCH_BYTES:
                    _commit(transactor, records)
                    yield from outcomes
                    outcomes, records, size = [], [], 0
            _commit(transactor, records)
            yield from outcomes

    def _resend(self, letter: Letter) -> tuple[Outgoing | None, str | None]:
        """The record to send, or the obstacle."""
        dead, headers = letter.dead, _headers(letter.dead)
        if dead.truncated:
            return None, f"It was truncated. The original is at {source_of(dead)}."
        if any(name == dead_letters.TABLE for name, _ in headers) and letter.type_name is None:
            topic, partition = self._topics.redriven_rows, dead.partition % self._shards
            headers = [*(h for h in headers if h[0] != SOURCE), (SOURCE, source_of(dead).encode())]
        elif letter.type_name is not None:
            try:
                topic, partition = dead.topic, self._kafka.partition_for(decode_key(dead.key), self._shards)
            except InvalidValue as error:
                return None, f"It has no usable key. {error}"
        elif dead.topic in self._catalog.source_placements:
            topic, partition = self._topics.redriven, dead.partition % self._shards
            headers = [*(h for h in headers if h[0] != SOURCE), (SOURCE, source_of(dead).encode())]
        elif dead.topic == self._topics.redriven:
            topic, partition = dead.topic, dead.partition % self._shards
        else:
            return None, f"{dead.topic} is neither an inbox nor a source of {self._topics.app}."
        if (size := record_size(dead.key, dead.value, headers)) > RESENT_BYTES:
            return None, f"It is {size:,} bytes, and the limit is {RESENT_BYTES:,}."
        return (topic, dead.value, dead.key, partition, headers), None

    def _marker(self, dead: DeadLetter) -> Outgoing:
        partition, offset = dead.position
        value = msgspec.json.encode(_Marker(VERSION, offset))
        return self._topics.dead_letters, value, b"%d:%d" % dead.position, partition, [(MARKER, b"1")]


def source_of(dead: DeadLetter) -> str:
    return f"{dead.topic}:{dead.partition}:{dead.offset}"


def _headers(dead: DeadLetter) -> Headers:
    headers = [header for header in dead.headers if header[0] not in _NOT_SENT_AGAIN]
    if dead.timestamp_ms >= 0 and all(name != options.TIMESTAMP for name, _ in headers):
        headers.append((options.TIMESTAMP, b"%d" % dead.timestamp_ms))
    return [*headers, (options.REDRIVE, b"1")]


def marked_offset(record: Incoming) -> int | None:
    # A letter keeps its sender's headers, whatever they are, but always has more of ours.
    if [name for name, _ in headers_of(record) or ()] != [MARKER]:
        return None
    try:
        marker = msgspec.json.decode(record.value() or b"", type=_Marker)
    except msgspec.DecodeError:
        return None
    if marker.version > VERSION:
        raise NeedsNewerCode("A later release of streamshard has redriven these dead letters. Upgrade it.")
    return marker.offset


def _commit(transactor: Transactor, records: list[Outgoing]) -> None:
    if not records:
        return
    try:
        transactor.begin()
        transactor.write(records)
        transactor.commit()
    except (MustAbort, TransactorLost) as error:
        if isinstance(error, MustAbort):
            transactor.abort()
        raise StreamshardError(
            f"The redrive stopped: another one took over, or Kafka failed. {error} "
            "Run it again: no letter is sent twice."
        ) from None
