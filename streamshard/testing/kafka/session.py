"""The client's side of a group: what its background thread does between polls.

It sends heartbeats and joins rebalances by itself, so the generation can move on before the member
hears of it. It stops at each callback, which only a poll can run, and the group then waits.
"""

from collections import deque
from collections.abc import Sequence
from typing import Literal, TypeAlias

from streamshard.kafka.protocol import Membership
from streamshard.testing.kafka.assignors import COOPERATIVE
from streamshard.testing.kafka.groups import NO_GENERATION, NO_MEMBER_ID, Group, GroupMetadata, Instance

Callback: TypeAlias = tuple[Literal["assigned", "revoked", "lost"], Sequence[int]]


class Session:
    def __init__(self, membership: Membership, group: Group) -> None:
        self.membership = membership
        self.group = group
        self.callbacks: deque[Callback] = deque()
        self.fenced = False
        self.refused = False
        self.heartbeat_due_ms: int | None = None
        self._member_id = NO_MEMBER_ID
        self._generation = NO_GENERATION
        self._owned: list[int] = []
        self._silent = False
        self._leaving = False
        self._must_join = True
        self._joining = False

    @property
    def metadata(self) -> GroupMetadata:
        membership = self.membership
        return GroupMetadata(membership.group, membership.instance_id, self._member_id, self._generation)

    def fall_silent(self, elapsed_ms: int) -> None:
        if not self._silent and (instance := self._instance()):
            instance.silent_since_ms = elapsed_ms
        self._silent = True
        self.heartbeat_due_ms = None

    def wake(self) -> None:
        self._silent = False
        if instance := self._instance():
            instance.silent_since_ms = None

    def step(self, elapsed_ms: int, heartbeat_lag_ms: int) -> bool:
        """Takes one step, and says whether there was one to take."""
        if self._silent or self.fenced or self._leaving:
            return False
        instance = self._instance()
        displaced = instance is None and self._member_id != NO_MEMBER_ID
        if self._joining and instance:
            return instance.claim is None and self._receive(instance.share)
        if self._must_join and not displaced:
            return not self.callbacks and self._join()
        taken = displaced and self.membership.instance_id in self.group.instances
        if not taken and (self.callbacks or not (displaced or self.group.rebalancing)):
            return False
        if self.heartbeat_due_ms is None:
            self.heartbeat_due_ms = elapsed_ms + heartbeat_lag_ms
        if elapsed_ms < self.heartbeat_due_ms:
            return False
        self.fenced = taken
        self._hear(displaced)
        return True

    def callback_done(self) -> None:
        kind, numbers = self.callbacks.popleft()
        if kind == "assigned":
            self._owned = sorted([*self._owned, *numbers])
        else:
            self._owned = [number for number in self._owned if number not in numbers]

    def start_leaving(self) -> None:
        """Call it with no callback pending."""
        self._leaving = True
        self.heartbeat_due_ms = None
        if self._owned:
            self.callbacks.append(("revoked", tuple(self._owned)))

    def finish_leaving(self) -> None:
        if self._instance():
            self.group.remove(self.membership.instance_id)
        self._member_id = NO_MEMBER_ID

    def _instance(self) -> Instance | None:
        instance = self.group.instances.get(self.membership.instance_id)
        return instance if instance and instance.member_id == self._member_id else None

    def _join(self) -> bool:
        self.refused = not self.group.accepts(self.membership)
        if self.refused:
            return False
        self._member_id = self.group.join(self.membership, self._member_id, self._owned)
        self._must_join, self._joining = False, True
        return True

    def _receive(self, share: Sequence[int]) -> bool:
        self._generation = self.group.generation
        self._joining = False
        if revoked := tuple(number for number in self._owned if number not in share):
            self.callbacks.append(("revoked", revoked))
            self._must_join = True
        self.callbacks.append(("assigned", tuple(number for number in share if number not in self._owned)))
        return True

    def _hear(self, displaced: bool) -> None:
        """Acts on a heartbeat's answer: the group is rebalancing, or no longer knows this member."""
        self.heartbeat_due_ms = None
        self._must_join, self._joining = True, False
        if self.fenced:
            return
        if displaced:
            self._member_id = NO_MEMBER_ID
            if self._owned:
                self.callbacks.append(("lost", tuple(self._owned)))
        elif self._owned and self.membership.assignor != COOPERATIVE:
            self.callbacks.append(("revoked", tuple(self._owned)))
