"""The records that belong to one role's shards themselves, made anew for a new layout.

Counts are taken from the records, so they are right however many of those had moved before.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from streamshard.admin.moving.relocation import Relocation
from streamshard.codec import Schemas
from streamshard.engine.time import id_expiry
from streamshard.errors import DataLoss
from streamshard.wire import event_time, formats, journal, keys, keyspaces, stored
from streamshard.wire.journal import State
from streamshard.wire.records import Partition
from streamshard.wire.stored import AppliedTtl, Checkpoint, Origins, Timer, TimerKind

_FORMAT = formats.LATEST
_COUNTED = {
    keys.TIMER: "$timers",
    keys.NAMED_TIMER: "$named",
    keys.GATE: "$gates",
    keys.MAIL: "$mail",
    keys.HOLDER_MAIL: "$mail",
    keys.EVENT_QUEUE: "$events",
}
_SWEEPS = "$id_sweeps"
_HISTORY = ("$dead_letters", "$erased")
"""These count what has happened, and no records."""
_KNOWN = {*_COUNTED.values(), *_HISTORY, _SWEEPS, "$waiting", "$workflows", "$kept", "$suspended"}


class NewShards:
    def __init__(self, relocation: Relocation, schemas: Schemas) -> None:
        self.counts = [Counter[str]() for _ in range(relocation.new_shards)]
        self.checkpoints: dict[int, Checkpoint] = {}
        self.topic_ids: dict[str, str] = {}
        """As the old shards knew them."""
        self.obsolete: list[tuple[int, bytes]] = []
        """Old shards' records that none of the new ones replaces."""
        self._relocation = relocation
        self._schemas = schemas
        self._ttls: dict[bytes, list[AppliedTtl]] = {}
        self._sweep_ms: int | None = None
        self._progress: list[event_time.EventProgress] = []
        self._erasures: dict[bytes, bytes] = {}

    def count(self, shard: int, key: bytes, value: bytes) -> None:
        """For a record of an entity or a workflow, in its new shard."""
        counts, prefix = self.counts[shard], key[:2]
        if prefix in _COUNTED:
            counts[_COUNTED[prefix]] += 1
        if prefix == keys.GATE:
            counts["$waiting"] += stored.GATE.decode(value, self._schemas).wake_ms > 0
        elif prefix == keys.RUN:
            run = journal.RUN.decode(value, self._schemas)
            counts["$workflows"] += run.state is State.RUNNING
            counts["$kept"] += run.is_kept
            counts["$suspended"] += bool(run.suspended)
            counts["$waiting"] += run.is_retrying

    def learn(self, shard: int, key: bytes, value: bytes) -> None:
        """For a record that is an old shard's own."""
        match keyspaces.keyspace_of(key).codec.decode(value, self._schemas):
            case Checkpoint() as checkpoint:
                if unknown := sorted(n for n in checkpoint.counts if n.startswith("$") and n not in _KNOWN):
                    raise _too_new(f"the count {unknown[0]}")
                self.checkpoints[shard] = checkpoint
                for name in _HISTORY:
                    self.counts[shard % len(self.counts)][name] += checkpoint.counts.get(name, 0)
            case Origins(topic_ids):
                self.topic_ids |= {t: id for t, id in topic_ids.items() if not self.topic_ids.get(t)}
            case AppliedTtl() as applied:
                self._ttls.setdefault(key, []).append(applied)
            case Timer(type_name=id_expiry.NAME):
                self._sweep_ms = min(keys.due_ms(key), self._sweep_ms or keys.due_ms(key))
                self.obsolete.append((shard, key))
            case event_time.EventProgress() as progress:
                self._progress.append(progress)
            case _ if key.startswith((keys.ERASED_ID, keys.ERASURE)):
                self._erasures[key] = value
            case _ if key != keys.MOVES:
                raise _too_new(f"the record {key[:40]!r}")

    def erasures(self) -> Iterator[tuple[int, bytes, bytes]]:
        """They name their entity only by a hash, so every shard gets them all."""
        return ((shard, *record) for shard in range(len(self.counts)) for record in self._erasures.items())

    def records(
        self, next_offsets: Mapping[Partition, int], topic_ids: dict[str, str], reread: Collection[str] = ()
    ) -> Iterator[tuple[int, bytes, bytes]]:
        """Each with its shard. A partition of any input belongs to its number modulo the count.

        The sources in `reread` forget their partitions' latest events, as after `sources seek`.
        """
        count, sequence = len(self.counts), self._relocation.last_sequence + 1
        offsets: list[dict[str, int]] = [{} for _ in range(count)]
        for (topic, number), offset in sorted(next_offsets.items()):
            offsets[number % count][f"{topic}:{number}"] = offset
        shared = {key: stored.APPLIED_TTL.encode(_merged(each), _FORMAT) for key, each in self._ttls.items()}
        # No code of format 1 can read this, so none starts the shard.
        shared[keys.ORIGINS] = stored.ORIGINS.encode(Origins(topic_ids, _FORMAT), _FORMAT)
        progress = event_time.merged(self._progress)
        latest_ms: list[dict[str, int]] = [{} for _ in range(count)]
        for name, event_ms in progress.latest_ms.items():
            topic, _, partition = name.rpartition(":")
            latest_ms[int(partition) % count][name] = 0 if topic in reread else event_ms
        sweeps = Counter[str]()
        if self._sweep_ms is not None:
            sweep = Timer(TimerKind.WAKE, id_expiry.NAME, b"")
            shared[keys.timer(self._sweep_ms, sequence)] = stored.TIMER.encode(sweep, _FORMAT)
            sweeps.update([_SWEEPS, "$timers"])
        epoch = max((each.epoch for each in self.checkpoints.values()), default=0)
        time_ms = max((each.time_ms for each in self.checkpoints.values()), default=0)
        for shard, counts in enumerate(self.counts):
            checkpoint = Checkpoint(epoch, "", True, time_ms, sequence, offsets[shard], dict(counts + sweeps))
            yield from ((shard, key, value) for key, value in shared.items())
            if self._progress:
                own = replace(progress, latest_ms=latest_ms[shard])
                yield shard, keys.EVENT_PROGRESS, event_time.PROGRESS.encode(own, _FORMAT)
            yield shard, keys.CHECKPOINT, stored.CHECKPOINT.encode(checkpoint, _FORMAT)


def offsets_in(checkpoints: Mapping[int, Checkpoint]) -> dict[Partition, int]:
    named = (item for checkpoint in checkpoints.values() for item in checkpoint.next_offsets.items())
    return {(name.rpartition(":")[0], int(name.rpartition(":")[2])): offset for name, offset in named}


def _merged(applied: list[AppliedTtl]) -> AppliedTtl:
    """If any shard has yet to bring the latest `ttl` to all its entities, every shard does so."""
    latest = max(applied, key=lambda each: each.since_ms)
    is_done = all(each.ttl_ms == latest.ttl_ms and each.next_key is None for each in applied)
    next_key = None if is_done or not latest.ttl_ms else b""
    return AppliedTtl(latest.ttl_ms, latest.since_ms, latest.is_change, next_key)


def _too_new(what: str) -> DataLoss:
    return DataLoss(f"A later release of streamshard wrote {what}, which this one cannot move. Upgrade it.")
