"""Whether a whole cluster has run out of work, judged from what its shards have committed."""

from streamshard.admin.positions import processed_offsets
from streamshard.clock import Clock
from streamshard.kafka.protocol import Kafka
from streamshard.model.app import App
from streamshard.region.layout import Layout
from streamshard.region.world import Job
from streamshard.wire.notes import ShardNote
from streamshard.wire.records import Partition

_STABLE_WAIT_S = 1.0


def is_cluster_idle(kafka: Kafka, clock: Clock, app: App, own_role: str) -> Job[bool]:
    """All input is committed, and no shard has work that is ready, running or waiting for a retry.

    The inputs' ends are read before and after, since work in one shard can send more to another.
    """
    admin = kafka.admin
    layouts = [Layout(app, role) for role in app.roles]
    found = admin.describe({topic for layout in layouts for topic in layout.input_topics})
    inputs = [[p for n in range(app.shards) for p in layout.inputs(n, found)] for layout in layouts]
    everything = {partition for partitions in inputs for partition in partitions}
    ends = admin.end_offsets(everything)
    for layout, partitions in zip(layouts, inputs, strict=True):
        yield
        shards: list[Partition] = [(layout.topics.shards, number) for number in range(app.shards)]
        committed = admin.group_offsets(layout.group, [*shards, *partitions], _STABLE_WAIT_S)
        if any(ends[p] > committed[p].next_offset for p in partitions if p in committed):
            return False
        for partition in shards:
            note = ShardNote.decode(committed[partition].note) if partition in committed else None
            if note is None and layout.role == own_role:
                return False
            if note is not None and (note.busy or (note.next_due_ms or 1 << 62) <= clock.now_ms()):
                return False
        used, engine = [p for p in partitions if ends[p]], layout.topics.engine(layout.role)
        processed = processed_offsets(kafka, clock, engine, app.shards, committed, used)
        if any(ends[p] > processed[p] for p in used):
            return False
    return admin.end_offsets(everything) == ends
