"""One shard's stay in a region.

    fencing -> restoring -> running -> handing off -> (gone, or standby)

Any of them can fall back to fencing, at once or through a backoff.
"""

from concurrent.futures import Future
from dataclasses import dataclass, field

from streamshard.engine.crash_watch import Note
from streamshard.engine.messaging.signals import Signal
from streamshard.engine.shard import Shard
from streamshard.region.restore.offset_snapshot import OffsetSnapshot
from streamshard.region.restore.replica import Replica
from streamshard.wire.moves import MovedInput
from streamshard.wire.records import Partition
from streamshard.wire.reports import ShardState


@dataclass(eq=False)
class ShardAssignment:
    number: int
    is_assigned: bool
    """Otherwise it is a standby's copy."""
    state: ShardState = "fencing"
    future: Future[OffsetSnapshot] | None = None
    snapshot: OffsetSnapshot | None = None
    note: Future[Note] | None = None
    """The last one of a host that died."""
    progress: tuple[int, float] = (0, 0.0)
    """What the restore had left to do when it last moved, and when that was."""
    retry_s: float = 0
    failures: int = 0
    problem: str = ""


@dataclass(eq=False)
class RunningShard:
    """A shard from its start until it stops or is rewound. Whatever refers to a closed run is dropped."""

    shard: Shard
    replica: Replica
    snapshot: OffsetSnapshot
    inputs: list[Partition]
    ends: dict[Partition, int]
    """Of its inputs, at the last look."""
    is_open: bool = True
    is_announced: bool = False
    """Its first checkpoint has committed."""
    sweep_s: float = 0.0
    """When its idle entities are next looked for."""
    paused: list[Partition] = field(default_factory=list)
    signals: dict[str, list[Signal]] = field(default_factory=dict)
    """From this region's open batch, by topic, until they are handed over or left to Kafka."""
    moved: dict[str, list[MovedInput]] = field(default_factory=dict)
    """By inbox: what a reshard has copied elsewhere, and this shard has yet to pass over."""
    horizon: tuple[int, dict[Partition, int]] | None = None
    """A time, and the inputs' ends as of then, which the shard has yet to reach."""
