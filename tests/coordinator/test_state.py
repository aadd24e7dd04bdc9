from dataclasses import FrozenInstanceError, replace
from functools import reduce

import pytest

from streamshard.coordinator.events import (
    ProxyRegistered,
    ProxyTerminated,
    RegionRegistered,
    RegionTerminated,
    ShardHomeAllocated,
    ShardHomeDeallocated,
)
from streamshard.coordinator.state import MAX_FORMER_NAMES, ClusterState, apply, check


def region(name, role="", pid=1):
    return RegionRegistered(0, name, role, "host", pid, False, None)


def allocated(shard, name, epoch, role=""):
    return ShardHomeAllocated(0, role, shard, name, epoch)


def deallocated(shard, name, epoch):
    return ShardHomeDeallocated(0, "", shard, name, epoch)


def fold(*events, start=None):
    return reduce(apply, events, start or ClusterState())


PROXY = ProxyRegistered(0, "p", "host", 1, "localhost:80")
RUNNING = fold(
    region("a"), region("b"), PROXY, allocated(0, "a", 2), allocated(1, "a", 1), allocated(2, "b", 1)
)


def test_state_maps_shards_to_regions_and_back():
    assert {shard: home.region for shard, home in RUNNING.homes.items()} == {
        ("", 0): "a",
        ("", 1): "a",
        ("", 2): "b",
    }
    assert RUNNING.shards_of("a") == {("", 0), ("", 1)}
    assert RUNNING.proxies == {"p": PROXY}
    assert (RUNNING.former_homes.keys(), RUNNING.skipped) == (set(), 0)


def test_state_is_immutable():
    apply(RUNNING, RegionTerminated(0, "a", "stopped"))
    assert len(RUNNING.shards_of("a")) == 2
    with pytest.raises(FrozenInstanceError):
        RUNNING.skipped = 1
    with pytest.raises(TypeError):
        RUNNING.homes["", 9] = allocated(9, "a", 1)


def test_higher_epoch_supersedes_an_owner_that_never_let_go():
    state = apply(RUNNING, allocated(0, "b", 3))
    assert (state.shards_of("a"), state.shards_of("b")) == ({("", 1)}, {("", 0), ("", 2)})


def test_deallocated_shard_keeps_its_epoch_until_it_has_a_home_again():
    state = apply(RUNNING, deallocated(0, "a", 2))
    assert (state.former_homes.keys(), state.epochs["", 0]) == ({("", 0)}, 2)
    assert "stale" in check(state, allocated(0, "b", 1))
    assert apply(state, allocated(0, "b", 3)).former_homes.keys() == set()


def test_roles_number_their_shards_apart():
    state = fold(region("g", "gpu"), allocated(0, "g", 1, "gpu"), start=RUNNING)
    assert (state.homes["", 0].region, state.homes["gpu", 0].region) == ("a", "g")


def test_terminated_proxy_is_gone():
    assert apply(RUNNING, ProxyTerminated(0, "p")).proxies == {}


def test_terminated_regions_shards_become_unallocated():
    state = apply(RUNNING, RegionTerminated(0, "a", "gone"))
    assert state.former_homes.keys() == {("", 0), ("", 1)}
    assert (list(state.regions), list(state.homes)) == (["b"], [("", 2)])


def test_restarted_region_keeps_its_homes_unless_its_role_changed():
    state = apply(RUNNING, region("a", pid=2))
    assert (state.regions["a"].pid, state.homes, state.skipped) == (2, RUNNING.homes, 0)
    assert apply(RUNNING, region("a", "gpu")).former_homes.keys() == {("", 0), ("", 1)}


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (RegionTerminated(0, "x", ""), "not registered"),
        (ProxyTerminated(0, "x"), "not registered"),
        (allocated(5, "x", 1), "not registered"),
        (allocated(5, "a", 1, "gpu"), "role"),
        (allocated(-1, "a", 1), "negative"),
        (allocated(0, "b", 2), "already had a home"),
        (allocated(0, "b", 1), "stale"),
        (deallocated(5, "a", 1), "never allocated"),
        (deallocated(0, "a", 3), "never allocated"),
        (deallocated(0, "b", 2), "lived on 'a'"),
    ],
)
def test_illegal_event_is_recognised_and_only_counted(event, reason):
    assert reason in check(RUNNING, event)
    assert apply(RUNNING, event) == replace(RUNNING, skipped=1)


@pytest.mark.parametrize(
    "event",
    [
        region("c"),
        RegionTerminated(0, "a", ""),
        replace(PROXY, proxy="q"),
        ProxyTerminated(0, "p"),
        allocated(0, "b", 3),
        deallocated(0, "a", 2),
    ],
)
def test_exact_repeat_is_harmless(event):
    once = apply(RUNNING, event)
    assert once != RUNNING
    assert (apply(once, event), once.skipped) == (once, 0)


def test_repeated_allocation_does_not_revive_a_home():
    state = apply(RUNNING, deallocated(0, "a", 2))
    assert apply(state, allocated(0, "a", 2)) == state


@pytest.mark.parametrize("ending", [allocated(0, "b", 3), RegionTerminated(0, "a", "")])
def test_late_deallocation_is_harmless(ending):
    state = apply(RUNNING, ending)
    assert apply(state, deallocated(0, "a", 2)) == state


def test_names_of_terminated_regions_are_bounded():
    names = [str(number) for number in range(MAX_FORMER_NAMES + 5)]
    state = fold(*(event for name in names for event in (region(name), RegionTerminated(0, name, ""))))
    assert state.former_regions == tuple(names[5:])
