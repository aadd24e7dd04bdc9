import random
from dataclasses import replace

import pytest

from streamshard.coordinator.encoding import CODECS, decode, encode
from streamshard.coordinator.events import (
    ProxyRegistered,
    ProxyTerminated,
    RegionRegistered,
    RegionTerminated,
    ShardHomeAllocated,
    ShardHomeDeallocated,
    Snapshot,
)
from streamshard.coordinator.replay import MAX_SNAPSHOT_LAG, Replay
from streamshard.coordinator.state import ClusterState, apply, skip
from streamshard.errors import InvalidData

REGION = RegionRegistered(1, "a", "", "host", 7, False, None)
HOME = ShardHomeAllocated(2, "", 0, "a", 1)
PROXY = ProxyRegistered(3, "p", "host", 8, "localhost:80")
ENTRIES = [
    REGION,
    RegionTerminated(4, "a", "stopped"),
    PROXY,
    ProxyTerminated(5, "p"),
    HOME,
    ShardHomeDeallocated(2, "", 0, "a", 1),
    Snapshot(6, 9, (REGION,), (PROXY,), (HOME,), (replace(HOME, shard=1),), ("b",), ("q",), 2),
]


def replayed(log, start=0, batch=1000):
    replay = Replay(batch)
    for offset in range(start, len(log)):
        replay.feed(offset, log[offset])
    return replay


def random_event(rng, epoch):
    name, role, shard = rng.choice("abc"), rng.choice(["", "", "", "gpu"]), rng.randrange(3)
    return rng.choice(
        [
            RegionRegistered(0, name, role, "host", rng.randrange(3), False, None),
            RegionTerminated(0, name, ""),
            ProxyRegistered(0, name, "host", 1, None),
            ProxyTerminated(0, name),
            *[ShardHomeAllocated(0, role, shard, name, epoch + rng.randrange(2))] * 3,
            ShardHomeDeallocated(0, role, shard, name, epoch),
        ]
    )


def random_log(rng):
    """A log whose snapshots land late and out of order, and the plain fold of its events alone."""
    log, in_flight, writer, expected = [], [], Replay(), ClusterState()
    for offset in range(80):
        if rng.random() < 0.2:
            in_flight.append(writer.snapshot(0))
        roll = rng.random()
        if roll < 0.2 and in_flight:
            value = encode(in_flight.pop(rng.randrange(len(in_flight))))
        elif roll < 0.3:
            value = rng.choice([None, rng.randbytes(12), encode(Snapshot(0, offset + 1))])
            expected = skip(expected)
        else:
            event = random_event(rng, offset // 10)
            value, expected = encode(event), apply(expected, event)
        log.append(value)
        writer.feed(offset, value)
    return log, expected


def test_six_events_and_the_snapshot_survive_encoding():
    assert {type(entry) for entry in ENTRIES} == set(CODECS)
    assert [decode(encode(entry)) for entry in ENTRIES] == ENTRIES


@pytest.mark.parametrize("value", [b"", b"{}", encode(REGION)[:-1], encode(REGION) + b"\0"])
def test_unreadable_record_is_skipped_and_counted(value):
    with pytest.raises(InvalidData):
        decode(value)
    state = replayed([encode(REGION), value, None, encode(HOME)]).state
    assert (state.skipped, state.homes) == (2, {("", 0): HOME})


def test_damaged_records_never_fail_a_replay():
    rng = random.Random(1)
    log = []
    for _ in range(3000):
        value = bytearray(encode(rng.choice(ENTRIES)))
        for _ in range(rng.randint(1, 3)):
            value[rng.randrange(10, len(value))] = rng.randrange(256)
        log.append(bytes(value))
    replay = replayed(log)
    assert replay.state.skipped > 0
    assert decode(encode(replay.snapshot(0))).next_offset == 3000


@pytest.mark.parametrize(
    "snapshot",
    [
        Snapshot(0, 3),
        Snapshot(0, -1),
        Snapshot(0, 2, skipped=3),
        Snapshot(0, 2, homes=(HOME,)),
        Snapshot(0, 2, regions=(REGION, REGION)),
        Snapshot(0, 2, proxies=(PROXY, PROXY)),
        Snapshot(0, 2, regions=(replace(REGION, role="gpu"),), homes=(HOME,)),
        Snapshot(0, 2, regions=(REGION,), homes=(HOME,), former_homes=(HOME,)),
        Snapshot(0, 2, former_homes=(replace(HOME, epoch=-1),)),
    ],
)
def test_impossible_snapshot_is_skipped_and_counted(snapshot):
    log = [encode(REGION), encode(HOME)]
    replay = replayed([*log, encode(snapshot)], batch=0)
    assert (replay.state, replay.trim_before()) == (skip(replayed(log).state), 0)


@pytest.mark.parametrize("seed", range(8))
def test_recovery_from_any_trim_point_equals_recovery_from_the_start(seed):
    log, expected = random_log(random.Random(seed))
    whole = replayed(log, batch=0)
    assert whole.state == expected
    assert whole.trim_before() > 0
    for start in range(whole.trim_before() + 1):
        trimmed = replayed(log, start, batch=0)
        assert trimmed.state == expected
        assert trimmed.trim_before() == whole.trim_before()
        assert trimmed.events_since_snapshot == whole.events_since_snapshot
    for shard, home in expected.homes.items():
        assert [name for name in expected.regions if shard in expected.shards_of(name)] == [home.region]


def test_trimming_waits_for_the_snapshot_to_land_and_keeps_three_batches():
    replay = replayed([encode(REGION)] * 50, batch=10)
    snapshot = replay.snapshot(0)
    replay.feed(50, encode(HOME))
    assert (replay.events_since_snapshot, replay.trim_before()) == (51, 0)
    replay.feed(51, encode(snapshot))
    assert (replay.events_since_snapshot, replay.trim_before(), replay.next_offset) == (1, 20, 52)
    assert replay.state.homes == {("", 0): HOME}


def test_snapshot_that_lands_very_late_loses_no_event():
    log = [encode(REGION)]
    log += [encode(HOME), *[None] * MAX_SNAPSHOT_LAG, encode(replayed(log).snapshot(0))]
    assert replayed(log).state.homes == {("", 0): HOME}


def test_record_fed_twice_counts_once():
    replay = replayed([None])
    replay.feed(0, None)
    assert replay.state.skipped == 1
