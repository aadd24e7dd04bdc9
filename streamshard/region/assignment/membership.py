"""When a region joins its consumer group, and when it stays out."""

import logging
from collections.abc import Callable
from concurrent.futures import Future

from streamshard.engine.environment import Environment
from streamshard.errors import ConfigurationError, DataLoss, StreamshardError
from streamshard.kafka.protocol import IdentityTaken, Member, Membership, Reader
from streamshard.region.assignment.coordinator_log import CoordinatorLog
from streamshard.region.assignment.duplicate_member import DuplicateMemberGuard
from streamshard.region.assignment.handoff import Handoff
from streamshard.region.assignment.hosting import CONTROL, Hosting
from streamshard.region.assignment.orphans import Orphans
from streamshard.region.assignment.withdrawal import Withdrawal
from streamshard.region.resharding import Resharding
from streamshard.region.time.tables import Tables
from streamshard.region.world import Job, World
from streamshard.wire.records import Partition

log = logging.getLogger("streamshard.region")


class GroupMembership:
    """Outside the group a plain reader stands in for the member, and goes on with the `broadcasts`."""

    def __init__(
        self,
        world: World,
        env: Environment,
        name: str,
        hosting: Hosting,
        handoff: Handoff,
        coordinator_log: CoordinatorLog,
        withdrawal: Withdrawal,
        resharding: Resharding,
        tables: Tables | None,
        broadcasts: list[Partition],
    ) -> None:
        self._world, self._env, self._name = world, env, name
        self._hosting, self._handoff, self._coordinator_log = hosting, handoff, coordinator_log
        self._withdrawal, self._resharding, self._tables = withdrawal, resharding, tables
        self._broadcasts = broadcasts
        self._duplicate_guard = DuplicateMemberGuard(world, coordinator_log)
        self._member: Member | None = None
        self._update: Future[None] | None = None
        self._logged = (0, 0)

    def join(self) -> Member:
        settings, layout = self._env.settings, self._hosting.layout
        membership = Membership(
            layout.group,
            layout.topics.shards,
            self._name,
            settings.session_timeout,
            settings.assignor,
        )
        patience_s = settings.session_timeout + settings.handoff_timeout
        self._orphans = Orphans(self._world, layout, patience_s, self._handoff.changes)
        self._member = self._handoff.member = self._world.kafka.member(membership, self._handoff)
        return self._member

    def tend(self) -> bool:
        """Leaves the group while it cannot commit, and joins once nothing keeps it out."""
        handoff, withdrawal, guard = self._handoff, self._withdrawal, self._duplicate_guard
        must_leave = withdrawal.must_begin(has_joined=handoff.has_joined) or not self._has_tables
        if (must_leave or self._resharding.must_stay_out) and self._member is not None:
            if must_leave:
                handoff.drop(handoff.assigned_numbers)
            handoff.leave()
            self._member = None
            self._read_with(self._world.kafka.reader())
            return True
        if self._member is not None:
            return False
        if self._resharding.must_stay_out:
            return self._resharding.follow()
        may_return = withdrawal.has_ended() | guard.is_ruled_out()
        if withdrawal.obstacle is not None or guard.error is not None or not self._hosting.is_warm:
            return False
        if not self._has_tables:
            return False
        if not may_return and self._env.settings.standby:
            log.info("The standby copies have caught up, so this region joins its group.")
        self._read_with(self.join())
        return True

    def update_log(self, is_ready: Callable[[], bool]) -> None:
        """After each rebalance has settled, so that the log also hears of regions that had no shards."""
        if self._update is not None and self._update.done():
            future, self._update = self._update, None
            try:
                future.result()
            except (ConfigurationError, DataLoss, IdentityTaken):
                raise
            except StreamshardError as error:
                log.warning("The coordinator log could not be brought up to date: %s", error)
        counters = self._env.counters
        news = (counters["rebalances"], counters["restores"])
        if self._update is None and news != self._logged and is_ready():
            self._logged, self._update = news, self._world.runner.submit(CONTROL, self._tidy_log())

    def lose_identity(self, error: IdentityTaken) -> None:
        self._duplicate_guard.suspect(error)
        self._handoff.drop(self._handoff.assigned_numbers)
        self._member = None
        self._read_with(self._world.kafka.reader())

    def claim_orphans(self) -> None:
        if self._member is not None and (orphans := self._orphans.find(self._handoff.changes)):
            log.warning("No region was given the shards %s, so this one joins its group again.", orphans)
            self._handoff.leave()
            self._read_with(self.join())

    def leave(self) -> None:
        """For good, after handing off every shard."""
        self._handoff.is_leaving = True
        if self._member is not None:
            self._handoff.hand_off(self._handoff.assigned_numbers)
            self._coordinator_log.terminated("stopped")
            self._member.leave()

    @property
    def _has_tables(self) -> bool:
        return self._tables is None or self._tables.is_loaded

    def _tidy_log(self) -> Job[None]:
        yield from self._coordinator_log.reconcile()
        yield from self._coordinator_log.compact()

    def _read_with(self, reader: Reader) -> None:
        feed = self._hosting.feed
        before, feed.reader = feed.reader, reader
        feed.reader.assign(before.positions(self._broadcasts))
        before.close()
