"""What the coordinator log holds. The default role is the empty string."""

from dataclasses import dataclass
from typing import TypeAlias

Shard: TypeAlias = tuple[str, int]
"""A role and a shard number."""


@dataclass(frozen=True, slots=True)
class RegionRegistered:
    at_ms: int
    region: str
    role: str
    host: str
    pid: int
    standby: bool
    http: str | None


@dataclass(frozen=True, slots=True)
class RegionTerminated:
    at_ms: int
    region: str
    reason: str


@dataclass(frozen=True, slots=True)
class ProxyRegistered:
    at_ms: int
    proxy: str
    host: str
    pid: int
    http: str | None


@dataclass(frozen=True, slots=True)
class ProxyTerminated:
    at_ms: int
    proxy: str


@dataclass(frozen=True, slots=True)
class ShardHomeAllocated:
    at_ms: int
    role: str
    shard: int
    region: str
    epoch: int


@dataclass(frozen=True, slots=True)
class ShardHomeDeallocated:
    at_ms: int
    role: str
    shard: int
    region: str
    epoch: int


Event: TypeAlias = (
    RegionRegistered
    | RegionTerminated
    | ProxyRegistered
    | ProxyTerminated
    | ShardHomeAllocated
    | ShardHomeDeallocated
)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The state after every record before `next_offset`."""

    at_ms: int
    next_offset: int
    regions: tuple[RegionRegistered, ...] = ()
    proxies: tuple[ProxyRegistered, ...] = ()
    homes: tuple[ShardHomeAllocated, ...] = ()
    former_homes: tuple[ShardHomeAllocated, ...] = ()
    """The last allocation, and so the last epoch, of each shard that has no home."""
    former_regions: tuple[str, ...] = ()
    former_proxies: tuple[str, ...] = ()
    skipped: int = 0
