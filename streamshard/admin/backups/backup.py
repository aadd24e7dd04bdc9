"""Writes an app as of one cut: its compacted topics reduced, and the input and letters that were open."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from msgspec import msgpack

from streamshard.admin.backups import archive, sources
from streamshard.admin.backups.archive import Frame, Header, LetterRow
from streamshard.admin.backups.cut import Cut, Follower
from streamshard.admin.dead_letters import DeadLetters
from streamshard.admin.moving.bulk import rare_collections
from streamshard.admin.moving.new_shards import offsets_in
from streamshard.admin.moving.relocation import with_origin
from streamshard.admin.moving.spool import Spool
from streamshard.admin.moving.stored_app import OnProgress, StoredApp, no_progress
from streamshard.catalog import Catalog
from streamshard.catalog.entries import Outputs
from streamshard.catalog.fitting import fitted
from streamshard.clock import Clock
from streamshard.engine.messaging.intake import UNREADABLE_HEADERS
from streamshard.errors import DataLoss, Unavailable
from streamshard.kafka import Kafka, OutOfRange
from streamshard.kafka.protocol import NO_TOPIC_ID
from streamshard.kafka.scan import scan, scan_between
from streamshard.model.app import App
from streamshard.wire import keys, moves, options, stored
from streamshard.wire.ids import partition_prefix
from streamshard.wire.limits import RESENT_BYTES, record_size
from streamshard.wire.messages import Failure
from streamshard.wire.records import Incoming, Partition, headers_of

_MOST_CUTS = 10
_FRAME_BYTES = 4 << 20
_NOT_COPIED = (b"manifest/", b"upgrade/", b"reshard/", b"restore/", b"pause/", b"outputs/")
_TOO_LARGE = Failure("InvalidValue", "The record was too large to be restored to its inbox.")


@dataclass(frozen=True)
class Contents:
    app: str
    shards: int
    at_ms: int
    entities: int
    records: int
    """Of the engine: timers, mail, ids, items and workflows."""
    messages: int
    dead_letters: int

    @classmethod
    def of(cls, header: Header, counts: Counter[str]) -> "Contents":
        """`counts` is by kind of frame."""
        others = counts["engine"], counts["input"] + counts["redriven"], counts["letters"]
        return cls(header.app, header.shards, header.at_ms, counts["state"], *others)


@dataclass(frozen=True)
class Backup:
    contents: Contents
    size: int
    checksum: str
    held_ms: int


@rare_collections()
def back_up(
    kafka: Kafka,
    clock: Clock,
    catalog: Catalog,
    path: str,
    code: App | None = None,
    on_progress: OnProgress = no_progress,
) -> Backup:
    with archive.create(path) as writer:
        header, counts, held_ms = _Copy(kafka, clock, catalog, code, on_progress).write(writer)
    return Backup(Contents.of(header, counts), writer.size, writer.checksum, held_ms)


class _Copy:
    def __init__(
        self, kafka: Kafka, clock: Clock, catalog: Catalog, code: App | None, on_progress: OnProgress
    ) -> None:
        catalog.refresh()
        self._kafka, self._clock, self._catalog = kafka, clock, catalog
        self._code, self._on_progress = code, on_progress
        self._app = app = StoredApp(catalog)
        self._check_layout()
        self._found = kafka.admin.describe([*app.compacted, *app.inputs])

    def write(self, writer: archive.Writer) -> tuple[Header, Counter[str], int]:
        with closing(Spool()) as spool:
            with closing(Follower(self._kafka, self._clock, self._app, spool, self._on_progress)) as follower:
                attempt, cut = self._cut(follower, spool)
            writer.add(header := self._header(cut))
            counts = Counter[str]()
            for frame in self._frames(spool, attempt):
                writer.add(frame)
                counts[frame.kind] += len(frame.records)
                self._on_progress("Writing", counts.total(), None)
        return header, counts, cut.held_ms

    def _cut(self, follower: Follower, spool: Spool) -> tuple[int, Cut]:
        """Regions trim what they are done with. If that takes from one cut, a later one does."""
        problem = ""
        for attempt in range(_MOST_CUTS):
            cut = follower.cut()
            self._learn_shards(follower.own)
            try:
                self._spool_input(cut, spool, attempt)
                self._spool_letters(cut, spool, attempt)
            except OutOfRange as error:
                problem = f"{error.partition[0]}[{error.partition[1]}]"
            else:
                return attempt, cut
        raise DataLoss(
            f"Records of {problem} were deleted before they could be copied, {_MOST_CUTS} times. If the app "
            "does not report a gap in its input, raise keep_input."
        )

    def _learn_shards(self, own: dict[Partition, dict[bytes, bytes]]) -> None:
        app, catalog = self._app, self._catalog
        self._checkpoints: dict[str, dict[int, stored.Checkpoint]] = {
            role: {} for role in app.engines.values()
        }
        self._moves: dict[tuple[str, int], moves.Moves] = {}
        self._known_ids: dict[str, str] = {}
        for (engine, shard), records in own.items():
            role = app.engines[engine]
            if keys.CHECKPOINT in records:
                self._checkpoints[role][shard] = stored.CHECKPOINT.decode(records[keys.CHECKPOINT], catalog)
            if keys.MOVES in records:
                self._moves[role, shard] = moves.MOVES.decode(records[keys.MOVES], catalog)
            if keys.ORIGINS in records:
                ids = stored.ORIGINS.decode(records[keys.ORIGINS], catalog).topic_ids
                self._known_ids |= {topic: id for topic, id in ids.items() if not self._known_ids.get(topic)}
        self._processed = {role: offsets_in(each) for role, each in self._checkpoints.items()}
        for topic, found in self._found.items():
            if self._known_ids.get(topic, found.id) not in (found.id, NO_TOPIC_ID):
                raise DataLoss(
                    f"Topic {topic} was recreated since the app last ran, so no copy would be whole."
                )

    def _spool_input(self, cut: Cut, spool: Spool, attempt: int) -> None:
        app, partition_for, done = self._app, self._kafka.partition_for, 0
        readers = {topic: {each.role} for topic, each in app.inboxes.items()}
        readers[app.topics.redriven] = set(app.sources.values())
        starts = {
            each: min(self._processed[role].get(each, 0) for role in readers[each[0]])
            for each in app.partitions(app.inputs)
        }
        total = sum(cut.ends[each] - start for each, start in starts.items())
        for topic, shard, fetched in scan_between(self._kafka, self._clock, starts, cut.ends):
            records = [record for record in fetched if record.offset() < cut.ends[topic, shard]]
            if (placement := app.inboxes.get(topic)) is None:
                records = [record for record in records if self._is_pending(shard, record)]
            elif (noted := self._moves.get((placement.role, shard))) is not None:
                records = moves.remaining(
                    noted.of(topic, self._found[topic].id), shard, records, partition_for
                )
            rows: dict[str, list[object]] = {"input": [], "misplaced": [], "letters": []}
            for record in records:
                kind, row = self._row(topic, shard, record)
                rows[kind].append(row)
            for kind in filter(rows.get, rows):
                spool.add((attempt, kind, "" if kind == "letters" else topic, shard), rows[kind])
            self._on_progress("Reading waiting input", done := done + len(fetched), total)

    def _is_pending(self, shard: int, record: Incoming) -> bool:
        """Every role reads the redriven records, and takes those of its own sources."""
        source = (dict(headers_of(record) or ()).get(options.SOURCE) or b"").decode(errors="replace")
        role, partition = self._app.sources.get(source.partition(":")[0]), (self._app.topics.redriven, shard)
        return role is None or record.offset() >= self._processed[role].get(partition, 0)

    def _row(self, topic: str, shard: int, record: Incoming) -> tuple[str, object]:
        """A record that Kafka would not take again is kept as the dead letter that it would become."""
        key, value, headers, time_ms = record.key(), record.value(), headers_of(record), record.timestamp()[1]
        if headers is None or record_size(key, value, headers) > RESENT_BYTES:
            failure = UNREADABLE_HEADERS if headers is None else _TOO_LARGE
            place, cause = (topic, shard, record.offset(), time_ms), (failure.type_name, failure.message, "")
            return "letters", LetterRow(
                *place, key, value, headers or [], *cause, self._clock.now_ms(), False
            )
        if topic not in self._app.inboxes:
            return "input", (key, value, headers)
        message_id = partition_prefix(self._catalog.incarnation, topic, shard) + str(record.offset())
        name = moves.routing_key(record)
        is_misplaced = name is not None and self._kafka.partition_for(name, self._app.shards) != shard
        row = key, value, with_origin(key, value, headers, time_ms, message_id)
        return "misplaced" if is_misplaced else "input", row

    def _spool_letters(self, cut: Cut, spool: Spool, attempt: int) -> None:
        for letter in DeadLetters(self._kafka, self._clock, self._catalog).open_at(cut.ends):
            # A mirror fills again after a restore, and makes its own letters anew.
            if (dead := letter.dead).topic not in self._app.changelogs:
                row = LetterRow(*(getattr(dead, name) for name in LetterRow.__struct_fields__))
                spool.add((attempt, "letters", "", dead.position[0]), [row])
        for partition, first in self._kafka.admin.first_offsets(cut.first_letters).items():
            if first != cut.first_letters[partition]:
                raise OutOfRange(partition)

    def _header(self, cut: Cut) -> Header:
        kafka, catalog, app = self._kafka, self._catalog, self._app
        # Read after the cut, it has every schema that the cut uses.
        entries = {
            key: value
            for fetched in scan(kafka, self._clock, [(app.topics.schemas, 0)])
            for record in fetched.records
            if (key := record.key()) and (value := record.value()) and not key.startswith(_NOT_COPIED)
        }
        catalog.refresh()
        self._check_layout()
        declared = [*catalog.outputs, *([Outputs.of(fitted(self._code, catalog))] if self._code else [])]
        checkpoints = [checkpoint for each in self._checkpoints.values() for checkpoint in each.values()]
        return Header(
            *(app.topics.app, catalog.format, catalog.incarnation, app.shards, cut.at_ms),
            cluster_id=kafka.admin.cluster_id(),
            last_sequence=max((checkpoint.next_sequence for checkpoint in checkpoints), default=0),
            sources={
                topic: sources.position(
                    kafka, self._clock, topic, role, known_id, self._processed[role], cut.at_ms
                )
                for topic, role in app.sources.items()
                if (known_id := self._known_ids.get(topic)) is not None
            },
            outputs=sorted({name for each in declared for name in each.names}) if declared else None,
            catalog=list(entries.items()),
            original=catalog.restored.original if catalog.restored else app.topics.app,
            redirects=catalog.redirects,
        )

    def _check_layout(self) -> None:
        app, now = self._app, StoredApp(self._catalog)
        if self._catalog.resharding is not None or vars(now) != vars(app):
            raise Unavailable(
                f"A reshard or a deploy is changing the topics of {app.topics.app}. Nothing was written: "
                "run this again once that is done."
            )

    def _frames(self, spool: Spool, attempt: int) -> Iterator[Frame]:
        app = self._app
        for topic, shard in app.partitions(app.compacted):
            for table in spool.latest((topic, shard)):
                if topic in app.engines:
                    yield Frame("engine", app.engines[topic], shard, table)
                else:
                    yield Frame("state", app.changelogs[topic].name, shard, table)
        # A record that waits to be forwarded goes behind those that have been.
        for kind, (topic, shard) in (
            (k, p) for k in ("input", "misplaced") for p in app.partitions(app.inputs)
        ):
            for rows in _regrouped(spool.batches((attempt, kind, topic, shard))):
                if topic in app.inboxes:
                    yield Frame("input", app.inboxes[topic].name, shard, rows)
                else:
                    yield Frame("redriven", "", shard, rows)
        for shard in range(app.shards):
            for rows in _regrouped(spool.batches((attempt, "letters", "", shard))):
                yield Frame("letters", "", shard, rows)


def _regrouped(batches: Iterable[list[Any]]) -> Iterator[list[Any]]:
    """In the same order, in frames of about one size, however large or small the rows are."""
    rows: list[Any] = []
    size = 0
    for batch in batches:
        batch_size = len(msgpack.encode(batch))
        if batch_size <= _FRAME_BYTES:
            parts = [(batch, batch_size)]
        else:
            parts = [([row], len(msgpack.encode(row))) for row in batch]
        for part, part_size in parts:
            rows += part
            if (size := size + part_size) > _FRAME_BYTES:
                yield rows
                rows, size = [], 0
    if rows:
        yield rows
