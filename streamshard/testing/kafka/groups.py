"""The broker's side of a classic consumer group whose members are all static."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamshard.kafka.protocol import Membership
from streamshard.testing.kafka.assignors import ASSIGNORS
from streamshard.testing.kafka.offsets import Offsets

NO_MEMBER_ID = 0
NO_GENERATION = -1


class GroupMetadata(NamedTuple):
    group: str
    instance_id: str
    member_id: int
    generation: int


@dataclass
class Instance:
    """An instance id's place in the group. It outlives the process that holds it."""

    membership: Membership
    member_id: int
    share: Sequence[int] = ()
    claim: Sequence[int] | None = None
    """What it said it owns when it joined the rebalance under way. None if it is not waiting in one."""
    silent_since_ms: int | None = None

    @property
    def deadline_ms(self) -> int | None:
        """A member that waits for a rebalance to end owes no heartbeats."""
        if self.silent_since_ms is None or self.claim is not None:
            return None
        return self.silent_since_ms + round(self.membership.session_timeout_s * 1000)


class Group:
    def __init__(self, partition_count: Callable[[str], int]) -> None:
        self._partition_count = partition_count
        self._last_member_id = NO_MEMBER_ID
        self.offsets = Offsets()
        self.instances: dict[str, Instance] = {}
        self.generation = 0
        self.rebalancing = False

    def accepts(self, membership: Membership) -> bool:
        return all(
            instance.membership.assignor == membership.assignor for instance in self.instances.values()
        )

    def join(self, membership: Membership, member_id: int, owned: Sequence[int]) -> int:
        """Returns the member id. A new process takes over its instance's place with no rebalance."""
        instance = self.instances.get(membership.instance_id)
        if instance is None or instance.member_id != member_id:
            self._last_member_id += 1
            self.rebalancing |= instance is None
            instance = Instance(membership, self._last_member_id, instance.share if instance else ())
            self.instances[membership.instance_id] = instance
        else:
            self.rebalancing = True
        if self.rebalancing:
            instance.claim = tuple(owned)
        return instance.member_id

    def remove(self, instance_id: str) -> None:
        del self.instances[instance_id]
        self.rebalancing = True

    def remove_overdue(self, elapsed_ms: int) -> None:
        for instance_id, instance in list(self.instances.items()):
            if instance.deadline_ms is not None and instance.deadline_ms <= elapsed_ms:
                self.remove(instance_id)

    def finish_rebalance(self, elapsed_ms: int) -> bool:
        """Starts the next generation, if every member has joined."""
        if not self.rebalancing or any(instance.claim is None for instance in self.instances.values()):
            return False
        for topic in sorted({instance.membership.topic for instance in self.instances.values()}):
            self._divide(topic)
        for instance in self.instances.values():
            instance.claim = None
            if instance.silent_since_ms is not None:
                instance.silent_since_ms = elapsed_ms
        self.generation += 1
        self.rebalancing = False
        return True

    def refusal(self, metadata: GroupMetadata) -> str | None:
        """Why offsets sent with this metadata are refused. Who owns their partitions plays no part."""
        if metadata.generation == NO_GENERATION and not self.instances:
            return None
        instance = self.instances.get(metadata.instance_id)
        if instance is None:
            return "UNKNOWN_MEMBER_ID"
        if instance.member_id != metadata.member_id:
            return "FENCED_INSTANCE_ID"
        return None if metadata.generation == self.generation else "ILLEGAL_GENERATION"

    def _divide(self, topic: str) -> None:
        instances = {
            name: instance
            for name, instance in sorted(self.instances.items())
            if instance.membership.topic == topic
        }
        assign = ASSIGNORS[next(iter(instances.values())).membership.assignor]
        claims = {name: instance.claim or () for name, instance in instances.items()}
        for name, share in assign(claims, self._partition_count(topic)).items():
            instances[name].share = share
