"""The cluster's state, as a pure fold over events.

Only shard to region is stored. Region to shards derives from it, so the two cannot disagree.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import TypeVar

from streamshard.coordinator.events import (
    Event,
    ProxyRegistered,
    ProxyTerminated,
    RegionRegistered,
    RegionTerminated,
    Shard,
    ShardHomeAllocated,
    ShardHomeDeallocated,
)

K = TypeVar("K")
V = TypeVar("V")

MAX_FORMER_NAMES = 256


def _empty() -> Mapping[K, V]:
    return MappingProxyType({})


@dataclass(frozen=True, slots=True)
class ClusterState:
    regions: Mapping[str, RegionRegistered] = field(default_factory=_empty)
    proxies: Mapping[str, ProxyRegistered] = field(default_factory=_empty)
    homes: Mapping[Shard, ShardHomeAllocated] = field(default_factory=_empty)
    former_homes: Mapping[Shard, ShardHomeAllocated] = field(default_factory=_empty)
    """The last allocation of each shard that has no home."""
    former_regions: tuple[str, ...] = ()
    """The latest to terminate, which tells a repeated termination from an impossible one."""
    former_proxies: tuple[str, ...] = ()
    skipped: int = 0
    """How many records were unreadable or illegal."""

    @property
    def epochs(self) -> Mapping[Shard, int]:
        """The last epoch of every shard, with a home or without."""
        return {shard: home.epoch for shard, home in {**self.former_homes, **self.homes}.items()}

    def shards_of(self, region: str) -> frozenset[Shard]:
        return frozenset(shard for shard, home in self.homes.items() if home.region == region)


def check(state: ClusterState, event: Event) -> str | None:
    """Why the event is illegal in this state, or None. One that merely changes nothing is legal."""
    match event:
        case RegionTerminated(region=name) if name not in state.regions and name not in state.former_regions:
            return f"Region {name!r} is not registered."
        case ProxyTerminated(proxy=name) if name not in state.proxies and name not in state.former_proxies:
            return f"Proxy {name!r} is not registered."
        case ShardHomeAllocated():
            return _check_allocation(state, event)
        case ShardHomeDeallocated():
            return _check_deallocation(state, event)
    return None


def apply(state: ClusterState, event: Event) -> ClusterState:
    """The state after the event. An illegal one is only counted."""
    if check(state, event) is not None:
        return skip(state)
    match event:
        case RegionRegistered():
            return _register_region(state, event)
        case RegionTerminated(region=name) if name in state.regions:
            return replace(
                _vacate(state, state.shards_of(name)),
                regions=_without(state.regions, {name}),
                former_regions=_remember(state.former_regions, name),
            )
        case ProxyRegistered(proxy=name):
            return replace(state, proxies=_with(state.proxies, {name: event}))
        case ProxyTerminated(proxy=name) if name in state.proxies:
            former_proxies = _remember(state.former_proxies, name)
            return replace(state, proxies=_without(state.proxies, {name}), former_proxies=former_proxies)
        case ShardHomeAllocated() if not _is_last_allocation(state, event):
            shard = event.role, event.shard
            homes = _with(state.homes, {shard: event})
            return replace(state, homes=homes, former_homes=_without(state.former_homes, {shard}))
        case ShardHomeDeallocated() if _is_last_allocation(state, event):
            return _vacate(state, frozenset(state.homes.keys() & {(event.role, event.shard)}))
    return state


def skip(state: ClusterState) -> ClusterState:
    return replace(state, skipped=state.skipped + 1)


def _last_allocation(
    state: ClusterState, event: ShardHomeAllocated | ShardHomeDeallocated
) -> ShardHomeAllocated | None:
    shard = event.role, event.shard
    return state.homes.get(shard) or state.former_homes.get(shard)


def _is_last_allocation(state: ClusterState, event: ShardHomeAllocated | ShardHomeDeallocated) -> bool:
    last = _last_allocation(state, event)
    return last is not None and (last.region, last.epoch) == (event.region, event.epoch)


def _check_allocation(state: ClusterState, event: ShardHomeAllocated) -> str | None:
    if _is_last_allocation(state, event):
        return None
    if event.shard < 0 or event.epoch < 0:
        return f"Shard {event.shard} or its epoch {event.epoch} is negative."
    region = state.regions.get(event.region)
    if region is None:
        return f"Region {event.region!r} is not registered."
    if region.role != event.role:
        return f"Region {event.region!r} has the role {region.role!r}, not {event.role!r}."
    last = _last_allocation(state, event)
    if last is None or event.epoch > last.epoch:
        return None
    if event.epoch == last.epoch:
        return f"Shard {event.shard} already had a home in epoch {last.epoch}: {last.region!r}."
    return f"Epoch {event.epoch} of shard {event.shard} is stale: it has reached {last.epoch}."


def _check_deallocation(state: ClusterState, event: ShardHomeDeallocated) -> str | None:
    last = _last_allocation(state, event)
    if last is None or event.epoch > last.epoch:
        return f"Shard {event.shard} was never allocated in epoch {event.epoch}."
    if event.epoch == last.epoch and event.region != last.region:
        return f"In epoch {last.epoch} shard {event.shard} lived on {last.region!r}, not {event.region!r}."
    return None


def _register_region(state: ClusterState, event: RegionRegistered) -> ClusterState:
    """A restarted region keeps its homes, unless it came back in another role."""
    foreign = frozenset(shard for shard in state.shards_of(event.region) if shard[0] != event.role)
    return replace(_vacate(state, foreign), regions=_with(state.regions, {event.region: event}))


def _vacate(state: ClusterState, shards: frozenset[Shard]) -> ClusterState:
    vacated = {shard: state.homes[shard] for shard in sorted(shards)}
    homes = _without(state.homes, shards)
    return replace(state, homes=homes, former_homes=_with(state.former_homes, vacated))


def _remember(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    return (*(other for other in names if other != name), name)[-MAX_FORMER_NAMES:]


def _with(mapping: Mapping[K, V], entries: Mapping[K, V]) -> Mapping[K, V]:
    return MappingProxyType({**mapping, **entries})


def _without(mapping: Mapping[K, V], keys: set[K] | frozenset[K]) -> Mapping[K, V]:
    return MappingProxyType({key: value for key, value in mapping.items() if key not in keys})
