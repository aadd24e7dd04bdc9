"""How a group divides one topic. Each takes what members claim to own, by instance id in sorted order."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

Claims: TypeAlias = Mapping[str, Sequence[int]]
Shares: TypeAlias = dict[str, list[int]]

COOPERATIVE = "cooperative-sticky"


def _quotas(members: Sequence[str], count: int) -> dict[str, int]:
    each, extra = divmod(count, len(members))
    return {member: each + (rank < extra) for rank, member in enumerate(members)}


def _range(claims: Claims, count: int) -> Shares:
    numbers = iter(range(count))
    quotas = _quotas(list(claims), count)
    return {member: [next(numbers) for _ in range(quota)] for member, quota in quotas.items()}


def _round_robin(claims: Claims, count: int) -> Shares:
    return {member: list(range(rank, count, len(claims))) for rank, member in enumerate(claims)}


def _cooperative_sticky(claims: Claims, count: int) -> Shares:
    """A partition that must move goes to nobody, until its owner has revoked it and joined again."""
    owners = {number: member for member, numbers in claims.items() for number in numbers}
    owned = {member: [n for n in range(count) if owners.get(n) == member] for member in claims}
    quotas = _quotas(sorted(claims, key=lambda member: -len(owned[member])), count)
    shares = {member: owned[member][: quotas[member]] for member in claims}
    for number in range(count):
        if number not in owners:
            with_room = (member for member in shares if len(shares[member]) < quotas[member])
            shares[min(with_room, key=lambda member: len(shares[member]))].append(number)
    return {member: sorted(numbers) for member, numbers in shares.items()}


ASSIGNORS: dict[str, Callable[[Claims, int], Shares]] = {
    COOPERATIVE: _cooperative_sticky,
    "range": _range,
    "roundrobin": _round_robin,
}
