"""Makes a new app from a backup.

The catalog first says which restore has begun, and until it says that it is done, nothing else opens the
app. Each transaction notes how many frames have been written, so a second run writes only the rest.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace

import msgspec

from streamshard.admin.backups import sources
from streamshard.admin.backups.archive import Archive, Frame, Header, LetterRow
from streamshard.admin.backups.backup import Contents
from streamshard.admin.backups.sources import Choice
from streamshard.admin.moving.bulk import rare_collections
from streamshard.admin.moving.new_shards import NewShards
from streamshard.admin.moving.relocation import Relocation
from streamshard.admin.moving.stored_app import OnProgress, StoredApp, no_progress
from streamshard.admin.moving.transactions import Transactions
from streamshard.admin.positions import last_value
from streamshard.catalog import Catalog, entries, pauses
from streamshard.catalog.creation import create_topics
from streamshard.catalog.entries import FORMAT, Manifest, Outputs, Placement, Restore
from streamshard.catalog.setup import new_incarnation
from streamshard.catalog.topics import first_specs, placed_specs
from streamshard.clock import Clock
from streamshard.errors import ConfigurationError, InvalidValue
from streamshard.kafka import Kafka
from streamshard.model.app import MOST_SHARDS
from streamshard.model.names import check_name, is_topic_name
from streamshard.wire import dead_letters, formats, keys, stored
from streamshard.wire.limits import decode_key
from streamshard.wire.records import Outgoing, Partition
from streamshard.wire.stored import Checkpoint
from streamshard.wire.topics import Topics

_RESTORING = "$restoring"
"""As the region of a checkpoint whose sequence is the count of frames that are written."""
_FLUSH_TIMEOUT_S = 60


@dataclass(frozen=True)
class Plan:
    name: str | None = None
    shards: int | None = None
    sources: Choice = "resume"
    outputs: Mapping[str, str] = field(default_factory=dict)
    """The topic or table that takes the place of each. One that is kept takes its own."""
    replication: int | None = None


@dataclass(frozen=True)
class Restored:
    contents: Contents
    notes: list[str]


def verify(archive: Archive, on_progress: OnProgress = no_progress) -> Contents:
    _check_format(archive.header)
    counts = Counter[str]()
    for frame in archive.frames():
        counts[frame.kind] += len(frame.records)
        on_progress("Verifying", counts.total(), None)
    return Contents.of(archive.header, counts)


def settled(header: Header, plan: Plan) -> Plan:
    """With its defaults. Raises `ConfigurationError` if the backup cannot be restored that way."""
    _check_format(header)
    name = check_name(header.app if plan.name is None else plan.name, "The app's name")
    shards = header.shards if plan.shards is None else plan.shards
    if not 1 <= shards <= MOST_SHARDS:
        raise ConfigurationError(f"An app has from 1 to {MOST_SHARDS:,} shards, not {shards:,}.")
    for old, new in plan.outputs.items():
        if header.redirects.get(old, old) != old and old not in header.redirects.values():
            raise ConfigurationError(
                f"In {header.app}, {old} already goes to {header.redirects[old]}. Name that one instead."
            )
        if not is_topic_name(new) and (is_topic_name(old) or not new.isprintable() or new.endswith(".")):
            raise ConfigurationError(
                f"{old} cannot go to {new!r}. Use ASCII letters, digits, dots, hyphens and underscores."
            )
    if name != header.app and header.outputs is None:
        raise ConfigurationError(
            f"This backup does not say what {header.app} writes to, so a copy could write there too. "
            "Take one with the app's code: `streamshard backup module:app`."
        )
    if name != header.app and (left := [each for each in header.outputs or () if each not in plan.outputs]):
        raise ConfigurationError(
            f"{name} would write to outputs of {header.app}: {', '.join(left)}. For each of them, give "
            f"--output {left[0]}=NEW, or --keep-output {left[0]} if that is what you want."
        )
    return replace(plan, name=name, shards=shards)


@rare_collections()
def restore(
    kafka: Kafka, clock: Clock, archive: Archive, plan: Plan, on_progress: OnProgress = no_progress
) -> Restored:
    header, plan = archive.header, settled(archive.header, plan)
    catalog, begun = _begin(kafka, clock, archive, plan)
    with closing(Transactions(kafka, catalog.topics.app, "restore")) as transactions:
        catalog.refresh()
        if catalog.restoring != begun:
            raise _exists(catalog.topics.app)
        restored = _Writing(kafka, clock, catalog, header, plan, transactions).run(archive, on_progress)
    pauses.pause(catalog, clock.now_ms())
    catalog.publish([msgspec.structs.replace(begun, step="done")])
    return restored


def _check_format(header: Header) -> None:
    if header.format > formats.LATEST:
        raise ConfigurationError(
            f"This backup holds format {header.format}; this release reads {formats.LATEST}. Upgrade it."
        )


def _begin(kafka: Kafka, clock: Clock, archive: Archive, plan: Plan) -> tuple[Catalog, Restore]:
    header, name, shards = archive.header, plan.name or "", plan.shards or 0
    outputs = tuple(sorted(plan.outputs.items()))
    token = hashlib.sha256(repr((archive.checksum, shards, plan.sources, outputs)).encode()).hexdigest()[:32]
    placed = [each for pair in header.catalog if isinstance(each := _entry(*pair), Placement)]
    specs = placed_specs(name, shards, placed, plan.replication)
    catalog, found = Catalog(kafka, clock, name), kafka.admin.describe([spec.name for spec in specs])
    if Topics(name).schemas in found:
        catalog.refresh()
    if catalog.restoring is None:
        if catalog.restored is not None and catalog.restored.token == token:
            raise _exists(name, " This same restore made it, and finished. It may have changed since.")
        if catalog.manifest is not None or found.keys() - {each.name for each in first_specs(name, None)}:
            raise _exists(name)
        create_topics(kafka.admin, first_specs(name, plan.replication))
        incarnation = new_incarnation(kafka, clock, catalog)
        original = header.original if name == header.app else header.app
        catalog.publish([Restore(FORMAT, "begun", token, incarnation, original, _redirects(header, plan))])
    if (begun := catalog.restoring) is None:
        raise _exists(name)
    if begun.token != token:
        raise ConfigurationError(
            f"A restore into {name} was begun from another backup, or with other options. Run that one "
            f"again, or remove what it left with `streamshard reset {name} --yes`."
        )
    catalog.publish([Manifest(formats.LATEST, shards, begun.incarnation)])
    if catalog.restoring != begun:  # The app itself started at the same moment, and was first.
        raise _exists(name)
    # The order of its entries tells older code from newer, and a key's first record counts.
    with closing(kafka.producer()) as producer:
        for key, value in header.catalog:
            if not catalog.has_key(key):
                producer.write((catalog.topics.schemas, value, key, 0, None))
        producer.flush(_FLUSH_TIMEOUT_S)
    if header.outputs is not None:
        catalog.publish([Outputs(FORMAT, tuple(sorted({plan.outputs.get(n, n) for n in header.outputs})))])
    create_topics(kafka.admin, specs)
    return catalog, begun


def _redirects(header: Header, plan: Plan) -> tuple[tuple[str, str], ...]:
    """By the names in the code. A backup of a copy writes where the copy did, unless told otherwise."""
    earlier = {old: plan.outputs.get(new, new) for old, new in header.redirects.items()}
    return tuple(sorted({**plan.outputs, **earlier}.items()))


def _entry(key: bytes, value: bytes) -> object:
    return entries.decode(key, value) if key.startswith(b"placement/") else None


def _exists(name: str, how: str = "") -> ConfigurationError:
    return ConfigurationError(
        f"This cluster already has an app named {name}, and a restore never touches one.{how} Choose another "
        f"name with --as, or delete it first with `streamshard reset {name} --yes`."
    )


class _Writing:
    def __init__(
        self,
        kafka: Kafka,
        clock: Clock,
        catalog: Catalog,
        header: Header,
        plan: Plan,
        transactions: Transactions,
    ) -> None:
        self._kafka, self._clock, self._header, self._plan = kafka, clock, header, plan
        self._app = app = StoredApp(catalog)
        self._transactions, self._cluster_id = transactions, kafka.admin.cluster_id()
        self._relocation = relocation = Relocation(
            catalog, kafka.partition_for, header.app, header.shards, app.shards, header.last_sequence
        )
        self._roles = {role: NewShards(relocation, catalog) for role in app.engines.values()}

    def run(self, archive: Archive, on_progress: OnProgress) -> Restored:
        app, transactions, counts = self._app, self._transactions, Counter[str]()
        engine = next(iter(app.engines), None)
        data = last_value(self._kafka, self._clock, (engine, 0), keys.CHECKPOINT) if engine else None
        noted = None if data is None else stored.CHECKPOINT.decode(data)
        is_written = noted is not None and noted.region != _RESTORING
        number = 0
        for number, frame in enumerate(archive.frames(), 1):
            records = self._records(frame)
            if not is_written and number > (noted.next_sequence if noted else 0):
                transactions.add(records)
            if engine and transactions.is_full:
                self._commit(engine, number)
            counts[frame.kind] += len(frame.records)
            on_progress("Restoring", counts.total(), None)
        if engine and not is_written:
            self._commit(engine, number)
        own, notes = self._own_records()
        if not is_written:
            for topic, role in app.engines.items():
                transactions.write((topic, v, k, n, None) for n, k, v in self._roles[role].erasures())
            transactions.add(own)
            transactions.commit()
        contents = replace(Contents.of(self._header, counts), app=app.topics.app, shards=app.shards)
        return Restored(contents, notes)

    def _commit(self, engine: str, frames: int) -> None:
        note = stored.CHECKPOINT.encode(Checkpoint(0, _RESTORING, next_sequence=frames), formats.LATEST)
        self._transactions.add([(engine, note, keys.CHECKPOINT, 0, None)])
        self._transactions.commit()

    def _records(self, frame: Frame) -> list[Outgoing]:
        topics, relocation = self._app.topics, self._relocation
        nearest = frame.shard % self._app.shards
        match frame.kind:
            case "engine":
                return list(self._engine_records(frame))
            case "state":
                topic = topics.changelog(frame.name)
                targets = relocation.shards_of(frame.name, list(frame.records))
                for target, count in Counter(targets).items():
                    self._roles[self._app.changelogs[topic].role].counts[target][frame.name] += count
                pairs = zip(frame.records.items(), targets, strict=True)
                return [(topic, value, key, target, None) for (key, value), target in pairs]
            case "input":
                topic = topics.inbox(frame.name)
                return [
                    (
                        topic,
                        relocation.message(value),
                        key,
                        self._shard_of(key, nearest),
                        relocation.headers(_pairs(headers)),
                    )
                    for key, value, headers in frame.records
                ]
            case "redriven":
                return [(topics.redriven, value, key, nearest, _pairs(h)) for key, value, h in frame.records]
            case "letters":
                return [self._letter(nearest, row) for row in msgspec.convert(frame.records, list[LetterRow])]

    def _engine_records(self, frame: Frame) -> Iterable[Outgoing]:
        topic, shards = self._app.topics.engine(frame.name), self._roles[frame.name]
        for key, value in frame.records.items():
            if (placed := self._relocation.engine_record(frame.shard, key, value)) is None:
                shards.learn(frame.shard, key, value)
            else:
                shards.count(*placed)
                yield topic, placed[2], placed[1], placed[0], None

    def _shard_of(self, key: bytes | None, otherwise: int) -> int:
        try:
            return self._kafka.partition_for(decode_key(key), self._app.shards)
        except InvalidValue:
            return otherwise

    def _letter(self, shard: int, row: LetterRow) -> Outgoing:
        topic = self._plan.outputs.get(row.topic) or self._relocation.topic(row.topic)
        is_row = any(name == dead_letters.TABLE for name, _ in row.headers)
        if is_row and (topic, self._cluster_id) != (row.topic, self._header.cluster_id):
            row.offset = 0  # Redriven, a sink's row then replaces none that the topic here has for its key.
        row.topic = topic
        dead = dead_letters.DeadLetter((shard, -1), **msgspec.structs.asdict(row))
        return dead_letters.copy(self._app.topics.dead_letters, dead)

    def _own_records(self) -> tuple[list[Outgoing], list[str]]:
        """With what there is to say about the sources."""
        app, records, notes = self._app, list[Outgoing](), []
        for engine, role in app.engines.items():
            offsets: dict[Partition, int] = {}
            reread = set[str]()
            topic_ids = {engine: self._kafka.admin.describe([engine])[engine].id}
            for topic in (topic for topic, each in app.sources.items() if each == role):
                was = self._header.sources.get(topic)
                if (start := sources.start(self._kafka, topic, was, self._plan.sources)) is not None:
                    offsets |= start.next_offsets
                    topic_ids[topic] = start.topic_id
                    notes.append(start.note)
                    reread |= set() if start.keeps_times else {topic}
                if (new := self._plan.outputs.get(topic, topic)) != topic:
                    notes.append(
                        f"What is emitted to {topic} goes to {new}, but its source still reads {topic}."
                    )
            own = self._roles[role].records(offsets, topic_ids, reread)
            records += [(engine, value, key, shard, None) for shard, key, value in own]
        return records, notes


def _pairs(headers: Iterable[list]) -> list[tuple[str, bytes | None]]:  # type: ignore[type-arg]
    return [(name, value) for name, value in headers]
