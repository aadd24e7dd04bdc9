"""Between a state and its snapshot."""

from types import MappingProxyType

from streamshard.coordinator.events import Snapshot
from streamshard.coordinator.state import MAX_FORMER_NAMES, ClusterState


def snapshot_of(state: ClusterState, at_ms: int, next_offset: int) -> Snapshot:
    return Snapshot(
        at_ms,
        next_offset,
        tuple(state.regions.values()),
        tuple(state.proxies.values()),
        tuple(state.homes.values()),
        tuple(state.former_homes.values()),
        state.former_regions,
        state.former_proxies,
        state.skipped,
    )


def state_of(snapshot: Snapshot) -> ClusterState | None:
    """None if no log could have led to this snapshot."""
    state = ClusterState(
        MappingProxyType({region.region: region for region in snapshot.regions}),
        MappingProxyType({proxy.proxy: proxy for proxy in snapshot.proxies}),
        MappingProxyType({(home.role, home.shard): home for home in snapshot.homes}),
        MappingProxyType({(home.role, home.shard): home for home in snapshot.former_homes}),
        snapshot.former_regions,
        snapshot.former_proxies,
        snapshot.skipped,
    )
    allocations = snapshot.homes + snapshot.former_homes
    roles = {name: region.role for name, region in state.regions.items()}
    possible = (
        0 <= snapshot.skipped <= snapshot.next_offset
        and len(state.regions) == len(snapshot.regions)
        and len(state.proxies) == len(snapshot.proxies)
        and len(state.epochs) == len(allocations)
        and max(len(state.former_regions), len(state.former_proxies)) <= MAX_FORMER_NAMES
        and all(home.shard >= 0 and home.epoch >= 0 for home in allocations)
        and all(roles.get(home.region) == home.role for home in snapshot.homes)
    )
    return state if possible else None
