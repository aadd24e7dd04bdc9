"""A region's dealings with the coordinator log. Safety never depends on it, so a failure is a warning."""

import logging
from concurrent.futures import Future

from streamshard.coordinator import encoding
from streamshard.coordinator.events import (
    Event,
    RegionRegistered,
    RegionTerminated,
    ShardHomeAllocated,
    ShardHomeDeallocated,
    Snapshot,
)
from streamshard.coordinator.replay import Replay
from streamshard.errors import StreamshardError
from streamshard.kafka.protocol import Producer
from streamshard.kafka.scan import scan_between
from streamshard.region.world import Identity, Job, World
from streamshard.settings import Settings
from streamshard.wire.topics import Topics

log = logging.getLogger("streamshard.region")

_READ_TIMEOUT_S = 5
_FLUSH_TIMEOUT_S = 1
_FENCING_LANES = 8


class CoordinatorLog:
    """Its jobs are for one lane."""

    def __init__(
        self, world: World, producer: Producer, topics: Topics, settings: Settings, identity: Identity
    ) -> None:
        self.has_quorum = settings.min_regions == 1
        """Enough regions of the role are up, or once were."""
        self._world = world
        self._producer = producer
        self._topics = topics
        self._settings = settings
        self._identity = identity
        self._partition = (topics.coordinator, 0)
        self._replay = Replay(settings.snapshot_every)
        self._trimmed = 0
        self._started_ms = self._now_ms
        self._registration: RegionRegistered | None = None
        self._has_ended = False
        self._fencing: dict[str, Future[None]] = {}

    def allocated(self, shard: int, epoch: int) -> None:
        self._append(ShardHomeAllocated(self._now_ms, self._settings.role, shard, self._identity.name, epoch))

    def deallocated(self, shard: int, epoch: int) -> None:
        role, region = self._settings.role, self._identity.name
        self._append(ShardHomeDeallocated(self._now_ms, role, shard, region, epoch))

    def terminated(self, reason: str) -> None:
        self._has_ended = True
        if self._registration is not None:
            self._append(RegionTerminated(self._now_ms, self._identity.name, reason))
            self.flush()

    def flush(self) -> None:
        try:
            self._producer.flush(_FLUSH_TIMEOUT_S)
        except StreamshardError as error:
            _warn(error)

    def reconcile(self) -> Job[int]:
        """Registers this region, which has joined, and fences those that are gone. Counts the members."""
        self._fencing = {name: future for name, future in self._fencing.items() if not future.done()}
        self._read()
        yield
        # A region registers only after it has joined, so one that the log listed and the group now lacks
        # is gone.
        members = self._members()
        # At the first roll, a region that restarted with this one may not have registered again yet.
        is_late = self._registration is not None and self._is_hosting(members - {self._identity.name})
        self.has_quorum |= is_late or len(members) >= self._settings.min_regions
        self._register()
        for name, region in self._replay.state.regions.items():
            is_gone = region.role == self._settings.role and name not in members
            if is_gone and name != self._identity.name and name not in self._fencing:
                # A transaction ends as soon as it is fenced, but librdkafka learns of that half a second
                # later. So no shard waits for the answer, and a machine's workers are fenced together.
                lane = f"fence-{len(self._fencing) % _FENCING_LANES}"
                self._fencing[name] = self._world.runner.submit(lane, self._fence(name))
        return len(members)

    def has_successor(self) -> Job[bool]:
        """Whether another process has registered under this name since this one started."""
        yield
        self._read()
        latest = self._replay.state.regions.get(self._identity.name)
        return latest is not None and latest != self._registration and latest.at_ms >= self._started_ms

    def compact(self) -> Job[None]:
        """Writes a snapshot if one is due, and deletes what lies far enough behind the last."""
        replay = self._replay
        if not self._read():
            return
        if replay.events_since_snapshot >= self._settings.snapshot_every:
            self._append(replay.snapshot(self._now_ms))
            self.flush()
            yield
            self._read()
        if (before := replay.trim_before()) > self._trimmed:
            try:
                self._world.kafka.admin.delete_before({self._partition: before})
            except StreamshardError as error:
                _warn(error)
            self._trimmed = before

    @property
    def _now_ms(self) -> int:
        return self._world.clock.now_ms()

    def _members(self) -> set[str]:
        members = self._world.kafka.admin.group_members(self._topics.group(self._settings.role))
        return {member.instance_id for member in members if member.instance_id}

    def _is_hosting(self, names: set[str]) -> bool:
        """Whether any of these has started a shard since its process registered."""
        state = self._replay.state
        homes = (home for home in state.homes.values() if home.region in names)
        return any(home.at_ms >= state.regions[home.region].at_ms for home in homes)

    def _register(self) -> None:
        me, settings = self._identity, self._settings
        if not self._has_ended and not (self._registration and me.name in self._replay.state.regions):
            self._registration = RegionRegistered(
                self._now_ms, me.name, settings.role, me.host, me.pid, settings.standby, me.http
            )
            self._append(self._registration)
            self.flush()

    def _fence(self, region: str) -> Job[None]:
        """Ends its open transaction, which would otherwise hold up readers until it timed out."""
        transactional_id = self._topics.transactional_id(region)
        try:
            self._world.kafka.transactor(transactional_id, self._settings.transaction_timeout).close()
            yield
            is_back = region in self._members()
        except StreamshardError as error:
            if not self._has_ended:
                log.warning("Region %s is gone, and could not be fenced: %s", region, error)
            return
        if not (is_back or self._has_ended):
            log.info("Region %s is gone, and was fenced.", region)
            self._append(RegionTerminated(self._now_ms, region, "gone from the group"))
            self.flush()

    def _read(self) -> bool:
        kafka, replay, partition = self._world.kafka, self._replay, self._partition
        try:
            ends = kafka.admin.end_offsets([partition])
            if ends[partition] > replay.next_offset:
                first = kafka.admin.first_offsets([partition])[partition]
                starts = {partition: max(first, replay.next_offset)}
                for fetched in scan_between(kafka, self._world.clock, starts, ends, _READ_TIMEOUT_S):
                    for record in fetched.records:
                        replay.feed(record.offset(), record.value())
        except StreamshardError as error:
            _warn(error)
            return False
        return True

    def _append(self, entry: Event | Snapshot) -> None:
        try:
            self._producer.write((self._topics.coordinator, encoding.encode(entry), None, 0, None), _warn)
        except StreamshardError as error:
            _warn(error)


def _warn(error: StreamshardError | None) -> None:
    if error is not None:
        log.warning("The coordinator log is not up to date, which affects only `status`: %s", error)
