"""Reading an app's dead letters, and sending them again exactly once, or giving them up.

A letter is sent in one transaction with a marker, on its own partition, that says so. Every redrive takes
the same transactional id before it reads the markers, which fences any other that is still running.
"""

from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from streamshard.admin.letter_markers import Fate, Fates
from streamshard.catalog import Catalog
from streamshard.clock import Clock
from streamshard.errors import InvalidData, InvalidValue, StreamshardError
from streamshard.kafka import Kafka, MustAbort, Transactor, TransactorLost
from streamshard.kafka.scan import scan_between
from streamshard.wire import dead_letters, options
from streamshard.wire.dead_letters import DeadLetter, Heading
from streamshard.wire.limits import RESENT_BYTES, decode_key, record_size
from streamshard.wire.records import Fetched, Headers, Outgoing, Partition

SOURCE = "streamshard.source"

_NOT_SENT_AGAIN = {options.REPLY, options.CALLER, options.AT, options.REDRIVE}
_BATCH_LETTERS = 1_000
_BATCH_BYTES = 4 << 20
_TRANSACTION_TIMEOUT_S = 15


@dataclass(frozen=True)
class Letter:
    dead: DeadLetter
    type_name: str | None
    """The entity type or workflow that it was sent to. None for a source's record."""
    fate: Fate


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
    last_offsets: Mapping[int, int] | None = None
    """By partition. Later letters do not match."""

    def matches(self, letter: Letter) -> bool:
        return self.selects(letter.dead, letter.type_name)

    def selects(self, dead: DeadLetter | Heading, type_name: str | None) -> bool:
        return (
            self.type_name in (None, type_name, dead.topic)
            and (self.key is None or self.key.encode(errors="surrogateescape") == dead.key)
            and (self.cause is None or self.cause.casefold() in f"{dead.type_name}: {dead.cause}".casefold())
            and (self.since_ms is None or dead.failed_ms >= self.since_ms)
            and (not self.positions or dead.position in self.positions)
            and (self.last_offsets is None or dead.position[1] <= self.last_offsets.get(dead.position[0], -1))
        )


@dataclass(frozen=True)
class Outcome:
    letter: Letter
    obstacle: str | None = None
    """Why it cannot be sent. None if it was, or in a dry run, would be."""


Mend: TypeAlias = Callable[[Letter], bytes]
"""Gives the value to send in place of a letter's own, or raises `InvalidValue`."""
Settled: TypeAlias = tuple[list[Outgoing], str | None]
"""The records that settle a letter, or the obstacle."""

EVERYTHING = Filter()


class DeadLetters:
    def __init__(self, kafka: Kafka, clock: Clock, catalog: Catalog) -> None:
        self._kafka = kafka
        self._clock = clock
        self._catalog = catalog
        self._topics = catalog.topics

    @property
    def _shards(self) -> int:
        return self._catalog.shards

    def open_at(self, end_offsets: Mapping[Partition, int]) -> Iterator[Letter]:
        """Those that were open when their partitions ended there."""
        return (letter for letter in self._all(end_offsets) if letter.fate == "open")

    def list(self, only: Filter = EVERYTHING, *, with_closed: bool = False) -> Iterator[Letter]:
        """Those that had failed when the listing began: by shard, and the oldest of each shard first.

        `with_closed` adds those that were sent again or discarded.
        """
        shown = ("open", "redriven", "discarded") if with_closed else ("open",)
        return (
            letter
            for letter in self._all(positions=only.positions)
            if letter.fate in shown and only.matches(letter)
        )

    def redrive(
        self, only: Filter = EVERYTHING, *, dry_run: bool = False, mend: Mend | None = None
    ) -> Iterator[Outcome]:
        """Works as it is iterated. A letter's outcome comes after its transaction has committed."""

        def settle(letter: Letter) -> Settled:
            try:
                dead = letter.dead if mend is None else replace(letter.dead, value=mend(letter))
            except (InvalidValue, InvalidData) as error:
                return [], str(error)
            record, obstacle = self._resend(replace(letter, dead=dead))
            return [] if record is None else [record, self._marker(dead, "redriven")], obstacle

        return self._settle(lambda: self.list(only), settle, dry_run)

    def discard(self, only: Filter = EVERYTHING, *, dry_run: bool = False) -> Iterator[Outcome]:
        """Works as it is iterated. Regions delete the letters once they are older than `keep_input`."""
        return self._settle(
            lambda: self.list(only), lambda letter: ([self._marker(letter.dead, "discarded")], None), dry_run
        )

    def purge(self, old_before_ms: int = 0) -> Generator[None]:
        """Deletes the erased letters. Only a log's start can go, so open ones there are copied first.

        An open letter keeps its whole segment on the broker's disk, with the deleted letters before it.
        So those written before `old_before_ms` are copied too.
        """
        admin, topic = self._kafka.admin, self._topics.dead_letters
        partitions = [(topic, shard) for shard in range(self._shards)]
        young = admin.offsets_at(partitions, old_before_ms)
        has_old = any(first < young[each] for each, first in admin.first_offsets(partitions).items())
        ends: dict[int, int] = {}
        has_open, must_copy = set[int](), False
        for count, letter in enumerate(self._all(only_if_erased=not has_old)):
            partition, offset = letter.dead.position
            if letter.fate == "open":
                has_open.add(partition)
            is_old = letter.fate == "open" and offset < young.get((topic, partition), 0)
            if is_old or letter.fate == "erased":
                ends[partition], must_copy = offset + 1, must_copy or partition in has_open
            if not count % _BATCH_LETTERS:
                yield

        def survivors() -> Iterator[Letter]:
            return (
                each for each in self.list() if each.dead.position[1] < ends.get(each.dead.position[0], 0)
            )

        def copy(letter: Letter) -> Settled:
            copied = dead_letters.copy(topic, letter.dead)
            return [copied, self._marker(letter.dead, "copied")], None

        for _ in self._settle(survivors, copy, False) if must_copy else ():
            yield
        if ends:
            admin.delete_before({(topic, number): end for number, end in ends.items()})

    def _all(
        self,
        ends: Mapping[Partition, int] | None = None,
        *,
        positions: Collection[tuple[int, int]] = (),
        only_if_erased: bool = False,
    ) -> Iterator[Letter]:
        self._catalog.refresh()
        partitions = [(self._topics.dead_letters, shard) for shard in range(self._shards)]
        first_offsets = self._kafka.admin.first_offsets(partitions)
        end_offsets = ends or self._kafka.admin.end_offsets(partitions)
        types = {self._topics.inbox(name): name for name in self._catalog.placements}
        batches = (
            Fetched(
                topic, number, [record for record in records if record.offset() < end_offsets[topic, number]]
            )
            for topic, number, records in scan_between(self._kafka, self._clock, first_offsets, end_offsets)
        )
        fates = Fates(self._catalog, batches)
        if positions:
            first_offsets, end_offsets = _around(positions, first_offsets, end_offsets)
        for partition in partitions if fates.has_erasures or not only_if_erased else ():
            start = {partition: first_offsets[partition]}
            for fetched in scan_between(self._kafka, self._clock, start, end_offsets):
                for record in fetched.records:
                    dead = dead_letters.decode(fetched.partition, record)
                    if dead is not None and record.offset() < end_offsets[partition]:
                        yield Letter(dead, types.get(dead.topic), fates.of(dead))

    def _settle(
        self, letters: Callable[[], Iterator[Letter]], settle: Callable[[Letter], Settled], dry_run: bool
    ) -> Iterator[Outcome]:
        """The letters are read only once any other such run is fenced."""
        if dry_run:
            yield from (Outcome(letter, settle(letter)[1]) for letter in letters())
            return
        transactional_id = f"{self._topics.app}.redrive"
        with closing(self._kafka.transactor(transactional_id, _TRANSACTION_TIMEOUT_S)) as transactor:
            outcomes, records, size = [], [], 0
            for letter in letters():
                written, obstacle = settle(letter)
                outcomes.append(Outcome(letter, obstacle))
                records += written
                size += len(letter.dead.traceback) + sum(len(record[1] or b"") for record in written)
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

    def _marker(self, dead: DeadLetter, action: Literal["redriven", "discarded", "copied"]) -> Outgoing:
        return dead_letters.marker(self._topics.dead_letters, dead, action)


def _around(
    positions: Collection[tuple[int, int]], firsts: Mapping[Partition, int], ends: Mapping[Partition, int]
) -> tuple[dict[Partition, int], dict[Partition, int]]:
    """Narrows each partition's range to that of the positions in it."""
    lowest, highest = dict(sorted(positions, reverse=True)), dict(sorted(positions))
    starts = {p: max(first, lowest.get(p[1], 0)) for p, first in firsts.items()}
    return starts, {p: min(end, highest.get(p[1], -1) + 1) for p, end in ends.items()}


def source_of(dead: DeadLetter) -> str:
    return f"{dead.topic}:{dead.partition}:{dead.offset}"


def _headers(dead: DeadLetter) -> Headers:
    headers = [header for header in dead.headers if header[0] not in _NOT_SENT_AGAIN]
    if dead.timestamp_ms >= 0 and all(name != options.TIMESTAMP for name, _ in headers):
        headers.append((options.TIMESTAMP, b"%d" % dead.timestamp_ms))
    return [*headers, (options.REDRIVE, b"1")]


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
            f"The redrive stopped: another run on the dead letters took over, or Kafka failed. {error} "
            "Run it again: no letter is sent twice."
        ) from None
