"""Shrinks some of the production code's bounds for one run, so that a small workload crosses them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from random import Random
from unittest.mock import patch

_SMALL: dict[tuple[str, ...], tuple[int, ...]] = {
    (
        "engine.environment.BATCH_BYTES",
        "region.process.scheduler.BATCH_BYTES",
        "region.commit.batches.BATCH_BYTES",
        "region.commit.local_signals.BATCH_BYTES",
    ): (300,),
    ("engine.work_runner._READY_LOW",): (1,),
    ("engine.time.timers._WINDOW",): (1, 2),
    ("engine.workflows.backlog._BURST",): (1, 2),
    ("engine.workflows.instances._TAIL_BYTES",): (1, 200),
    ("region.commit.committer._MOST_RESENDS",): (0, 1),
    ("region.commit.batches._MOST_RECORDS",): (1, 3),
    ("region.process.region._POLL_RECORDS",): (1, 3),
    ("region.restore.restorer._POLL_RECORDS",): (5,),
    ("region.process.scheduler._SLICE",): (1, 2),
    ("region.commit.local_requests._HOPS_EACH",): (1, 3),
    ("region.commit.local_signals._MOST_HOPS",): (1, 2),
    ("region.commit.local_signals._CATCH_UP_TURNS",): (1, 5),
    ("region.assignment.awake._FEW",): (0,),
    ("engine.time.partitions.MOST_AHEAD", "engine.time.partitions._MARKS"): (2,),
    ("engine.time.parked_events._EXACT",): (1,),
    ("engine.time.id_expiry._PAGE",): (1, 2),
    ("model.collections.map.FEW", "model.collections.log.FEW", "engine.state.collections._CLEANED_AT_ONCE"): (
        1,
        2,
    ),
}


@contextmanager
def shrunk(random: Random) -> Iterator[list[str]]:
    """Gives what it changed."""
    chosen = random.sample(list(_SMALL), random.choice([0, 1, 2, 4]))
    values = {names: random.choice(_SMALL[names]) for names in chosen}
    with ExitStack() as patches:
        for names, value in values.items():
            for name in names:
                patches.enter_context(patch(f"streamshard.{name}", value))
        yield [f"{names[0]}={value}" for names, value in values.items()]
