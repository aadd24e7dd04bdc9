"""Replays changelogs into stores with no region, and compares stores."""

import itertools
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import closing

from streamshard.clock import Clock
from streamshard.errors import StreamshardError, Unavailable
from streamshard.kafka.protocol import Kafka
from streamshard.region.layout import Layout
from streamshard.region.restore import store_checkpoint
from streamshard.region.restore.offset_snapshot import OffsetSnapshot, snapshot_offsets
from streamshard.region.restore.restorer import Restorer
from streamshard.region.world import finish
from streamshard.store.protocol import Store, Stores

_PAGE = 2_000


def fetch_snapshot(kafka: Kafka, clock: Clock, layout: Layout, shards: Collection[int]) -> OffsetSnapshot:
    future: Future[OffsetSnapshot] = Future()
    finish(snapshot_offsets(kafka, clock, layout, shards), future)
    return future.result()


def catch_up(
    kafka: Kafka,
    clock: Clock,
    stores: Stores,
    layout: Layout,
    target: OffsetSnapshot,
    shards: Collection[int],
    stall_timeout_s: float,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> int:
    """Brings the stores exactly to the snapshot's ends. Returns how many records that took."""

    def failed(_: int, error: StreamshardError) -> None:
        raise error

    with closing(Restorer(kafka, clock, stores, layout, failed, exact=True)) as restorer:
        for shard in shards:
            restorer.start(shard, target)
        total = sum(replica.total for replica in restorer.replicas.values())
        moved_s = clock.monotonic_s()
        while restorer.reading:
            if restorer.poll(0.02):
                moved_s = clock.monotonic_s()
            elif clock.monotonic_s() - moved_s > stall_timeout_s:
                raise Unavailable(
                    f"Replaying shard {min(restorer.reading)} made no progress for {stall_timeout_s:g} s. "
                    "A broker is away, or a transaction is still open."
                )
            for shard in [shard for shard, replica in restorer.reading.items() if not replica.ends]:
                restorer.release(shard)
            on_progress(total - sum(replica.remaining for replica in restorer.reading.values()), total)
        return restorer.restored


def contents(store: Store, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
    """What the changelogs put there, in key order."""
    while page := store.scan(start, b"\xff\xff", _PAGE):
        yield from (entry for entry in page if entry[0] != store_checkpoint.KEY)
        start = page[-1][0] + b"\0"


def differences(local: Store, rebuilt: Store) -> Iterator[tuple[bytes, str]]:
    """Each key at which they differ, and how."""
    past_all = [(b"\xff\xff", b"")]
    ours, theirs = itertools.chain(contents(local), past_all), itertools.chain(contents(rebuilt), past_all)
    mine, true = next(ours), next(theirs)
    while mine != past_all[0] or true != past_all[0]:
        if mine[0] < true[0]:
            yield mine[0], "is only in the local store"
            mine = next(ours)
        elif true[0] < mine[0]:
            yield true[0], "is missing from the local store"
            true = next(theirs)
        else:
            if mine != true:
                yield mine[0], "has another value in the local store"
            mine, true = next(ours), next(theirs)
