"""Gives an app more shards, in place.

1. The catalog says that it has begun. Regions leave their groups, and none starts a shard.
2. Once the groups are empty and their offsets stable, no region can commit. Partitions are added.
3. Each record whose key has a new home is written there and deleted here, in one transaction.
4. So is waiting input, which cannot be deleted: its transaction notes how far it has been copied.
5. One transaction writes every shard's checkpoint.
6. The catalog says that it is done. Regions join again.

Each step finds in Kafka what is left of it, so a second run finishes what a killed one began.
"""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass

from streamshard.admin.moving.bulk import rare_collections
from streamshard.admin.moving.new_shards import NewShards, offsets_in
from streamshard.admin.moving.relocation import Relocation
from streamshard.admin.moving.spool import Spool
from streamshard.admin.moving.stored_app import OnProgress, StoredApp, no_progress
from streamshard.admin.moving.transactions import Transactions
from streamshard.admin.moving.waiting_input import move_waiting_input
from streamshard.admin.reset import snapshot
from streamshard.catalog import Catalog, upgrade
from streamshard.catalog.entries import FORMAT, Reshard
from streamshard.clock import Clock
from streamshard.errors import ConfigurationError, DataLoss, Unavailable
from streamshard.kafka import Kafka
from streamshard.kafka.scan import scan_between
from streamshard.model.app import MOST_SHARDS
from streamshard.wire import formats, keys, stored
from streamshard.wire.moves import MOVED, MOVES, Moves
from streamshard.wire.records import Headers, Outgoing, Partition
from streamshard.wire.stored import Checkpoint

_LEAVE_TIMEOUT_S = 600
_LOOK_S = 0.1
_STALL_TIMEOUT_S = 120


@dataclass(frozen=True)
class Resharded:
    app: str
    before: int
    shards: int
    entities: int = 0
    """Those that this run moved. So are the next two."""
    records: int = 0
    messages: int = 0


@rare_collections()
def reshard(
    kafka: Kafka, clock: Clock, catalog: Catalog, shards: int, on_progress: OnProgress = no_progress
) -> Resharded:
    name = catalog.topics.app
    catalog.refresh()
    _check(catalog, shards)
    if shards == catalog.shards:
        return Resharded(name, shards, shards)
    upgrade.require_format(catalog, formats.LATEST, "Resharding")
    if catalog.resharding is None:
        _check_topics(kafka, clock, catalog)
    with closing(Transactions(kafka, name, "reshard")) as transactions, closing(Spool()) as spool:
        catalog.refresh()
        if shards > catalog.shards:
            catalog.publish([Reshard(FORMAT, catalog.shards, shards, "begun")])
        _check(catalog, shards)  # Another one may have begun first.
        if (begun := catalog.resharding) is None:
            return Resharded(name, shards, shards)
        _wait_for_regions(kafka, clock, catalog, on_progress)
        _add_partitions(kafka, clock, catalog, shards)
        moved = _Move(kafka, clock, catalog, begun, transactions, spool, on_progress).run()
    # A deploy may have added a type just as this began.
    _add_partitions(kafka, clock, catalog, shards)
    catalog.publish([Reshard(FORMAT, begun.before, shards, "done")])
    return Resharded(name, begun.before, shards, **moved)


def _check(catalog: Catalog, shards: int) -> None:
    name = catalog.topics.app
    if (begun := catalog.resharding) is not None and begun.after != shards:
        raise ConfigurationError(
            f"{name} is on its way to {begun.after} shards. Finish that first, with --shards {begun.after}."
        )
    if shards < catalog.shards:
        raise ConfigurationError(
            f"{name} has {catalog.shards} shards, and Kafka cannot take partitions away. For {shards}, "
            f"back it up and use `streamshard restore --shards {shards}`."
        )
    if shards > MOST_SHARDS:
        raise ConfigurationError(f"An app can have {MOST_SHARDS:,} shards at most, not {shards:,}.")


def _check_topics(kafka: Kafka, clock: Clock, catalog: Catalog) -> None:
    """Finds what would leave the app stopped, while it still runs."""
    app = StoredApp(catalog)
    for topic, rights in kafka.admin.topic_rights(_sharded(kafka, clock, catalog)).items():
        if "Alter" not in rights:
            raise ConfigurationError(
                f"Adding partitions to {topic} needs the ACL Alter. Nothing was changed."
            )
    for (topic, shard), first in kafka.admin.first_offsets(app.partitions(app.compacted)).items():
        if first:
            raise DataLoss(
                f"The first {first:,} offsets of {topic}[{shard}] were deleted, and state with them."
            )


def _sharded(kafka: Kafka, clock: Clock, catalog: Catalog) -> list[str]:
    topics = catalog.topics
    single = (topics.schemas, topics.queries, topics.coordinator, topics.event_time)
    return [topic for topic in snapshot(kafka, clock, topics.app).topic_ids if topic not in single]


def _add_partitions(kafka: Kafka, clock: Clock, catalog: Catalog, shards: int) -> None:
    for topic, found in kafka.admin.describe(_sharded(kafka, clock, catalog)).items():
        if found.partitions < shards:
            kafka.admin.add_partitions(topic, shards)


def _wait_for_regions(kafka: Kafka, clock: Clock, catalog: Catalog, on_progress: OnProgress) -> None:
    """A region that joins after this reads the catalog before it starts a shard."""
    topics, deadline_s = catalog.topics, clock.monotonic_s() + _LEAVE_TIMEOUT_S
    on_progress("Waiting for regions to let go", 0, None)
    for group in map(topics.group, catalog.roles):
        while members := kafka.admin.group_members(group):
            if clock.monotonic_s() > deadline_s:
                names = ", ".join(sorted(member.instance_id or "?" for member in members))
                raise Unavailable(
                    f"These regions still hold shards after {_LEAVE_TIMEOUT_S} s: {names}. Stop them, and "
                    f"run this again. Until then {topics.app} takes no input, and nothing is lost."
                )
            clock.sleep(_LOOK_S)
        leases = [(topics.shards, shard) for shard in range(catalog.shards)]
        kafka.admin.group_offsets(group, leases, _STALL_TIMEOUT_S)


class _Move:
    def __init__(
        self,
        kafka: Kafka,
        clock: Clock,
        catalog: Catalog,
        begun: Reshard,
        transactions: Transactions,
        spool: Spool,
        on_progress: OnProgress,
    ) -> None:
        catalog.refresh()
        self._kafka, self._clock, self._catalog = kafka, clock, catalog
        self._app = StoredApp(catalog)
        self._old, self._new = begun.before, begun.after
        self._transactions, self._spool, self._on_progress = transactions, spool, on_progress
        self._checkpoints: dict[str, dict[int, Checkpoint]] = {topic: {} for topic in self._app.engines}
        self._moves: dict[Partition, Moves] = {}
        self._moved = Counter[str]()
        self._moved_to: list[Headers] = [[(MOVED, b"%d" % target)] for target in range(self._new)]

    def run(self) -> Counter[str]:
        app = self._app
        self._read()
        if any(self._old in each for each in self._checkpoints.values()):
            return self._moved  # Only the last transaction gives a new shard its checkpoint.
        last = max((c.next_sequence for each in self._checkpoints.values() for c in each.values()), default=0)
        relocation = Relocation(
            self._catalog, self._kafka.partition_for, app.topics.app, self._old, self._new, last
        )
        roles = {role: NewShards(relocation, self._catalog) for role in app.engines.values()}
        for shard in range(self._new):
            for topic, role in app.engines.items():
                self._move_records(topic, shard, relocation, roles[role])
            for topic, placement in app.changelogs.items():
                self._move_state(topic, shard, placement.name, relocation, roles[placement.role])
        for topic, role in app.engines.items():
            self._transactions.write((topic, v, k, n, None) for n, k, v in roles[role].erasures())
        offsets = {role: offsets_in(shards.checkpoints) for role, shards in roles.items()}
        self._moved["messages"] = move_waiting_input(
            *(self._kafka, self._clock, self._catalog, relocation, self._transactions),
            *(offsets, self._moves, self._on_progress),
        )
        for topic, role in app.engines.items():
            shards = roles[role]
            self._transactions.add((topic, None, key, shard, None) for shard, key in shards.obsolete)
            self._transactions.add(
                (topic, value, key, shard, None)
                for shard, key, value in shards.records(offsets[role], shards.topic_ids)
            )
        self._transactions.commit()
        return self._moved

    def _read(self) -> None:
        """Nothing writes meanwhile, so compaction takes away nothing that counts."""
        partitions = [(topic, shard) for topic in self._app.compacted for shard in range(self._new)]
        ends, done = self._kafka.admin.end_offsets(partitions), 0
        starts, total = dict.fromkeys(partitions, 0), sum(ends.values())
        for topic, shard, records in scan_between(self._kafka, self._clock, starts, ends, _STALL_TIMEOUT_S):
            batch = {record.key() or b"": record.value() for record in records}
            self._spool.add((topic, shard), batch)
            if topic in self._checkpoints:
                if (data := batch.get(keys.CHECKPOINT)) is not None:
                    self._checkpoints[topic][shard] = stored.CHECKPOINT.decode(data, self._catalog)
                if (data := batch.get(keys.MOVES)) is not None:
                    self._moves[topic, shard] = MOVES.decode(data, self._catalog)
            self._on_progress("Reading", done := done + len(records), total)

    def _move_records(self, topic: str, shard: int, relocation: Relocation, shards: NewShards) -> None:
        for table in self._spool.latest((topic, shard)):
            records: list[Outgoing] = []
            for key, value in table.items():
                if (placed := relocation.engine_record(shard, key, value)) is None:
                    shards.learn(shard, key, value)
                    continue
                target, new_key, new_value = placed
                shards.count(*placed)
                if target != shard:
                    records.append((topic, None, key, shard, self._moved_to[target]))
                    self._moved["records"] += 1
                if target != shard or new_value != value:
                    records.append((topic, new_value, new_key, target, None))
            self._write(records)

    def _move_state(
        self, topic: str, shard: int, type_name: str, relocation: Relocation, shards: NewShards
    ) -> None:
        for table in self._spool.latest((topic, shard)):
            targets = relocation.shards_of(type_name, list(table))
            placed = zip(table.values(), table, targets, strict=True)
            records: list[Outgoing] = [(topic, value, key, n, None) for value, key, n in placed if n != shard]
            records += [(topic, None, record[2], shard, self._moved_to[record[3]]) for record in records]
            for target, count in Counter(targets).items():
                shards.counts[target][type_name] += count
            self._moved["entities"] += len(records) // 2
            self._write(records)

    def _write(self, records: list[Outgoing]) -> None:
        self._transactions.add(records)
        if self._transactions.is_full:
            self._transactions.commit()
        self._on_progress("Moving", self._moved.total(), None)
