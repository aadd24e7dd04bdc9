"""Checks, as a shard starts, that its checkpoint still means what it meant, and says where input resumes."""

import logging

from streamshard.engine.shard import Shard
from streamshard.errors import DataLoss
from streamshard.kafka.protocol import NO_TOPIC_ID
from streamshard.region.layout import Layout
from streamshard.region.restore.offset_snapshot import OffsetSnapshot
from streamshard.store.protocol import Store
from streamshard.wire import formats, keys, stored
from streamshard.wire.records import Partition
from streamshard.wire.stored import Origins

log = logging.getLogger("streamshard.region")

_ABSENT = ""
"""In place of the id of a source that did not exist. Whatever it gets later is new."""


def resume(shard: Shard, store: Store, layout: Layout, snapshot: OffsetSnapshot) -> dict[Partition, int]:
    """Raises `DataLoss`. The shard's first batch then holds every input's offset, and the topics' ids."""
    own, number = shard.store, shard.number
    origins = own.read(keys.ORIGINS, stored.ORIGINS)
    if origins is None and store.scan(b"\xff", b"\xff\xff", 1):
        raise DataLoss(
            f"Shard {number} has state, but {own.topic} has no checkpoint for it, so its input would be "
            "applied twice. That topic was recreated. Restore it, or reset the app."
        )
    recorded = origins.topic_ids if origins else {}
    # Brokers give a topic its first id when they are upgraded.
    known = recorded | {t: found.id for t, found in snapshot.topics.items() if recorded.get(t) == NO_TOPIC_ID}
    for topic in layout.prefixes:
        if known.get(topic, snapshot.topics[topic].id) != snapshot.topics[topic].id:
            raise DataLoss(
                f"Topic {topic} was recreated, and the state of shard {number} went with it. "
                "Restore it, or reset the app."
            )
    offsets = {
        p: _next_offset(shard, layout, snapshot, known, p) for p in layout.inputs(number, snapshot.topics)
    }
    for partition, next_offset in offsets.items():
        shard.inbox.move(partition, next_offset)
    if shard.time is not None:
        shard.time.open(offsets)
    ids = dict.fromkeys(layout.sources, _ABSENT) | known
    ids |= {
        t: snapshot.topics[t].id for t in (*layout.prefixes, *layout.input_topics) if t in snapshot.topics
    }
    for partition in list(shard.inbox.next_offsets):
        # A recreated source may regain a partition later, and the old offset would skip its first records.
        if partition not in offsets and ids.get(partition[0]) != known.get(partition[0]):
            del shard.inbox.next_offsets[partition]
    if ids != recorded:
        _put(shard, Origins(ids, max(shard.env.format, origins.format if origins else formats.FIRST)))
    return offsets


def seal(shard: Shard) -> None:
    """Once this has committed, code that lacks the latest format stops as it starts the shard."""
    origins = shard.store.require(keys.ORIGINS, stored.ORIGINS)
    if origins.format < formats.LATEST:
        _put(shard, Origins(origins.topic_ids, formats.LATEST))


def is_sealed(store: Store) -> bool:
    data = store.get(keys.ORIGINS)
    return data is not None and stored.ORIGINS.decode(data).format >= formats.LATEST


def _put(shard: Shard, origins: Origins) -> None:
    shard.store.put(keys.ORIGINS, stored.ORIGINS.encode(origins, origins.format))


def _next_offset(
    shard: Shard, layout: Layout, snapshot: OffsetSnapshot, known: dict[str, str], partition: Partition
) -> int:
    topic, number = partition
    first, end = snapshot.first_offsets[partition], snapshot.end_offsets[partition]
    if topic in layout.sources and not known.get(topic):
        is_latest = topic not in known and layout.sources[topic].start == "latest"
        return end if is_latest else snapshot.start_offsets.get(partition, first)
    next_offset, where = shard.inbox.next_offsets.get(partition, 0), f"{topic}[{number}]"
    if known.get(topic, snapshot.topics[topic].id) != snapshot.topics[topic].id:
        said, instead = (
            f"{where} was recreated, and whatever it held past offset {next_offset:,} is gone",
            first,
        )
    elif next_offset < first:
        said = f"{first - next_offset:,} offsets of {where} were deleted before they were processed"
        said, instead = f"{said} ({next_offset:,} to {first - 1:,})", first
    elif next_offset > end:
        said, instead = f"{where} ends at offset {end:,}, but {next_offset:,} were processed", end
    else:
        return next_offset
    if not shard.env.settings.skip_missing_input:
        raise DataLoss(
            f"Shard {shard.number} has a gap in its input: {said}. "
            "To accept that and go on, run once with --set skip_missing_input=true."
        )
    log.warning("Shard %d skips a gap in its input, as told to: %s.", shard.number, said)
    return instead
